"""`audit` with no outcome."""

import numpy as np
import pytest

import neurometa as nm
from neurometa.errors import InputError, NeurometaWarning
from tests.analysis.helpers import classifier

pytestmark = pytest.mark.filterwarnings("error::neurometa.errors.NeurometaWarning")


@pytest.fixture(scope="module")
def plain():
    """The commonest user: one head, no rules, 1,500 rows."""
    predictions, true = classifier(1500)
    return predictions, true, nm.audit(predictions, true)


def test_a_plain_classifier_comes_away_with_something(plain):
    _, _, audit = plain
    assert (audit.verdict, audit.rows, audit.corrector.adopted) == ("unproven", 900, False)
    assert {"LowConfidence", "Margin", "Energy", "ErrorPredictor"} <= set(audit.cues)
    assert audit.cues["LowConfidence"].auroc > 0.85
    assert audit.abstention[0.95].certified
    assert audit.abstention[0.95].precision == pytest.approx(0.95, abs=0.02)
    assert audit.abstention[0.999].more_rows > 1500
    text = " ".join(str(audit).split())
    for finding in ("LowConfidence was chosen", "can be certified", "five times", "relabelling"):
        assert finding in text
    assert text.index("Where the model fails") < text.index("What abstaining buys")


def test_an_idle_correction_is_not_shown_as_before_and_after(plain):
    text = " ".join(str(plain[2]).split())
    assert "The model's own precision and recall" in text
    assert "precision before" not in text
    assert "Abstaining where" not in text


def test_the_report_says_whose_confidence_it_shows_and_names_the_ends_of_the_curve():
    corrector = nm.Corrector(nm.cues.Margin(), nm.reasoners.Calibrated())
    page = nm.audit(*classifier(200, favour=6), corrector)._repr_html_()
    assert "With Calibrated, it is" in page
    assert "<title>always</title>" in page


def test_mistakes_are_sought_in_all_the_rows(plain):
    predictions, true, audit = plain
    assert sum(n.count for n in audit.confusions().values()) == (predictions.codes() != true).sum()
    assert all(each.label == true[row] for (row, _), each in audit.label_errors().items())


def test_the_held_out_labels_choose_nothing(plain):
    predictions, true, audit = plain
    scrambled = true.copy()
    scrambled[audit.positions] = np.roll(true[audit.positions], 1)
    again = nm.audit(predictions, scrambled)
    assert again.corrector.fitted.candidates == audit.corrector.fitted.candidates
    assert again.to_dict()["best_cue"] == audit.to_dict()["best_cue"]
    assert again.before < 0.3


def test_a_safe_relabelling_is_adopted_and_can_be_saved(tmp_path):
    predictions, true = classifier(1500, favour=6)
    audit = nm.audit(predictions, true, min_precision=0.95)
    assert (audit.verdict, audit.certificate.certified) == ("helps", True)
    assert audit.comparison == audit.corrector.fitted.comparison
    assert (audit.coverage, audit.precision) == (
        audit.certificate.coverage,
        audit.certificate.precision,
    )
    audit.corrector.save(tmp_path / "found.nm")
    new, new_true = classifier(3000, favour=6, seed=1)
    later = nm.audit(new, new_true, nm.Corrector.load(tmp_path / "found.nm"))
    assert later.verdict == "helps"
    assert later.precision > 0.95


def test_a_better_cue_is_found_and_a_class_with_no_tuning_row_is_named():
    predictions, true = classifier(600, classes=4)
    rng = np.random.default_rng(0)
    rare = nm.audit(predictions, true, nm.Corrector()).positions[:3]
    embeddings = 4 * np.eye(5)[true] + rng.normal(size=(600, 5))
    true[rare] = 4
    logits = np.pad(predictions.logits(), [(0, 0), (0, 1)], constant_values=-9)
    classes = [*"abcd", "rarity"]
    audit = nm.audit(
        nm.Predictions.from_logits(logits, classes=classes, embeddings=embeddings), true
    )
    assert audit.cues[audit.to_dict()["best_cue"]].auroc > audit.cues["LowConfidence"].auroc + 0.03
    assert audit.unfitted_classes() == ["rarity"]
    assert "was fitted on: rarity." in " ".join(str(audit).split())


@pytest.mark.parametrize("is_bare", [False, True])
def test_abstaining_by_the_best_cue_is_what_a_corrector_then_gives(is_bare):
    scored, true = classifier(600, classes=4)
    embeddings = 3 * np.eye(4)[true] + np.random.default_rng(0).normal(size=(600, 4))
    said = np.where(np.arange(600) % 4, true, (true + 1 + np.arange(600) % 3) % 4)
    confidence = None if is_bare else scored.confidence()
    predictions = nm.Predictions.from_labels(said, confidence, embeddings=embeddings)
    audit = nm.audit(predictions, true)
    best, expected = audit.to_dict()["best_cue"], audit.cue_abstention[0.95]
    assert f"Abstaining where {best} fires" in str(audit)
    corrector = nm.Corrector(getattr(nm.cues, best)(), threshold=nm.thresholds.Precision(0.95))
    actual = nm.audit(predictions, true, corrector)
    assert expected.coverage == pytest.approx(actual.coverage, abs=0.02)
    assert expected.precision == pytest.approx(actual.precision, abs=0.02)
    assert expected.coverage > 0.6


