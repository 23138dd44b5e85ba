"""The fixed-lag form: what it may know, what it must obey, and the stream against the whole."""

import warnings

import numpy as np
import pytest

import neurometa as nm
from neurometa.errors import InputError, LimitError, NeurometaWarning, RuleError
from neurometa.reasoners import MostProbable

HEADS = {
    "x": {"classes": [0, 1, 2, 3]},
    "y": {"classes": [0, 1]},
    "cut": {"classes": [0, 1], "given": True},
}
STEADY = {"rule": "x == previous(x)", "weight": 1.5}
RULES = {
    "forward": {"step": "0 <= x - previous(x) <= 1", "steady": STEADY},
    "given": {"held": "implies(cut == previous(cut), x == previous(x))", "row": "x + y != 2"},
    "count": {"few": "count(x == 1) <= 2", "steady": STEADY, "flip": "y != previous(y)"},
    "order": {"once": "in_order(x, [3, 1])", "some": {"rule": "count(y == 1) >= 2", "weight": 1.0}},
}


def stream_of(rules, seed=0, rows=36):
    rng = np.random.default_rng(seed)
    return nm.Predictions.from_probs(
        {"x": rng.dirichlet(np.ones(4) / 2, rows), "y": rng.dirichlet(np.ones(2), rows)},
        given={"cut": rng.integers(2, size=rows)},
        scenes=rng.choice(["left", "right"], rows),
        ids=np.arange(rows),
        knowledge=nm.Knowledge(HEADS, rules),
    )


def records(outcomes):
    return sorted((row for each in outcomes for row in each.to_records()), key=lambda r: r["id"])


def assert_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        assert (one["labels"], one["status"]) == (other["labels"], other["status"])
        assert one["confidence"] == pytest.approx(other["confidence"])


def chain(probs, rules, **options):
    knowledge = nm.Knowledge(rules=rules)
    scenes = np.zeros(len(probs), int)
    return nm.Predictions.from_probs({"x": probs}, scenes=scenes, knowledge=knowledge, **options)


@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize(("lag", "size"), [(0, 1), (3, 1), (3, 7), (50, 5)])
def test_a_stream_gives_what_repair_does_however_its_rows_are_cut(name, lag, size):
    rows = stream_of(RULES[name])
    reasoner = MostProbable(rows.knowledge, lag=lag)
    live = reasoner.live()
    outcomes = [live.push(rows[start : start + size]) for start in range(0, len(rows), size)]
    waiting = sum(min(lag, (rows.scenes == each).sum()) for each in ("left", "right"))
    assert sum(map(len, outcomes)) == len(rows) - waiting
    outcomes += [live.close("left"), live.close()]
    assert_same(records(outcomes), records([reasoner.repair(rows)]))


@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize("lag", [0, 1, 4])
def test_the_labels_obey_the_hard_rules(name, lag):
    hard = nm.Knowledge(HEADS, {n: r for n, r in RULES[name].items() if isinstance(r, str)})
    for seed in range(5):
        rows = stream_of(RULES[name], seed)
        outcome = MostProbable(rows.knowledge, lag=lag).repair(rows)
        answers = nm.Predictions.from_labels(outcome.labels, given=rows.given, scenes=rows.scenes)
        assert outcome.accepted.all()
        assert not nm.cues.Violation(hard).score(answers).any()


@pytest.mark.parametrize("name", RULES)
def test_a_marginal_is_that_of_the_scene_cut_off_after_the_lag(name):
    rows = stream_of(RULES[name], rows=24)
    rows = rows[rows.scenes == "left"]
    lagged = MostProbable(rows.knowledge, lag=2).marginals(rows)
    for row in range(len(rows)):
        whole = MostProbable(rows.knowledge).marginals(rows[: row + 3])
        for head in "xy":
            assert lagged[head][row] == pytest.approx(whole[head][row])


@pytest.mark.parametrize("name", RULES)
def test_a_lag_as_long_as_the_scene_gives_the_exact_answer(name):
    rows = stream_of(RULES[name])
    whole, lagged = (MostProbable(rows.knowledge, lag=lag).repair(rows) for lag in (None, 36))
    assert_same(lagged.to_records(), whole.to_records())


def test_it_catches_up_through_a_class_that_the_model_never_saw():
    probs = np.repeat([[0.98, 0.001, 0.019], [0.019, 0.001, 0.98]], 10, axis=0)
    rows = chain(probs, RULES["forward"])
    labels = MostProbable(rows.knowledge, lag=0).repair(rows).labels["x"].tolist()
    assert labels[:10] == [0] * 10
    assert labels[-5:] == [2] * 5
    assert labels.count(1) == 1


def test_one_doubtful_row_is_not_enough_for_a_step_that_cannot_be_taken_back():
    rows = chain([[0.9, 0.1]] * 3 + [[0.1, 0.9]] + [[0.9, 0.1]] * 3, {"on": "x >= previous(x)"})
    assert not MostProbable(rows.knowledge, lag=0).repair(rows).labels["x"].any()


@pytest.mark.parametrize("lag", [0, 2])
def test_a_row_that_nothing_explains_fails_alone(lag):
    rows = chain([[0, 1], [0, 1], [1, 0], [0.6, 0.4]], {"on": "x >= previous(x)"})
    outcome = MostProbable(rows.knowledge, lag=lag).repair(rows)
    assert outcome.status.tolist() == ["kept", "kept", "infeasible", "repaired"]
    assert "can come next in scene 0" in outcome.explain(2)


