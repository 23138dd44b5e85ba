"""Text through the cues, the corrector, the audit, the report and the command line."""

import json
import re
from functools import partial

import numpy as np
import pytest

import neurometa as nm
from neurometa import cues, reasoners
from neurometa.cli import main
from neurometa.errors import InputError
from tests.reasoners.text import brute

CLASSES = ["", *"0123456789O<"]
HARD = nm.Knowledge(rules={"digits": "matches(text, '[0-9]{3}')"})


def made(count=400, seed=0):
    """A fifth of the rows have O for 0. A tenth truly end in <, against the rule."""
    rng = np.random.default_rng(seed)
    truth = [
        f"0{n:02}" + "<" * (at % 10 == 9) for at, n in enumerate(rng.integers(100, size=count))
    ]
    readings = [[("O", "0"), *s[1:]] if at % 5 == 0 else s for at, s in enumerate(truth)]
    frames = [each + rng.normal(size=each.shape) / 9 for each in brute.frames_of(readings, CLASSES)]
    return nm.Predictions.from_ctc({"text": frames}, classes=CLASSES), truth


@pytest.fixture(scope="module")
def audited():
    return nm.audit(*made(), knowledge=HARD)


def test_the_audit_softens_a_rule_that_the_truth_breaks(audited):
    assert (audited.verdict, audited.after, audited.broken) == ("helps", 1, 0)
    assert not audited.corrector.fitted.policy.reasoner.knowledge.rules["digits"].is_hard
    assert "`digits` is used as a soft rule" in " ".join(str(audited).split())


def test_the_report_shows_differences_and_confused_characters(audited):
    assert re.search(r"\[O→0\]\d\d", str(audited))
    assert "<del>O</del><ins>0</ins>" in audited.report.html()
    assert list(audited.confusions()) == [("0", "O")]
    changes = json.loads(json.dumps(audited.to_dict()))["text_changes"]
    assert {change["effect"] for change in changes} == {"fixed"}
    assert len(changes) == audited.fixed


def test_users_text_stays_text_in_the_page():
    rows, truth = made(20)
    page = nm.audit(rows, truth, nm.Outcome.from_labels(rows, ["<b>"] * 20)).report.html()
    assert "<ins>&lt;</ins>" in page
    assert "<b>&" not in page.replace("<b>row", "")


def test_a_saved_corrector_holds_no_string_and_runs_from_the_command_line(audited, tmp_path):
    rows, truth = made(30, seed=1)
    assert audited.corrector.fitted.schema.heads["text"].classes == ()
    audited.corrector.save(tmp_path / "saved.nm")
    rows.save(tmp_path / "rows.npz")
    files = [str(tmp_path / name) for name in ("saved.nm", "rows.npz", "out.npz")]
    assert not main(["apply", *files[:2], "-o", files[2]])
    assert np.load(files[2])["text.pred"].tolist() == truth
    with pytest.raises(InputError, match="fitted on text"):
        audited.corrector(nm.Predictions.from_labels({"text": truth}))


def test_an_audit_without_rules_and_a_certificate_run():
    rows, truth = made()
    assert nm.audit(rows, truth).before == pytest.approx(0.8, abs=0.06)
    outcome = nm.Corrector(min_precision=0.9).fit(rows, truth)(rows)
    assert 0.7 < outcome.accepted.mean() < 0.9


def test_characters_is_one_less_the_share_of_edits():
    rows = nm.Predictions.from_candidates({"text": [["kitten"], [""], ["a"], ["b"]]}, [[0]] * 4)
    truth, outcome = ["sitting", "", "", None], nm.Outcome.unchanged(rows)
    result = nm.audit(rows, truth, outcome, metric="characters:text")
    assert result.before == pytest.approx((4 / 7 + 1 + 0) / 3)
    slots = nm.Predictions.from_labels([0, 1])
    with pytest.raises(InputError, match="needs one text head"):
        nm.audit(slots, [0, 1], nm.Outcome.unchanged(slots), metric="characters")


def test_cues_agree_with_brute_force():
    logits, classes = np.random.default_rng(0).normal(size=(6, 4, 3)) * 2, ["", "0", "A"]
    rows = nm.Predictions.from_ctc({"text": logits}, classes=classes)
    knowledge = nm.Knowledge(rules={"zeros": "matches(text, '0+')"})
    parts = (
        cues.LowConfidence(),
        cues.Margin(),
        cues.Violation(knowledge),
        cues.InvalidMass(knowledge),
    )
    for row, own in enumerate(rows.labels["text"]):
        probs = {s: np.exp(p) for s, p in brute.log_probs(logits[row], classes).items()}
        rival = max(p for s, p in probs.items() if s != own)
        invalid = {s: p for s, p in probs.items() if not re.fullmatch("0+", s)}
        expected = [
            1 - probs[own],
            1 - probs[own] + rival,
            int(own in invalid),
            sum(invalid.values()),
        ]
        assert [cue.score(rows)[row] for cue in parts] == pytest.approx(expected)
        assert [cue.score_slots(rows)["text"][row] for cue in parts] == pytest.approx(expected)


def test_wrappers_and_learned_parts_take_text():
    rows, truth = made(100)
    soft = nm.Knowledge(rules={"digits": {"rule": HARD.rules["digits"].source, "weight": 3.0}})
    repair = reasoners.MostProbable(soft)
    for reasoner in (reasoners.Calibrated(repair), reasoners.Chain(repair, repair)):
        assert reasoner.fit(rows, truth).repair(rows).text().tolist() == truth
    for cue in (cues.ErrorPredictor(), cues.Combined([cues.Margin(), cues.LowConfidence()])):
        scores, wrong = cue.fit(rows, truth).score(rows), rows.labels["text"] != truth
        assert scores[wrong].min() > scores[~wrong].max()


def test_calibration_finds_the_temperature_that_drew_the_truth():
    rng, classes = np.random.default_rng(0), ["", "a", "b"]
    logits = rng.normal(size=(800, 6, 3)) * 4
    drawn = nm.Predictions.from_ctc(logits / 2 + rng.gumbel(size=logits.shape), classes=classes)
    rows = nm.Predictions.from_ctc(logits, classes=classes)
    calibration = nm.Calibration().fit(rows, drawn.labels)
    assert calibration.temperature_["label"] == pytest.approx(2, rel=0.1)
    assert (calibration(rows).labels["label"] == rows.labels["label"]).all()


@pytest.mark.parametrize(
    "part",
    [
        *(cues.Entropy(), cues.Energy(), cues.MaxLogit(), cues.NearestNeighbours()),
        *(cues.TrustScore(), cues.Mahalanobis(), cues.F1Rules(), cues.Disagreement(["other"])),
        *(
            reasoners.Reconcile(),
            cues.RecallBudgetRules(),
            cues.GainPredictor(reasoners.MostProbable(HARD)),
        ),
        reasoners.CorrectionRules(),
        reasoners.HDGlue(),
        reasoners.BackOff(nm.Knowledge(hierarchy={"root": ["000"]})),
    ],
    ids=lambda part: type(part).__name__,
)
def test_any_other_part_refuses_text_by_name(part):
    rows, truth = made(20)
    scores = rows.scores()
    options = {"classes": CLASSES, "embeddings": np.eye(20), "context": {"other": rows}}
    rows = nm.Predictions.from_ctc({"text": scores.values}, **options)
    use = partial(part.fit, labels=truth) if hasattr(part, "fit") else part.score
    with pytest.raises(InputError, match=f"{type(part).__name__} .*text head 'text'"):
        use(rows)
