from itertools import product

import numpy as np
import pytest
import torch

import neurometa as nm
from neurometa.errors import ContradictionError, InputError, LimitError, NeurometaWarning, RuleError
from neurometa.learning import AbductiveLoss, BlackBox
from tests.learning.helpers import addition
from tests.reasoners.brute import random_case


@pytest.fixture(params=["host", "device"])
def path(request, monkeypatch):
    """Runs a test twice: as it is, and with tensors on the CPU taken for an accelerator's."""
    if request.param == "device":
        monkeypatch.setattr("neurometa.learning.abduction.loss._is_accelerated", lambda _: True)


pytestmark = pytest.mark.usefixtures("path")


def logits_of(*shape, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(*shape, dtype=torch.float64, generator=generator).requires_grad_()


def brute_force(logits, weight_of, pool=torch.logsumexp):
    """One row's loss, by autograd over every labelling. `weight_of` is a log-weight, or None."""
    log_probs = logits.log_softmax(-1)
    terms = [
        log_probs[range(len(codes)), codes].sum() + weight
        for codes in product(range(logits.shape[-1]), repeat=len(logits))
        if (weight := weight_of(codes)) is not None
    ]
    return -pool(torch.stack(terms), 0)


def assert_same(losses, expected, logits):
    expected = torch.stack(expected)
    upstream = torch.arange(1.0, len(losses) + 1, dtype=torch.float64)
    torch.testing.assert_close(losses, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(each, logits, upstream)[0] for each in (losses, expected))
    )


PREDICATE = nm.Knowledge(
    addition().to_dict()["heads"], {"sum": lambda digit, total: digit.sum() == total}
)


@pytest.mark.parametrize(
    ("method", "pool"), [("likelihood", torch.logsumexp), ("best", torch.amax)]
)
@pytest.mark.parametrize(
    "knowledge",
    [addition(), PREDICATE, BlackBox(sum, range(4)), BlackBox(sum, range(4), max_calls=0)],
    ids=["rules", "predicate", "tabulated", "searched"],
)
def test_value_and_gradient_match_brute_force(knowledge, method, pool):
    logits, totals = logits_of(7, 2, 4), range(7)
    expected = [
        brute_force(row, lambda codes, total=total: 0 if sum(codes) == total else None, pool)
        for row, total in zip(logits, totals, strict=True)
    ]
    losses = AbductiveLoss(knowledge, method, reduction="none")(logits, list(totals))
    assert_same(losses, expected, logits)


def test_hidden_heads_count_once_and_soft_rules_are_priced():
    knowledge = nm.Knowledge(
        heads={
            "x": {"shape": [3], "classes": range(3)},
            "h": {"classes": range(4), "hidden": True},
        },
        rules={"gap": "x[0] + x[1] < h", "same": {"rule": "x[1] == x[2]", "weight": 1.5}},
    )
    logits = logits_of(3, 3, 3)
    expected = [
        brute_force(row, lambda x: -1.5 * (x[1] != x[2]) if x[0] + x[1] < 3 else None)
        for row in logits
    ]
    assert_same(AbductiveLoss(knowledge, reduction="none")(logits), expected, logits)


def test_several_heads_and_attributes_pass_gradcheck():
    knowledge = nm.Knowledge(
        heads={"kind": {"classes": ["cat", "fish"]}, "has": {"multilabel": ["fur", "fins"]}},
        rules={"fur": "has['fur'] == (kind == 'cat')", "either": "has['fur'] or has['fins']"},
    )
    loss = AbductiveLoss(knowledge)
    assert torch.autograd.gradcheck(
        lambda kind, has: loss({"kind": kind, "has": has}),
        (logits_of(3, 2), logits_of(3, 2, seed=1)),
    )


