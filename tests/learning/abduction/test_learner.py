import subprocess
import sys

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from torch import nn

import neurometa as nm
from neurometa.errors import InputError, NeurometaWarning
from neurometa.learning import AbductiveLearner, BlackBox, Schedule
from neurometa.learning.abduction.even_start import even_out
from tests.learning.helpers import addition, blobs, linear

SCHEDULE = Schedule(4, 16, 0.1)
DIGITS = np.random.default_rng(0).integers(4, size=(256, 2))

pytestmark = pytest.mark.filterwarnings("error::neurometa.errors.NeurometaWarning")


def reads_every_class(learner):
    return learner.model(torch.tensor(blobs(range(4)))).argmax(-1).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("method", ["likelihood", "best"])
@pytest.mark.parametrize("knowledge", [addition(), BlackBox(sum, range(4))], ids=["rules", "box"])
def test_digits_are_learned_from_their_sums(knowledge, method):
    learner = AbductiveLearner(linear(4), knowledge, method, schedule=SCHEDULE)
    learner.fit(blobs(DIGITS), DIGITS.sum(axis=1))
    [labels] = learner.predict(blobs(DIGITS, seed=1)).labels.values()
    assert (labels == DIGITS).mean() > 0.99
    assert learner.losses_[-1] < learner.losses_[0]
    assert learner.confusable_ == []


def test_rows_may_differ_in_length():
    rows = [DIGITS.ravel()[at : at + 1 + at % 3] for at in range(256)]
    learner = AbductiveLearner(linear(4), BlackBox(sum, range(4)), schedule=SCHEDULE)
    learner.fit([blobs(row) for row in rows], [row.sum() for row in rows])
    assert reads_every_class(learner)
    read = learner.predict([blobs([3]), blobs([1, 2])]).labels["symbol"]
    assert read.tolist() == [[3, ""], [1, 2]]


def test_two_heads_share_the_model_and_predictions_carry_the_knowledge():
    digit = {"classes": range(4)}
    knowledge = nm.Knowledge(
        {"a": digit, "b": digit, "gap": {"given": True}}, {"r": "a - b == gap"}
    )
    inputs, gaps = {"a": blobs(DIGITS[:, 0]), "b": blobs(DIGITS[:, 1])}, DIGITS @ [1, -1]
    learner = AbductiveLearner(linear(4), knowledge, schedule=SCHEDULE).fit(inputs, gaps)
    assert reads_every_class(learner)
    assert learner.predict(inputs, gaps).knowledge == knowledge
    assert len(learner.predict({name: each[:0] for name, each in inputs.items()})) == 0


@pytest.mark.parametrize(
    ("function", "groups"),
    [
        (lambda x: sum(x) % 4, [[0, 2], [1, 3]]),  # adding 2 to both: no single swap shows it
        (lambda x: abs(x[0] - x[1]), [[0, 3], [1, 2]]),
        (lambda x: sum(max(each, 1) for each in x), [[0, 1]]),
    ],
)
def test_classes_that_results_cannot_tell_apart_are_reported(function, groups):
    learner = AbductiveLearner(linear(4), BlackBox(function, range(4)), schedule=Schedule(1, 256))
    with pytest.warns(NeurometaWarning, match="cannot tell apart"):
        learner.fit(blobs(DIGITS), [function(row) for row in DIGITS])
    assert learner.confusable_ == groups


def test_one_labelled_input_breaks_a_symmetry():
    knowledge = nm.Knowledge(
        addition().to_dict()["heads"], {"r": "abs(digit[0] - digit[1]) == total"}
    )
    learner = AbductiveLearner(linear(4), knowledge, schedule=SCHEDULE)
    inputs, gaps = blobs(DIGITS), np.abs(DIGITS @ [1, -1])
    with pytest.warns(NeurometaWarning, match=r"\[\[0, 3\], \[1, 2\]\]"):
        learner.fit(inputs, gaps)
    learner.model = linear(4)
    assert reads_every_class(learner.fit(inputs, gaps, labelled=(blobs([3]), [3])))


def test_unexplained_rows_are_listed():
    totals = np.where(np.arange(256) < 30, 99, DIGITS.sum(axis=1))
    learner = AbductiveLearner(linear(4), BlackBox(sum, range(4)), schedule=SCHEDULE)
    with pytest.warns(NeurometaWarning, match="30 of 256"):
        learner.fit(blobs(DIGITS), totals)
    assert learner.unexplained_.tolist() == list(range(30))
    assert reads_every_class(learner)


def test_training_is_repeatable_and_takes_lightning_callbacks():
    class Counter(pl.Callback):
        steps = 0

        def on_train_batch_end(self, *_):
            self.steps += 1

    counter, models = Counter(), [linear(4), linear(4)]
    state = torch.get_rng_state()
    for model in models:
        schedule = Schedule(1, 64, trainer={"callbacks": [counter]})
        AbductiveLearner(model, addition(), schedule=schedule).fit(blobs(DIGITS), DIGITS.sum(1))
    assert counter.steps == 8
    assert torch.equal(models[0].weight, models[1].weight)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("classes", "inputs", "totals", "message"),
    [
        (4, blobs(DIGITS), [1, 2], "2 values for 256 rows"),
        (4, blobs(DIGITS[:, :1]), DIGITS.sum(axis=1), r"slots of shape \(2,\)"),
        (5, blobs(DIGITS), DIGITS.sum(axis=1), "each of the 4 classes"),
        (4, blobs(DIGITS[:0]), [], "no rows"),
    ],
)
def test_bad_input_is_named(classes, inputs, totals, message):
    with pytest.raises(InputError, match=message):
        AbductiveLearner(linear(classes), addition()).fit(inputs, totals)


