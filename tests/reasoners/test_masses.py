"""Masses too small for a float, and bounds on those that are not known exactly."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import neurometa as nm
from neurometa.errors import InputError
from neurometa.reasoners import Calibrated, Chain, MostProbable
from tests.reasoners.test_against_brute_force import cases, ranked
from tests.reasoners.test_most_probable import CLOSE_CALL, LATIN, PAIR, squares

EIGHT = nm.Knowledge(PAIR, {"eight": "sum(d) == 8"})


def test_a_tiny_valid_mass_is_kept_as_a_logarithm():
    knowledge = nm.Knowledge(PAIR, {"nine": "sum(d) == 9"})
    logits = [[[0, -2000, -3000]] * 2, [[0, 0, 0]] * 2, [[0, -np.inf, -np.inf]] * 2]
    predictions = nm.Predictions.from_logits(logits, knowledge=knowledge)
    reasoner, expected = MostProbable(knowledge), [np.log(2) - 5000, np.log(2 / 9), -np.inf]
    for outcome in (reasoner.repair(predictions), Chain(reasoner, reasoner).repair(predictions)):
        assert outcome.log_valid_mass == pytest.approx(expected)
        assert outcome[::-1].log_valid_mass == pytest.approx(expected[::-1])
    assert reasoner.assess(predictions).confidence[0] == 0
    patched = nm.Outcome.unchanged(predictions).patched(np.array([1]), outcome[0])
    assert patched.log_valid_mass == pytest.approx([np.nan, expected[0], np.nan], nan_ok=True)


def test_a_row_is_optimal_though_its_confidence_underflows():
    knowledge = nm.Knowledge({"d": {"shape": [1200], "classes": [0, 1]}}, {"one": "d[0] == 1"})
    predictions = nm.Predictions.from_logits(np.zeros((1, 1200, 2)), knowledge=knowledge)
    assert MostProbable(knowledge).repair(predictions).optimal.all()


@settings(max_examples=40)
@given(cases, st.sampled_from([0, 1, 3, 8, 5000]))
def test_bounds_never_exceed_brute_force_and_close_in_on_it(case, work):
    outcomes = ranked(case, 2, engine="search", bound_work=work)
    if outcomes is None:
        return
    reasoner = MostProbable(case.knowledge, engine="search", bound_work=work)
    for outcome in [*outcomes, reasoner.assess(case.predictions)]:
        for row in np.flatnonzero(outcome.accepted):
            posterior = case.posteriors[row]
            exact = posterior.get(case.labelling(outcome, row), 0) / (sum(posterior.values()) or 1)
            least = exact - 1e-6 if work == 5000 else 0
            assert least <= outcome.confidence_bound[row] <= exact
    for row, mass in enumerate(case.valid_masses):
        for share, is_accepted in [(1.001, False), (0.999, True)][: 1 + (work == 5000)]:
            reasoner.min_mass = mass * share
            assert reasoner.repair(case.predictions[row]).accepted[0] == (is_accepted and mass > 0)


@pytest.mark.parametrize("engine", ["auto", "highs", "z3"])
def test_the_bound_passes_through_wrappers_and_a_corrector(engine):
    predictions = nm.Predictions.from_probs(CLOSE_CALL * 2, knowledge=EIGHT)
    reasoner = MostProbable(EIGHT, engine=engine, bound_work=100)
    exact = 0.489**2 / (0.489**2 + 2 * 0.51 * 0.001)
    outcome = reasoner.repair(predictions)
    assert outcome.confidence_bound == pytest.approx([exact] * 2)
    assert outcome.to_records()[0]["confidence_bound"] == pytest.approx(exact)
    assert Chain(reasoner).repair(predictions).confidence_bound == pytest.approx([exact] * 2)
    calibrated = Calibrated(reasoner).fit(predictions, [[4, 4], [3, 5]])
    assert (calibrated.repair(predictions).confidence_bound > 0).all()
    assert (calibrated.assess(predictions).confidence_bound == 0).all()


def test_a_soft_rule_on_a_hidden_slot_has_a_bound_from_its_diagram():
    heads = {"d": {"classes": [0, 1, 2]}, "h": {"classes": [0, 1], "hidden": True}}
    knowledge = nm.Knowledge(heads, {"alike": {"rule": "d == h", "weight": 9}})
    predictions = nm.Predictions.from_probs([[0.5, 0.1, 0.4]], knowledge=knowledge)
    exact = 0.5 / (0.6 + 0.4 * np.exp(-9))
    assert exact - 1e-3 < MostProbable(knowledge).repair(predictions).confidence_bound[0] <= exact


def test_a_row_has_the_same_bound_in_any_batch():
    predictions, reasoner = squares(6), MostProbable(LATIN)
    alone = [reasoner.repair(predictions[row]).confidence_bound[0] for row in range(6)]
    assert reasoner.repair(predictions).confidence_bound.tolist() == alone
    assert min(alone) > 0


def test_labels_without_a_confidence_have_no_bound_and_an_older_outcome_has_its_confidence():
    bare = nm.Predictions.from_labels([[3, 3]], knowledge=EIGHT)
    assert np.isnan(MostProbable(EIGHT, engine="search").repair(bare).confidence_bound).all()
    outcome = MostProbable(EIGHT).repair(nm.Predictions.from_probs(CLOSE_CALL, knowledge=EIGHT))
    del vars(outcome)["tiny_mass"], vars(outcome)["least_confidence"]
    assert pickle.loads(pickle.dumps(outcome))[0].confidence_bound == outcome.confidence
    with pytest.raises(InputError, match="bound_work"):
        MostProbable(EIGHT, bound_work=0.5)


def test_a_predicate_over_many_slots_has_a_useful_bound():
    heads = {"d": {"shape": [20], "classes": range(10)}}
    rng = np.random.default_rng(0)
    truth = rng.integers(10, size=(30, 20))
    truth[:, 0] = -truth[:, 1:].sum(axis=1) % 10
    logits = 3.5 * (3.5 * np.eye(10)[truth] + rng.normal(size=(30, 20, 10)))
    exact, searched = (
        MostProbable(knowledge).repair(nm.Predictions.from_logits(logits, knowledge=knowledge))
        for rule in ("sum(d) % 10 == 0", lambda d: d.sum() % 10 == 0)
        for knowledge in [nm.Knowledge(heads, {"check": rule})]
    )
    assert np.isnan(searched.confidence).all()
    assert (searched.confidence_bound <= exact.confidence).all()
    plain = np.exp(searched.predictions.scores().log_prob(searched.codes["d"]))
    assert np.mean(searched.confidence_bound) > (np.mean(plain) + np.mean(exact.confidence)) / 2


def test_the_answer_counts_once_toward_min_mass_though_a_soft_rule_can_go_either_way():
    heads = {"d": {"classes": [0, 1, 2]}, "h": {"classes": [0, 1], "hidden": True}}
    rules = {"low": "d < 2", "alike": {"rule": "d == h", "weight": 0.5}}
    knowledge = nm.Knowledge(heads, rules)
    predictions = nm.Predictions.from_probs([[0.3, 0.1, 0.6]], knowledge=knowledge)
    for cut, status in [(0.39, "repaired"), (0.41, "abstained")]:
        reasoner = MostProbable(knowledge, engine="search", min_mass=cut, bound_work=20)
        assert reasoner.repair(predictions).status[0] == status
