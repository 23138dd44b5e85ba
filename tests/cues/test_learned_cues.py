import numpy as np
import pytest
from scipy import special

import neurometa as nm
from neurometa import cues
from neurometa.analysis import auroc
from neurometa.cues.shared.advantage import advantage
from neurometa.cues.shared.panel import Scale
from neurometa.errors import InputError, NotFittedError
from tests.cues.helpers import SecondOpinion, rows_of, sampled, take

ROWS = 2000
FIT, TEST = slice(0, 1000), slice(1000, None)


def honest(classes=4):
    """Calibrated logits and their true classes: nothing in the scores can beat confidence."""
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(ROWS, classes))
    return logits, sampled(logits, rng), rng


def held_out_rise(cue, predictions, labels, head="label"):
    cue.fit(predictions[FIT], take(labels, FIT))
    wrong = (predictions.labels[head] != labels[head])[TEST]
    learned, plain = (each.score(predictions[TEST]) for each in (cue, cues.LowConfidence(head)))
    return auroc(learned, wrong) - auroc(plain, wrong)


class Memoriser:
    """Knows whether each row that it was fitted on is wrong, and nothing of any other."""

    def fit(self, predictions, labels):
        self.wrong = predictions.ids[predictions.labels["label"] != labels["label"]]

    def score(self, predictions):
        return np.isin(predictions.ids, self.wrong)


def test_it_learns_from_embeddings():
    logits, true, rng = honest()
    points = 2 * np.eye(4)[true] + rng.normal(size=(ROWS, 4))
    predictions, cue = nm.Predictions.from_logits(logits, embeddings=points), cues.ErrorPredictor()
    assert held_out_rise(cue, predictions, {"label": true}) > 0.05
    assert "embeddings" in cue.needs
    wrong = (logits.argmax(axis=1) != true)[TEST]
    assert cue.score(predictions[TEST]).mean() == pytest.approx(wrong.mean(), abs=0.04)