def test_only_labelled_rows_are_counted_as_tuning_rows():
    predictions, true = classifier(300)
    audit = nm.audit(predictions, np.ma.masked_array(true, np.arange(300) % 3 > 0))
    assert f" {100 - audit.rows} other rows" in str(audit)


def test_groups_stay_together():
    groups = np.arange(300) // 10
    audit = nm.audit(*classifier(300, favour=8, groups=groups), seed=4)
    assert "18 independent groups" in " ".join(str(audit).split())
    assert set(groups[audit.positions]).isdisjoint(np.delete(groups, audit.positions))


def test_abstaining_is_a_candidate_when_the_metric_prices_it():
    audit = nm.audit(*classifier(1500), metric=nm.Costs(wrong=1, abstain=0.1))
    assert audit.verdict == "helps"
    assert audit.coverage < 0.9 < audit.precision


def test_abstaining_that_is_unproven_is_not_adopted_and_shares_delta():
    predictions, true = classifier(100)
    corrector = nm.Corrector(metric=nm.Costs(wrong=1, abstain=0.45))
    audit = nm.audit(predictions, true, corrector)
    assert audit.corrector(predictions).accepted.all()
    assert "is not adopted" in " ".join(str(audit).split())
    assert [test.share for test in audit.selection.rankings.tests] == [0.5]


def test_bare_labels_are_corrected_by_rules_over_the_context():
    true, sensor = np.random.default_rng(0).integers(3, size=(2, 600))
    said = np.where((true == 2) & (sensor > 0), 0, true)
    hot = (true == 2).astype(int)
    audit = nm.audit(nm.Predictions.from_labels(said, context={"hot": hot}), true)
    assert (audit.verdict, audit.after) == ("helps", 1)
    assert audit.cues["LowConfidence"].auroc.reason == "the model states no confidence"


@pytest.mark.parametrize("rows", [2, 5, 20])
def test_a_few_rows_prove_nothing(rows):
    audit = nm.audit(*classifier(rows))
    assert audit.to_dict()["verdict"] == "unproven"
    assert ("No target can be certified" in str(audit)) == (rows < 20)
    assert not any(audit.abstention[target].certified for target in (0.95, 0.99))
    assert ("too few labelled rows" in str(audit)) == (rows < 20)


def test_a_few_bare_labels_are_refused_for_being_few():
    with pytest.raises(InputError, match="3 rows are too few"):
        nm.audit(nm.Predictions.from_labels([0, 1, 1]), [0, 1, 0])


def test_one_row_cannot_be_split():
    with pytest.raises(InputError, match="more labelled rows"):
        nm.audit(*classifier(1))


def test_rules_are_used_when_there_are_any():
    rng = np.random.default_rng(0)
    true = np.repeat(rng.integers(4, size=(600, 1)), 3, axis=1)
    logits = 2 * (rng.normal(size=(600, 3, 4)) + 2 * np.eye(4)[true])
    knowledge = nm.Knowledge({"view": {"shape": [3]}}, {"agree": "view[0] == view[1] == view[2]"})
    audit = nm.audit(nm.Predictions.from_logits(logits), true, knowledge=knowledge)
    assert (audit.verdict, audit.broken) == ("helps", 0)
    assert audit.to_dict()["corrector"]["reasoner"] == "MostProbable"
    assert audit.rules["agree"].wrong_if_broken == 1


@pytest.mark.parametrize(("metric", "verdict"), [("exact", "helps"), ("accuracy:fine", "unproven")])
def test_cifar100(data, metric, verdict):
    """Plain repair harms the fine head. Weights for the heads end that."""
    knowledge = nm.Knowledge.load(data / "cifar100/knowledge.toml")
    predictions, labels = nm.read(data / "cifar100/predictions.npz", knowledge=knowledge)
    # The embeddings change neither verdict, and their cues take most of the time.
    audit = nm.audit(predictions.bare(), labels, metric=metric)
    assert (audit.verdict, audit.corrector.adopted) == (verdict, verdict == "helps")
    assert audit.corrector.fitted.policy.reasoner.head_weights_["coarse"] < 0.5


def test_audioset_labels_break_their_own_ontology(data):
    arrays = np.load(data / "audioset/predictions.npz")
    child, parent = arrays["child_parent"].T
    knowledge = nm.Knowledge(
        {"sound": {"multilabel": arrays["class_names"]}},
        {
            f"r{n}": f"implies(sound[{c}], sound[{p}])"
            for n, (c, p) in enumerate(zip(child, parent, strict=True))
        },
    )
    predictions = nm.Predictions.from_labels(arrays["pred"], knowledge=knowledge)
    labels = arrays["labels"]
    with pytest.warns(NeurometaWarning, match=r"58\.6%"):
        audit = nm.audit(predictions, labels, nm.Outcome.unchanged(predictions))
    by_hand = (labels[:, child] & ~labels[:, parent]).sum(axis=0)
    assert [audit.rules[f"r{n}"].truth_breaks for n in range(316)] == by_hand.tolist()
