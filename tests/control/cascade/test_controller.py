import pickle
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest

import neurometa as nm
from neurometa import cues, reasoners
from neurometa.control import Controller, Mode
from neurometa.errors import InputError, NeurometaWarning, NotFittedError
from neurometa.proof.splits import split
from tests.control.helpers import SUMS, Recorded, models, noisy_logits, read_digits

OLD, NEW = np.arange(4000), np.arange(4000, 6000)


def small_and_large(**options):
    truth, made = models(small=2.2, large=4.0)
    modes = {"small": Mode(made["small"], 1), "large": Mode(made["large"], 10)}
    return Controller(modes, **options).fit(OLD, truth[OLD]), made, truth


@pytest.fixture(scope="module")
def priced():
    return small_and_large(price=0.012)


def test_each_mode_runs_once_and_only_on_the_rows_that_it_is_picked_for(priced):
    controller, made, _ = priced
    for model in made.values():
        model.calls.clear()
    outcome = controller(NEW)
    for name, model in made.items():
        (rows,) = model.calls
        assert rows.tolist() == NEW[outcome.ran(name)].tolist()
    assert 0.1 < outcome.ran("large").mean() < 0.6
    assert outcome.cost.tolist() == (1 + 10 * outcome.ran("large")).tolist()
    assert outcome.fired.tolist() == outcome.ran("large").tolist()


def test_asking_a_person_follows_the_bayes_rule():
    """For a calibrated model, it pays to ask exactly when 1 − confidence is above the price."""
    truth, made = models(small=2.0)
    person = Mode(lambda rows: nm.Predictions.from_labels(truth[rows]), 100)
    controller = Controller({"small": Mode(made["small"], 1), "person": person}, price=0.003)
    outcome = controller.fit(OLD, truth[OLD])(NEW)
    should_ask = 1 - made["small"].predictions[NEW].confidence() > 0.3
    assert (outcome.ran("person") == should_ask).mean() > 0.94
    assert (outcome.labels["label"] == truth[NEW])[outcome.ran("person")].all()


def test_the_outcome_is_that_of_the_believed_mode_and_can_be_audited(priced):
    controller, made, truth = priced
    outcome = controller(NEW)
    for name, model in made.items():
        own, is_its = model.predictions[NEW], outcome.mode == name
        assert (outcome.labels["label"] == own.labels["label"])[is_its].all()
        assert np.allclose(outcome.confidence[is_its], own.confidence()[is_its])
    changed = outcome.labels["label"] != made["small"].predictions[NEW].labels["label"]
    assert ((outcome.status == "repaired") == changed).all()
    assert "`large` was believed after `small` then `large`" in outcome.explain(changed.argmax())
    assert outcome[5:9].cost.tolist() == outcome.cost[5:9].tolist()
    audit = nm.audit(outcome.predictions, truth[NEW], outcome)
    assert audit.verdict == "helps"
    assert controller.audit(NEW, truth[NEW]).controller == pytest.approx(
        (outcome.cost.mean(), audit.after)
    )


def test_a_row_gets_the_same_answer_alone_and_after_pickling(priced):
    controller = priced[0]
    together, copy = controller(NEW[:40]), pickle.loads(pickle.dumps(controller))
    alone = [copy(NEW[[row]]) for row in range(40)]
    assert [each.mode[0] for each in alone] == together.mode.tolist()
    assert pickle.loads(pickle.dumps(together)).explain(0) == alone[0].explain(0)
    assert controller(NEW[:0]).to_records() == []


def test_features_route_rows_before_any_model_runs():
    rng = np.random.default_rng(0)
    truth, is_night = rng.integers(5, size=6000), rng.random(6000) < 0.5
    made = {
        name: Recorded(nm.Predictions.from_logits(noisy_logits(truth, skill, rng)))
        for name, skill in {"day": 5 - 4 * is_night, "night": 1 + 4 * is_night}.items()
    }
    modes = {name: Mode(model, 1) for name, model in made.items()}
    controller = Controller(modes, price=0.1, features=lambda rows: is_night[rows])
    outcome = controller.fit(OLD, truth[OLD])(NEW)
    assert ((outcome.mode == "night") == is_night[NEW]).mean() > 0.99
    assert outcome.cost.mean() < 1.02
    assert (outcome.labels["label"] == truth[NEW]).mean() > 0.99