def test_it_learns_from_another_head():
    logits, true, rng = honest()
    coarse = 2 * np.eye(2)[true // 2] + rng.normal(size=(ROWS, 2))
    predictions = nm.Predictions.from_logits({"fine": logits, "coarse": coarse})
    labels = {"fine": true, "coarse": true // 2}
    assert held_out_rise(cues.ErrorPredictor("fine"), predictions, labels, "fine") > 0.05


def test_it_learns_from_other_cues_even_infinite_ones():
    logits, true, rng = honest()
    hint = np.where((logits.argmax(axis=1) != true) & (rng.random(ROWS) < 0.5), np.inf, -np.inf)
    predictions = nm.Predictions.from_logits(logits, context={"hint": hint})
    cue = cues.ErrorPredictor(cues=[cues.Function(lambda p: p.context["hint"], ["context.hint"])])
    assert cue.needs == {"confidence", "context.hint"}
    assert held_out_rise(cue, predictions, {"label": true}) > 0.05


def test_it_learns_which_classes_to_doubt_from_labels_with_confidence():
    rng = np.random.default_rng(0)
    said, confidence = rng.choice(["ant", "bee", "cat"], ROWS), rng.uniform(0.6, 1, ROWS)
    is_right = rng.random(ROWS) < confidence - 0.4 * (said == "bee")
    predictions, cue = nm.Predictions.from_labels(said, confidence), cues.ErrorPredictor()
    assert held_out_rise(cue, predictions, {"label": np.where(is_right, said, "dog")}) > 0.05
    bee, cat, new = cue.score(nm.Predictions.from_labels(["bee", "cat", "elk"], [0.9] * 3))
    assert bee > new > cat


@pytest.mark.parametrize("rows", [1, 15, ROWS])
def test_it_falls_back_to_confidence_and_is_not_fooled_by_a_cue_that_memorises(rows):
    logits, true, rng = honest()
    noise = rng.normal(size=(ROWS, 5))
    predictions = nm.Predictions.from_logits(logits, embeddings=noise, ids=np.arange(ROWS))
    cue = cues.ErrorPredictor(cues=[Memoriser()]).fit(predictions[:rows], true[:rows])
    assert not cue.learned
    plain = cues.LowConfidence().score(predictions)
    np.testing.assert_array_equal(cue.score(predictions.bare()), plain)


def test_rows_of_one_group_do_not_vouch_for_each_other():
    logits, true, rng = honest()
    twins = np.arange(1000) // 4
    noise = rng.normal(size=(ROWS, 8))[twins]
    for groups, is_fooled in ((None, True), (twins, False)):
        predictions = nm.Predictions.from_logits(logits[twins], embeddings=noise, groups=groups)
        assert cues.ErrorPredictor().fit(predictions, true[twins]).learned == is_fooled


@pytest.mark.parametrize("shift", [0, 1], ids=["all right", "all wrong"])
def test_it_falls_back_with_nothing_to_tell_apart(shift):
    logits, _, _ = honest()
    true = (logits.argmax(axis=1) + shift) % 4
    assert not cues.ErrorPredictor().fit(nm.Predictions.from_logits(logits), true).learned


def test_unknown_labels_are_left_out():
    logits, true, rng = honest()
    points = 2 * np.eye(4)[true] + rng.normal(size=(ROWS, 4))
    predictions = nm.Predictions.from_logits(logits, embeddings=points)
    masked = np.ma.MaskedArray(true, mask=np.arange(ROWS) % 2)
    scores = cues.ErrorPredictor().fit(predictions[FIT], masked[FIT]).score(predictions[TEST])
    assert scores.mean() == pytest.approx((logits.argmax(axis=1) != true)[TEST].mean(), abs=0.05)


def test_an_advantage_is_the_rise_in_auroc_and_rarely_comes_by_chance():
    rng = np.random.default_rng(0)
    wrong = np.arange(300) < 60
    good, poor = (2 * wrong + rng.normal(size=300)).round(), rng.normal(size=300)
    assert advantage(good, poor, wrong) == pytest.approx(auroc(good, wrong) - auroc(poor, wrong))
    equals = wrong + rng.normal(size=(1000, 2, 300))
    assert 0.03 < np.mean([advantage(*pair, wrong) > 0 for pair in equals]) < 0.07


def test_the_gain_predictor_finds_where_the_reasoner_helps_which_confidence_cannot():
    logits, true, _ = honest()
    said = logits.argmax(axis=1)
    other = nm.Predictions.from_labels(np.where(said < 2, true, (true + 1) % 4))
    predictions = nm.Predictions.from_logits(logits, context={"other": other})
    cue = cues.GainPredictor(SecondOpinion())
    assert cue.needs == {"context.other"}
    scores = cue.fit(predictions[FIT], true[FIT]).score(predictions[TEST].bare())
    gain = (1.0 * (other.labels["label"] == true) - (said == true))[TEST]
    assert gain[scores > 0].sum() > 0.95 * np.maximum(gain, 0).sum()
    assert scores.mean() == pytest.approx(gain.mean(), abs=0.05)


def test_a_reasoner_that_memorises_is_credited_with_no_gain():
    class Recall:
        def fit(self, predictions, labels):
            self.seen = dict(zip(predictions.ids, labels["label"], strict=True))

        def repair(self, predictions, suspect=None):
            pairs = zip(predictions.ids, predictions.labels["label"], strict=True)
            return nm.Outcome.from_labels(predictions, [self.seen.get(*pair) for pair in pairs])

    logits, true, _ = honest()
    predictions = nm.Predictions.from_labels(logits.argmax(axis=1), ids=np.arange(ROWS))
    assert not cues.GainPredictor(Recall()).fit(predictions, true).score(predictions).any()


def test_a_scale_rises_everywhere_and_gives_quantiles():
    sample = np.random.default_rng(0).lognormal(sigma=5, size=5000)
    scale, quantiles = Scale.of(sample), np.array([0.01, 0.3, 0.5, 0.99])
    np.testing.assert_allclose(
        special.expit(scale(np.quantile(sample, quantiles))), quantiles, atol=0.005
    )
    beyond = scale(np.array([-np.inf, -1e9, sample.min(), sample.max(), 1e12, 1e13, np.inf]))
    assert np.isfinite(beyond).all()
    assert (np.diff(beyond) > 0).all()


def test_combined_cues_count_alike_whatever_their_units():
    points = np.random.default_rng(0).normal(size=(500, 2))
    known = nm.Predictions.from_labels(np.zeros(500, int), embeddings=points)
    new = nm.Predictions.from_labels([0] * 4, embeddings=[[0, 0], [4, 0], [0, 4], [4, 4]])
    parts = [
        cues.Function(lambda p: 1e6 * p.embeddings[:, 0]),
        cues.Function(lambda p: 1e-6 * p.embeddings[:, 1]),
    ]

    def scores(*how, **options):
        return cues.Combined(parts, *how, **options).fit(known).score(new)

    assert (scores("any") > 5).tolist() == [False, True, True, True]
    assert (scores("all") > 5).tolist() == [False, False, False, True]
    np.testing.assert_allclose(scores(), (scores("any") + scores("all")) / 2)
    assert (scores(weights=[1, 0]) > 5).tolist() == [False, True, False, True]


def test_combined_scales_a_fitted_cue_out_of_fold():
    predictions, _ = rows_of(rows=600)
    cue = cues.Combined([cues.NearestNeighbours(k=1)]).fit(predictions[:400])
    assert np.mean(cue.score(predictions[400:]) > 0) == pytest.approx(0.5, abs=0.12)


def test_bad_options_are_named():
    predictions, labels = rows_of()
    for cue, message in [
        (cues.Combined([]), "at least one cue"),
        (cues.Combined([cues.Margin]), "an object with a `score` method"),
        (cues.Combined([cues.Margin()], "max"), "way to combine"),
        (cues.Combined([cues.Margin()], weights=[1, 2]), "Expected 1 weights"),
        (cues.Combined([cues.Margin()], "any", weights=[1]), "apply to the mean"),
        (cues.GainPredictor(cues.Margin()), "`repair` method"),
    ]:
        with pytest.raises(InputError, match=message):
            cue.fit(predictions, labels)
        with pytest.raises((NotFittedError, InputError)):
            cue.score(predictions)
    with pytest.raises(InputError, match="true labels"):
        cues.ErrorPredictor().fit(predictions)
