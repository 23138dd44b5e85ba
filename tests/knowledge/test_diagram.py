"""Classes that the rules cannot tell apart share their edges, and the answers stay exact."""

from itertools import product

import numpy as np
import pytest
from scipy.special import log_softmax, logsumexp, softmax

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


def test_a_wide_head_is_exact_where_only_some_chunks_need_logarithms():
    heads = {"fine": {"classes": range(3000)}, "coarse": {"classes": range(30)}}
    knowledge = nm.Knowledge(heads, {"levels": "fine // 100 == coarse"})
    rng = np.random.default_rng(0)
    fine, coarse = rng.normal(size=(200, 3000)), rng.normal(size=(200, 30))
    fine[-1, 0] = coarse[-1, 1] = 900
    predictions = nm.Predictions.from_logits({"fine": fine, "coarse": coarse}, knowledge=knowledge)
    outcome = MostProbable(knowledge).repair(predictions)

    joint = log_softmax(fine, axis=1) + log_softmax(coarse, axis=1).repeat(100, axis=1)
    np.testing.assert_array_equal(outcome.labels["fine"], joint.argmax(axis=1))
    np.testing.assert_allclose(outcome.log_valid_mass, logsumexp(joint, axis=1))
    np.testing.assert_allclose(outcome.confidence, softmax(joint, axis=1).max(axis=1))
