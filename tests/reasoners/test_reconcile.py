import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import neurometa as nm
from neurometa.cues.detection_rules import RecallBudgetRules
from neurometa.errors import InputError, NotFittedError
from neurometa.reasoners.reconcile import Reconcile


def weathers(rows, seed):
    """Three models, of which only the one that suits the weather is right. All sound as sure."""
    rng = np.random.default_rng(seed)
    true, weather = rng.integers(4, size=rows), rng.choice(["sun", "rain", "fog"], rows)
    main, rain, fog = (
        nm.Predictions.from_labels(
            np.where(weather == suits, true, rng.integers(4, size=rows)), rng.uniform(0.5, 1, rows)
        )
        for suits in ("sun", "rain", "fog")
    )
    return main.with_context(rain=rain, fog=fog, weather=weather), true


def said(model):
    return np.array(
        [m.labels["label"] for m in (model, model.context["rain"], model.context["fog"])]
    )


def test_each_models_rules_beat_a_vote(tmp_path):
    reasoner = Reconcile(RecallBudgetRules(0.45, conditions=["context.weather"]))
    corrector = nm.Corrector(reasoner=reasoner).fit(*weathers(1500, 0))
    corrector.save(tmp_path / "models.nm")
    new, true = weathers(500, 1)
    outcome = nm.Corrector.load(tmp_path / "models.nm")(new)
    vote = Reconcile(max_conflict=1).fit(new).repair(new)
    assert corrector.verdict == "helps"
    assert np.mean(outcome.labels["label"] == true) > 0.95
    assert np.mean(vote.labels["label"] == true) < 0.7
    assert "the most confidence is behind `" in outcome.explain(
        np.argmax(outcome.status == "repaired")
    )


def test_with_no_limit_it_is_a_vote_weighted_by_confidence():
    model, _ = weathers(200, 0)
    totals = np.zeros((200, 4))
    for each in (model, model.context["rain"], model.context["fog"]):
        totals[np.arange(200), each.labels["label"]] += each.confidence()
    outcome = Reconcile(max_conflict=1).fit(model).repair(model)
    assert (outcome.labels["label"] == totals.argmax(axis=1)).all()


@pytest.mark.parametrize("budget", [0, 0.1, 0.4])
def test_conflicts_stay_in_the_budget_and_no_rejected_pair_would_fit(budget):
    model, _ = weathers(300, 0)
    reasoner, labels = Reconcile(max_conflict=budget).fit(model), said(model)

    def conflicts(heard):
        return np.mean(
            [len(set(row[mask])) > 1 for row, mask in zip(labels.T, heard.T, strict=True)]
        )

    rejected = list(reasoner.rejected_.values())
    heard = ~np.array([np.isin(*pair) for pair in zip(labels, rejected, strict=True)])
    assert conflicts(heard) <= budget
    assert any(rejected)
    for at, classes in enumerate(rejected):
        for label in classes:
            assert conflicts(heard | ((labels == label) & (np.arange(3) == at)[:, None])) > budget
    assert (reasoner.repair(model).accepted == heard.any(axis=0)).all()


def test_a_prediction_that_breaks_a_rule_is_a_conflict():
    knowledge = nm.Knowledge({"label": {"classes": ["car", "boat"]}}, {"inland": "label != 'boat'"})
    other = nm.Predictions.from_labels(["boat"] * 4)
    model = nm.Predictions.from_labels(["boat"] * 4, knowledge=knowledge, context={"other": other})
    reasoner = Reconcile(max_conflict=0.5).fit(model)
    assert reasoner.rejected_ == {"main": ("boat",), "other": ("boat",)}
    assert "no model's prediction survived" in reasoner.repair(model).explain(0)


def test_classes_are_matched_by_value():
    other = nm.Predictions.from_probs([[0.9, 0.1], [0.4, 0.6]], classes=["zebra", "ant"])
    model = nm.Predictions.from_labels(["ant", "bee"], [0.5, 0.7], context={"other": other})
    reasoner = Reconcile(max_conflict=1).fit(model)
    assert reasoner.repair(model).labels["label"].tolist() == ["zebra", "bee"]
    assert (reasoner.repair(model, {"label": np.array([False, True])}).status == "kept").all()


def test_a_row_gets_the_same_answer_in_any_batch_copy_or_thread():
    model, true = weathers(400, 0)
    reasoner = Reconcile(RecallBudgetRules()).fit(model, true)
    twin = pickle.loads(pickle.dumps(copy.deepcopy(reasoner)))
    with ThreadPoolExecutor(8) as pool:
        alone = pool.map(lambda row: twin.repair(model[row]).labels["label"][0], range(16))
    assert list(alone) == reasoner.repair(model[:16]).labels["label"].tolist()
    assert len(twin.repair(model[:0])) == 0


def test_it_keeps_the_contract():
    nm.testing.check_reasoner(Reconcile(RecallBudgetRules()), *weathers(400, 0))


def test_bad_input_is_named():
    model, _ = weathers(10, 0)
    with pytest.raises(NotFittedError):
        Reconcile().repair(model)
    with pytest.raises(InputError, match="other models"):
        Reconcile().fit(model.bare())
    with pytest.raises(InputError, match="Did you mean 'rain'"):
        Reconcile(models=["rian"]).fit(model)
    with pytest.raises(InputError, match="max_conflict"):
        Reconcile(max_conflict=2).fit(model)
