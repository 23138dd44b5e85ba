import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import neurometa as nm
from neurometa import cues, thresholds
from neurometa.errors import InputError, NeurometaWarning, NotFittedError
from neurometa.proof.splits import split
from tests.correction.helpers import Column, Flip

pytestmark = pytest.mark.filterwarnings("ignore::neurometa.errors.NeurometaWarning")
TRIALS = 200


def simulated(seed, right_share, units=400, size=1, **options):
    """Rows that are right with probability `right_share(confidence)`, each copied `size` times."""
    rng = np.random.default_rng(seed)
    confidence, noise = rng.uniform(0.5, 1, units), rng.random(units)
    right, labels = rng.random(units) < right_share(confidence), rng.integers(2, size=units)
    rows = np.repeat(np.arange(units), size)
    predictions = nm.Predictions.from_labels(
        labels[rows],
        confidence[rows],
        classes=[0, 1],
        groups=rows if size > 1 else None,
        context={"noise": noise[rows]},
        ids=np.arange(len(rows)),
        **options,
    )
    return predictions, np.where(right, labels, 1 - labels)[rows]


def coin(confidence):
    return 0.5


def wrong_when_unsure(confidence):
    return np.where(confidence < 0.6, 0.05, 0.95)


def calibrated(confidence):
    return confidence


