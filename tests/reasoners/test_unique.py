"""Badly read rows under a `unique` head."""

from itertools import permutations, product

import numpy as np
import pytest
from scipy.special import log_softmax

import neurometa as nm
from neurometa.knowledge.solvers import sat
from neurometa.knowledge.solvers.deadlines import OutOfTimeError
from neurometa.reasoners import MostProbable
from neurometa.reasoners.engines import ranking

# Two rounds of four guests at four seats. A card names the guest, or is blank.
SEATING = nm.Knowledge(
    {
        "card": {"shape": [2, 4], "classes": range(5)},
        "guest": {"shape": [2, 4], "classes": [1, 2, 3, 4], "hidden": True, "unique": True},
    },
    {
        "cards": "all(card[r, s] in (0, guest[r, s]) for r in range(2) for s in range(4))",
        "once": "all(all_different(round) for round in guest)",
        "moves": "all(guest[0, s] != guest[1, s] for s in range(4))",
    },
)


@pytest.fixture(scope="module")
def valid():
    """Every reading that one seating alone fits."""
    rounds = product(permutations([1, 2, 3, 4]), repeat=2)
    seatings = np.array([a + b for a, b in rounds if all(np.not_equal(a, b))])
    readings = (seatings[:, None] * np.array(list(product([0, 1], repeat=8)))).reshape(-1, 8)
    readings, fits = np.unique(readings, axis=0, return_counts=True)
    return readings[fits == 1]


def mostly_blank(rows, is_tied=False):
    logits = 2 * np.random.default_rng(0).normal(size=(rows, 8, 5)) + [3, 0, 0, 0, 0]
    logits = logits.round() if is_tied else logits
    return logits, nm.Predictions.from_logits(logits.reshape(-1, 2, 4, 5), knowledge=SEATING)


@pytest.mark.parametrize("is_tied", [False, True])
def test_the_search_ranks_as_brute_force_does(valid, is_tied, monkeypatch):
    monkeypatch.setattr(sat, "_SWITCHES", 0)
    logits, predictions = mostly_blank(25, is_tied)
    outcomes = MostProbable(SEATING, engine="search", time_limit=60).k_best(predictions, 3)
    for row, scores in enumerate(logits):
        totals = scores[range(8), valid].sum(axis=1)
        changes = (valid != scores.argmax(axis=1)).sum(axis=1)
        expected = valid[np.lexsort((changes, -totals))[:3]]
        np.testing.assert_array_equal([o.labels["card"][row].ravel() for o in outcomes], expected)


@pytest.mark.parametrize("work", [1, 4, 30])
def test_the_bound_is_below_the_posterior_and_the_same_in_any_batch(valid, work):
    logits = 7 * np.eye(5)[valid[::1000]] + 2 * np.random.default_rng(0).normal(size=(8, 5))
    predictions = nm.Predictions.from_logits(logits.reshape(-1, 2, 4, 5), knowledge=SEATING)
    reasoner = MostProbable(SEATING, engine="search", bound_work=work, time_limit=60)
    bounds = reasoner.repair(predictions).confidence_bound
    posteriors = np.exp(log_softmax(logits[:, range(8), valid].sum(axis=2), axis=1).max(axis=1))
    assert (bounds <= posteriors).all()
    assert work < 30 or np.median(bounds / posteriors) > 0.9
    assert reasoner.repair(predictions[::-1]).confidence_bound[::-1].tolist() == bounds.tolist()


def test_a_row_that_runs_out_of_time_gets_a_valid_labelling_that_is_not_optimal(valid, monkeypatch):
    def stalling(own, weights, layout, oracle, deadline, calls):
        oracle.check(own, deadline)
        raise OutOfTimeError

    monkeypatch.setattr(ranking, "search", stalling)
    logits = np.random.default_rng(0).normal(size=(2, 2, 4, 5)) + np.array([9, 0, 0, 0, 0])
    logits[1, 0, :2, 1] = 20
    predictions = nm.Predictions.from_logits(logits, knowledge=SEATING)
    first, second = MostProbable(SEATING, engine="search", time_limit=600).k_best(predictions, 2)
    assert first.status.tolist() == ["repaired", "timeout"]
    assert first.labels["card"][0].ravel().tolist() in valid.tolist()
    assert not first.optimal.any()
    assert second.status.tolist() == ["timeout"] * 2
