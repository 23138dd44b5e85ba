import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from neurometa import cues, reasoners
from neurometa.errors import ContradictionError, RuleError
from tests.reasoners.brute import random_case

KINDS = [
    {},
    {"given": True},
    {"hidden": True},
    {"hidden": True, "given": True},
    {"hidden": True, "unique": True, "given": True},
    {"soft": True, "hidden": True},
]
cases = st.builds(
    lambda seed, kind: random_case(seed, **kind), st.integers(0, 10**6), st.sampled_from(KINDS)
)


def ranked(case, k, **options):
    """The k best outcomes, or None where the rules are rightly refused."""
    try:
        return reasoners.MostProbable(case.knowledge, time_limit=60, **options).k_best(
            case.predictions, k
        )
    except ContradictionError:
        assert not any(case.valid_masses)
    except RuleError as error:
        assert "no rule binds it" in str(error)  # noqa: PT017
    return None


def assert_is_place(case, outcome, place):
    for row, posterior in enumerate(case.posteriors):
        order = sorted(posterior, key=posterior.get, reverse=True)
        if place >= len(order):
            assert outcome.status[row] == "infeasible"
            continue
        assert outcome.accepted[row]
        assert case.labelling(outcome, row) == order[place]
        assert outcome.optimal[row] == (place == 0)
        if "h" in outcome.hidden:
            assert tuple(outcome.hidden["h"][row]) in case.witnesses[row][order[place]]


@pytest.mark.parametrize(
    ("engine", "examples"), [("diagram", 120), ("search", 100), ("highs", 20), ("z3", 20)]
)
def test_every_engine_finds_the_best_labellings(engine, examples):
    @settings(max_examples=examples)
    @given(cases)
    def check(case):
        outcomes = ranked(case, 3, engine=engine)
        for place, outcome in enumerate(outcomes or ()):
            assert_is_place(case, outcome, place)
        if outcomes:
            reasoner = reasoners.MostProbable(case.knowledge, engine=engine, time_limit=60)
            assert_is_place(case, reasoner.repair(case.predictions), 0)

    check()


@settings(max_examples=150)
@given(cases)
def test_posterior_valid_mass_and_marginals(case):
    if ranked(case, 1) is None:
        return
    reasoner = reasoners.MostProbable(case.knowledge)
    outcome, kept = reasoner.repair(case.predictions), reasoner.assess(case.predictions)
    marginals = reasoner.marginals(case.predictions)
    np.testing.assert_allclose(outcome.valid_mass, case.valid_masses, atol=1e-10)
    invalid = cues.InvalidMass(case.knowledge).score(case.predictions)
    np.testing.assert_allclose(1 - invalid, case.valid_masses, atol=1e-10)
    for row, posterior in enumerate(case.posteriors):
        if not posterior:
            assert np.isnan(outcome.confidence[row])
            continue
        total = sum(posterior.values())
        assert outcome.confidence[row] == pytest.approx(max(posterior.values()) / total)
        assert kept.confidence[row] == pytest.approx(
            posterior.get(case.labelling(kept, row), 0) / total
        )
        expected = np.zeros((4, 3))
        for labelling, weight in posterior.items():
            expected[range(4), labelling] += weight / total
        np.testing.assert_allclose(
            np.vstack([marginals["x"][row], marginals["pet"][row]]), expected, atol=1e-10
        )


@settings(max_examples=60)
@given(cases.filter(lambda case: "soft" not in case.knowledge.rules))
def test_violation_fires_exactly_on_invalid_labels(case):
    outcomes = ranked(case, 1)
    if outcomes:
        fired = cues.Violation(case.knowledge).score(case.predictions) > 0
        np.testing.assert_array_equal(fired, outcomes[0].status != "kept")
        repaired = reasoners.MostProbable(case.knowledge).repair(case.predictions)
        assert [bool(repaired.explanation(row).broken) for row in range(5)] == fired.tolist()


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.sampled_from(["diagram", "search"]))
def test_suspect_slots_are_tried_first_and_then_all(seed, engine):
    case = random_case(seed)
    if ranked(case, 1) is None:
        return
    mask = np.random.default_rng(seed).random((5, 4)) < 0.5
    outcome = reasoners.MostProbable(case.knowledge, engine=engine).repair(
        case.predictions, suspect={"x": mask[:, :3], "pet": mask[:, 3]}
    )
    own = np.column_stack([case.predictions.codes("x"), case.predictions.codes("pet")])
    for row, posterior in enumerate(case.posteriors):
        within = {k: p for k, p in posterior.items() if (np.equal(k, own[row]) | mask[row]).all()}
        answer = case.labelling(outcome, row)
        assert outcome.accepted[row] == (answer in posterior) == bool(posterior)
        if within:
            assert answer == max(within, key=within.get)
        if outcome.optimal[row]:
            assert answer == max(posterior, key=posterior.get)
