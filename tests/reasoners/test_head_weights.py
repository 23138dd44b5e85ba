from itertools import product

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp

import neurometa as nm
from neurometa.errors import InputError
from neurometa.reasoners import MostProbable

HEADS = {"fine": {"classes": range(6)}, "coarse": {"classes": range(3)}}
HARD = nm.Knowledge(HEADS, {"agree": "fine // 2 == coarse"})
SOFT = nm.Knowledge(HEADS, {"agree": {"rule": "fine // 2 == coarse", "weight": 1.0}})
AGREES = np.arange(6)[:, None] // 2 == np.arange(3)


def honest(rng, codes, classes, strength=1.5):
    """Logits that are the true log-likelihoods, but for a constant."""
    return strength * (rng.normal(size=(*codes.shape, classes)) + strength * np.eye(classes)[codes])


def boastful(seed, rows=2000, slips=0.0):
    """The coarse head overstates its evidence fourfold."""
    rng = np.random.default_rng(seed)
    fine = rng.integers(6, size=rows)
    coarse = np.where(rng.random(rows) < slips, rng.integers(3, size=rows), fine // 2)
    logits = {"fine": honest(rng, fine, 6), "coarse": 4 * honest(rng, coarse, 3, 0.6)}
    return nm.Predictions.from_logits(logits), {"fine": fine, "coarse": coarse}


def posterior(predictions, fine, coarse, price):
    joint = fine * predictions.logits("fine")[..., None] + np.where(AGREES, 0, -price)
    return log_softmax(joint + coarse * predictions.logits("coarse")[:, None], axis=(1, 2))


def test_the_weights_undo_a_heads_boasting_and_that_helps():
    reasoner = MostProbable(HARD, fit_heads=True).fit(*boastful(0))
    assert reasoner.head_weights_ == pytest.approx({"fine": 1, "coarse": 0.25}, rel=0.15)
    assert reasoner.weights_ is None
    predictions, truth = boastful(1)
    plain, fitted = (
        np.mean(each.repair(predictions).codes["fine"] == truth["fine"])
        for each in (MostProbable(HARD), reasoner)
    )
    assert fitted > plain + 0.03


def test_every_answer_is_that_of_the_weighted_scores_and_tells_of_the_models_own():
    reasoner = MostProbable(HARD, fit_heads=True).fit(*boastful(0, 300))
    predictions, _ = boastful(1, 50)
    joint = np.exp(posterior(predictions, *reasoner.head_weights_.values(), np.inf))
    outcome, (best, _) = reasoner.repair(predictions), reasoner.k_best(predictions, 2)
    assert (outcome.codes["fine"] == joint.sum(axis=2).argmax(axis=1)).all()
    assert outcome.confidence == pytest.approx(joint.max(axis=(1, 2)))
    assert best.confidence == pytest.approx(outcome.confidence)
    assert reasoner.marginals(predictions)["coarse"] == pytest.approx(joint.sum(axis=1))
    own = joint[np.arange(50), predictions.codes("fine"), predictions.codes("coarse")]
    assert reasoner.assess(predictions).confidence == pytest.approx(own)
    for each in (outcome, best, reasoner.assess(predictions)):
        assert (each.predictions.logits("coarse") == predictions.logits("coarse")).all()
    assert "agree" in str(outcome.explain(int(np.argmax(outcome.status == "repaired"))))


def test_heads_and_rules_are_learned_together_from_incomplete_labels():
    predictions, truth = boastful(0, slips=0.1)
    is_hidden = np.arange(2000) % 3 == 0
    labels = truth | {"coarse": np.ma.masked_where(is_hidden, truth["coarse"])}
    reasoner = MostProbable(SOFT, fit_heads=True, fit_weights=True).fit(predictions, labels)

    def loss(point):
        logs = posterior(predictions, *point)[np.arange(2000), truth["fine"]]
        known = logs[np.arange(2000), truth["coarse"]]
        return -np.where(is_hidden, logsumexp(logs, axis=1), known).mean()

    found = [*reasoner.head_weights_.values(), reasoner.weights_["agree"]]
    assert found == pytest.approx(minimize(loss, [1, 1, 1]).x, rel=0.02)
    assert MostProbable(SOFT, fit_heads=True).fit(predictions, labels).weights_ is None


def test_scenes_against_enumeration():
    rng = np.random.default_rng(0)
    truth = np.cumsum(rng.random((300, 4)) < [0.5, 0.1, 0.1, 0.1], axis=1) % 2
    logits = 3 * honest(rng, truth, 2, 1.0)
    predictions = nm.Predictions.from_logits(
        {"y": logits.reshape(-1, 2)}, scenes=np.repeat(np.arange(300), 4)
    )
    knowledge = nm.Knowledge(rules={"steady": {"rule": "y == previous(y)", "weight": 1}})
    reasoner = MostProbable(knowledge, fit_heads=True, fit_weights=True)
    reasoner.fit(predictions, truth.ravel())
    paths = np.array(list(product(range(2), repeat=4)))
    evidence, changes = logits[:, np.arange(4), paths].sum(axis=2), np.abs(np.diff(paths)).sum(1)

    def loss(point):
        logs = log_softmax(point[0] * evidence - point[1] * changes, axis=1)
        return -logs[np.arange(300), truth @ [8, 4, 2, 1]].mean()

    found = [reasoner.head_weights_["y"], reasoner.weights_["steady"]]
    assert found == pytest.approx(minimize(loss, [1, 1]).x, rel=0.02)
    assert (reasoner.repair(predictions).predictions.logits() == predictions.logits()).all()


def test_of_two_bare_labels_the_better_wins():
    rng = np.random.default_rng(0)
    truth = rng.integers(4, size=1000)
    labels = {
        name: np.where(rng.random(1000) < rate, rng.integers(4, size=1000), truth)
        for name, rate in [("a", 0.6), ("b", 0.1)]
    }
    predictions, knowledge = nm.Predictions.from_labels(labels), nm.Knowledge(rules={"r": "a == b"})
    reasoner = MostProbable(knowledge, fit_heads=True).fit(predictions, {"a": truth, "b": truth})
    assert (reasoner.repair(predictions).labels["a"] == labels["b"]).all()


def test_a_multilabel_head_keeps_its_thresholds():
    knowledge = nm.Knowledge({"tag": {"multilabel": ["a", "b"], "thresholds": [0.2, 0.7]}})
    scores = nm.Predictions.from_probs([[0.3, 0.6], [0, 1]], knowledge=knowledge).scores()
    odds, flatter = (np.diff(each.log_probs()) for each in (scores, scores.tempered(2)))
    assert flatter == pytest.approx(odds / 2)


def test_without_a_diagram_each_head_is_weighed_alone():
    predictions, truth = boastful(0)
    reasoner = MostProbable(HARD, fit_heads=True, engine="search").fit(predictions, truth)
    assert reasoner.head_weights_ == pytest.approx({"fine": 1, "coarse": 0.25}, rel=0.2)


def test_masked_scores_and_broken_rules_do_not_sway_the_weights():
    predictions, truth = boastful(0, slips=0.01)
    logits = {name: predictions.logits(name).copy() for name in truth}
    logits["fine"][np.arange(5), truth["fine"][:5]] = [-np.inf, -1e9, -1e30, -1e9, -1e9]
    reasoner = MostProbable(HARD, fit_heads=True).fit(nm.Predictions.from_logits(logits), truth)
    assert reasoner.head_weights_ == pytest.approx({"fine": 1, "coarse": 0.25}, rel=0.15)


def test_labels_that_all_break_the_rules_are_refused():
    predictions, truth = boastful(0, 20)
    with pytest.raises(InputError, match="obey the hard rules"):
        MostProbable(HARD, fit_heads=True).fit(
            predictions, truth | {"coarse": (truth["coarse"] + 1) % 3}
        )


def test_a_corrector_fits_and_saves_them(tmp_path):
    corrector = nm.Corrector(reasoner=MostProbable(HARD, fit_heads=True)).fit(*boastful(0, 1000))
    corrector.save(tmp_path / "c.nm")
    loaded, (new, _) = nm.Corrector.load(tmp_path / "c.nm"), boastful(1, 50)
    assert loaded.fitted.policy.reasoner.head_weights_["coarse"] < 0.5
    assert (loaded(new).confidence == corrector(new).confidence).all()


def test_it_passes_the_public_checks():
    nm.testing.check_reasoner(MostProbable(HARD, fit_heads=True))
