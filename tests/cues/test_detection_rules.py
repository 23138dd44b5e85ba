from fractions import Fraction

import numpy as np
import pytest

import neurometa as nm
from neurometa.cues.detection_rules import F1Rules, RecallBudgetRules
from neurometa.errors import InputError, NotFittedError
from tests.rule_learning.helpers import bits, traffic

SIGNS = [f"context.sign[{k}] == True" for k in range(6)]


def as_sets(model, true, label):
    """The rows of each condition among those given the label, and the wrong ones."""
    rows = set(np.flatnonzero(model.labels["label"] == label))
    conditions = [rows & set(np.flatnonzero(sign)) for sign in model.context["sign"].T]
    return conditions, rows & set(np.flatnonzero(true != label))


@pytest.mark.parametrize("seed", range(8))
def test_the_budget_learner_is_the_published_greedy_one(seed):
    model, true = bits(300, seed)
    expected = set()
    for label in range(3):
        (left, wrong), flagged = as_sets(model, true, label), set()
        while fit := [c for c in left if len((flagged | c) - wrong) < 0.1 * (true == label).sum()]:
            best = max(fit, key=lambda c: len((flagged | c) & wrong))
            left.remove(best)
            flagged |= best
        expected |= flagged
    cue = RecallBudgetRules(0.1, spend_all=True, conditions=SIGNS).fit(model, true)
    assert set(np.flatnonzero(cue.score(model) > 0)) == expected


@pytest.mark.parametrize("seed", range(8))
def test_the_f1_learner_is_the_published_greedy_one(seed):
    model, true = bits(300, seed)
    expected = set()
    for label in range(3):
        (conditions, wrong), prefixes = as_sets(model, true, label), [set()]
        while new := [c - prefixes[-1] for c in conditions if (c - prefixes[-1]) & wrong]:
            best = min(new, key=lambda c: (Fraction(len(c), len(c & wrong)), -len(c)))
            prefixes.append(prefixes[-1] | best)
        expected |= max(prefixes, key=lambda p: Fraction(len(p & wrong), len(p) + len(wrong)))
    cue = F1Rules(conditions=SIGNS).fit(model, true)
    assert set(np.flatnonzero(cue.score(model) > 0)) == expected


@pytest.mark.parametrize("budget", [0.02, 0.1, 0.3])
def test_no_class_loses_its_budget_of_recall(budget):
    model, true = bits(1500, 0)
    cue = RecallBudgetRules(budget, conjoin=2).fit(model, true)
    lost = (cue.score(model) > 0) & (model.labels["label"] == true)
    assert cue.rules
    assert all(rule.hits for rule in cue.rules)
    assert (np.bincount(true, lost) < budget * np.bincount(true)).all()


def test_the_published_precisions(data):
    file = np.load(data / "trajectories" / "predictions.npz")
    pred, true = file["pred"], file["labels"]
    model = nm.Predictions.from_labels(pred, context={"binary": file["binary_heads"]})
    conditions = [f"context.binary[{k}] == {bit}" for k in range(5) for bit in (1, 0)]
    cue = RecallBudgetRules(0.099, spend_all=True, conditions=conditions).fit(model, true)
    kept = cue.score(model) == 0
    precisions = [round(np.mean(true[kept & (pred == label)] == label), 6) for label in (0, 2, 4)]
    assert precisions == [0.765826, 0.717092, 0.744391]


def test_slots_are_scored_apart():
    rng = np.random.default_rng(0)
    labels, confidence = rng.integers(2, size=(400, 3)), rng.choice([0.6, 0.9], (400, 3))
    wrong = (confidence < 0.7) & [True, False, True]
    model = nm.Predictions.from_labels(labels, confidence)
    cue = F1Rules().fit(model, labels ^ wrong)
    assert ((cue.score_slots(model)["label"] > 0) == wrong).all()
    assert ((cue.score(model) > 0) == wrong.any(axis=1)).all()


def two_levels(rows, seed):
    rng = np.random.default_rng(seed)
    fine = rng.integers(6, size=rows)
    true = {"fine": np.array(list("abcdef"))[fine], "coarse": fine // 2}
    said = np.where(rng.random(rows) < 0.4, rng.choice(list("abcdef"), rows), true["fine"])
    return nm.Predictions.from_labels({"fine": said, "coarse": true["coarse"]}), true


@pytest.mark.parametrize("learner", [F1Rules, RecallBudgetRules])
def test_recovered_constraints_are_the_hidden_hierarchy(learner, tmp_path):
    learner(head="fine").fit(*two_levels(1000, 0)).constraints().save(tmp_path / "found.toml")
    fine, coarse = np.divmod(np.arange(18), 3)
    pairs = nm.Predictions.from_labels({"fine": np.array(list("abcdef"))[fine], "coarse": coarse})
    violation = nm.cues.Violation(nm.Knowledge.load(tmp_path / "found.toml")).score(pairs)
    assert ((violation > 0) == (fine // 2 != coarse)).all()


def test_a_constraint_that_the_truth_breaks_is_not_recovered():
    model, true = two_levels(1000, 0)
    true["fine"][np.argmax(true["coarse"] == 2)] = "a"
    cue = F1Rules(head="fine", conditions=[f"coarse == {k}" for k in range(3)]).fit(model, true)
    rules = cue.constraints(weight=2).rules
    assert rules["fine == 'a'"].source == "implies(fine == 'a', not (coarse == 1))"
    assert rules["fine == 'a'"].weight == 2
    assert "fine == 'a' and coarse == 2" in str(cue)


def test_nothing_is_recovered_for_a_class_that_was_never_true():
    model, true = two_levels(1000, 0)
    rows = true["fine"] != "a"
    cue = F1Rules().fit(model[rows], {name: each[rows] for name, each in true.items()})
    assert "fine == 'a'" in str(cue)
    assert "fine == 'a'" not in cue.constraints().rules


def test_a_corrector_gates_the_rules_on_its_metric(tmp_path):
    corrector = nm.Corrector(F1Rules(), metric=nm.Costs(abstain=0.2)).fit(*traffic(1500, 0))
    corrector.save(tmp_path / "rules.nm")
    model, true = traffic(500, 1)
    outcome = nm.Corrector.load(tmp_path / "rules.nm")(model)
    assert corrector.verdict == "helps"
    assert np.mean(outcome.accepted == (model.labels["label"] == true)) > 0.95


@pytest.mark.parametrize("learner", [F1Rules, RecallBudgetRules])
def test_they_keep_the_contract(learner):
    nm.testing.check_cue(learner())


def test_edges():
    model, true = traffic(300, 0)
    with pytest.raises(NotFittedError):
        F1Rules().score(model)
    with pytest.raises(InputError, match="needs true labels"):
        F1Rules().fit(model)
    with pytest.raises(InputError, match="budget"):
        RecallBudgetRules(1.5).fit(model, true)
    cue = F1Rules().fit(model, true)
    with pytest.raises(InputError, match=r"context\.speed"):
        cue.score(model.bare())
    assert cue.score(model[:0]).shape == (0,)
    assert [cue.score(model[row])[0] for row in range(9)] == cue.score(model)[:9].tolist()
    assert str(cue.fit(model, model.labels)) == "No rule was learned."
