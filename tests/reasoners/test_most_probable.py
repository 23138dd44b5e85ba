import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import neurometa as nm
from neurometa import cues, reasoners
from neurometa.errors import InputError, LimitError, RuleError
from tests.knowledge.helpers import DIGITS, misread

PAIR = {"d": {"shape": [2], "classes": [3, 4, 5]}}
CLOSE_CALL = [[[0.51, 0.489, 0.001]] * 2]
CARDS = nm.Knowledge({"digit": {"shape": [16], "classes": DIGITS}}, {"checksum": "luhn(digit)"})
LATIN = nm.Knowledge(
    {
        "cell": {"shape": [9, 9], "classes": DIGITS},
        "solution": {"shape": [9, 9], "classes": DIGITS[1:], "hidden": True, "unique": True},
    },
    {
        "clues": "all(cell[r, c] in (0, solution[r, c]) for r in range(9) for c in range(9))",
        "rows": "all(all_different(row) for row in solution)",
        "columns": "all(all_different(solution[:, c]) for c in range(9))",
    },
)
SQUARE = (np.arange(9)[:, None] + np.arange(9)) % 9 + 1


def repaired(knowledge, probs, given=None, **options):
    predictions = nm.Predictions.from_probs(probs, knowledge=knowledge, given=given)
    return reasoners.MostProbable(knowledge, **options).repair(predictions)


def squares(rows):
    """Latin squares with a blank diagonal, each with one cell misread."""
    shown = SQUARE * (1 - np.eye(9, dtype=int))
    boards = [misread(LATIN.heads["cell"], shown, 1 + row % 8, 1) for row in range(rows)]
    return nm.Predictions.from_probs(np.concatenate(boards), knowledge=LATIN)


@pytest.mark.parametrize("engine", ["auto", "diagram", "search", "optimiser", "highs", "z3"])
@pytest.mark.parametrize(
    "rule",
    [
        "sum(d) == 8",
        lambda d: d.sum() == 8,
        {"smt": "(declare-const d_0 Int) (assert (= (+ d_0 d_1) 8))"},
    ],
    ids=["text", "predicate", "smt"],
)
def test_most_probable_is_not_fewest_edits(rule, engine):
    if engine == "highs" and isinstance(rule, dict):
        with pytest.raises(InputError, match="not linear enough"):
            repaired(nm.Knowledge(PAIR, {"eight": rule}), CLOSE_CALL, engine=engine)
    else:
        outcome = repaired(nm.Knowledge(PAIR, {"eight": rule}), CLOSE_CALL, engine=engine)
        assert outcome.labels["d"].tolist() == [[4, 4]]
        assert outcome.optimal.all()


def test_an_explanation_has_the_change_the_rule_the_conflict_and_the_runner_up():
    heads = PAIR | {"other": {"classes": [0, 1]}}
    knowledge = nm.Knowledge(heads, {"order": "d[0] < d[1]", "idle": "other < d[0]"})
    outcome = repaired(knowledge, {"d": [[[0.9, 0.1, 0], [0.61, 0.38, 0.01]]], "other": [[1, 0]]})
    assert (
        outcome.explain(0).splitlines()[0]
        == "d[1]: 3 → 4 (0.61 → 0.38), because `order` was broken"
    )
    explanation = outcome.explanation(0)
    assert (explanation.conflict, explanation.runner_up) == (("d[1]",), {"d[1]": 5})


def test_the_models_labels_win_ties_and_zero_means_impossible():
    knowledge = nm.Knowledge(PAIR, {"even": "sum(d) % 2 == 0"})
    outcome = repaired(knowledge, [[[0, 0.5, 0.5]] * 2, [[1, 0, 0], [0, 1, 0]]])
    assert outcome.status.tolist() == ["kept", "infeasible"]
    assert outcome.labels["d"].tolist() == [[4, 4], [3, 4]]
    assert outcome.valid_mass.tolist() == pytest.approx([0.5, 0])


def test_extreme_logits_do_not_underflow():
    knowledge = nm.Knowledge(PAIR, {"nine": "sum(d) == 9"})
    logits = [[[0, -2000, -3000], [0, -2000 - np.log(3), -3000]]]
    outcome = reasoners.MostProbable(knowledge).repair(
        nm.Predictions.from_logits(logits, knowledge=knowledge)
    )
    assert outcome.labels["d"].tolist() == [[4, 5]]
    assert outcome.confidence[0] == pytest.approx(0.75)


