"""A claim is made only where its assumptions can hold."""

import copy
import pickle
import warnings

import numpy as np
import pytest

import neurometa as nm
from neurometa import cues, reasoners
from neurometa.core.predictions import labelled
from neurometa.errors import NeurometaWarning
from neurometa.proof.leaks import leaking_columns
from tests.correction.helpers import Column, Flip, classified, precision

pytestmark = pytest.mark.filterwarnings("ignore::neurometa.errors.NeurometaWarning")


def audited(before, after, truth, metric="exact", **options):
    predictions = nm.Predictions.from_labels(before, **options)
    outcome = nm.Outcome.from_labels(predictions, after)
    return nm.audit(predictions, truth, outcome, metric=metric).comparison


def mostly_wrong(rows, seed):
    predictions, truth = classified(rows, seed, signal=2, classes=2)
    return predictions, 1 - truth


@pytest.mark.parametrize("metric", ["recall", "f1"])
def test_a_mean_over_rare_classes_is_not_raised_by_giving_them_up(metric):
    """Answering the common twin leaves mean recall at a half, and lowers the mean F1."""
    verdicts = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        pair = rng.integers(40, size=600)
        truth = 2 * pair + (rng.random(600) < 0.03)
        guess = np.where(rng.random(600) < 0.8, truth, truth ^ 1)
        verdicts.append(audited(guess, 2 * pair, truth, metric, classes=range(80)).verdict)
    assert "helps" not in verdicts


def test_a_large_group_among_the_tuning_rows_is_allowed_for():
    groups = np.repeat(np.arange(300), [200, *[1] * 299])
    truth = (groups > 0) & (np.random.default_rng(0).random(len(groups)) < 0.8)
    predictions = nm.Predictions.from_labels(0 * truth, classes=[0, 1], groups=groups)
    fits = [nm.Corrector(reasoner=Flip(), seed=s).fit(predictions, 1 * truth) for s in range(6)]
    assert min(fit.fitted.comparison.rows for fit in fits) < 200
    assert all(not fit.adopted and "largest group has 200" in fit.message for fit in fits)


def test_partly_labelled_rows_do_not_certify_whole_ones():
    predictions, truth = classified(3000, signal=3.6, slots=(4,))
    one_slot = np.arange(4) != np.arange(3000)[:, None] % 4
    corrector = nm.Corrector(min_precision=0.97).fit(predictions, np.ma.array(truth, mask=one_slot))
    assert not corrector.certified
    assert "Partly labelled rows" in corrector.message


def test_a_fix_in_the_labelled_slot_does_not_prove_the_row():
    truth, unknown = np.zeros((200, 2), int), np.tile([False, True], (200, 1))
    before, after, labels = (
        truth + np.array([1, 0]),
        truth + unknown,
        np.ma.array(truth, mask=unknown),
    )
    assert audited(before, after, labels, classes=[0, 1]).verdict == "unproven"


def test_labels_on_confident_rows_certify_no_others():
    predictions, truth = classified(8000)
    unsure = predictions.confidence() < np.median(predictions.confidence())
    with pytest.warns(NeurometaWarning, match="no random sample"):
        corrector = nm.Corrector(min_precision=0.99).fit(
            predictions, np.ma.array(truth, mask=unsure)
        )
    new, new_truth = classified(20_000, 1)
    assert corrector.certified
    assert precision(corrector(new), new_truth) > 0.99


def test_labels_only_where_a_change_pays_prove_nothing():
    confidence = np.linspace(0.5, 1, 1000)
    labels = np.ma.array(np.ones(1000, int), mask=confidence > 0.7)
    options = {"confidence": confidence, "classes": [0, 1]}
    found = audited(np.zeros(1000, int), np.ones(1000, int), labels, **options)
    assert (found.after, found.verdict) == (1, "unproven")


def test_labels_missing_at_random_cost_only_their_rows():
    predictions, truth = classified(6000)
    missing = np.random.default_rng(1).random(6000) < 0.6
    with warnings.catch_warnings(action="error"):
        some = nm.Corrector(min_precision=0.98).fit(predictions, np.ma.array(truth, mask=missing))
    alone = nm.Corrector(min_precision=0.98).fit(predictions[~missing], truth[~missing])
    assert some.fitted.certificate == alone.fitted.certificate


