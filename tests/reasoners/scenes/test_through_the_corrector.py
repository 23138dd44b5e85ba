"""Rules across rows behind the doors that every rule has: cues, correctors, files, commands."""

import json

import numpy as np
import pytest
from scipy.special import logsumexp

import neurometa as nm
from neurometa import cues
from neurometa.cli import main
from neurometa.errors import InputError, LimitError
from neurometa.reasoners import MostProbable

ONWARD = nm.Knowledge(rules={"onward": "x >= previous(x)"})
STEADY = {"rule": "x == previous(x)", "weight": 0.1}


def leaning(labels, classes=3, **options):
    probs = np.full((len(labels), classes), 0.3 / (classes - 1))
    probs[np.arange(len(labels)), labels] = 0.7
    return nm.Predictions.from_probs({"x": probs}, **{"scenes": [0] * len(labels), **options})


def videos(seed, count=30):
    """Their rows are shuffled."""
    rng = np.random.default_rng(seed)
    rows = rng.permutation(24 * count)
    truth = rows % 24 // 8
    logits = 2 * (rng.normal(size=(len(rows), 3)) + 2 * np.eye(3)[truth])
    return nm.Predictions.from_logits({"x": logits}, scenes=rows // 24, order=rows % 24), truth


@pytest.mark.parametrize(
    ("rule", "labels", "at_fault"),
    [
        ("x >= previous(x)", [0, 2, 1, 1], [2]),
        ("in_order(x, [0, 1])", [2, 1, 2, 0], [1, 3]),
        ("distinct(x, [0, 1])", [1, 2, 2, 1], [0, 3]),
        ("same(x)", [0, 0, 1, 0], [2]),
        ("count(x == 1) <= 1", [1, 0, 1, 2], [0, 2]),
    ],
)
def test_the_cues_point_at_the_rows_at_fault(rule, labels, at_fault):
    knowledge, rows = nm.Knowledge(rules={"r": rule}), leaning(labels)
    assert np.flatnonzero(cues.Violation(knowledge).score(rows)).tolist() == at_fault
    assert cues.InvalidMass(knowledge).score(rows).argmax() in {*at_fault, at_fault[0] - 1}


def test_explain_names_the_neighbour_by_its_place_in_the_input():
    rows = leaning([2, 1, 0, 1, 1], scenes=list("baaaa"), order=[0, 3, 2, 1, 0])
    outcome = MostProbable(ONWARD).repair(rows)
    assert [each.row for each in outcome.explanation(2).neighbours] == [3]
    assert "clashes with row 3 (x = 1) under `onward`" in outcome.explain(2)
    assert "row 2 (x = 1)" in outcome[1:].explain(1)


def test_a_scene_with_no_solution_keeps_its_labels_and_is_named():
    rows = leaning([0, 0, 0, 0, 0, 1], scenes=["full"] * 4 + ["fine"] * 2)
    outcome = MostProbable(nm.Knowledge(rules={"once": "distinct(x)"})).repair(rows)
    assert outcome.status.tolist() == ["infeasible"] * 4 + ["kept"] * 2
    assert "scene 'full'" in outcome.explain(0)


def test_a_rule_across_rows_needs_scenes():
    with pytest.raises(InputError, match=r"'onward' reaches across.*Pass `scenes=`"):
        MostProbable(ONWARD).repair(leaning([0, 1], scenes=None))


def test_too_many_states_are_refused():
    rule = " + ".join(f"count(x == {n}) * count(x == {n + 1})" for n in range(8)) + " == 77"
    with pytest.raises(LimitError, match="too many states"):
        MostProbable(nm.Knowledge(rules={"r": rule})).repair(leaning([0] * 200, classes=9))


def test_a_state_that_falls_far_behind_can_still_win():
    """Scaled probabilities underflow here. The oracle sums over the place of the one change."""
    logs = np.repeat([[-5.0, 0], [0, -5.0], [-5.0, 0]], [400, 400, 10], axis=0)
    rows = nm.Predictions.from_logits({"x": logs}, scenes=np.zeros(len(logs), int))
    weights = np.r_[0, np.cumsum(logs[:, 0] - logs[:, 1])]
    changed_by = np.cumsum(np.exp(weights - logsumexp(weights)))[:-1]
    assert MostProbable(ONWARD).marginals(rows)["x"][:, 1] == pytest.approx(changed_by)


def test_a_cue_that_fires_on_one_row_sends_its_whole_scene():
    reasoner = MostProbable(ONWARD)
    corrector = nm.Corrector(cues.Violation(ONWARD), reasoner, per="group").fit(*videos(0))
    rows, _ = videos(1)
    outcome = corrector(rows)
    assert 0 < outcome.fired.mean() < 0.5
    assert (outcome.labels["x"] == reasoner.repair(rows).labels["x"]).all()
    with pytest.raises(InputError, match="and no cue"):
        corrector.live()


def test_the_cost_of_a_change_is_learned_from_scores():
    rng, stay = np.random.default_rng(0), 0.95
    truth = np.cumsum((rng.random(6000) > stay) * rng.integers(1, 3, 6000)) % 3
    logits = rng.normal(size=(6000, 3)) + np.eye(3)[truth]
    rows = nm.Predictions.from_logits({"x": logits}, scenes=np.arange(6000) // 300)
    reasoner = MostProbable(nm.Knowledge(rules={"steady": STEADY}), fit_weights=True)
    learned = reasoner.fit(rows, truth).weights_["steady"]
    assert learned == pytest.approx(np.log(stay / ((1 - stay) / 2)), rel=0.08)

    bare = nm.Predictions.from_labels(rows.labels, scenes=rows.scenes)
    right = reasoner.fit(bare, truth).repair(bare).labels["x"] == truth
    assert right.mean() > np.mean(rows.labels["x"] == truth) + 0.15


def test_the_command_line_audits_saves_and_applies_a_chunk_at_a_time(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ONWARD.save("k.toml")
    rows, truth = videos(0)
    rows.save("val.npz", truth)
    audit = "audit val.npz --knowledge k.toml --metric segments:x --per group --require helps"
    assert main([*audit.split(), "--save", "c.nm", "--json", "r.json"]) == 0
    assert json.loads((tmp_path / "r.json").read_text())["groups"]["gained"] >= 15

    new, _ = videos(1, count=5)
    table = np.column_stack([new.scenes, new.order, new.logits()])
    header = "video,second,x.logit_0,x.logit_1,x.logit_2"
    np.savetxt("new.csv", table, delimiter=",", header=header, comments="")
    apply = "apply c.nm new.csv --column scenes=video --column order=second --chunk-rows 7 -o o.npz"
    assert main(apply.split()) == 0
    assert (np.load("o.npz")["x.pred"] == MostProbable(ONWARD).repair(new).labels["x"]).all()


def test_a_chain_keeps_a_flagged_row_between_its_neighbours():
    first = MostProbable(nm.Knowledge(rules={"odd": {"rule": "x != 1", "action": "flag"}}))
    second = MostProbable(nm.Knowledge(rules={"step": "x - previous(x) <= 1"}))
    outcome = nm.reasoners.Chain(first, second).repair(leaning([0, 1, 2]))
    assert outcome.status.tolist() == ["kept", "abstained", "kept"]


def test_the_public_checks_take_whole_scenes():
    knowledge = nm.Knowledge({"x": {"classes": range(3)}}, {"onward": "x >= previous(x)"})
    nm.testing.check_reasoner(MostProbable(knowledge), *videos(0))
    nm.testing.check_cue(cues.InvalidMass(knowledge))
