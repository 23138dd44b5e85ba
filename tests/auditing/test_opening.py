import numpy as np
import pytest

import neurometa as nm
from tests.control.helpers import SUMS, noisy_logits, read_digits

NAMES = ["cat", "o'clock", "<b>dog</b>", "fox", "owl"]
pytestmark = pytest.mark.filterwarnings("ignore::neurometa.errors.NeurometaWarning")


def classifier(rows, seed=0, **options):
    rng = np.random.default_rng(seed)
    true = rng.integers(5, size=rows)
    return nm.Predictions.from_logits(noisy_logits(true, 2.8, rng), classes=NAMES, **options), true


def accepted_by_code(audit, **names):
    exec(audit.to_dict()["code"], scope := names | {"audit": audit})
    return scope["accepted"]


def words(audit):
    return " ".join(str(audit).split())


def test_one_classifier_gets_its_threshold_first():
    audit = nm.audit(*classifier(2000), min_precision=0.98)
    certificate, (headline, code, *_) = audit.certificate, str(audit).splitlines()
    assert headline == (
        f"98% precision is certified: accept the {certificate.coverage:.1%} of rows whose "
        f"confidence is at least {certificate.cut:.4g}."
    )
    assert code.strip() == f"accepted = predictions.confidence() >= {certificate.cut!r}"
    assert "With 95% confidence, at least 98% of the new rows that are accepted" in words(audit)
    assert audit.to_dict()["headline"] == headline
    assert audit.summary.startswith("The correction is unproven")
    titles = [section.title for section in audit.report.sections]
    assert titles[0] == "Where the model fails"
    assert "When to correct" not in titles


@pytest.mark.parametrize("target", [0.98, 0.5, {"o'clock": 0.95, "cat": 0.5, "fox": 0.99999}])
def test_the_code_accepts_what_the_corrector_does_on_new_rows(target):
    audit, new = nm.audit(*classifier(2000), min_precision=target), classifier(3000, seed=1)[0]
    assert "corrector" not in audit.to_dict()["code"]
    accepted = accepted_by_code(audit, predictions=new)
    assert accepted.any()
    assert np.array_equal(accepted, audit.corrector(new).accepted)


def test_each_class_has_its_line():
    audit = nm.audit(*classifier(2000), min_precision={"<b>dog</b>": 0.95, "fox": 0.99999})
    assert str(audit).startswith("Precision is certified for 1 of 2 classes")
    dog = audit.certificate.by_class["<b>dog</b>"]
    assert f"<b>dog</b> 95% at least {dog.cut:.4g} {dog.coverage:.1%}" in words(audit)
    assert "fox 99.999% not certified" in words(audit)
    assert "<b>dog" not in audit._repr_html_()


def test_a_cue_that_ranks_is_named_and_needs_the_corrector():
    predictions, true = classifier(3000)
    noise = np.random.default_rng(1).normal(size=3000)
    predictions = predictions.with_context(hint=4.0 * (predictions.codes() != true) + noise)
    cue = nm.cues.Function(lambda rows: rows.context["hint"])
    audit = nm.audit(predictions, true, nm.Corrector(cue, min_precision=0.99))
    assert f"whose Function score is at most {-audit.certificate.cut:.4g}." in words(audit)
    accepted = accepted_by_code(audit, predictions=predictions)
    assert np.array_equal(accepted, predictions.context["hint"] <= -audit.certificate.cut)


def test_too_few_labels_are_told_what_would_help():
    audit = nm.audit(*classifier(200), min_precision=0.99)
    assert str(audit).startswith("99% precision could not be certified on 200 labelled rows")
    assert "times the labels" in words(audit).partition("Where the model fails")[0]
    assert audit.to_dict()["code"] is None


def test_with_rules_the_verdict_leads_and_the_threshold_follows():
    predictions, true = read_digits(1500, 2.5, np.random.default_rng(0))
    outcome = nm.reasoners.MostProbable(SUMS).repair(predictions)
    for third in (None, outcome):
        audit = nm.audit(predictions, true, third, min_precision=0.95)
        assert str(audit).splitlines()[0] == audit.summary
        assert audit.report.sections[0].title == "The threshold"
        accepted = accepted_by_code(audit, predictions=predictions, outcome=outcome)
        assert accepted.mean() == pytest.approx(audit.certificate.coverage, abs=0.03)


def test_with_nothing_asked_it_opens_on_the_model():
    predictions, true = classifier(2000)
    audit = nm.audit(predictions, true)
    right = (predictions.codes() == true)[audit.positions].mean()
    assert str(audit).startswith(f"The model is right on {right:.1%} of 1,200 held-out rows.")
    assert "Pass `min_precision=" in words(audit)
    assert "A correction is unproven." in words(audit)


def test_a_certified_corrector_is_checked_on_new_rows():
    corrector = nm.Corrector(min_precision=0.98).fit(*classifier(2000))
    new, true = classifier(1000, seed=1)
    accepted = corrector(new).accepted
    right = (new.codes() == true)[accepted].mean()
    assert str(nm.audit(new, true, corrector)).startswith(
        f"The corrector accepts {accepted.mean():.1%} of 1,000 rows, and {right:.1%} of those"
    )


def test_a_weak_slice_is_in_the_report_and_its_json():
    predictions, true = classifier(2000, context={"camera": np.resize(list("abcd"), 2000)})
    spoilt = np.where(np.arange(2000) % 8 == 1, (true + 1) % 5, true)
    audit = nm.audit(predictions, spoilt, min_precision=0.8, images=np.zeros((2000, 4, 4)))
    section = audit.report.sections[0]
    row = audit.weak_spots["slice", "camera = b"].examples[0]
    said = predictions.labels["label"][row]
    assert section.blocks[1].cards[0].lines == [f"labelled {NAMES[spoilt[row]]}, predicted {said}"]
    assert list(audit.weak_spots) == [("slice", "camera = b")]
    assert "In slice camera = b," in words(audit)
    assert audit.to_dict()["weak_spots"][0]["name"] == "camera = b"
