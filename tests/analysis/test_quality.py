"""Cue and confidence quality, against published figures and the faults of other libraries."""

import itertools
import json
import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import neurometa as nm
from neurometa import analysis
from neurometa.analysis import Undefined
from neurometa.errors import InputError
from tests.analysis.helpers import classifier

tied_rows = st.lists(st.tuples(st.integers(0, 5), st.booleans()), min_size=1, max_size=40)


def test_worked_example():
    found = analysis.cue_quality(range(8), [0, 0, 1, 0, 0, 1, 0, 1])
    assert (found.auroc, found.aurc, found.augrc) == pytest.approx(
        (0.733333, 0.222173, 0.1328125), abs=1e-6
    )


@given(tied_rows)
def test_areas_match_their_definitions(rows):
    scores, wrong = np.array(rows).T
    found, e = analysis.cue_quality(scores, wrong), wrong.mean()
    assert found.aurc == pytest.approx(np.mean([wrong[scores <= each].mean() for each in scores]))
    if 0 < e < 1:
        assert found.auroc == pytest.approx(metrics.roc_auc_score(wrong, scores))
        assert found.augrc == pytest.approx((1 - found.auroc) * e * (1 - e) + e**2 / 2)
    curve = analysis.risk_coverage(scores, wrong)
    assert curve.coverage == pytest.approx([(scores <= cut).mean() for cut in curve.threshold])
    assert curve.risk == pytest.approx([wrong[scores <= cut].mean() for cut in curve.threshold])


def test_large_scores_are_not_squashed():
    assert analysis.auroc([98, 99, 100, 101], [0, 0, 1, 1]) == 1


def test_full_confidence_shares_the_last_bin():
    assert analysis.confidence_quality([0.95, 1.0], [1, 0]).ece == pytest.approx(0.475)


def test_ties_move_together_in_any_order():
    for wrong in itertools.permutations([0, 0, 1, 1]):
        assert analysis.cue_quality([0.3] * 4, wrong).aurc == 0.5


