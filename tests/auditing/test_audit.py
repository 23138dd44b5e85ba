import json
import pickle
import warnings

import numpy as np
import pytest

import neurometa as nm
from neurometa import analysis
from neurometa.errors import InputError, NeurometaWarning
from tests.analysis.helpers import Lookup, classifier, with_expert


@pytest.fixture(scope="module")
def gated():
    """A corrector fitted on some rows, and others to audit it on."""
    predictions, true = classifier(4000, model_id="v1")
    predictions = with_expert(predictions, true, 0.85)
    corrector = nm.Corrector(nm.cues.LowConfidence(), Lookup()).fit(predictions[:2000], true[:2000])
    return predictions[2000:], true[2000:], corrector


def test_strategies_match_doing_each_by_hand(gated):
    predictions, true, corrector = gated
    outcome = corrector(predictions)
    audit = nm.audit(predictions, true, outcome)
    own, expert = predictions.labels["label"], predictions.context["answer"]
    gates = {"never": own < 0, "always": own >= 0, "cue": outcome.fired, "oracle": own != true}
    for name, sent in gates.items():
        assert audit.strategies[name].value == (np.where(sent, expert, own) == true).mean()
        assert audit.strategies[name].sent == sent.sum()
    assert audit.strategies["cue"].interval == audit.interval
    assert (audit.breakdown.fixed, audit.breakdown.broken) == (audit.fixed, audit.broken)
    assert (
        audit.breakdown.missed_but_repairable
        == ((own != true) & ~outcome.fired & (expert == true)).sum()
    )
    curve = audit.gain_curve
    for cut, gain in zip(curve.threshold, curve.gain, strict=True):
        after = (np.where(outcome.score > cut, expert, own) == true).mean()
        assert gain == pytest.approx(after - audit.before)


def test_a_fitted_corrector_is_judged_on_every_row_even_of_another_model(gated):
    predictions, true, corrector = gated
    upgraded = nm.Predictions.from_logits(
        predictions.logits(), context=predictions.context, model_id="v2"
    )
    audit = nm.audit(upgraded, true, corrector)
    assert (audit.corrector, audit.rows, audit.verdict) == (corrector, 2000, "helps")
    assert audit.comparison == nm.audit(predictions, true, corrector(predictions)).comparison


def test_an_unfitted_corrector_is_copied_and_brings_its_own_metric(gated):
    predictions, true, _ = gated
    template = nm.Corrector(nm.cues.Margin(), Lookup(), metric="accuracy", delta=0.1, seed=3)
    audit = nm.audit(predictions, true, template)
    assert template.fit_ is None
    assert audit.comparison == audit.corrector.fitted.comparison
    assert (audit.comparison.metric, audit.comparison.delta, audit.rows) == ("accuracy", 0.1, 1200)


def test_a_corrector_that_was_not_adopted_still_shows_what_it_would_do():
    predictions, true = classifier(1000)
    predictions = with_expert(predictions, true, 0)
    with pytest.warns(NeurometaWarning):
        corrector = nm.Corrector(reasoner=Lookup()).fit(predictions[:500], true[:500])
    audit = nm.audit(predictions[500:], true[500:], corrector)
    assert (audit.verdict, audit.strategies["always"].verdict) == ("unproven", "harms")
    assert "did not adopt Lookup" in str(audit)


def test_the_reasoner_runs_again_only_when_that_is_asked_for(gated, monkeypatch):
    predictions, true, corrector = gated
    outcome = corrector(predictions)
    monkeypatch.delattr(Lookup, "repair")
    assert nm.audit(predictions, true, outcome).summary.startswith("The correction helps")


def test_json_holds_the_headline_and_the_audit_pickles(gated, tmp_path):
    audit = nm.audit(*gated)
    audit.to_json(tmp_path / "audit.json")
    document = json.loads((tmp_path / "audit.json").read_text())
    assert document == audit.to_dict() == pickle.loads(pickle.dumps(audit)).to_dict()
    assert (document["format"], document["metric"]) == (1, "exact")
    assert document["interval"] == list(audit.interval)
    for key in ("rows", "verdict", "before", "after", "fixed", "broken", "coverage", "precision"):
        assert document[key] == getattr(audit, key)
    assert document["undefined"]["rules"] == "there are no rules"
    assert document["heads"][0]["per_class"][2]["recall_after"] == audit.per_class()[2].recall_after


