import numpy as np
import pytest

import neurometa as nm
from neurometa import cues
from neurometa.correction.corrector import fit_in, trial_for
from neurometa.errors import InputError
from tests.correction.helpers import Column, Flip, classified, precision

pytestmark = pytest.mark.filterwarnings("ignore::neurometa.errors.NeurometaWarning")


def faultless(rows, classes=2):
    labels = np.arange(rows) % classes
    return nm.Predictions.from_labels(labels, np.linspace(0.6, 1, rows)), labels


def with_a_telling_column(rows, seed):
    """Confidence says nothing of the errors, but a high `blur` and the embeddings do."""
    rng = np.random.default_rng(seed)
    blur, said = rng.random(rows), rng.integers(2, size=rows)
    wrong = rng.random(rows) < np.where(blur > 0.6, 0.4, 0.01)
    confidence = rng.uniform(0.5, 1, rows)
    probs = np.where(np.eye(2)[said], confidence[:, None], 1 - confidence[:, None])
    embeddings = np.eye(2)[said ^ wrong] + rng.normal(0, 0.5, (rows, 2))
    predictions = nm.Predictions.from_probs(probs, context={"blur": blur}, embeddings=embeddings)
    return predictions, said ^ wrong


@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ({}, 1),
        ({"reasoner": Flip()}, 2),
        ({"min_precision": {0: 0.95, 1: 0.95}}, 2),
    ],
    ids=["one claim", "repaired or not", "two classes"],
)
def test_every_label_counts_and_claims_share_delta(options, shares):
    needed = int(np.ceil(np.log(0.05 / shares) / np.log(0.95)))
    classes = 2 if "min_precision" in options else 1
    corrector = nm.Corrector(**{"min_precision": 0.95, **options})
    assert corrector.fit(*faultless(classes * needed)).certified
    assert corrector.fitted.certificate.rows == classes * needed
    assert not corrector.fit(*faultless(classes * (needed - 1))).certified


@pytest.mark.parametrize(
    "options",
    [
        {"cue": cues.ErrorPredictor()},
        {"cue": [cues.LowConfidence(), Column("blur")]},
        {"cue": cues.LowConfidence(), "reasoner": Flip()},
        {"reasoner": [Flip(), Flip()]},
        {"abstain_on": Column("blur")},
    ],
    ids=["a fitted cue", "a chosen cue", "a tuned gate", "a chosen reasoner", "a tuned guard"],
)
def test_what_the_labels_shaped_is_tested_on_other_rows(options):
    predictions, truth = with_a_telling_column(500, 0)
    corrector = nm.Corrector(min_precision=0.95, **options)
    trial = trial_for(corrector, predictions, truth)
    claims = fit_in(corrector, trial).claims
    tests = [test for acts in (True, False) for test in trial.tests(claims, acts)]
    assert sum(test.share for test in tests) == pytest.approx(1)
    assert any(len(test.tested.rank) == 300 for test in tests)
    for test in tests:
        if len(test.tested.rank) > 300:
            assert test.tested.rank == pytest.approx(predictions.confidence())
            assert (test.tested.right == (predictions.labels["label"] == truth)).all()


@pytest.mark.parametrize("cue", [Column("blur"), cues.ErrorPredictor()], ids=["plain", "fitted"])
def test_a_cue_that_ranks_errors_better_widens_the_certificate(cue, tmp_path):
    rows, (new, truth) = with_a_telling_column(3000, 0), with_a_telling_column(20_000, 1)
    assert not nm.Corrector(min_precision=0.95).fit(*rows).certified
    corrector = nm.Corrector(cue, min_precision=0.95).fit(*rows)
    outcome = corrector(new)
    assert precision(outcome, truth) > 0.95
    assert outcome.accepted.mean() > 0.55
    assert (outcome.fired == ~outcome.accepted).all()
    corrector.save(tmp_path / "saved.nm")
    loaded = nm.Corrector.load(tmp_path / "saved.nm", trusted=True)
    assert (loaded(new).accepted == outcome.accepted).all()


def test_an_audit_finds_the_better_ranking_by_itself():
    audit = nm.audit(*with_a_telling_column(3000, 0), min_precision=0.95)
    new, truth = with_a_telling_column(20_000, 1)
    outcome = audit.corrector(new)
    assert outcome.accepted.mean() > 0.5
    assert precision(outcome, truth) > 0.95


def test_each_class_gets_its_own_precision_and_others_go_to_review(tmp_path):
    targets, (new, truth) = {0: 0.9, "1": 0.97}, classified(50_000, 1, signal=2.5)
    nm.Corrector(min_precision=targets).fit(*classified(8000, signal=2.5)).save(tmp_path / "a.nm")
    corrector = nm.Corrector.load(tmp_path / "a.nm")
    outcome = corrector(new)
    said = outcome.labels["label"]
    assert corrector.certified
    assert set(said[outcome.accepted]) == {0, 1}
    assert 0.9 < precision(outcome[said == 0], truth[said == 0]) < 0.95
    assert precision(outcome[said == 1], truth[said == 1]) > 0.97
    assert "no precision is certified for its class" in str(outcome.explain(np.argmax(said == 2)))


def test_a_class_that_cannot_be_certified_does_not_hold_back_the_others():
    corrector = nm.Corrector(min_precision={0: 0.9, 1: 0.9999}).fit(*classified(2000))
    outcome = corrector(classified(500, 1)[0])
    assert not corrector.certified
    assert set(outcome.labels["label"][outcome.accepted]) == {0}
    assert "99.99% precision for 1 is not certified" in corrector.message


@pytest.mark.parametrize(
    ("targets", "slots", "message"),
    [
        ({}, (), "names no class"),
        ({7: 0.9}, (), "unknown class 7"),
        ({1: 0.9, "1": 0.8}, (), "twice"),
        ({1: 95}, (), r"min_precision\[1\]"),
        ({1: 0.9}, (2,), "one head with one slot"),
    ],
)
def test_bad_targets_are_named(targets, slots, message):
    with pytest.raises(InputError, match=message):
        nm.Corrector(min_precision=targets).fit(*classified(100, slots=slots))


def test_the_outlook_is_near_what_more_labels_give():
    def certificates(rows):
        corrector = nm.Corrector(min_precision=0.99)
        return [corrector.fit(*classified(rows, s, 2.5)).fitted.certificate for s in range(20)]

    foretold = np.mean([each.outlook[5] for each in certificates(500)])
    assert foretold == pytest.approx(np.mean([c.coverage for c in certificates(2500)]), abs=0.1)


def test_a_target_out_of_reach_says_that_labels_will_not_help():
    corrector = nm.Corrector(min_precision=0.95).fit(*with_a_telling_column(3000, 0))
    assert "more labels may not help" in corrector.message
