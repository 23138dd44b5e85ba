import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import softmax

import neurometa as nm
from neurometa import control, reasoners
from neurometa.errors import InputError, NotFittedError
from tests.control.helpers import SUMS, noisy_logits, read_digits, valid_digits

PRIORS = np.array([0.6, 0.25, 0.1, 0.05, 0.0])


def drawn(priors, rng):
    truth = rng.choice(5, 4000, p=priors)
    # Twice as sure as it should be, which calibration must undo for the priors to come out right.
    return nm.Predictions.from_logits(2 * noisy_logits(truth, 1.5, rng)), truth


def test_adapted_priors_are_the_maximum_likelihood_ones():
    rng = np.random.default_rng(0)
    (reference, labels), (recent, truth) = drawn(None, rng), drawn(PRIORS, rng)
    calibration = nm.Calibration().fit(reference, labels)
    adapted = control.adapt_priors(calibration, reference, recent)(recent)

    ratios = calibration(recent).probs() / calibration(reference).probs().mean(axis=0)
    best = softmax(minimize(lambda z: -np.log(ratios @ softmax(z)).mean(), np.zeros(5)).x)
    assert adapted.probs().mean(axis=0) == pytest.approx(best, abs=2e-3)
    assert best == pytest.approx(PRIORS, abs=0.03)
    before, after = ((p.labels["label"] == truth).mean() for p in (calibration(recent), adapted))
    assert after > before + 0.08


def test_each_attribute_has_a_prior_of_its_own():
    rng, knowledge = np.random.default_rng(0), nm.Knowledge({"tag": {"multilabel": ["a", "b"]}})

    def tagged(priors):
        truth = rng.random((4000, 2)) < priors
        logits = 2 * (2 * truth - 1 + rng.normal(size=truth.shape))
        return nm.Predictions.from_logits(logits, knowledge=knowledge), truth

    (reference, labels), recent = tagged([0.5, 0.5]), tagged([0.1, 0.8])[0]
    adapted = control.adapt_priors(nm.Calibration().fit(reference, labels), reference, recent)
    assert adapted(recent).probs().mean(axis=0) == pytest.approx([0.1, 0.8], abs=0.03)


def test_recalibrating_on_repairs_undoes_a_bias():
    sound, digits = read_digits(1500, 3.0, np.random.default_rng(0))
    biased = nm.Predictions.from_logits(sound.logits() + np.array([5, 0, 0, 0, -4]), knowledge=SUMS)
    healed = control.recalibrate(biased[:1000], reasoners.MostProbable(SUMS))(biased)
    best, before, after = (
        (p.labels["digit"] == digits)[1000:].mean() for p in (sound, biased, healed)
    )
    assert after - before > 0.7 * (best - before) > 0.03


def test_fine_tuning_needs_the_rule_to_undo_a_steady_mistake():
    rng = np.random.default_rng(0)
    digits = valid_digits(600, rng)
    inputs = torch.tensor(np.eye(5)[digits] + 0.1 * rng.normal(size=(600, 3, 5))).float()
    model = torch.nn.Linear(5, 5, bias=False)
    model.weight.data = 4 * torch.eye(5)
    model.weight.data[1, 0] = 4.6

    def accuracy(net):
        return (net(inputs[400:]).argmax(-1).numpy() == digits[400:]).mean()

    with_rule, without = (
        control.fine_tune(model, inputs[:400], reasoner, rounds=3, learning_rate=0.02)
        for reasoner in (reasoners.MostProbable(SUMS), None)
    )
    assert accuracy(with_rule) > 0.99
    assert max(accuracy(without), accuracy(model)) < 0.88


def test_fine_tuning_takes_several_heads_and_given_values():
    knowledge = nm.Knowledge(
        {"size": {"classes": [0, 1]}, "tag": {"multilabel": ["big"]}, "fact": {"given": True}},
        {"sized": "size == fact", "tagged": "tag['big'] == (fact == 1)"},
    )

    class TwoHeads(torch.nn.Linear):
        def forward(self, x):
            logits = super().forward(x)
            return {"size": logits[:, :2], "tag": logits[:, 2:]}

    torch.manual_seed(0)
    facts = np.arange(64) % 2
    inputs, reasoner = torch.eye(2)[facts], reasoners.MostProbable(knowledge)
    tuned = control.fine_tune(
        TwoHeads(2, 3), inputs, reasoner, given={"fact": facts}, learning_rate=0.1
    )
    assert tuned(inputs)["size"].argmax(-1).tolist() == facts.tolist()
    assert (tuned(inputs)["tag"][:, 0] > 0).tolist() == facts.tolist()


def test_bad_input_is_named():
    unsure = read_digits(20, 0.1, np.random.default_rng(0))[0]
    with pytest.raises(InputError, match="MostProbable gave none of 20 rows a confidence"):
        control.recalibrate(unsure, reasoners.MostProbable(SUMS), min_confidence=0.9)
    with pytest.raises(NotFittedError):
        control.adapt_priors(nm.Calibration(), unsure, unsure)
    with pytest.raises(InputError, match="no rows"):
        control.fine_tune(torch.nn.Linear(2, 2), torch.empty(0, 2), None)
    with pytest.raises(InputError, match="no parameter"):
        control.fine_tune(torch.nn.Identity(), torch.eye(2), None)