def test_slices_find_the_one_that_is_harmed():
    predictions, true = classifier(2000)
    night = np.arange(2000) % 4 == 0
    outcome = nm.Outcome.from_labels(predictions, np.where(night, (true + 1) % 5, true))
    predictions = predictions.with_context(light=np.where(night, "night", "day"))
    audit = nm.audit(predictions, true, outcome)
    found = audit.by_slice(night)
    assert (found[True].verdict, found[False].verdict, found[True].rows) == ("harms", "helps", 500)
    assert "The correction harms light = night." in str(audit)


def test_true_labels_that_break_the_rules_are_counted_and_warned_of():
    heads = {name: {"classes": [0, 1, 2]} for name in "ab"}
    rules = {"order": "a <= b", "same": {"rule": "a == b", "weight": 1.0}, "small": "a < 3"}
    predictions = nm.Predictions.from_labels({"a": [2, 0, 0, 1], "b": [1, 0, 1, 1]})
    truth = {"a": [1, 1, 0, 1], "b": [1, 0, 1, None]}
    outcome = nm.Outcome.from_labels(predictions, {"a": [1, 0, 0, 1]})
    with pytest.warns(NeurometaWarning, match=r"on 1 of 4 rows \(25.0%\): `order` on 1\."):
        audit = nm.audit(predictions, truth, outcome, knowledge=nm.Knowledge(heads, rules))
    counts = {name: (u.model_breaks, u.fixed, u.truth_breaks) for name, u in audit.rules.items()}
    assert counts == {"same": (2, 1, 2), "order": (1, 1, 1), "small": (0, 0, 0)}
    assert "true labels themselves break" in str(audit)
    assert "true labels themselves break" in audit._repr_html_()


def test_planted_label_errors_and_confusions_are_found():
    predictions, true = classifier(1500)
    planted = np.flatnonzero(true == 3)[:40]
    labels = true.copy()
    labels[planted] = 1
    first = [row for row, _ in analysis.label_errors(predictions, labels)][:20]
    assert np.isin(first, planted).mean() >= 0.75
    (pair, commonest), *_ = analysis.confusions(predictions, labels).items()
    assert pair == (1, 3)
    assert commonest.count == ((labels == 1) & (predictions.codes() == 3)).sum()


def test_min_precision_is_certified_for_an_outcome_from_anywhere():
    predictions, true = classifier(3000)
    outcome = nm.Outcome.unchanged(predictions)
    audit = nm.audit(predictions, true, outcome, min_precision=0.97)
    alone = nm.Corrector(threshold=np.inf, min_precision=0.97).fit(predictions, true)
    assert audit.certificate == alone.fitted.certificate
    assert audit.abstention[0.97].certified_coverage == audit.certificate.coverage


CASES = {
    "one row": ([[0.8, 0.2]], [0], [1], None),
    "all right": ([[0.8, 0.2], [0.1, 0.9]] * 3, [0, 1] * 3, [0, 1] * 3, None),
    "all wrong": ([[1.0, 0.0], [0.0, 1.0]] * 3, [1, 0] * 3, [1, 1] * 3, None),
    "none accepted": ([[0.8, 0.2]] * 4, [0, 1, 0, 1], [0] * 4, [False] * 4),
    "few labels": ([[0.6, 0.4]] * 4, [None, 1, None, None], [1] * 4, None),
}


@pytest.mark.parametrize("metric", ["exact", "precision:label=1", "recall", nm.Costs()], ids=str)
@pytest.mark.parametrize("case", CASES)
def test_degenerate_rows_give_a_whole_report_with_no_nan(case, metric):
    probs, true, answers, accepted = CASES[case]
    predictions = nm.Predictions.from_probs(probs)
    outcome = nm.Outcome.from_labels(predictions, answers, accepted=accepted)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", "No tested row is truly of")
        audit = nm.audit(predictions, true, outcome, metric=metric)
        texts = str(audit), audit._repr_html_(), json.dumps(audit.to_dict(), allow_nan=False)
    assert not any("nan" in text.lower().replace("unans", "") for text in texts)


