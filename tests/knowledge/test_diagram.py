"""Classes that the rules cannot tell apart share their edges, and the answers stay exact."""

from itertools import product

import numpy as np
import pytest

import neurometa as nm
from neurometa.reasoners import MostProbable

CLASSES = 14


def holds(a, b, c):
    return (a % 3 + b // 7) % 3 == (c > 4) and a != 5


@pytest.mark.parametrize("rows", [1, 3, 70])
@pytest.mark.parametrize("odds", [None, [1, 1, 2], [0, 0, 1, 2]], ids=["distinct", "tied", "zeros"])
@pytest.mark.parametrize("suspect", [False, True], ids=["in probabilities", "in logs"])
def test_pooled_classes_match_brute_force(rows, odds, suspect):
    rule = "(x[0] % 3 + x[1] // 7) % 3 == (x[2] > 4) and x[0] != 5"
    knowledge = nm.Knowledge({"x": {"shape": [3], "classes": range(CLASSES)}}, {"rule": rule})
    rng, shape = np.random.default_rng(rows), (rows, 3, CLASSES)
    probs = rng.random(shape) if odds is None else rng.choice(odds, shape).astype(float)
    probs /= probs.sum(axis=-1, keepdims=True)
    predictions, reasoner = (
        nm.Predictions.from_probs(probs, knowledge=knowledge),
        MostProbable(knowledge),
    )
    outcome = reasoner.repair(predictions, {"x": np.ones((rows, 3), bool)} if suspect else None)
    marginals = reasoner.marginals(predictions)["x"]

    valid = np.array([each for each in product(range(CLASSES), repeat=3) if holds(*each)])
    for row, own in enumerate(predictions.codes()):
        weights = probs[row, range(3), valid].prod(axis=1)
        best = np.lexsort([(valid != own).sum(axis=1), -(weights / weights.max()).round(9)])[0]
        assert outcome.codes["x"][row].tolist() == valid[best].tolist()
        assert outcome.valid_mass[row] == pytest.approx(weights.sum())
        assert outcome.confidence[row] == pytest.approx(weights[best] / weights.sum())
        expected = [np.bincount(codes, weights, CLASSES) for codes in valid.T]
        np.testing.assert_allclose(marginals[row], expected / weights.sum(), atol=1e-12)
