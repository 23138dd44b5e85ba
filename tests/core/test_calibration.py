import numpy as np
import pytest
from scipy import optimize, special

import neurometa as nm
from neurometa import reasoners
from neurometa.core.calibration import Calibration
from neurometa.errors import InputError, NotFittedError
from tests.cues.helpers import sampled

from_logits = nm.Predictions.from_logits
BIAS = np.array([1.5, -1, 0, -0.5])
NAMES = np.array(["ant", "bee", "cat", "dog"])


def distorted(shape=(6000,), temperature=2.5, bias=BIAS):
    """Logits that the temperature and the bias would calibrate, and the true classes."""
    rng = np.random.default_rng(0)
    honest = 2 * rng.normal(size=(*shape, len(bias)))
    return (honest - bias) * temperature, sampled(honest, rng)


@pytest.mark.parametrize("shape", [(6000,), (1000, 2, 3)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("temperature", [0.05, 2.5, 40])
def test_it_recovers_the_temperature_and_the_bias(shape, dtype, temperature):
    logits, true = distorted(shape, temperature)
    calibration = Calibration().fit(from_logits(logits.astype(dtype)), true)
    assert calibration.temperature_["label"] == pytest.approx(temperature, rel=0.06)
    np.testing.assert_allclose(calibration.bias_["label"], BIAS, atol=0.15)


def test_a_temperature_alone_has_the_greatest_likelihood_and_keeps_the_labels():
    logits, true = distorted()

    def loss(temperature):
        return -special.log_softmax(logits / temperature, axis=1)[np.arange(len(true)), true].sum()

    best = optimize.minimize_scalar(loss, bounds=(0.1, 10)).x
    predictions = nm.Predictions.from_probs(special.softmax(logits, axis=1), ids=np.arange(6000))
    calibrated = Calibration(bias=False).fit(predictions, true)(predictions)
    np.testing.assert_allclose(
        calibrated.probs(), special.softmax(logits / best, axis=1), atol=1e-3
    )
    np.testing.assert_array_equal(calibrated.labels["label"], predictions.labels["label"])
    np.testing.assert_array_equal(calibrated.ids, predictions.ids)


def test_many_classes_and_few_rows_get_next_to_no_bias():
    logits, true = distorted((600,), bias=np.zeros(300))
    assert Calibration().fit(from_logits(logits), true).bias_["label"].std() < 0.1


def test_each_attribute_gets_its_own_bias():
    rng = np.random.default_rng(0)
    honest = 2 * rng.normal(size=(4000, 4))
    true, logits = rng.random(honest.shape) < special.expit(honest), (honest - BIAS) * 3

    def tagged(order):
        knowledge = nm.Knowledge(heads={"tags": {"multilabel": NAMES[order].tolist()}})
        return from_logits(logits[:, order], knowledge=knowledge)

    calibration = Calibration().fit(tagged([0, 1, 2, 3]), true)
    probs = calibration(tagged([3, 0, 1, 2])).probs()
    np.testing.assert_allclose(probs, special.expit(honest)[:, [3, 0, 1, 2]], atol=0.04)


def test_labels_keep_their_place_and_get_an_honest_confidence():
    rng = np.random.default_rng(0)
    codes, honest = rng.integers(4, size=8000), rng.normal(1, 1.5, 8000)
    true = np.where(rng.random(8000) < special.expit(honest), codes, (codes + 1) % 4)
    stated = special.expit((honest - BIAS[codes]) * 1.5)
    predictions = nm.Predictions.from_labels(NAMES[codes], stated)
    calibration = Calibration().fit(predictions, NAMES[true])
    calibrated = calibration(predictions)
    np.testing.assert_array_equal(calibrated.labels["label"], NAMES[codes])
    np.testing.assert_allclose(calibrated.confidence(), special.expit(honest), atol=0.05)
    dog, elk = calibration(nm.Predictions.from_labels(["dog", "elk"], [0.5, 0.5])).confidence()
    assert (dog, elk) == pytest.approx(special.expit([-0.5, 0]), abs=0.04)


def test_bare_labels_get_the_precision_of_their_class():
    said = np.repeat([0, 1], 1000)
    true = np.where(np.arange(2000) % 10 < np.where(said, 6, 9), said, 1 - said)
    calibration = Calibration().fit(nm.Predictions.from_labels(said), true)
    confidence = calibration(nm.Predictions.from_labels([0, 1])).confidence()
    np.testing.assert_allclose(confidence, [0.9, 0.6], atol=0.01)


def test_biases_follow_their_classes():
    logits, true = distorted()
    predictions = from_logits(logits, classes=NAMES)
    calibration = Calibration().fit(predictions, true)
    turned = calibration(from_logits(logits[:, ::-1], classes=NAMES[::-1]))
    np.testing.assert_allclose(turned.probs()[:, ::-1], calibration(predictions).probs())


@pytest.mark.parametrize("out", [-np.inf, -1e9, np.finfo(np.float64).min])
def test_impossible_classes_stay_so_even_when_one_was_true(out):
    logits, true = distorted(temperature=0.5)
    logits[::5, 1] = out
    calibration = Calibration().fit(from_logits(logits), true)
    assert not calibration(from_logits(logits)).probs()[::5, 1].any()
    assert calibration.temperature_["label"] == pytest.approx(0.5, rel=0.06)


@pytest.mark.parametrize("rows", [1, 200])
@pytest.mark.parametrize("pick", [np.argmax, np.argmin], ids=["all right", "all wrong"])
def test_extreme_labels_give_finite_scores(rows, pick):
    predictions = from_logits(distorted((rows,))[0])
    calibration = Calibration().fit(predictions, pick(predictions.logits(), axis=1))
    assert np.isfinite(calibration(predictions).logits()).all()
    assert len(calibration(predictions[:0])) == 0


def test_heads_and_slots_without_labels_are_left_out():
    logits, true = distorted()
    predictions = from_logits({"a": logits, "b": logits})
    masked = np.ma.MaskedArray(true, mask=np.arange(6000) >= 3000)
    calibration = Calibration().fit(predictions, {"a": masked})
    assert (
        calibration.temperature_
        == Calibration().fit(predictions[:3000], {"a": true[:3000]}).temperature_
    )
    np.testing.assert_array_equal(calibration(predictions).logits("b"), logits)


def test_bad_input_is_named():
    logits, true = distorted((50,))
    with pytest.raises(NotFittedError):
        Calibration()(from_logits(logits))
    with pytest.raises(InputError, match="no true labels"):
        Calibration().fit(from_logits(logits[:0]), true[:0])
    calibration = Calibration().fit(from_logits(logits), true)
    with pytest.raises(InputError, match="should have 4 classes"):
        calibration(from_logits(logits[:, :3]))
    with pytest.raises(InputError, match="fitted on a distribution"):
        calibration(nm.Predictions.from_labels(true))


def test_relabelling_corrects_a_biased_model_and_is_adopted():
    logits, true = distorted()
    predictions = from_logits(logits)
    corrector = nm.Corrector(reasoner=reasoners.Calibrated()).fit(predictions[:3000], true[:3000])
    outcome = corrector(predictions[3000:])
    is_right = outcome.labels["label"] == true[3000:]
    assert corrector.adopted
    assert is_right.mean() > np.mean(logits[3000:].argmax(axis=1) == true[3000:]) + 0.03
    honest = special.softmax(logits[3000:] / 2.5 + BIAS, axis=1).max(axis=1)
    assert np.abs(outcome.confidence - honest).mean() < 0.03
    assert "calibration" in outcome.explain(np.argmax(outcome.status == "repaired"))


def test_assess_gives_the_calibrated_chance_of_the_models_own_label():
    logits, true = distorted()
    reasoner = reasoners.Calibrated().fit(from_logits(logits), true)
    probs = reasoner.calibration_(from_logits(logits)).probs()
    expected = probs[np.arange(6000), logits.argmax(axis=1)]
    np.testing.assert_allclose(reasoner.assess(from_logits(logits)).confidence, expected)


def test_a_reasoners_posterior_becomes_honest():
    rng = np.random.default_rng(0)
    knowledge = nm.Knowledge(
        heads={"digit": {"shape": [2], "classes": [0, 1, 2]}},
        rules={"same": "digit[0] == digit[1]"},
    )
    true = rng.integers(3, size=(3000, 1)).repeat(2, axis=1)
    logits = 4 * (np.eye(3)[true] + rng.normal(size=(3000, 2, 3)))
    predictions, plain = from_logits(logits, knowledge=knowledge), reasoners.MostProbable(knowledge)
    calibrated = reasoners.Calibrated(plain).fit(predictions[:1000], true[:1000])

    def overconfidence(reasoner):
        outcome = reasoner.repair(predictions[1000:])
        return outcome.confidence.mean() - (outcome.labels["digit"] == true[1000:]).all(1).mean()

    assert overconfidence(plain) > 0.1
    assert abs(overconfidence(calibrated)) < 0.03
