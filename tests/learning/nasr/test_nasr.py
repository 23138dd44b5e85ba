from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pytest

import neurometa as nm
from neurometa.core.evidence import grounding_of
from neurometa.errors import InputError, NotFittedError
from neurometa.learning import NASR, MaskPredictor, NeuralSolver, Schedule
from neurometa.learning.nasr.corruption import Corruption
from neurometa.learning.nasr.network import rule_distances

KNOWLEDGE = nm.Knowledge({"x": {"shape": [4], "classes": range(4)}}, {"r": "all_different(x)"})
SCHEDULE = Schedule(8, 64, 0.02)


def rows(count, seed):
    """Permutations whose first slot is often misread, as confidently as any other is read."""
    rng = np.random.default_rng(seed)
    truth = rng.random((count, 4)).argsort(axis=1)
    read = truth.copy()
    read[:, 0] = np.where(rng.random(count) < 0.5, rng.integers(4, size=count), truth[:, 0])
    logits = 4 * np.eye(4)[read] + rng.normal(0, 0.3, (count, 4, 4))
    return nm.Predictions.from_logits(logits, knowledge=KNOWLEDGE), truth


def share_right(outcome, truth):
    return (outcome.labels["x"] == truth).all(axis=1).mean()


@dataclass
class Fixed:
    doubt: list

    def score_slots(self, predictions):
        return {"x": np.tile(self.doubt, (len(predictions), 1))}


@pytest.fixture(scope="module")
def pretrained():
    mask = MaskPredictor(KNOWLEDGE, width=16, layers=1, schedule=SCHEDULE, corruption=0.0)
    return NASR(KNOWLEDGE, mask).pretrain(*rows(512, 0))


def test_reinforce_learns_which_slot_to_change_where_scores_cannot_say():
    train, (test, truth) = rows(512, 0), rows(500, 1)
    mask = MaskPredictor(KNOWLEDGE, width=16, layers=1, schedule=Schedule(1, 512))
    nasr = NASR(KNOWLEDGE, mask, tuning=Schedule(4, 32, 0.005)).pretrain(*train)
    assert share_right(nm.reasoners.MostProbable(KNOWLEDGE).repair(test), truth) < 0.9
    assert share_right(nasr.repair(test), truth) < 0.9
    assert share_right(nasr.reinforce(*train).repair(test), truth) > 0.97


def test_the_pretrained_mask_finds_errors_that_confidence_does_not(pretrained):
    test, truth = rows(500, 1)
    is_wrong = (test.labels["x"] != truth).ravel()
    learned, plain = (
        nm.analysis.auroc(cue.score_slots(test)["x"].ravel(), is_wrong)
        for cue in (pretrained.mask_, nm.cues.LowConfidence())
    )
    assert learned > 0.8 > 0.6 > plain


def test_a_price_on_work_narrows_the_mask():
    knowledge = nm.Knowledge(
        {"x": {"shape": [4], "classes": range(4)}, "total": {"classes": range(13), "given": True}},
        {"r": "x[0] == total"},
    )
    own, truth = rows(256, 0)
    train = nm.Predictions.from_logits(
        own.logits(), knowledge=knowledge, given={"total": truth[:, 0]}
    )
    mask = MaskPredictor(knowledge, width=16, layers=1, schedule=Schedule(1), corruption=0.5)
    free, priced = (
        NASR(knowledge, mask, tuning=Schedule(8, 64, 0.02), work_price=price)
        .fit(train, truth)
        .mask_.score_slots(train)["x"][:, 1:]
        .mean()
        for price in (0, 1)
    )
    assert priced < 0.5 < free


@pytest.mark.parametrize("doubt", [[0, 0, 0, 0], [0.9, 0, 0.1, 0.2], [0.4, 0.3, 0.9, 0.8], [1] * 4])
def test_repair_is_the_best_under_the_first_mask_that_admits_one(doubt):
    logits = np.random.default_rng(0).normal(size=(60, 4, 4))
    outcome = (
        NASR(KNOWLEDGE, Fixed(doubt)).fit(rows(1, 0)[0]).repair(nm.Predictions.from_logits(logits))
    )
    order = np.argsort(-np.array(doubt), kind="stable")
    for row, answer in zip(logits, outcome.labels["x"], strict=True):
        count, valid = sum(each > 0.5 for each in doubt), []
        while not valid:
            held = order[count:]
            valid = [
                x
                for x in map(np.array, product(range(4), repeat=4))
                if len(set(x)) == 4 and (x[held] == row.argmax(-1)[held]).all()
            ]
            count = 2 * count + 1
        assert answer.tolist() == max(valid, key=lambda x: row[range(4), x].sum()).tolist()
    assert outcome.accepted.all()


