"""`all_different` as an assignment problem, against every labelling in turn and against scipy."""

from itertools import product

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

import neurometa as nm
from neurometa.reasoners import MostProbable


def apart(*values):
    return len(set(values)) == len(values)


# The number of classes, the rule on five slots, and the same in Python.
RULES = {
    "permutation": (5, "all_different(x)", lambda x: apart(*x)),
    "spare classes": (6, "all_different(x)", lambda x: apart(*x)),
    "classes that share a value": (
        6,
        "all_different([v % 5 for v in x])",
        lambda x: apart(*(v % 5 for v in x)),
    ),
    "barred classes": (
        6,
        "all_different(x) and x[0] > 1 and x[3] != 2",
        lambda x: apart(*x) and x[0] > 1 and x[3] != 2,
    ),
    "other rules": (
        6,
        "all_different(x) and x[0] < x[1] and (x[2] + x[4]) % 2 == 1",
        lambda x: apart(*x) and x[0] < x[1] and (x[2] + x[4]) % 2 == 1,
    ),
    "overlapping": (
        3,
        "all_different(x[:3]) and all_different(x[2:])",
        lambda x: apart(*x[:3]) and apart(*x[2:]),
    ),
}


def scores(kind, classes, rng):
    """Whole-number odds give many ties, and zeros give rows with no solution."""
    shape = (40, 5, classes)
    if kind == "distinct":
        return rng.dirichlet([0.3] * classes, size=shape[:2])
    odds = rng.choice([1, 1, 2] if kind == "tied" else [0, 0, 0, 1, 2], size=shape).astype(float)
    odds[..., 0] += odds.sum(-1) == 0
    return odds / odds.sum(-1, keepdims=True)


@pytest.mark.parametrize("kind", ["distinct", "tied", "zeros"])
@pytest.mark.parametrize("name", RULES)
def test_ranking_ties_and_bounds_match_brute_force(name, kind):
    classes, rule, holds = RULES[name]
    knowledge = nm.Knowledge({"x": {"shape": [5], "classes": range(classes)}}, {"rule": rule})
    probs = scores(kind, classes, np.random.default_rng(0))
    predictions = nm.Predictions.from_probs(probs, knowledge=knowledge)
    reasoner = MostProbable(knowledge, engine="search")
    outcome, ranked = reasoner.repair(predictions), reasoner.k_best(predictions[:8], 3)

    valid = np.array(list(filter(holds, product(range(classes), repeat=5))))
    for row, own in enumerate(predictions.codes()):
        weights = probs[row, range(5), valid].prod(axis=1)
        order = np.lexsort([(valid != own).sum(axis=1), -(weights / (weights.max() or 1)).round(9)])
        order = order[weights[order] > 0]
        if not len(order):
            assert outcome.status[row] == "infeasible"
            continue
        assert outcome.optimal[row]
        assert outcome.codes["x"][row].tolist() == valid[order[0]].tolist()
        assert 0 < outcome.confidence_bound[row] <= weights[order[0]] / weights.sum()
        for each, place in zip(ranked if row < 8 else (), order, strict=False):
            assert each.codes["x"][row].tolist() == valid[place].tolist()
            assert each.confidence_bound[row] <= weights[place] / weights.sum()
        cautious = MostProbable(knowledge, engine="search", min_mass=min(weights.sum() * 1.001, 1))
        assert not cautious.repair(predictions[row]).accepted[0]


def misread(rows, slots, classes, signal):
    rng = np.random.default_rng(0)
    truth = rng.permuted(np.tile(np.arange(classes), (rows, 1)), axis=1)[:, :slots]
    logits = signal * (rng.normal(size=(rows, slots, classes)) + signal * np.eye(classes)[truth])
    heads = {"x": {"shape": [slots], "classes": range(classes)}}
    knowledge = nm.Knowledge(heads, {"apart": "all_different(x)"})
    return nm.Predictions.from_logits(logits, knowledge=knowledge)


@pytest.mark.parametrize(
    ("slots", "classes", "signal"), [(30, 30, 0.5), (30, 50, 2), (120, 120, 1)]
)
def test_large_heads_match_scipy(slots, classes, signal):
    predictions = misread(20, slots, classes, signal)
    outcome = MostProbable(predictions.knowledge).repair(predictions)
    expected = [linear_sum_assignment(row, maximize=True)[1] for row in predictions.logits()]
    np.testing.assert_array_equal(outcome.labels["x"], expected)
    assert outcome.optimal.all()


@pytest.mark.parametrize(("classes", "gap"), [(9, 0.01), (11, 0.03)])
def test_the_bound_is_close_to_the_posterior_of_a_fair_model(classes, gap):
    predictions = misread(200, 9, classes, 2.5)
    exact = MostProbable(predictions.knowledge).repair(predictions).confidence
    bound = (
        MostProbable(predictions.knowledge, engine="search").repair(predictions).confidence_bound
    )
    assert (bound <= exact).all()
    assert (exact - bound).mean() < gap


def test_given_and_hidden_slots_take_part():
    heads = {
        "x": {"shape": [3], "classes": range(6)},
        "taken": {"classes": range(6), "given": True},
        "spare": {"classes": range(2), "hidden": True},
    }
    knowledge = nm.Knowledge(heads, {"apart": "all_different([x[0], x[1], x[2], taken, spare])"})
    logits = np.random.default_rng(0).normal(size=(28, 3, 6)) * 2
    given = {"taken": [0, 1, 2, 3, 4, 5, None] * 4}
    predictions = nm.Predictions.from_logits(logits, knowledge=knowledge, given=given)
    exact, found = (
        MostProbable(knowledge, engine=each).repair(predictions) for each in ("diagram", "search")
    )
    np.testing.assert_array_equal(found.labels["x"], exact.labels["x"])
    np.testing.assert_array_equal(found.hidden["spare"], exact.hidden["spare"])
    assert (found.confidence_bound <= exact.confidence).all()


def test_more_slots_than_classes_is_a_contradiction():
    knowledge = nm.Knowledge(
        {"x": {"shape": [31], "classes": range(30)}}, {"a": "all_different(x)"}
    )
    predictions = nm.Predictions.from_logits(np.zeros((1, 31, 30)), knowledge=knowledge)
    with pytest.raises(nm.errors.ContradictionError):
        MostProbable(knowledge).repair(predictions)