def test_rows_that_start_apart_keep_their_facts_and_reach_a_reasoner():
    knowledge = nm.Knowledge(
        {"digit": {}, "odd": {"given": True}, "half": {"hidden": True, "classes": [0, 1, 2]}},
        {"parity": "digit == 2 * half + odd"},
    )
    rng = np.random.default_rng(0)
    truth, side = rng.integers(5, size=6000), np.arange(6000) % 2
    options = {"knowledge": knowledge, "given": {"odd": truth % 2}, "ids": np.arange(6000)}
    modes = {
        name: Mode(Recorded(nm.Predictions.from_logits(logits, **options)), 1)
        for name, skill in {"left": 2 - 1.9 * side, "right": 0.1 + 2.9 * side}.items()
        for logits in [noisy_logits(truth, skill, rng)]
    }
    modes["rules"] = Mode(reasoners.MostProbable(knowledge), 0.1, reads="left")
    controller = Controller(modes, price=0.1, features=lambda rows: side[rows])
    outcome = controller.fit(OLD, truth[OLD])(NEW)
    assert set(outcome.mode) == set(modes)
    assert outcome.predictions.ids.tolist() == NEW.tolist()
    assert outcome.predictions.given["odd"].tolist() == (truth[NEW] % 2).tolist()
    assert (outcome.hidden["half"] == outcome.labels["digit"] // 2)[outcome.mode == "rules"].all()
    assert len(controller(NEW[:0])) == 0


def test_three_weak_models_fused_beat_each():
    truth, made = models(a=1.5, b=1.5, c=1.5)
    controller = Controller({name: Mode(model, 1) for name, model in made.items()}, price=0)
    report = controller.fit(OLD, truth[OLD]).report
    assert report.controller.score > max(point.score for point in report.fixed.values()) + 0.1


def test_the_shortlist_finds_the_useful_modes_among_many():
    truth, made = models(large=4.0, small=2.2, **{f"poor{n}": 0.5 for n in range(6)})
    costs = {"small": 1, "large": 10}
    modes = {name: Mode(model, costs.get(name, 3)) for name, model in made.items()}
    for aim in ({"price": 0.012}, {"budget": 4}):
        report = Controller(modes, most_modes=3, **aim).fit(OLD, truth[OLD]).report
        assert {name for name, share in report.shares.items() if share > 0.01} == set(costs)


def test_a_reasoner_repairs_the_model_that_it_reads_where_a_rule_is_broken():
    predictions, digits = read_digits(6000, 3.0, np.random.default_rng(0))
    modes = {
        "rules": Mode(reasoners.MostProbable(SUMS), 5),
        "net": Mode(Recorded(predictions), 1, cues=[cues.Violation(SUMS)]),
    }
    outcome = Controller(modes, price=0.02).fit(OLD, digits[OLD])(NEW)
    is_broken = predictions[NEW].labels["digit"].sum(axis=1) % 5 != 0
    assert outcome.ran("rules")[is_broken].mean() > 0.95
    assert outcome.ran("rules")[~is_broken].mean() < 0.02
    assert "`check` was broken" in outcome.explain(np.argmax(outcome.status == "repaired"))


def test_parts_that_learn_are_fitted_as_copies():
    truth, made = models(small=2.0)
    skewed = nm.Predictions.from_logits(
        made["small"].predictions.logits() + np.array([4, 0, 0, 0, 0])
    )
    reasoner, cue = reasoners.Calibrated(), cues.ErrorPredictor()
    before = pickle.dumps((reasoner, cue))
    modes = {"net": Mode(Recorded(skewed), 1, cues=[cue]), "calibrated": Mode(reasoner, 1)}
    report = Controller(modes, price=0.05).fit(OLD, truth[OLD]).report
    assert report.controller.score > report.fixed["net"].score + 0.1
    assert pickle.dumps((reasoner, cue)) == before


def test_a_model_is_a_reasoner_for_a_corrector():
    truth, made = models(small=2.2, large=4.0)
    first = made["small"].predictions.with_context(inputs=np.arange(6000))
    corrector = nm.Corrector(cues.Margin(), Mode(made["large"])).fit(first[OLD], truth[OLD])
    outcome = corrector(first[NEW])
    assert corrector.verdict == "helps"
    assert made["large"].calls[-1].tolist() == NEW[outcome.fired].tolist()
    with pytest.raises(InputError, match="needs the rows' inputs"):
        Mode(made["large"]).repair(made["small"].predictions)


def test_overhead_can_undo_the_saving_and_then_the_best_fixed_mode_runs(priced):
    assert priced[0].report.pays
    with pytest.warns(NeurometaWarning, match="does not pay.*Every row will go to `large`"):
        controller, made, _ = small_and_large(price=0.012, overhead=20)
    made["small"].calls.clear()
    outcome = controller(NEW)
    assert controller.report.verdict == "harms"
    assert not made["small"].calls
    assert set(outcome.cost) == {10}


def test_a_useless_controller_is_rarely_said_to_pay():
    """Two copies of one model: nothing can be gained, whatever the tuning rows suggest."""
    claims = 0
    for seed in range(20):
        truth, made = models(rows=400, seed=seed, a=1.5)
        modes = {"a": Mode(made["a"], 1), "b": Mode(made["a"], 1)}
        controller = Controller(modes, price=0, require_proof=False)
        claims += controller.fit(np.arange(400), truth).report.pays
    assert claims == 0


@pytest.mark.filterwarnings("ignore::neurometa.errors.NeurometaWarning")
def test_the_report_is_of_held_out_rows_and_their_labels_choose_nothing():
    controller, _, truth = small_and_large(price=0.012, require_proof=False)
    held_out = split(len(OLD), None, controller.held_out, controller.seed)[1]
    assert controller.report.comparison == controller.audit(held_out, truth[held_out]).comparison
    before, spoilt = controller(NEW), truth[OLD].copy()
    spoilt[held_out] = (spoilt[held_out] + 1) % 5
    assert controller.fit(OLD, spoilt).report.comparison.after < 0.2
    np.testing.assert_array_equal(controller(NEW).confidence, before.confidence)


def test_costs_that_are_not_stated_are_measured(monkeypatch):
    clock, (truth, made) = [0.0], models(small=2.2, large=4.0)

    def taking(seconds, work):
        def timed(rows):
            clock[0] += seconds * len(rows)
            return work(rows)

        return timed

    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    modes = {"small": Mode(taking(0.01, made["small"])), "large": Mode(taking(0.1, made["large"]))}
    controller = Controller(modes, budget=0.05, features=taking(0.002, lambda rows: rows % 2))
    report = controller.fit(OLD, truth[OLD]).report
    assert [point.cost for point in report.fixed.values()] == pytest.approx([0.01, 0.1])
    assert report.overhead == pytest.approx(0.002)
    start, outcome = clock[0], controller(NEW)
    assert outcome.cost.sum() == pytest.approx(clock[0] - start)
    assert outcome.cost.mean() == pytest.approx(0.05, rel=0.1)


def test_the_report_draws_the_frontier(priced, tmp_path):
    controller, made, truth = priced
    report = controller.audit(NEW, truth[NEW])
    right = {n: m.predictions[NEW].labels["label"] == truth[NEW] for n, m in made.items()}
    assert report.fixed == {
        "small": (1, right["small"].mean()),
        "large": (10, right["large"].mean()),
    }
    by_threshold = report.thresholds["small → large"]
    assert by_threshold[-1] == (11, right["large"].mean())
    assert report.curve[0] == report.fixed["small"]
    assert str(report).startswith("The controller pays for its overhead")
    report.to_html(tmp_path / "frontier.html")
    page = (tmp_path / "frontier.html").read_text("utf-8")
    assert all(
        part in page
        for part in ("<svg", "always small", "always large", "threshold, small → large")
    )


def test_costs_as_the_metric_scale_with_the_price():
    plain = small_and_large(price=0.012)[0]
    dear = small_and_large(price=1.2, metric=nm.Costs(wrong=100, abstain=50))[0]
    assert (plain(NEW).mode == dear(NEW).mode).mean() > 0.999
    assert dear.report.controller.score == pytest.approx(100 * (plain.report.controller.score - 1))


@pytest.mark.parametrize("container", [list, lambda rows: pd.DataFrame({"row": rows})])
def test_lists_and_frames_are_inputs_and_classes_may_turn_up_late(container):
    truth, made = models(small=2.2, large=4.0)
    names = np.array(list("abcde"))

    def service(name):
        def answer(batch):
            rows = np.ravel(batch)
            said = made[name].predictions[rows % 6000]
            labels = np.where(rows < 6000, names[said.labels["label"]], "z")
            return nm.Predictions.from_labels(labels, said.confidence())

        return answer

    modes = {"small": Mode(service("small"), 1), "large": Mode(service("large"), 10)}
    controller = Controller(modes, price=0.012).fit(container(OLD), names[truth[OLD]])
    answers = controller(container([*NEW, 6000])).labels["label"]
    assert answers[-1] == "z"
    assert (answers[:-1] == names[truth[NEW]]).mean() > 0.93


def test_rows_without_labels_and_groups_are_respected():
    truth, made = models(small=2.2, large=4.0)
    grouped = nm.Predictions.from_logits(
        made["small"].predictions.logits(), groups=np.arange(6000) // 500
    )
    modes = {"small": Mode(Recorded(grouped), 1), "large": Mode(made["large"], 10)}
    labels = np.ma.masked_array(truth[OLD], OLD % 2 == 0)
    report = Controller(modes, price=0.012, require_proof=False).fit(OLD, labels).report
    assert (report.comparison.rows, report.verdict) == (1000, "unproven")


def answer(rows):
    return nm.Predictions.from_logits(np.eye(3)[rows % 3])


@pytest.mark.parametrize(
    ("modes", "options", "message"),
    [
        ({"a": Mode(answer, 1)}, {}, "either a `price` or a `budget`"),
        ({"a": Mode(answer, 1)}, {"price": -1}, "The price must be"),
        ({"a": Mode(answer, 2)}, {"budget": 1}, "below the cheapest model's cost"),
        ({"a": Mode(answer, 1)}, {"price": 1, "metric": "f1"}, "scores each row"),
        ({"a": Mode(answer, 1)}, {"price": 1, "features": lambda r: r[:3]}, "each of the 30"),
        ({"a": Mode(answer, 1)}, {"price": 1, "features": lambda r: r * np.nan}, "NaN for row 0"),
        ({"a": answer}, {"price": 1}, "must map names to `Mode"),
        ({"a": Mode(reasoners.Calibrated(), 1)}, {"price": 1}, "must be a model"),
        ({"a": Mode(np.sqrt, 1)}, {"price": 1}, "Mode 'a' returned ndarray, not Predictions"),
        ({"a": Mode(lambda r: answer(r[1:]), 1)}, {"price": 1}, "answered 29 of 30"),
        (
            {"net": Mode(answer, 1), "b": Mode(reasoners.Calibrated(), 1, reads="nett")},
            {"price": 1},
            "Did you mean 'net'",
        ),
        (
            {
                "a": Mode(answer, 1),
                "b": Mode(lambda r: nm.Predictions.from_logits(np.eye(4)[r % 3]), 1),
            },
            {"price": 1},
            "Mode 'b' does not match",
        ),
    ],
)
def test_bad_input_is_named(modes, options, message):
    with pytest.raises(InputError, match=message):
        Controller(modes, **options).fit(np.arange(30), np.arange(30) % 3)


def test_one_faultless_free_mode_and_no_fit():
    controller = Controller({"a": Mode(answer, 0)}, budget=0, require_proof=False)
    with pytest.raises(NotFittedError):
        controller(np.arange(3))
    controller.fit(np.arange(4), np.arange(4) % 3)
    assert controller(np.arange(3)).labels["label"].tolist() == [0, 1, 2]


def test_the_package_loads_neither_flower_nor_torch():
    code = (
        "import sys; from neurometa.control import ActiveLearner, Controller, DriftMonitor, Trust;"
        "print(sorted({'flwr', 'torch', 'sklearn', 'scipy'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_a_lead_that_was_bought_over_the_budget_does_not_pay():
    controller, made, truth = small_and_large(budget=3)
    assert (controller.report.pays, controller.report.over_budget) == (True, False)
    hard = NEW[np.argsort(made["small"].predictions.confidence()[NEW])[:600]]
    report = controller.audit(hard, truth[hard])
    assert report.controller.cost > 6
    assert (report.comparison.verdict, report.verdict, report.pays) == ("helps", "unproven", False)
    assert "over its budget of 3" in report.summary


def test_a_mode_that_never_ran_is_told_from_one_that_does_not_exist():
    truth, made = models(rows=600, small=2.2, large=4.0)
    modes = {"small": Mode(made["small"], 1), "large": Mode(made["large"], 10)}
    with pytest.warns(NeurometaWarning):
        controller = Controller(modes, price=1).fit(np.arange(600), truth)
    for rows in (0, 5):
        outcome = controller(np.arange(rows))
        assert outcome.ran("large").tolist() == [False] * rows
        with pytest.raises(InputError, match="Did you mean 'large'"):
            outcome.ran("lrage")


def test_a_dict_of_inputs_and_a_lone_cue_are_refused():
    with pytest.raises(InputError, match="not a dict"):
        Controller({"a": Mode(answer, 1)}, price=1).fit({"x": np.arange(30)}, np.arange(30) % 3)
    with pytest.raises(InputError, match="must be a list"):
        Mode(answer, 1, cues=cues.Margin())


def test_labels_on_the_rows_that_suit_it_do_not_show_that_routing_pays():
    truth, made = models(small=2.2, large=4.0)
    modes = {"small": Mode(made["small"], 1), "large": Mode(made["large"], 10)}
    confidence = made["small"].predictions[OLD].confidence()
    labels = np.ma.masked_array(truth[OLD], (confidence > 0.7) & (confidence < 0.95))
    with pytest.warns(NeurometaWarning, match="no random sample"):
        assert not Controller(modes, price=0.012).fit(OLD, labels).adopted


def test_the_rows_that_made_the_plan_cannot_audit_it(priced):
    controller, _, truth = priced
    report = controller.audit(OLD, truth[OLD])
    assert not report.pays
    assert "were seen" in report.summary
    assert controller.audit(NEW, truth[NEW]).comparison.caveats == ()
