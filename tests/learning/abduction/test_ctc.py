"""The loss on CTC frames, against autograd through a sum over every alignment."""

import re
from itertools import groupby, product

import pytest
import torch

import neurometa as nm
from neurometa.errors import InputError, NeurometaWarning
from neurometa.learning import AbductiveLoss

CLASSES, LENGTHS, KINDS = ["0", "", "1", "0", "10"], [4, 3, 4], ["short", "ones", "ones"]
FORMS = {"short": "..?", "ones": "1+0"}
LOGITS = torch.randn(3, 4, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) * 2


def brute_loss(frames, kind, weight, best):
    by_string = {}
    for path in product(range(len(CLASSES)), repeat=len(frames)):
        by_string.setdefault("".join(n for n, _ in groupby(CLASSES[c] for c in path)), []).append(
            path
        )
    logs = frames.log_softmax(1)
    weights = [
        logs[torch.arange(len(frames)), torch.tensor(paths)].sum(1).logsumexp(0)
        - weight * ("0" in s)
        for s, paths in by_string.items()
        if re.fullmatch(FORMS[kind], s)
    ]
    return -(max(weights) if best else torch.stack(weights).logsumexp(0))


@pytest.mark.parametrize("method", ["likelihood", "best"])
@pytest.mark.parametrize("time_major", [False, True])
def test_the_loss_and_its_gradient(method, time_major):
    rules = {
        "form": "matches(text, FORMS[kind])",
        "soft": {"rule": "'0' not in text", "weight": 1.5},
    }
    knowledge = nm.Knowledge({"kind": {"given": True}}, rules, constants={"FORMS": FORMS})
    loss = AbductiveLoss(knowledge, method, classes=CLASSES, time_major=time_major)
    logits = LOGITS.clone().requires_grad_()
    found = loss(logits.transpose(0, 1) if time_major else logits, KINDS, lengths=LENGTHS)
    rows = zip(logits, LENGTHS, KINDS, strict=True)
    expected = sum(brute_loss(x[:n], kind, 1.5, method == "best") for x, n, kind in rows) / 3
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each, logits) for each in (found, expected)))


def test_a_row_too_short_for_the_rule_is_left_out():
    loss = AbductiveLoss(nm.Knowledge(rules={"long": "length(text) > 4"}), classes=CLASSES)
    logits = LOGITS.clone().requires_grad_()
    with pytest.warns(NeurometaWarning, match="left out"):
        loss(logits, lengths=[4, 1, 4]).backward()
    assert logits.grad.abs().sum((1, 2)).bool().tolist() == [True, False, True]


def test_frames_need_their_classes():
    with pytest.raises(InputError, match="`classes`"):
        AbductiveLoss(nm.Knowledge(rules={"long": "length(text) > 4"}), blank=0)