def test_what_cannot_be_computed_says_why():
    predictions = nm.Predictions.from_labels(["a", "a", "a"])
    outcome = nm.Outcome.from_labels(predictions, {}, accepted=[False] * 3)
    audit = nm.audit(predictions, ["a", "b", "a"], outcome)
    assert "accepted" in audit.precision.reason
    assert audit.per_class()["b"].precision_before.reason == "the class is never predicted"
    for table in (audit.abstention, audit.confidence, audit.label_errors()):
        assert table.reason == "the model states no confidence"
    assert "Never predicted: b." in str(audit)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"outcome": np.zeros(20)}, "Outcome.from_labels"),
        ({"predictions": np.zeros((20, 5))}, "from_logits"),
        ({"outcome": nm.Outcome.unchanged(classifier(3)[0])}, "has 3 rows"),
        ({"images": [0]}, "each of the 20 rows"),
        ({"min_precision": 99}, "min_precision"),
        ({"delta": 0}, "delta"),
        ({"metric": "acuracy"}, "Did you mean 'accuracy'"),
        ({"metric": "exact:lable"}, "Did you mean 'label'"),
        ({"labels": None}, "needs true labels"),
        ({"labels": [None] * 20}, "true label"),
    ],
)
def test_bad_input_names_the_cause(arguments, message):
    predictions, labels = classifier(20)
    with pytest.raises(InputError, match=message):
        nm.audit(**{"predictions": predictions, "labels": labels} | arguments)


def test_an_outcome_of_other_rows_is_refused():
    named, true = classifier(100, ids=np.arange(100))
    with pytest.raises(InputError, match="row 0 has the id 99"):
        nm.audit(named, true, nm.Outcome.unchanged(named[::-1]))
    with pytest.raises(InputError, match="made from other predictions"):
        nm.audit(named, true, nm.Outcome.unchanged(classifier(100, seed=1)[0]))


def test_an_outcome_of_calibrated_scores_is_judged():
    predictions, true = classifier(300, favour=6)
    calibration = nm.Calibration().fit(*classifier(300, favour=6, seed=1))
    assert nm.audit(predictions, true, nm.Outcome.unchanged(calibration(predictions))).fixed > 30


def test_groups_count_on_whichever_side_they_come():
    plain, true = classifier(200, favour=6)
    grouped, _ = classifier(200, favour=6, groups=np.arange(200) // 50)
    assert nm.audit(plain, true, nm.Outcome.from_labels(plain, true)).verdict == "helps"
    assert nm.audit(grouped, true, nm.Outcome.from_labels(plain, true)).verdict == "unproven"
    assert nm.audit(plain, true, nm.Outcome.from_labels(grouped, true)).verdict == "unproven"


def test_a_probability_that_the_model_never_stated_is_undefined():
    predictions = nm.Predictions.from_labels([0, 1, 2, 0], [0.6, 0.7, 0.8, 0.9])
    doubted = nm.analysis.label_errors(predictions, [0, 1, 2, 1])[3, "label"]
    assert doubted.predicted_probability == pytest.approx(0.9)
    assert "only the confidence" in doubted.label_probability.reason


@pytest.mark.parametrize(
    "corrector",
    [
        nm.Corrector(nm.cues.ErrorPredictor()),
        nm.Corrector(nm.cues.Combined([nm.cues.Margin(), nm.cues.Mahalanobis()])),
        nm.Corrector(abstain_on=nm.cues.Mahalanobis(), abstain_threshold=50),
    ],
)
def test_a_class_that_a_fitted_cue_never_saw_is_named(corrector):
    embeddings = np.random.default_rng(0).normal(size=(200, 3))
    predictions, true = classifier(200, embeddings=embeddings)
    corrector.fit(predictions[true != 2], true[true != 2])
    assert "was fitted on: 2." in " ".join(str(nm.audit(predictions, true, corrector)).split())


@pytest.mark.parametrize("answers", [[7, 8, 7], [7, 8, 8]])
def test_classes_that_occur_are_listed_before_those_that_do_not(answers):
    predictions = nm.Predictions.from_labels([7, 8, 7], classes=range(100))
    text = str(nm.audit(predictions, [7, 8, 8], nm.Outcome.from_labels(predictions, answers)))
    rows = text.partition("    class  truly")[2].splitlines()[1:3]
    assert {row.split()[0] for row in rows} == {"7", "8"}