def test_a_stream_holds_only_the_rows_that_wait_and_needs_no_scenes():
    knowledge = nm.Knowledge(rules={"steady": STEADY})
    live = MostProbable(knowledge, lag=2).live()
    for frame in range(20):
        row = nm.Predictions.from_probs({"x": [[0.3, 0.7]]}, context={"frame": [{"n": frame}]})
        answered = live.push(row).predictions.context["frame"]
        assert list(answered) == [{"n": frame - 2}] * (frame >= 2)
    assert len(live._held) == 3
    assert (len(live.close()), len(live.close()), len(live.push(row))) == (2, 0, 0)
    assert len(live.push(row[:0])) == 0


@pytest.mark.parametrize(
    ("rule", "error", "message"),
    [
        ("same(x)", RuleError, "needs the whole scene"),
        ("count(x == 1) >= 1", RuleError, "may end at any row"),
        ({"rule": "distinct(x)", "action": "flag"}, RuleError, "flags rows by their whole scene"),
        ("count(x == 1) % 2 == 0", LimitError, "too many states"),
    ],
)
def test_rules_that_need_the_end_of_the_scene_are_refused(rule, error, message):
    rows = chain([[0.5, 0.5]], {"r": rule})
    with pytest.raises(error, match=message):
        MostProbable(rows.knowledge, lag=1).live().push(rows)


def test_bad_rows_are_refused_and_leave_the_stream_as_it_was():
    rows = chain([[0.9, 0.1]] * 4, {"steady": STEADY}, order=[1, 2, 0, 3])
    live = MostProbable(rows.knowledge, lag=1).live()
    live.push(rows[:2])
    with pytest.raises(InputError, match="scene 0 comes too late"):
        live.push(rows[2])
    with pytest.raises(InputError, match="differ from those before them in their head"):
        live.push(chain([[0.8, 0.1, 0.1]], {"steady": STEADY}, order=[3]))
    with pytest.raises(InputError, match="known from the start"):
        live.push(nm.Predictions.from_labels({"x": [1]}))
    with pytest.raises(InputError, match="Scene 5 is not open"):
        live.close(5)
    assert live.push(rows[3]).predictions.order.tolist() == [2]
    with pytest.raises(InputError, match="`lag`"):
        MostProbable(rows.knowledge).live()


def videos(seed, count=40):
    rng = np.random.default_rng(seed)
    truth = np.tile(np.repeat([0, 1, 2], 8), count)
    logits = rng.normal(size=(len(truth), 3)) + 2 * np.eye(3)[truth]
    rows = np.arange(len(truth))
    return nm.Predictions.from_logits({"x": logits}, scenes=rows // 24, ids=rows), truth


def test_a_saved_corrector_runs_live_as_it_was_tested(tmp_path):
    reasoner = MostProbable(nm.Knowledge(rules=RULES["forward"]), lag=3)
    nm.Corrector(reasoner=reasoner, per="group").fit(*videos(0)).save(tmp_path / "c.nm")
    corrector, (rows, _) = nm.Corrector.load(tmp_path / "c.nm"), videos(1, count=2)
    live = corrector.live()
    outcomes = [*(live.push(rows[row]) for row in range(len(rows))), live.close()]
    assert_same(records(outcomes), records([corrector(rows)]))
    assert any((each.status == "repaired").any() for each in outcomes)


def test_a_corrector_that_is_not_adopted_changes_no_label_live():
    reasoner = MostProbable(nm.Knowledge(rules={"odd": "x != previous(x)"}), lag=3)
    rows, truth = videos(0, count=10)
    with pytest.warns(NeurometaWarning, match="no label will be changed"):
        live = nm.Corrector(reasoner=reasoner).fit(rows, truth).live()
    outcomes = [live.push(rows[:10]), live.push(rows[10:24]), live.close()]
    assert [len(each) for each in outcomes] == [7, 14, 3]
    assert {row["status"] for row in records(outcomes)} == {"kept"}


def test_unfamiliar_rows_abstain_live_as_in_a_batch():
    reasoner = MostProbable(nm.Knowledge(rules=RULES["forward"]), lag=0)
    guard = {"abstain_on": nm.cues.LowConfidence(), "abstain_threshold": nm.thresholds.Budget(0.5)}
    with warnings.catch_warnings(action="ignore"):
        corrector = nm.Corrector(reasoner=reasoner, require_proof=False, **guard).fit(*videos(0))
    live, (rows, _) = corrector.live(), videos(1, count=2)
    whole = corrector(rows)
    assert_same(records(live.push(rows[row]) for row in range(len(rows))), records([whole]))
    assert (whole.codes["x"] == rows.codes())[~whole.accepted].all()


def test_an_answer_names_a_neighbour_that_went_out_before_it():
    knowledge = nm.Knowledge(rules={"steady": "label == previous(label)"})
    frames = nm.Predictions.from_probs([[0.9, 0.1], [0.4, 0.6]], classes=["a", "b"])
    live = MostProbable(knowledge, lag=0).live()
    live.push(frames[0])
    assert "another row of its scene (label = a) under `steady`" in live.push(frames[1]).explain(0)