@pytest.mark.parametrize("is_padded", [False, True])
def test_absent_slots_are_left_out(is_padded):
    knowledge = nm.Knowledge(
        heads={
            "digit": {"shape": [3], "classes": [0, 1, 2, -1], "pad": -1},
            "total": {"classes": range(7), "given": True},
        },
        rules={"sum": "sum(digit) == total"},
    )
    logits, lengths = logits_of(3, 3, 3 + is_padded), np.array([1, 2, 3])
    loss = AbductiveLoss(knowledge if is_padded else BlackBox(sum, range(3)), reduction="none")
    expected = [
        brute_force(row[:length, :3], lambda codes: 0 if sum(codes) == 2 else None)
        for row, length in zip(logits, lengths, strict=True)
    ]
    assert_same(loss(logits, [2, 2, 2], np.arange(3) < lengths[:, None]), expected, logits)


def test_a_confident_mistake_does_not_underflow():
    logits = torch.tensor([[[2000.0, 0, 0, 0]] * 2], requires_grad=True)
    loss = AbductiveLoss(addition())(logits, torch.tensor([6]))
    loss.backward()
    assert loss.item() == pytest.approx(4000)
    assert logits.grad[0, 0].tolist() == [1, 0, 0, -1]


def test_half_precision_gives_a_float_loss_and_its_own_gradient():
    logits = logits_of(2, 2, 4).detach().bfloat16().requires_grad_()
    loss = AbductiveLoss(addition())(logits, [1, 5])
    loss.backward()
    assert (loss.dtype, logits.grad.dtype) == (torch.float32, torch.bfloat16)


@pytest.mark.parametrize("method", ["likelihood", "best"])
def test_unexplained_rows_are_left_out_with_a_warning(method):
    knowledge = nm.Knowledge(
        {"digit": {"shape": [2], "classes": range(4)}, "total": {"given": True}},
        {"sum": "sum(digit) == total"},
    )
    logits, loss = logits_of(2, 2, 4), AbductiveLoss(knowledge, method)
    with pytest.warns(NeurometaWarning, match="left out"):
        value = loss(logits, [3, 99])
    value.backward()
    assert value.item() == pytest.approx(loss(logits[:1], [3]).item())
    assert logits.grad[0].any()
    assert not logits.grad[1].any()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_gives_the_same_loss_and_gradient():
    logits, loss = logits_of(2, 2, 4), AbductiveLoss(addition(), reduction="none")
    on_gpu = loss(logits.cuda(), torch.tensor([1, 5]).cuda())
    assert on_gpu.is_cuda
    assert_same(on_gpu.cpu(), list(loss(logits, [1, 5])), logits)


@pytest.mark.parametrize("method", ["likelihood", "best"])
def test_nothing_is_copied_from_the_device(method):
    """A meta tensor has no data, so any copy to the host would raise."""
    logits = torch.empty(5, 2, 4, device="meta", requires_grad=True)
    loss = AbductiveLoss(addition(), method)(logits, [0, 1, None, 3, 4])
    loss.backward()
    assert loss.is_meta
    assert (logits.grad.is_meta, logits.grad.shape) == (True, logits.shape)


@pytest.mark.parametrize("method", ["likelihood", "best"])
@pytest.mark.parametrize("kind", [{}, {"hidden": True}, {"given": True}, {"soft": True}], ids=str)
def test_random_rules_match_brute_force(kind, method):
    for seed in range(6):
        case = random_case(seed, **kind)
        logits = {
            name: torch.tensor(case.predictions.logits(name), requires_grad=True)
            for name in ("x", "pet")
        }
        try:
            loss = AbductiveLoss(case.knowledge, method, reduction="none")
            losses = loss(logits, dict(case.predictions.given))
        except ContradictionError:
            continue
        losses[losses.isfinite()].sum().backward()
        for row, weights in enumerate(case.posteriors):
            if method == "best" and weights:
                weights = dict([max(weights.items(), key=lambda item: item[1])])
            total = sum(weights.values())
            assert np.exp(-losses[row].item()) == pytest.approx(total)
            found = torch.vstack([logits["x"].grad[row], logits["pet"].grad[row]])
            expected = np.vstack([case.predictions.probs(name)[row] for name in logits])
            for labelling, weight in weights.items():
                expected[range(4), labelling] -= weight / total
            np.testing.assert_allclose(found, expected * bool(weights), atol=1e-12)