def test_failures_are_marked_and_keep_the_models_labels():
    test = nm.Predictions.from_labels([[0, 1, 2, 3], [0, 1, 2, 2]], knowledge=KNOWLEDGE)
    narrow = NASR(KNOWLEDGE, Fixed([1, 0, 0, 0]), widen=False).fit(test)
    outcome = narrow.repair(test)
    assert outcome.status.tolist() == ["kept", "abstained"]
    assert outcome.labels["x"][1].tolist() == [0, 1, 2, 2]
    assert "under the mask" in outcome.explain(1)
    suspect = {"x": np.tile([False, False, False, True], (2, 1))}
    assert narrow.repair(test, suspect).labels["x"].tolist() == [[0, 1, 2, 3]] * 2

    certain = nm.Predictions.from_probs(np.eye(4)[[[0, 1, 2, 2]]], knowledge=KNOWLEDGE)
    assert replace(narrow, widen=True).fit(test).repair(certain).status.tolist() == ["infeasible"]


def test_the_mask_widens_for_a_soft_rule():
    rule = {"rule": "all_different(x)", "weight": 20.0}
    soft, (test, _) = nm.Knowledge(KNOWLEDGE.to_dict()["heads"], {"r": rule}), rows(40, 0)
    outcome = NASR(soft, Fixed([0] * 4)).fit(test).repair(test)
    assert all(len(set(row)) == 4 for row in outcome.labels["x"])
    assert (outcome.status == "repaired").any()


def test_the_neural_solver_learns_what_the_rules_do_not_say():
    knowledge = nm.Knowledge(KNOWLEDGE.to_dict()["heads"], {"r": "x[1] != x[2]"})
    rng = np.random.default_rng(0)
    truth = (rng.integers(4, size=(600, 1)) + np.array([0, 0, 1, 2])) % 4
    logits = 4 * np.eye(4)[truth] + rng.normal(0, [[5], [0.3], [0.3], [0.3]], (600, 4, 4))
    p = nm.Predictions.from_logits(logits, knowledge=knowledge)
    solver = NeuralSolver(knowledge, width=16, layers=1, schedule=replace(SCHEDULE, epochs=20))
    nasr = NASR(knowledge, nm.cues.LowConfidence(), solver).fit(p[:400], truth[:400])
    outcome = nasr.repair(p[400:])
    assert share_right(nm.Outcome.unchanged(p[400:]), truth[400:]) < 0.6
    assert share_right(outcome, truth[400:]) > 0.85
    is_changed = (outcome.labels["x"] != p[400:].labels["x"]).any(axis=1)
    assert ((outcome.status == "repaired") == is_changed).all()


def test_corruption_makes_errors_at_its_rate():
    truth = np.random.default_rng(0).integers(4, size=(2000, 4))
    probs = 0.025 + 0.9 * np.eye(4)[truth]
    noise = Corruption(KNOWLEDGE.heads["x"], probs, truth, 0.2)
    drawn = noise.draw(np.arange(2000), np.random.default_rng(1))
    assert (drawn.argmax(-1) != truth).mean() == pytest.approx(0.2, abs=0.02)
    np.testing.assert_allclose(drawn.sum(-1), 1)


def test_distances_pass_through_hidden_slots():
    knowledge = nm.Knowledge(
        {
            "x": {"shape": [4], "classes": [0, 1]},
            "h": {"shape": [4], "classes": [0, 1], "hidden": True},
        },
        {"read": "x == h", "chain": "h[0] != h[1] and h[1] != h[2]"},
    )
    p = nm.Predictions.from_labels([[0, 1, 0, 0]], knowledge=knowledge)
    assert rule_distances(grounding_of(p), [p.head()])[0].tolist() == [0, 0, 1, 2]


def test_the_parts_pass_the_public_checks():
    mask = MaskPredictor(KNOWLEDGE, width=8, layers=1, schedule=Schedule(1))
    nm.testing.check_cue(mask, *rows(60, 0))
    nm.testing.check_reasoner(NASR(KNOWLEDGE, mask, tuning=Schedule(1)), *rows(60, 0))


def test_it_saves_without_pickle_inside_a_corrector(pretrained, tmp_path):
    test, truth = rows(200, 1)
    corrector = nm.Corrector(nm.cues.Violation(KNOWLEDGE), nm.Frozen(pretrained)).fit(test, truth)
    corrector.save(tmp_path / "nasr.nm")
    loaded = nm.Corrector.load(tmp_path / "nasr.nm")
    assert loaded.verdict == "helps"
    assert (loaded(test).labels["x"] == corrector(test).labels["x"]).all()


def test_misuse_is_named():
    p, truth = rows(8, 0)
    with pytest.raises(NotFittedError):
        NASR(KNOWLEDGE).repair(p)
    with pytest.raises(InputError, match="true labels"):
        NASR(KNOWLEDGE).fit(p)
    with pytest.raises(InputError, match="needs a `MaskPredictor`"):
        NASR(KNOWLEDGE, Fixed([0] * 4)).fit(p).reinforce(p, truth)
    with pytest.raises(InputError, match="multiple of 4"):
        MaskPredictor(KNOWLEDGE, width=10).fit(p, truth)
