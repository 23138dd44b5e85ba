import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import f1_score, recall_score

import neurometa as nm
from neurometa.errors import InputError, NeurometaWarning
from neurometa.proof.sign_test import SignTest


def audited(changes, **options):
    """A group for each change: so many of its rows are fixed, or if it is negative, broken."""
    sizes = np.abs(changes) + 5
    groups = np.repeat(np.arange(len(sizes)), sizes)
    signs = np.concatenate([[np.sign(each)] * abs(each) + [0] * 5 for each in changes])
    predictions = nm.Predictions.from_labels((signs > 0) * 1, groups=groups, classes=[0, 1])
    outcome = nm.Outcome.from_labels(predictions, (signs < 0) * 1)
    return nm.audit(predictions, 0 * groups, outcome, **options)


@pytest.mark.parametrize(
    ("gained", "lost", "verdict"),
    [(5, 0, "helps"), (4, 0, "unproven"), (15, 5, "helps"), (14, 6, "unproven"), (1, 7, "harms")],
)
def test_the_verdict_is_that_of_scipys_sign_test_without_the_ties(gained, lost, verdict):
    audit = audited([1] * gained + [-1] * lost + [0] * 30, per="group")
    test = audit.comparison.groups
    assert (audit.verdict, test.gained, test.lost, test.tied) == (verdict, gained, lost, 30)
    assert test.p_helps == pytest.approx(binomtest(gained, gained + lost, 0.5, "greater").pvalue)
    assert test.p_harms == pytest.approx(binomtest(gained, gained + lost, 0.5, "less").pvalue)
    assert f"the typical group ({gained} of {gained + lost + 30} groups gained" in audit.summary
    assert audit.strategies["always"].verdict == verdict
    assert audit.to_dict()["per"] == "group"


def test_the_interval_stays_about_rows():
    by_row, by_group = audited([2] * 12), audited([2] * 12, per="group")
    assert (by_row.verdict, by_group.verdict) == ("unproven", "helps")
    assert by_row.interval == by_group.interval
    assert '`per="group"`' in str(by_row)


def test_it_warns_if_the_mean_over_rows_falls():
    with pytest.warns(NeurometaWarning, match="over all the rows exact fell"):
        assert audited([1] * 12 + [-40], per="group").verdict == "helps"


@pytest.mark.parametrize(("metric", "score"), [("f1", f1_score), ("recall", recall_score)])
def test_a_ratio_is_taken_within_each_group(metric, score):
    truth, own, answers = np.random.default_rng(0).integers(3, size=(3, 20, 40))
    predictions = nm.Predictions.from_labels(own.ravel(), groups=np.arange(800) // 40)
    outcome = nm.Outcome.from_labels(predictions, answers.ravel())
    test = nm.audit(
        predictions, truth.ravel(), outcome, metric=metric, per="group"
    ).comparison.groups
    rows = zip(truth, own, answers, strict=True)
    changes = np.array(
        [score(t, a, average="macro") - score(t, o, average="macro") for t, o, a in rows]
    )
    assert (test.gained, test.lost) == ((changes > 1e-9).sum(), (changes < -1e-9).sum())


def test_groups_that_were_seen_or_whose_labels_are_in_doubt_prove_nothing():
    gains, none = np.ones(10), np.zeros(10, dtype=bool)
    assert SignTest.of(gains, none, 0).p_helps == pytest.approx(2**-10)
    assert SignTest.of(gains, none, 0.5).p_helps > 0.5
    assert SignTest.of(gains, ~none, 0).p_helps == SignTest.of(-gains, ~none, 0).p_harms == 1


def test_it_needs_groups_and_a_known_claim():
    predictions = nm.Predictions.from_probs([[0.4, 0.6]] * 9)
    for outcome in (None, nm.Outcome.unchanged(predictions)):
        with pytest.raises(InputError, match="needs groups"):
            nm.audit(predictions, [0] * 9, outcome, per="group")
    with pytest.raises(InputError, match="'row' or 'group'"):
        nm.Corrector(per="scene").fit(predictions, [0] * 9)