def test_rows_are_independent_of_their_batch_and_no_rows_work():
    logits = np.random.default_rng(0).normal(scale=4, size=(4000, 16, 10))
    predictions, reasoner = (
        nm.Predictions.from_logits(logits, knowledge=CARDS),
        reasoners.MostProbable(CARDS),
    )
    whole, last = reasoner.repair(predictions), reasoner.repair(predictions[-1])
    np.testing.assert_array_equal(whole.labels["digit"][-1:], last.labels["digit"])
    assert whole.confidence[-1] == pytest.approx(last.confidence[0])
    assert reasoner.repair(predictions[:0]).labels["digit"].shape == (0, 16)


def test_min_mass_abstains_on_input_that_itself_breaks_the_rule():
    knowledge = nm.Knowledge(PAIR, {"eight": "sum(d) == 8"})
    outcome = repaired(knowledge, [*CLOSE_CALL, [[0.9998, 0.0001, 0.0001]] * 2], min_mass=0.01)
    assert outcome.status.tolist() == ["repaired", "abstained"]
    assert outcome.labels["d"][1].tolist() == [3, 3]
    assert "valid mass is below 0.01" in outcome.explain(1)


def test_a_flagging_rule_abstains_and_never_repairs():
    knowledge = nm.Knowledge(
        PAIR, {"order": "d[0] <= d[1]", "rare": {"rule": "d[0] != 4", "action": "flag"}}
    )
    three, four, five = [0.7, 0.2, 0.1], [0.1, 0.8, 0.1], [0.1, 0.4, 0.5]
    outcome = repaired(knowledge, [[three, three], [four, four], [five, four]])
    assert outcome.status.tolist() == ["kept", "abstained", "abstained"]
    assert outcome.labels["d"].tolist() == [[3, 3], [4, 4], [5, 4]]


def test_labels_with_a_confidence_give_way_from_the_least_confident():
    knowledge = nm.Knowledge(PAIR, {"same": "d[0] == d[1]"})
    predictions = nm.Predictions.from_labels(
        [[3, 5], [4, 4]], [[0.6, 0.9], [0.01, 0.01]], knowledge=knowledge
    )
    assert reasoners.MostProbable(knowledge).repair(predictions).labels["d"].tolist() == [
        [5, 5],
        [4, 4],
    ]


def test_what_does_not_compile_is_searched_or_refused_by_name():
    outcome = reasoners.MostProbable(LATIN).repair(squares(3))
    assert (outcome.hidden["solution"] == SQUARE).all()
    assert outcome.optimal.all()
    assert np.isnan(outcome.confidence).all()
    assert "cell[0, 1]" in outcome.explanation(0).conflict
    with pytest.raises(LimitError, match=r"'columns'.*compile budget"):
        reasoners.MostProbable(LATIN, engine="diagram").repair(squares(1))
    with pytest.raises(LimitError, match="compile budget"):
        cues.InvalidMass(LATIN).score(squares(1))


def test_a_row_that_times_out_or_is_infeasible_leaves_the_others_alone():
    knowledge = nm.Knowledge(
        CARDS.to_dict()["heads"], {"needle": lambda digit: bool((digit == 7).all())}
    )
    sevens = np.eye(10)[np.full(16, 7)]
    outcome = repaired(
        knowledge, [np.full((16, 10), 0.1), sevens, np.roll(sevens, 1, 1)], time_limit=0.5
    )
    assert outcome.status.tolist() == ["timeout", "kept", "infeasible"]
    assert outcome.optimal.tolist() == [False, True, False]


def test_a_reasoner_survives_pickling_copying_threads_and_workers():
    predictions, reasoner = squares(140), reasoners.MostProbable(LATIN)
    serial = reasoner.repair(predictions)
    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(reasoner.repair, [predictions] * 8))
    copies = (
        pickle.loads(pickle.dumps(reasoner)),
        copy.deepcopy(reasoner),
        reasoners.MostProbable(LATIN, n_jobs=2),
    )
    for outcome in [
        *outcomes,
        *(each.repair(predictions) for each in copies),
        pickle.loads(pickle.dumps(serial)),
    ]:
        assert outcome.to_records() == serial.to_records()


