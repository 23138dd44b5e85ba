import numpy as np
import pytest
import torch
from scipy import special, stats

import neurometa as nm
from neurometa import cues
from neurometa.errors import InputError, NotFittedError
from tests.cues.helpers import rows_of, sampled

from_logits = nm.Predictions.from_logits
LOGITS = 3 * np.random.default_rng(0).normal(size=(50, 3, 7))


def p_norm_max_logit(logits, p):
    centred = logits - logits.mean(axis=-1, keepdims=True)
    return -centred.max(axis=-1) / np.linalg.norm(centred, p, axis=-1)


def margin(logits):
    ordered = np.sort(special.softmax(logits, axis=-1), axis=-1)
    return 1 - (ordered[..., -1] - ordered[..., -2])


@pytest.mark.parametrize(
    ("cue", "formula", "pool"),
    [
        (cues.Margin(), margin, np.max),
        (cues.Entropy(), lambda z: stats.entropy(special.softmax(z, axis=-1), axis=-1), np.sum),
        (cues.Energy(), lambda z: -special.logsumexp(z, axis=-1), np.sum),
        (cues.Energy(temperature=2), lambda z: -2 * special.logsumexp(z / 2, axis=-1), np.sum),
        (cues.MaxLogit(p=1), lambda z: p_norm_max_logit(z, 1), np.max),
        (cues.MaxLogit(p=3), lambda z: p_norm_max_logit(z, 3), np.max),
        (cues.MaxLogit(p=12), lambda z: p_norm_max_logit(z, 12), np.max),
    ],
)
def test_each_is_its_formula(cue, formula, pool):
    predictions = from_logits(LOGITS)
    np.testing.assert_allclose(cue.score_slots(predictions)["label"], formula(LOGITS), atol=1e-12)
    np.testing.assert_allclose(cue.score(predictions), pool(formula(LOGITS), axis=1))


@pytest.mark.parametrize("cue", [cues.Margin(), cues.Entropy(), cues.MaxLogit(p=2)])
def test_probabilities_do_as_well_as_logits(cue):
    probs = nm.Predictions.from_probs(special.softmax(LOGITS, axis=-1))
    np.testing.assert_allclose(cue.score(probs), cue.score(from_logits(LOGITS)))


@pytest.mark.parametrize("cue", [cues.Margin(), cues.Entropy(), cues.Energy(), cues.MaxLogit(p=2)])
def test_classes_that_the_knowledge_reorders_score_the_same(cue):
    given = from_logits(30 * LOGITS[:, 0], classes="abcdefg")
    reordered = given.with_knowledge(nm.Knowledge(heads={"label": {"classes": "gfedcba"}}))
    np.testing.assert_allclose(cue.score(reordered), cue.score(given))


def test_energy_refuses_probabilities():
    with pytest.raises(InputError, match="Energy needs logits"):
        cues.Energy().score(nm.Predictions.from_probs([[0.4, 0.6]]))


def test_a_head_narrows_the_score():
    both = from_logits({"a": LOGITS[:, 0], "b": LOGITS[:, 1]})
    np.testing.assert_allclose(cues.Margin("b").score(both), margin(LOGITS[:, 1]), atol=1e-12)
    with pytest.raises(InputError, match="no scored head 'c'"):
        cues.Margin("c").score(both)


def test_an_attribute_is_judged_by_its_distance_from_its_threshold():
    knowledge = nm.Knowledge(heads={"tags": {"multilabel": ["a", "b"], "thresholds": [0.5, 0.2]}})
    probs = nm.Predictions.from_probs([[0.9, 0.2], [0.0, 1.0]], knowledge=knowledge)
    np.testing.assert_allclose(cues.Margin().score_slots(probs)["tags"], [[0.2, 1], [0, 0]])
    firm = from_logits([[6.0, 0], [-6.0, 0], [0.5, 0]], knowledge=knowledge)
    yes, no, unsure = cues.Energy().score(firm)
    assert yes == pytest.approx(no)
    assert no < unsure


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    "cue", [cues.LowConfidence(), cues.Margin(), cues.Entropy(), cues.Energy()]
)
def test_short_floats_with_gradients_keep_near_certainties_apart(cue, dtype):
    logits = torch.tensor([[20, 0], [30, 0], [200, 0], [300, 0]], dtype=dtype, requires_grad=True)
    assert (np.diff(cue.score(from_logits(logits))) < 0).all()
    assert (np.diff(cue.score(from_logits(logits[:2]))) < 0).all()


@pytest.mark.parametrize("cue", [cues.Margin(), cues.Entropy(), cues.Energy()])
def test_minus_infinity_means_impossible(cue):
    with_it = from_logits([[2, 1, -np.inf], [3, -np.inf, -np.inf]])
    without = [cue.score(from_logits(row))[0] for row in ([[2.0, 1]], [[3.0]])]
    np.testing.assert_allclose(cue.score(with_it), without)


@pytest.mark.parametrize("out", [-np.inf, -1e9, np.finfo(np.float32).min])
def test_max_logit_is_finite_for_ties_and_impossible_classes(out):
    tie, some, all_others = cues.MaxLogit(p=2).score(
        from_logits(np.float32([[1, 1, 1, 1], [4, 3, 0, out], [4, out, out, out]]))
    )
    assert tie == 0
    assert some == pytest.approx(p_norm_max_logit(np.array([4.0, 3, 0, 0]), 2))
    assert all_others == pytest.approx(-np.sqrt(3 / 4))


def test_a_nan_is_refused_with_its_row():
    with pytest.raises(InputError, match=r"NaN.*row 1"):
        from_logits([[0, 1], [np.nan, 1]])


def test_max_logit_is_tuned_when_the_scale_of_the_logits_misleads():
    rng = np.random.default_rng(0)
    honest = 3 * rng.normal(size=(3000, 10))
    true = sampled(honest, rng)
    predictions = from_logits(honest * np.exp(rng.normal(size=(3000, 1))))
    cue = cues.MaxLogit().fit(predictions[:1500], true[:1500])
    wrong = (predictions.labels["label"] != true)[1500:]
    tuned, plain = (each.score(predictions[1500:]) for each in (cue, cues.LowConfidence()))
    assert cue.p_ > 0
    assert nm.analysis.auroc(tuned, wrong) > nm.analysis.auroc(plain, wrong) + 0.02


@pytest.mark.parametrize("classes", [2, 10])
def test_max_logit_falls_back_to_softmax(classes):
    rng = np.random.default_rng(0)
    honest = 3 * rng.normal(size=(1500, classes))
    predictions = from_logits(honest)
    cue = cues.MaxLogit().fit(predictions, sampled(honest, rng))
    assert cue.p_ == 0
    np.testing.assert_array_equal(cue.score(predictions), cues.LowConfidence().score(predictions))


def test_bad_options_are_named():
    predictions, _ = rows_of()
    with pytest.raises(NotFittedError):
        cues.MaxLogit().score(predictions)
    with pytest.raises(InputError, match="true labels"):
        cues.MaxLogit().fit(predictions)
    with pytest.raises(InputError, match="p must be a positive integer"):
        cues.MaxLogit(p=0).score(predictions)
    with pytest.raises(InputError, match="temperature"):
        cues.Energy(temperature=0).score(predictions)