def test_thresholds_shift_the_odds_of_attributes():
    knowledge = nm.Knowledge(
        {"has": {"multilabel": ["a", "b"], "thresholds": [0.2, 0.5]}}, {"a": "has['a']"}
    )
    assert AbductiveLoss(knowledge)(torch.zeros(1, 2)).item() == pytest.approx(-np.log(0.8))


def test_a_long_row_is_rescaled():
    """The mass is 2 to the −1,499, and there are more rows than one block holds."""
    knowledge = nm.Knowledge(
        {"x": {"shape": [1500], "classes": range(2)}},
        {"alike": "all(x[i] == x[i + 1] for i in range(1499))"},
    )
    logits = torch.zeros(70, 1500, 2, dtype=torch.float64)
    logits[:, 0, 1] = torch.linspace(-3, 3, 70)
    losses = AbductiveLoss(knowledge, reduction="none")(logits.requires_grad_())
    losses.sum().backward()
    np.testing.assert_allclose(losses.detach(), 1499 * np.log(2))
    np.testing.assert_allclose(logits.grad[:, -1, 1], 0.5 - logits[:, 0, 1].detach().sigmoid())


def test_a_path_that_underflows_at_both_ends_is_not_lost():
    knowledge = nm.Knowledge(
        {"x": {"shape": [8], "classes": range(2)}},
        {"alike": "all(x[i] == x[i + 1] for i in range(7))"},
    )
    logits = torch.tensor([[[0, -900.0], *[[-400, 0]] * 6, [0, -900]]], dtype=torch.float64)
    assert AbductiveLoss(knowledge)(logits).item() == pytest.approx(1800)


def test_a_nan_is_named():
    logits = torch.zeros(3, 2, 4)
    logits[2, 1, 0] = torch.nan
    with pytest.raises(InputError, match=r"NaN .* row 2, digit\[1\]"):
        AbductiveLoss(addition())(logits, [1, 2, 3])


def test_no_rows_cost_nothing():
    assert AbductiveLoss(addition())(logits_of(0, 2, 4), []).item() == 0


def test_float_results_match_despite_rounding():
    loss = AbductiveLoss(BlackBox(lambda x: x[0] / 10 + x[1] / 10, [1, 2]))
    assert loss(torch.zeros(1, 2, 2), [0.3]).item() == pytest.approx(np.log(2))


def test_rules_with_no_diagram_need_the_best_explanation():
    knowledge = nm.Knowledge(
        {"x": {"shape": [6], "classes": range(8)}}, {"odd": lambda x: x.sum() % 2 == 1}
    )
    with pytest.raises(LimitError, match='method="best"'):
        AbductiveLoss(knowledge)(logits_of(1, 6, 8))
    assert AbductiveLoss(knowledge, "best")(logits_of(1, 6, 8)).isfinite()


@pytest.mark.parametrize(
    ("knowledge", "shape", "given", "error", "message"),
    [
        (addition(), (1, 2, 4), [9], InputError, "Unknown class 9"),
        (addition(), (1, 2, 4), None, InputError, "nothing for head 'total'"),
        (addition(), (1, 2, 4), {"totl": [1]}, InputError, "Did you mean 'total'"),
        (addition(), (1, 2, 5), [1], InputError, "Expected shape"),
        (BlackBox(sum, range(4)), (1, 2, 5), [1], InputError, "Expected logits"),
        (BlackBox(sum, range(4)), (1, 2, 4), [np.nan], InputError, "row 0 is missing"),
        (BlackBox(lambda x: 1 / x[0], range(4)), (1, 2, 4), [1], RuleError, r"on \[0, 0\]"),
        (BlackBox(sum, range(4)), (1, 2, 4), torch.tensor([1 / 3]), InputError, "float32"),
        (sum, (1, 2, 4), [1], InputError, "BlackBox"),
    ],
)
def test_bad_input_is_named(knowledge, shape, given, error, message):
    with pytest.raises(error, match=message):
        AbductiveLoss(knowledge)(torch.zeros(shape), given)