def test_progress_is_shown_when_asked_for(capsys):
    reasoners.MostProbable(CARDS, progress=True).repair(
        nm.Predictions.from_logits(np.zeros((4000, 16, 10)), knowledge=CARDS)
    )
    assert "chunk" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"smt": '(set-option :regular-output-channel "out")'}, "cannot use 'set-option'"),
        ({"smt": "(declare-const d_9 Int)"}, "not a slot"),
        ({"smt": "(assert (= d_0 true false x))"}, "not valid SMT-LIB"),
        ({"smt": "(assert"}, "whole SMT-LIB commands"),
        (lambda dd: True, "Did you mean 'd'"),
        (lambda d: None, "returned None"),
        (lambda d: 1 // 0, "raised ZeroDivisionError"),
    ],
)
def test_a_faulty_foreign_rule_is_named(rule, message):
    with pytest.raises(RuleError, match=message):
        repaired(nm.Knowledge(PAIR, {"mine": rule}), CLOSE_CALL)


def test_fitted_weights_recover_those_that_made_the_labels():
    rng = np.random.default_rng(0)
    probs = rng.dirichlet([1] * 3, size=(4000, 2))
    joint = (probs[:, 0, :, None] * probs[:, 1, None] * np.exp(-2 * (1 - np.eye(3)))).reshape(-1, 9)
    drawn = (joint.cumsum(axis=1) < rng.random((4000, 1)) * joint.sum(axis=1, keepdims=True)).sum(
        axis=1
    )
    rules = {
        "same": {"rule": "d[0] == d[1]", "weight": 9},
        "idle": {"rule": "d[0] != 4", "weight": 9},
    }
    knowledge = nm.Knowledge(PAIR, rules)
    predictions = nm.Predictions.from_probs(probs, knowledge=knowledge)
    reasoner = reasoners.MostProbable(knowledge, fit_weights=True).fit(
        predictions, 3 + np.column_stack(np.divmod(drawn, 3))
    )
    assert reasoner.weights_ == pytest.approx({"same": 2, "idle": 0}, abs=0.1)
    assert (reasoner.repair(predictions).labels["d"] == 4).any()


def test_under_a_mask_the_runner_up_is_held_against_the_answer():
    predictions = nm.Predictions.from_probs(
        CLOSE_CALL, knowledge=nm.Knowledge(PAIR, {"eight": "sum(d) == 8"})
    )
    outcome = reasoners.MostProbable(predictions.knowledge).repair(
        predictions, {"d": np.array([[True, False]])}
    )
    (reason,) = outcome.explanation(0).reasons
    assert reason.runner_up == {"d[0]": 4, "d[1]": 4}
    assert reason.runner_up_odds == pytest.approx(0.489**2 / (0.51 * 0.001))


def test_a_soft_rule_cannot_decide_what_is_to_be_unique():
    heads = PAIR | {"h": {"classes": [3, 4], "hidden": True, "unique": True}}
    knowledge = nm.Knowledge(heads, {"below": "h <= d[0]", "low": {"rule": "h == 3", "weight": 1}})
    with pytest.raises(RuleError, match="'low' names a hidden slot"):
        repaired(knowledge, CLOSE_CALL)


@pytest.mark.parametrize(("weight", "status"), [(0.1, "kept"), (9, "repaired")])
def test_a_soft_all_different_too_large_to_compile(weight, status):
    knowledge = nm.Knowledge(
        {"d": {"shape": [22], "classes": range(22)}},
        {"apart": {"rule": "all_different(d)", "weight": weight}},
    )
    outcome = repaired(knowledge, misread(knowledge.heads["d"], range(22), 3, 4), engine="search")
    assert (outcome.status[0], outcome.optimal[0]) == (status, True)


@pytest.mark.parametrize("engine", ["search", "highs", "z3"])
def test_the_time_limit_may_be_infinite(engine):
    knowledge = nm.Knowledge(PAIR, {"total": "sum(d) == 8"})
    predictions = nm.Predictions.from_probs(CLOSE_CALL, knowledge=knowledge)
    reasoner = reasoners.MostProbable(knowledge, engine=engine, time_limit=np.inf)
    assert reasoner.repair(predictions).labels["d"].tolist() == [[4, 4]]


def test_arguments_of_the_wrong_kind_are_named():
    knowledge = nm.Knowledge(PAIR, {"total": "sum(d) == 8"})
    predictions = nm.Predictions.from_probs(CLOSE_CALL * 200, knowledge=knowledge)
    reasoner = reasoners.MostProbable(knowledge, engine="search", n_jobs=0)
    for call, message in [
        (lambda: reasoners.MostProbable(knowledge, time_limit=None), "math.inf"),
        (lambda: reasoner.k_best(predictions, 1.5), "k must be"),
        (lambda: reasoner.repair(predictions, np.ones((200, 2), bool)), "`suspect` must be"),
        (lambda: reasoner.repair(predictions), "`n_jobs` cannot"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