def test_a_model_that_fails_on_integer_images_is_told_why():
    with pytest.raises(RuntimeError, match="uint8 inputs"):
        AbductiveLearner(linear(4), addition()).fit(np.ones((2, 2, 12), np.uint8), [1, 2])


def test_a_model_that_never_leaves_even_scores_is_reported():
    model, codes = linear(3), DIGITS % 3
    for parameter in model.parameters():
        torch.nn.init.zeros_(parameter)
    learner = AbductiveLearner(model, BlackBox(lambda labels: sum(labels) % 3, range(3)))
    with pytest.warns(NeurometaWarning, match="every input the same scores"):
        learner.fit(blobs(codes), codes.sum(axis=1) % 3)


def reader(mapping):
    """A model that surely reads each class as `mapping` says."""
    model = linear(4)
    with torch.no_grad():
        model.weight.zero_()
        model.weight[mapping, range(4)] = 20
    return model


STILL = Schedule(1, 12, 1e-9)


@pytest.mark.parametrize("method", ["likelihood", "best"])
@pytest.mark.parametrize("knowledge", [addition(), BlackBox(sum, range(4))], ids=["rules", "box"])
def test_a_misleading_start_is_evened_out_or_else_reported(knowledge, method):
    rows = blobs(DIGITS), DIGITS.sum(axis=1)
    safe = AbductiveLearner(reader([2, 0, 3, 1]), knowledge, method, schedule=SCHEDULE).fit(*rows)
    assert (safe.evened_, safe.stuck_, safe.overruled_) == (True, False, 0)
    assert reads_every_class(safe)

    as_given = AbductiveLearner(
        reader([2, 0, 3, 1]), knowledge, method, schedule=STILL, safe_start=False
    )
    with pytest.warns(NeurometaWarning, match="stuck on a wrong reading"):
        as_given.fit(*rows)
    assert (as_given.evened_, as_given.stuck_) == (False, True)


@pytest.mark.parametrize("method", ["likelihood", "best"])
def test_a_trained_model_is_left_alone_and_its_overruled_share_is_counted(method):
    seen = np.where(np.arange(256)[:, None] < [40, 0], (DIGITS + 1) % 4, DIGITS)
    learner = AbductiveLearner(reader([0, 1, 2, 3]), addition(), method, schedule=STILL)
    learner.fit(blobs(seen), DIGITS.sum(axis=1))
    torch.testing.assert_close(learner.model.weight, reader([0, 1, 2, 3]).weight)
    assert not learner.evened_
    assert learner.overruled_ == 40 / 512


def test_a_random_start_is_kept_where_even_scores_have_no_gradient():
    learner = AbductiveLearner(linear(3), BlackBox(lambda x: sum(x) % 3, range(3)), schedule=STILL)
    with pytest.warns(NeurometaWarning, match="not trained for long enough"):
        learner.fit(blobs(DIGITS % 3), DIGITS.sum(axis=1) % 3)
    torch.testing.assert_close(learner.model.weight, linear(3).weight)


def test_best_begins_with_the_steps_of_the_likelihood():
    def weights(method, steps):
        schedule = Schedule(8, 256, 0.3, trainer={"max_steps": steps})
        learner = AbductiveLearner(linear(4), addition(), method, schedule=schedule)
        return learner.fit(blobs(DIGITS), DIGITS.sum(axis=1)).model.weight

    assert weights("best", 3).equal(weights("likelihood", 3))
    assert not weights("best", 4).allclose(weights("likelihood", 4), atol=1e-3)


@pytest.mark.parametrize(
    ("ending", "shrunk"),
    [
        (list, {"1.weight", "1.bias"}),
        (lambda: [nn.LogSoftmax(1)], {"1.weight", "1.bias"}),
        (lambda: [nn.BatchNorm1d(4)], {"2.weight"}),
        (lambda: [nn.LayerNorm(4, elementwise_affine=False, eps=1e-12)], set()),
        (lambda: [nn.Linear(4, 4).requires_grad_(False), nn.LayerNorm(4)], {"3.weight"}),
    ],
)
def test_only_a_layer_that_evens_the_scores_is_shrunk(ending, shrunk):
    model = nn.Sequential(linear(4), nn.Linear(4, 4), *ending())
    before = {name: each.clone() for name, each in model.named_parameters()}
    assert even_out(model, torch.tensor(blobs(range(4))), 4) == bool(shrunk)
    changed = {name for name, each in model.named_parameters() if not each.equal(before[name])}
    assert changed == shrunk


def test_importing_the_package_loads_no_torch():
    code = "import sys, neurometa.learning; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
