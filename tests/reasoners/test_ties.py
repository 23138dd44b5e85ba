"""Ties fall one way: to the fewest changes, and then to the first labelling."""

from itertools import product

import numpy as np
import pytest

import neurometa as nm
from neurometa.reasoners import MostProbable

ENGINES = ["diagram", "search", "highs", "z3"]
SLOTS = {"d": {"shape": [4], "classes": range(3)}}
# The diagram reads the slots in the order that the rule names them, which is not theirs.
RULE = "(d[3] + 2 * d[1] + d[2] + d[0]) % 4 == 1 and d[2] != d[0]"


def in_order(logits, rule=RULE):
    """Whole logits, so that ties are exact here and blurred by rounding in the library."""
    own = logits.argmax(axis=1)
    valid = [d for d in product(range(3), repeat=4) if eval(rule, {"d": d})]
    return sorted(valid, key=lambda d: (-logits[range(4), d].sum(), (d != own).sum(), d))


@pytest.mark.parametrize("engine", ENGINES)
def test_every_engine_orders_ties_as_brute_force_does(engine):
    knowledge = nm.Knowledge(SLOTS, {"rule": RULE})
    rows = 200 if engine in ("diagram", "search") else 8
    logits = np.random.default_rng(0).integers(3, size=(rows, 4, 3))
    predictions = nm.Predictions.from_logits(logits, knowledge=knowledge)
    reasoner = MostProbable(knowledge, engine=engine, time_limit=60, bound_work=0)
    expected = np.array([in_order(row)[:3] for row in logits])
    np.testing.assert_array_equal(reasoner.repair(predictions).labels["d"], expected[:, 0])
    for place, outcome in enumerate(reasoner.k_best(predictions, 3)):
        np.testing.assert_array_equal(outcome.labels["d"], expected[:, place])


@pytest.mark.parametrize("engine", ENGINES)
def test_ties_over_more_slots_than_one_solve_can_order(engine):
    knowledge = nm.Knowledge({"d": {"shape": [7], "classes": range(6)}}, {"total": "sum(d) == 8"})
    predictions = nm.Predictions.from_labels([[0] * 7], knowledge=knowledge)
    outcome = MostProbable(knowledge, engine=engine, time_limit=60).repair(predictions)
    assert outcome.labels["d"].tolist() == [[0, 0, 0, 0, 0, 3, 5]]


def test_a_tie_falls_alike_beside_a_row_that_needs_logarithms():
    knowledge = nm.Knowledge(SLOTS, {"rule": RULE})
    logits = 0.7 * np.random.default_rng(1).integers(3, size=(100, 4, 3))
    logits[0] = [0, -900, -900]
    predictions = nm.Predictions.from_logits(logits, knowledge=knowledge)
    together, apart = (MostProbable(knowledge).repair(p) for p in (predictions, predictions[1:]))
    np.testing.assert_array_equal(together.labels["d"][1:], apart.labels["d"])


@pytest.mark.parametrize("engine", ENGINES)
def test_open_hidden_slots_take_their_first_completion(engine):
    heads = {"d": {"classes": range(9)}, "h": {"shape": [2], "classes": range(5), "hidden": True}}
    knowledge = nm.Knowledge(heads, {"parts": "h[1] + h[0] == d"})
    predictions = nm.Predictions.from_labels([8, 3, 6, 0], knowledge=knowledge)
    outcome = MostProbable(knowledge, engine=engine).repair(predictions)
    assert outcome.hidden["h"].tolist() == [[4, 4], [0, 3], [2, 4], [0, 0]]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("kind", ["hidden", "given"])
def test_k_best_lists_a_labelling_once_however_its_soft_rules_can_go(kind, engine):
    knowledge = nm.Knowledge(
        {"d": {"classes": [0, 1, 2]}, "other": {"classes": [0, 1], kind: True}},
        {
            "alike": {"rule": "d == other", "weight": 0.5},
            "low": {"rule": "other == 0", "weight": 0.1},
        },
    )
    given = {"other": [None]} if kind == "given" else None
    predictions = nm.Predictions.from_probs([[0.6, 0.3, 0.1]], knowledge=knowledge, given=given)
    outcomes = MostProbable(knowledge, engine=engine).k_best(predictions, 4)
    assert [each.labels["d"].item() for each in outcomes[:3]] == [0, 1, 2]
    assert outcomes[3].status[0] == "infeasible"


def test_k_best_orders_ties_across_independent_parts():
    rule = "d[1] != d[3] and d[2] > 0"
    logits = np.random.default_rng(2).integers(2, size=(60, 4, 3))
    knowledge = nm.Knowledge(SLOTS, {"rule": rule})
    predictions = nm.Predictions.from_logits(logits, knowledge=knowledge)
    found = [each.labels["d"] for each in MostProbable(knowledge).k_best(predictions, 6)]
    expected = [in_order(row, rule)[:6] for row in logits]
    np.testing.assert_array_equal(np.stack(found, axis=1), expected)
