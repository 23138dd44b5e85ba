"""The identities in exact fractions, against counting what happens to the rows."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import fisher_exact
from sklearn.metrics import precision_recall_fscore_support

import neurometa as nm
from neurometa import analysis
from neurometa.analysis import Undefined
from neurometa.analysis.classes import holm

counts = st.one_of(st.integers(0, 2), st.integers(0, 60)).map(Fraction)


@given(counts, counts, counts, counts, counts)
def test_withdrawal(flagged_right, flagged_wrong, kept_right, kept_wrong, missed):
    right, wrong = flagged_right + kept_right, flagged_wrong + kept_wrong
    predicted, kept, actual = right + wrong, kept_right + kept_wrong, right + missed
    found = analysis.withdrawal(
        right=right,
        wrong=wrong,
        flagged_right=flagged_right,
        flagged_wrong=flagged_wrong,
        actual=actual,
    )
    if kept:
        change = kept_right / kept - right / predicted
        assert found.precision_change == change
        assert (change > 0) == (found.wrong_if_flagged > 1 - found.precision)
        assert (change > 0) == (found.flagged_if_wrong > found.flagged_if_right)
        assert change <= 0 or found.flagged <= found.flagged_if_wrong
    else:
        assert isinstance(found.precision_change, Undefined)
    if not actual:
        assert isinstance(found.recall_lost, Undefined)
        assert not found.f1_rises
        return
    assert found.recall_lost == flagged_right / actual
    f1 = 2 * right / (predicted + actual)
    assert found.f1_rises == (2 * kept_right / (kept + actual) > f1)
    assert found.f1_rises == (1 - found.wrong_if_flagged < f1 / 2)
    if right and kept < predicted:
        s, c = found.flagged, found.wrong_if_flagged
        assert found.recall_lost == s * (1 - c) * found.recall / found.precision


@given(counts, counts, counts, counts)
def test_arrival(right, wrong, moved_right, moved_wrong):
    predicted, moved = right + wrong, moved_right + moved_wrong
    found = analysis.arrival(predicted=predicted, right=right, moved=moved, moved_right=moved_right)
    if predicted + moved:
        assert found.precision_after == (right + moved_right) / (predicted + moved)
    if predicted:
        assert found.precision_change == found.precision_after - right / predicted
    else:
        assert "no other rows" in found.precision_change.reason


@given(st.lists(st.tuples(*[st.integers(0, 3)] * 3), min_size=1, max_size=40))
def test_each_move_gains_what_making_it_alone_would(rows):
    said, new, true = np.array(rows).T
    predictions = nm.Predictions.from_labels(said, classes=range(4))
    found = analysis.moves(nm.Outcome.from_labels(predictions, new), true)
    assert sum(move.moved for move in found.values()) == (said != new).sum()
    for (source, target), move in found.items():
        alone = np.where((said == source) & (new == target), new, said)
        assert move.gain == (alone == true).sum() - (said == true).sum()


def test_a_useful_cue_may_fire_more_often_than_the_model_errs():
    found = analysis.withdrawal(right=90, wrong=10, flagged_right=20, flagged_wrong=10, actual=90)
    assert found.precision_change > 0
    assert found.flagged > 1 - found.precision


def test_impossible_counts_are_refused():
    with pytest.raises(nm.errors.InputError, match="`flagged_wrong` must be between 0 and `wrong`"):
        analysis.withdrawal(right=5, wrong=1, flagged_right=0, flagged_wrong=2, actual=5)


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    true = rng.integers(4, size=600)
    said = np.where(rng.random(600) < 0.7, true, rng.integers(4, size=600))
    fired = rng.random(600) < np.where(said == true, 0.2, np.array([0.8, 0.4, 0.2, 0.0])[said])
    return said, true, fired


def test_detection_matches_fisher_with_holm(rows):
    said, true, fired = rows
    found = analysis.detection(nm.Predictions.from_labels(said), true, fired)
    tables = [
        [
            [((said == c) & f & w).sum() for w in (said != true, said == true)]
            for f in (fired, ~fired)
        ]
        for c in range(4)
    ]
    for field, side in [("p_rise", "greater"), ("p_fall", "less")]:
        raw = np.array([fisher_exact(table, alternative=side).pvalue for table in tables])
        assert [getattr(each, field) for each in found.values()] == pytest.approx(holm(raw))
    assert [found[c].verdict for c in (0, 2, 3)] == ["helps", "unproven", "harms"]


def test_holm_by_hand():
    assert holm(np.array([0.01, 0.04, 0.03, 0.005])) == pytest.approx([0.03, 0.06, 0.06, 0.02])


def test_copies_of_a_row_are_no_more_evidence_than_the_row(rows):
    once = analysis.detection(nm.Predictions.from_labels(rows[0]), *rows[1:])
    said, true, fired, groups = (np.repeat(each, 9) for each in (*rows, np.arange(600)))
    copied = analysis.detection(nm.Predictions.from_labels(said, groups=groups), true, fired)
    assert [each.p_rise for each in copied.values()] == [each.p_rise for each in once.values()]


def test_a_useless_cue_is_rarely_proven_for_any_class():
    rng, proven = np.random.default_rng(1), 0
    for _ in range(100):
        said, true = rng.integers(2, size=(2, 400)) + 2 * rng.integers(10, size=400)
        found = analysis.detection(nm.Predictions.from_labels(said), true, rng.random(400) < 0.4)
        proven += any(each.verdict == "helps" for each in found.values())
    assert proven <= 5


def test_precision_and_recall_match_scikit_learn(rows):
    said, true, fired = rows
    new = np.where(fired, (said + 1) % 4, said)
    outcome = nm.Outcome.from_labels(nm.Predictions.from_labels(said), new)
    frame = analysis.per_class(outcome, true).to_frame()
    for when, labels in [("before", said), ("after", new)]:
        precision, recall, _, actual = precision_recall_fscore_support(true, labels)
        assert frame[f"precision_{when}"].to_numpy() == pytest.approx(precision)
        assert frame[f"recall_{when}"].to_numpy() == pytest.approx(recall)
        assert frame["actual"].tolist() == actual.tolist()
    arrived = analysis.reassignment(outcome, true).to_frame()
    assert arrived["precision_after"].to_numpy() == pytest.approx(frame["precision_after"])
    assert arrived["verdict"][2] == "harms"


def test_attributes_are_the_classes_of_a_multilabel_head():
    said, true = np.random.default_rng(0).random((2, 200, 3)) < 0.4
    knowledge = nm.Knowledge({"tags": {"multilabel": ["a", "b", "c"]}})
    predictions = nm.Predictions.from_labels(said, knowledge=knowledge)
    frame = analysis.per_class(nm.Outcome.unchanged(predictions), true).to_frame()
    precision, recall, *_ = precision_recall_fscore_support(true, said)
    assert frame.index.tolist() == ["a", "b", "c"]
    assert frame["precision_after"].to_numpy() == pytest.approx(precision)
    assert frame["recall_after"].to_numpy() == pytest.approx(recall)


def test_pads_unknown_truths_and_abstentions_are_no_class():
    knowledge = nm.Knowledge({"word": {"shape": [2], "classes": "ab_", "pad": "_"}})
    predictions = nm.Predictions.from_labels(["ab", "a", "bb", "aa"], knowledge=knowledge)
    outcome = nm.Outcome.from_labels(predictions, {}, accepted=[True, True, False, True])
    found = analysis.per_class(outcome, ["a", "ab", "bb", None])
    assert list(found) == ["a", "b"]
    assert (found["a"].actual, found["a"].precision_after) == (2, 1)
    assert (found["b"].precision_before, found["b"].recall_before) == (2 / 3, 2 / 3)
    assert (found["b"].precision_after, found["b"].recall_after) == (0, 0)