class TestRowsThatWereSeen:
    @pytest.fixture(params=["as it is", "saved", "pickled"])
    def corrector(self, request, tmp_path):
        corrector = nm.Corrector(reasoner=Flip()).fit(*mostly_wrong(1000, 0))
        if request.param == "saved":
            corrector.save(tmp_path / "saved.nm")
            return nm.Corrector.load(tmp_path / "saved.nm", trusted=True)
        return copy.deepcopy(corrector) if request.param == "pickled" else corrector

    def test_prove_nothing_even_when_shuffled(self, corrector):
        predictions, truth = mostly_wrong(1000, 0)
        rows = np.random.default_rng(0).permutation(1000)[:700]
        for subject in (corrector, corrector(predictions[rows])):
            with pytest.warns(NeurometaWarning, match="were seen"):
                audit = nm.audit(predictions[rows], truth[rows], subject, min_precision=0.6)
            assert (audit.verdict, audit.certificate.certified) == ("unproven", False)

    def test_are_told_from_new_ones(self, corrector):
        with warnings.catch_warnings(action="error"):
            assert nm.audit(*mostly_wrong(1000, 1), corrector).verdict == "helps"

    def test_by_a_frozen_part_certify_nothing(self):
        rows = classified(2000)
        frozen = pickle.loads(pickle.dumps(nm.Frozen(cues.ErrorPredictor().fit(*rows))))
        corrector = nm.Corrector(frozen, min_precision=0.9)
        assert corrector.fit(*classified(2000, 1)).certified
        assert not corrector.fit(*rows).certified
        assert "were seen" in corrector.message

    def test_by_a_bare_reasoner_prove_nothing(self):
        predictions, truth = mostly_wrong(1000, 0)
        predictions = predictions.with_context(dark=predictions.codes() == 1)
        outcome = reasoners.CorrectionRules().fit(predictions, truth).repair(predictions)
        audit = nm.audit(predictions, truth, outcome)
        assert audit.after > audit.before + 0.5
        assert audit.verdict == "unproven"


@pytest.mark.parametrize("leak", ["copy", "renamed", "loss"])
def test_a_column_made_from_the_truth_is_left_out_and_named(leak):
    predictions, truth = classified(1500, signal=1.5, classes=3)
    column = {
        "copy": truth,
        "renamed": np.array(["x", "y", "z"])[truth],
        "loss": -np.log(predictions.probs()[np.arange(1500), truth]),
    }[leak]
    with pytest.warns(NeurometaWarning, match="`extra` tells the true label"):
        audit = nm.audit(predictions.with_context(extra=column), truth)
    assert audit.verdict == "unproven"


def test_a_leak_that_the_user_chose_is_used_with_a_warning():
    predictions, truth = classified(1500, signal=1.5, classes=2)
    predictions = predictions.with_context(wrong=1.0 * (predictions.codes() != truth))
    with pytest.warns(NeurometaWarning, match="only if new rows come with it"):
        assert nm.Corrector(Column("wrong"), Flip()).fit(predictions, truth).adopted
    with warnings.catch_warnings(action="error"):
        nm.Corrector(min_precision=0.9).fit(predictions, truth)


def test_a_setting_changed_after_fit_warns_until_it_is_undone_or_fitted():
    rows = classified(2000)
    corrector = nm.Corrector(min_precision=0.9).fit(*rows)
    corrector.min_precision = 0.99
    assert not corrector.certified
    with pytest.warns(NeurometaWarning, match="`min_precision` changed after `fit`"):
        assert corrector(rows[0]).accepted.all()
    corrector.min_precision = 0.9
    assert corrector.certified
    corrector.min_precision = 0.99
    with warnings.catch_warnings(action="error"):
        assert not corrector.fit(*rows)(rows[0]).accepted.all()
    assert corrector.certified


def test_targets_changed_in_place_are_not_certified():
    corrector = nm.Corrector(min_precision={0: 0.8}).fit(*classified(2000))
    assert corrector.certified
    corrector.min_precision[0] = 0.999
    assert not corrector.certified


def test_with_nothing_adopted_only_suspect_rows_fire():
    corrector = nm.audit(*classified(1500)).corrector
    new, truth = classified(5000, 1)
    fired, wrong = corrector(new).fired, new.codes() != truth
    assert 0 < fired.mean() < 0.3
    assert wrong[fired].mean() > 3 * wrong.mean()