@pytest.mark.parametrize("size", [1, 10], ids=["independent", "grouped"])
class TestGuarantees:
    def test_a_useless_reasoner_is_rarely_adopted_even_among_many_cues(self, size):
        corrector = nm.Corrector([cues.LowConfidence(), Column()], Flip())
        adopted = [
            corrector.fit(*simulated(seed, coin, size=size)).adopted for seed in range(TRIALS)
        ]
        assert np.mean(adopted) <= 0.05

    def test_a_useful_reasoner_is_nearly_always_adopted(self, size):
        corrector = nm.Corrector(cues.LowConfidence(), Flip())
        assert (
            np.mean(
                [
                    corrector.fit(*simulated(s, wrong_when_unsure, size=size)).adopted
                    for s in range(40)
                ]
            )
            >= 0.95
        )

    def test_a_certificate_is_rarely_false_and_usually_found(self, size):
        fits = [
            nm.Corrector(min_precision=0.8).fit(*simulated(seed, calibrated, 1000, size))
            for seed in range(TRIALS // 2)
        ]
        # Calibrated, uniform confidences above c are (1 + c) / 2 precise.
        precisions = [
            (1 + max(fit.fitted.certificate.cut, 0.5)) / 2 for fit in fits if fit.certified
        ]
        assert sum(precision < 0.8 for precision in precisions) <= 0.05 * len(fits)
        assert len(precisions) >= 0.95 * len(fits)

    def test_a_precision_just_out_of_reach_is_rarely_certified(self, size):
        corrector = nm.Corrector(min_precision=0.9)
        certified = [
            corrector.fit(*simulated(s, lambda _: 0.89, size=size)).certified
            for s in range(TRIALS // 2)
        ]
        assert np.mean(certified) <= 0.05


def test_harm_is_seen_said_once_and_changes_nothing():
    predictions, truth = simulated(0, np.ones_like)
    with pytest.warns(NeurometaWarning, match="harms, so no label will be changed") as said:
        corrector = nm.Corrector(Column(), Flip()).fit(predictions, truth)
    with warnings.catch_warnings(action="error"):
        outcome = corrector(predictions)
    assert (len(said), corrector.verdict, set(outcome.status)) == (1, "harms", {"kept"})
    assert not outcome.fired.any(), "the model is never wrong, so no row is suspect"
    forced = nm.Corrector(Column(), Flip(), require_proof=False).fit(predictions, truth)
    assert "repaired" in forced(predictions).status


def test_the_best_candidate_is_chosen_and_only_fired_rows_change():
    predictions, truth = simulated(0, wrong_when_unsure, 2000)
    corrector = nm.Corrector([Column(), cues.LowConfidence()], Flip()).fit(predictions, truth)
    assert corrector.fitted.policy.trigger.cutoff.value == pytest.approx(0.4, abs=0.01)
    outcome = corrector(predictions)
    np.testing.assert_array_equal(outcome.status == "repaired", outcome.fired)
    with ThreadPoolExecutor(8) as pool:
        assert all(
            each.to_records() == outcome.to_records()
            for each in pool.map(corrector, [predictions] * 8)
        )
    assert [len(corrector(predictions[:rows])) for rows in (0, 1)] == [0, 1]


def test_copies_are_fitted_and_never_score_rows_they_saw():
    class Memory:
        seen = None

        def fit(self, predictions, labels=None):
            self.seen = set(predictions.groups)

        def score(self, predictions):
            assert not self.seen & set(predictions.groups)
            return predictions.context["noise"]

    cue, rows = Memory(), simulated(0, coin, size=3)
    assert nm.Corrector(cue, Flip()).fit(*rows).fitted.policy.trigger.cue.seen
    assert cue.seen is None
    cue.seen = {-1}
    assert nm.Corrector(nm.Frozen(cue), Flip()).fit(*rows).fitted.policy.trigger.cue.seen == {-1}


def test_with_no_reasoner_fired_rows_abstain():
    predictions, truth = simulated(0, wrong_when_unsure, 2000)
    for corrector in (
        nm.Corrector(),
        nm.Corrector(metric=nm.Costs()),
        nm.Corrector(min_precision=0.9),
    ):
        outcome = corrector.fit(predictions, truth)(predictions)
        np.testing.assert_array_equal(outcome.status == "abstained", outcome.fired)
        assert 0.15 < outcome.fired.mean() < 0.25


def test_a_refused_certificate_accepts_nothing_and_says_what_would_help():
    predictions, truth = simulated(0, np.ones_like)
    advice = r"2,995 independent accepted rows.*10 times the labels, about 0%, 0% and [1-9]\d%"
    with pytest.warns(NeurometaWarning, match=advice):
        corrector = nm.Corrector(min_precision=0.999).fit(predictions, truth)
    assert not corrector.certified
    assert not corrector(predictions).accepted.any()


def test_suspect_slots_are_passed_only_when_asked_for():
    predictions, truth = simulated(0, wrong_when_unsure)
    for slots in (False, True):
        reasoner = Flip()
        nm.Corrector(cues.LowConfidence(), reasoner, slots=slots).fit(predictions, truth)
        assert (reasoner.suspect is not None) == slots
    assert reasoner.suspect["label"].mean() > 0.9


@pytest.mark.parametrize("per_class", [False, True])
def test_thresholds_keep_their_promises_on_new_rows(per_class):
    rows, (new, truth) = simulated(0, calibrated, 8000), simulated(1, calibrated, 8000)
    is_right = new.labels["label"] == truth

    def fired(threshold):
        return nm.Corrector(threshold=threshold).fit(*rows)(new).fired

    assert fired(thresholds.FalseAlarms(0.1, per_class=per_class))[
        is_right
    ].mean() == pytest.approx(0.1, abs=0.02)
    assert fired(thresholds.Budget(0.3, per_class=per_class)).mean() == pytest.approx(0.3, abs=0.02)
    assert is_right[~fired(thresholds.Precision(0.9, per_class=per_class))].mean() == pytest.approx(
        0.9, abs=0.02
    )
    np.testing.assert_array_equal(fired(0.25), new.confidence() < 0.75)


def test_a_gain_per_class_leaves_the_sound_class_alone():
    predictions, truth = simulated(0, wrong_when_unsure, 2000)
    truth = np.where(predictions.labels["label"] == 0, 0, truth)
    gain = thresholds.Gain(per_class=True)
    outcome = nm.Corrector(cues.LowConfidence(), Flip(), threshold=gain).fit(predictions, truth)(
        predictions
    )
    assert set(predictions.labels["label"][outcome.fired]) == {1}


def test_other_heads_classes_and_models_are_refused_and_another_order_is_realigned():
    probs = np.random.default_rng(0).dirichlet([1, 1], 200)
    build = nm.Predictions.from_probs
    corrector = nm.Corrector().fit(
        build(probs, classes=["a", "b"], model_id="v1"), probs.argmax(axis=1)
    )
    swapped = corrector(build(probs[:, ::-1], classes=["b", "a"]))
    assert swapped.to_records() == corrector(build(probs, classes=["a", "b"])).to_records()
    for other, message in [
        (build(probs, classes=["a", "c"]), "unexpected class 'c'"),
        (build(probs), "pass `classes=`"),
        (build({"kind": probs}, classes=["a", "b"]), "fitted on the heads"),
        (build(probs, classes=["a", "b"], model_id="v2"), "model_id 'v1'"),
    ]:
        with pytest.raises(InputError, match=message):
            corrector(other)


def test_misuse_is_named():
    predictions, truth = simulated(0, coin)
    with pytest.raises(NotFittedError):
        nm.Corrector()(predictions)
    with pytest.raises(InputError, match="`score` method"):
        nm.Corrector(Flip()).fit(predictions, truth)
    with pytest.raises(InputError, match="Cannot split 1 rows"):
        nm.Corrector().fit(predictions[:1], truth[:1])
    with pytest.raises(InputError, match="NaN for row"):
        nm.Corrector(Column("nan")).fit(predictions.with_context(nan=np.full(400, np.nan)), truth)


def test_the_split_does_not_undo_a_shuffle_made_with_the_same_seed():
    classes = np.repeat(np.arange(10), 100)[np.random.default_rng(0).permutation(1000)]
    assert all(len(set(classes[rows])) == 10 for rows in split(1000, None, 0.5, seed=0))


def test_an_undeclared_given_value_abstains_although_nothing_fires():
    knowledge = nm.Knowledge({"label": {}, "site": {"given": True, "classes": ["a"]}})
    rows = simulated(0, coin, knowledge=knowledge, given={"site": ["a"] * 400})
    corrector = nm.Corrector(Column(), Flip(), threshold=2.0).fit(*rows)
    new, _ = simulated(0, coin, 3, knowledge=knowledge, given={"site": ["a", None, "b"]})
    assert corrector(new).status.tolist() == ["kept", "kept", "abstained"]


def test_flagged_rows_abstain_although_nothing_is_adopted():
    knowledge = nm.Knowledge(rules={"rare": {"rule": "label == 0", "action": "flag"}})
    predictions, truth = simulated(0, calibrated)
    corrector = nm.Corrector(Column(), nm.reasoners.MostProbable(knowledge)).fit(predictions, truth)
    assert not corrector.adopted
    np.testing.assert_array_equal(corrector(predictions).accepted, predictions.codes() == 0)


def test_an_audit_of_no_rows_proves_nothing(tmp_path):
    predictions, truth = simulated(0, wrong_when_unsure)
    corrector = nm.Corrector(cues.LowConfidence(), Flip()).fit(predictions, truth)
    audit = nm.audit(predictions[:0], truth[:0], corrector)
    audit.to_html(tmp_path / "report.html")
    assert "no rows" in str(audit)
    assert (audit.verdict, audit.to_dict()["after"]) == ("unproven", None)