@pytest.mark.parametrize(
    ("wrong", "reason"),
    [([0, 0], "every row is right"), ([1, 1], "every row is wrong"), ([], "there are no rows")],
)
def test_auroc_is_undefined_with_the_reason(wrong, reason):
    scores = np.linspace(0.2, 0.8, len(wrong))
    stated = analysis.confidence_quality(scores, np.logical_not(wrong))
    for result in (analysis.cue_quality(scores, wrong), stated):
        assert math.isnan(result.auroc)
        assert f"{result.auroc:.3f}" == f"undefined ({reason})"
        assert pickle.loads(pickle.dumps(result)).auroc.reason == reason
        document = json.loads(json.dumps(result.to_dict(), allow_nan=False))
        assert (document["auroc"], document["undefined"]["auroc"]) == (None, reason)
        assert result.to_frame()["auroc"].isna().all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: analysis.auroc([0.1, np.nan], [0, 1]), "NaN in the scores, row 1"),
        (lambda: analysis.auroc([1, 2, 3], [0, 1]), r"shape \(3,\) for `wrong`"),
        (lambda: analysis.auroc([1, 2], [0, 2]), "neither true nor false in `wrong`, row 1"),
        (lambda: analysis.auroc(["a", "b"], [0, 1]), "Expected numbers"),
        (lambda: analysis.auroc(np.ma.masked_equal([1, 2], 1), [0, 1]), "masked entry"),
        (lambda: analysis.confidence_quality([0.5, 80], [0, 1]), "outside 0 to 1.*row 1"),
        (lambda: analysis.reliability([0.5], [1], bins=0), "number of bins"),
        (lambda: analysis.meta_d_from_counts([1, 2, 3], [3, 2, 1]), "even number"),
    ],
)
def test_bad_input_names_the_cause(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_infinite_scores_are_ranked():
    assert analysis.auroc([-np.inf, 0, np.inf, np.inf], [0, 0, 1, 0]) == pytest.approx(2.5 / 3)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_near_certain_half_precision_logits_stay_apart(dtype):
    torch = pytest.importorskip("torch")
    logits = torch.tensor([[20, 0], [30, 0]], dtype=getattr(torch, dtype), requires_grad=True)
    predictions = nm.Predictions.from_logits(logits)
    audit = nm.audit(predictions, [1, 0], nm.Outcome.unchanged(predictions))
    assert audit.cues["LowConfidence"].auroc == audit.confidence["model"].auroc == 1


def test_ood_matches_scikit_learn():
    rng = np.random.default_rng(0)
    unfamiliar = np.arange(700) < 200
    scores = (rng.normal(size=700) + 2 * unfamiliar).round(1)
    false, true, _ = metrics.roc_curve(unfamiliar, scores, drop_intermediate=False)
    found = analysis.ood_quality(scores, unfamiliar)
    assert found.auroc == pytest.approx(metrics.roc_auc_score(unfamiliar, scores))
    assert found.fpr_at_95_tpr == pytest.approx(false[np.argmax(true >= 0.95)])
    assert analysis.ood_quality([1], [0]).fpr_at_95_tpr.reason == "every row is familiar"


def test_bias_moves_and_sensitivity_does_not():
    rng = np.random.default_rng(0)
    confidence = rng.choice([0.3, 0.5, 0.7], 3000)
    right = rng.random(3000) < confidence
    honest, bold = (analysis.confidence_quality(confidence + by, right) for by in (0, 0.25))
    assert (bold.auroc, bold.meta_i) == (honest.auroc, honest.meta_i)
    assert bold.bias == pytest.approx(honest.bias + 0.25)
    assert honest.ece < 0.03 < 0.2 < bold.ece
    assert honest.brier == pytest.approx(metrics.brier_score_loss(right, confidence))
    bits = metrics.mutual_info_score(right, confidence.astype(str)) / math.log(2)
    assert honest.meta_i == pytest.approx(bits)


@pytest.mark.parametrize(
    ("first", "second", "published", "tolerance"),
    [
        ([52, 32, 35, 37, 26, 12, 4, 2], [2, 5, 15, 22, 33, 38, 40, 45], (1.535, 1.634), 5e-4),
        ([100, 50, 30, 20, 10, 4], [4, 20, 21, 35, 60, 90], (1.845043, 1.87284), 1e-5),
    ],
)
def test_meta_d_matches_published_fits(first, second, published, tolerance):
    found = analysis.meta_d_from_counts(first, second)
    assert (found.d_prime, found.meta_d_prime) == pytest.approx(published, abs=tolerance)
    assert found.m_ratio == found.meta_d_prime / found.d_prime


def test_m_ratio_is_1_for_an_ideal_observer_and_0_for_random_confidence():
    rng = np.random.default_rng(0)
    true = rng.integers(2, size=200_000)
    evidence = rng.normal(1.5 * (true - 0.5)) - 0.3
    right = (evidence > 0) == true
    assert analysis.meta_d(abs(evidence), right, true).m_ratio == pytest.approx(1, abs=0.03)
    assert analysis.meta_d(rng.random(len(true)), right, true).m_ratio == pytest.approx(0, abs=0.03)


@pytest.mark.parametrize(
    ("confidence", "right", "true", "reason"),
    [
        ([1, 2, 3, 4], [1, 1, 0, 1], "abca", "two classes"),
        ([1, 2, 3, 4], [1, 1, 1, 1], "abab", "every row is right"),
        ([1, 1, 1, 1], [1, 1, 1, 0], "abab", "does not vary"),
        ([1, 1, 2, 2], [1, 1, 0, 0], "abab", "at chance"),
    ],
)
def test_meta_d_says_why_it_is_undefined(confidence, right, true, reason):
    assert reason in analysis.meta_d(confidence, right, list(true)).m_ratio.reason


def test_by_slice_keeps_missing_values_and_undefined_figures():
    camera = ["b", "a", "b", "a", None]
    found = analysis.by_slice(camera, analysis.cue_quality, [1, 2, 3, 4, 5], [0, 1, 1, 0, 0])
    assert list(found) == ["a", "b", None]
    assert (found["a"].auroc, found["b"].auroc) == (0, 1)
    assert isinstance(found[None].auroc, Undefined)
    assert found.to_frame()["rows"].tolist() == [2, 2, 1]
    assert analysis.by_slice([], analysis.cue_quality, [], []).to_frame().empty


def test_by_slice_takes_bare_figures_tables_and_predictions():
    predictions, true = classifier(200)
    camera, scores = np.tile(["front", "rear"], 100), -predictions.confidence()
    wrong, fired, rear = predictions.codes() != true, scores > -0.9, camera == "rear"
    areas = analysis.by_slice(camera, analysis.auroc, scores, wrong).to_frame()
    assert areas.loc["rear", "value"] == analysis.auroc(scores[rear], wrong[rear])
    found = analysis.by_slice(camera, analysis.detection, predictions, {"label": true}, fired)
    alone = analysis.detection(predictions[rear], true[rear], fired[rear])
    assert found.to_frame().loc["rear"].equals(alone.to_frame())
    pairs = analysis.by_slice(camera, analysis.confusions, predictions, true).to_frame()
    assert pairs.index.names == ["slice", "true", "predicted"]
    with pytest.raises(InputError, match="200 rows, but column 1 has 5"):
        analysis.by_slice(camera, analysis.confusions, predictions[:5], true)


def test_breakdown_and_break_even():
    kinds = [(1, 0, 0), (1, 0, 1), (1, 1, 1), (1, 1, 0), (0, 1, 1), (0, 1, 0), (0, 0, 1)]
    counts = analysis.breakdown(*np.repeat(kinds, [5, 15, 50, 30, 45, 135, 720], axis=0).T)
    assert (counts.errors, counts.missed, counts.missed_but_repairable) == (100, 20, 5)
    assert (counts.not_repaired, counts.fixed, counts.false_alarms, counts.broken) == (
        50,
        30,
        180,
        45,
    )

    def gain(catch, false_alarm, repair, breakage):
        return 100 * catch * repair - 900 * false_alarm * breakage

    rates = analysis.break_even(counts)
    now = {name: rate.now for name, rate in rates.items()}
    assert gain(**now) == pytest.approx(30 - 45)
    assert "not enough" in rates["catch"].break_even.reason
    for name in ("false_alarm", "repair", "breakage"):
        assert gain(**now | {name: rates[name].break_even}) == pytest.approx(0)


def test_break_even_when_the_cue_never_fires():
    rates = analysis.break_even(analysis.breakdown([1, 0], [0, 0], [0, 0]))
    assert rates["repair"].now.reason == "the cue catches no error"
    for name in ("false_alarm", "breakage"):
        assert rates[name].break_even.reason == "the cue raises no false alarm"