@pytest.mark.parametrize("leak", ["renamed", "loss"])
def test_a_leak_is_found_among_few_groups(leak):
    predictions, truth = classified(1200, signal=1.5, classes=3, groups=np.arange(1200) % 20)
    loss = -np.log(predictions.probs()[np.arange(1200), truth])
    column = loss if leak == "loss" else np.array(["x", "y", "z"])[truth]
    with pytest.warns(NeurometaWarning, match="`extra` tells the true label"):
        audit = nm.audit(predictions.with_context(extra=column), truth, per="group")
    assert audit.verdict == "unproven"


def test_the_name_of_a_group_of_one_class_is_no_leak():
    rng, track = np.random.default_rng(0), np.arange(1200) // 20
    logits = np.eye(3)[track % 3] + rng.normal(size=(1200, 3))
    predictions = nm.Predictions.from_logits(logits, groups=track, context={"track": track})
    assert leaking_columns(*labelled(predictions, track % 3)) == []


class TestSuggestedRules:
    def rows(self, seed, count=1000):
        rng = np.random.default_rng(seed)
        fine = rng.integers(6, size=count)
        labels = {"fine": fine, "coarse": fine // 3}
        logits = {n: np.eye(a.max() + 1)[a] for n, a in labels.items()}
        logits = {n: 2 * a + rng.normal(size=a.shape) for n, a in logits.items()}
        return nm.Predictions.from_logits(logits), labels

    @pytest.mark.parametrize("suggesting", [1000, 500])
    def test_warn_on_the_rows_that_they_came_from(self, suggesting, tmp_path):
        predictions, labels = self.rows(0)
        some = {name: each[:suggesting] for name, each in labels.items()}
        nm.suggest_rules(predictions[:suggesting], some).save(tmp_path / "rules.toml")
        knowledge = nm.Knowledge.load(tmp_path / "rules.toml")
        reasoner = reasoners.MostProbable(knowledge)
        with pytest.warns(NeurometaWarning, match="suggested from these rows"):
            nm.Corrector(reasoner=reasoner).fit(predictions, labels)
        with pytest.warns(NeurometaWarning, match="suggested from these rows"):
            nm.audit(predictions, labels, reasoner.repair(predictions))
        with warnings.catch_warnings(action="error"):
            assert nm.Corrector(reasoner=reasoner).fit(*self.rows(1)).adopted

    def test_that_an_audit_finds_need_no_warning(self):
        audit = nm.audit(*self.rows(0))
        assert (audit.verdict, audit.caveats) == ("helps", [])
        assert audit.suggested.suggested_from

    @pytest.mark.parametrize("damaged", [{"rows": "AAAA"}, {"rows": "é"}, "AAAA", {}])
    def test_with_a_damaged_fingerprint_are_refused(self, damaged):
        def fit():
            knowledge = nm.Knowledge(rules={"any": "fine >= 0"}, suggested_from=damaged)
            nm.Corrector(reasoner=reasoners.MostProbable(knowledge)).fit(*self.rows(0))

        with pytest.raises(nm.errors.InputError, match="damaged: delete it"):
            fit()


@pytest.mark.parametrize("target", [0.98, {0: 0.95}])
def test_rows_below_all_that_were_labelled_are_warned_of(target, tmp_path):
    predictions, truth = classified(4000)
    sure = predictions.confidence() > np.median(predictions.confidence())
    nm.Corrector(min_precision=target).fit(predictions[sure], truth[sure]).save(tmp_path / "c.nm")
    new = classified(1000, 1)[0]
    with pytest.warns(NeurometaWarning, match="less sure than any that was labelled") as caught:
        nm.Corrector.load(tmp_path / "c.nm")(new)
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        assert nm.Corrector(min_precision=0.8).fit(predictions, truth)(new).accepted.all()


def test_rows_that_share_ids_are_not_taken_as_independent_in_silence():
    ids = np.arange(1000) // 5
    with pytest.warns(NeurometaWarning, match="only 200 different ids"):
        nm.Corrector(min_precision=0.8).fit(*classified(1000, ids=ids))
    with warnings.catch_warnings(action="error"):
        nm.Corrector(min_precision=0.8).fit(*classified(1000, ids=ids, groups=ids))
