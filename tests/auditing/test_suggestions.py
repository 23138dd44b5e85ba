import tomllib

import numpy as np
import pytest

import neurometa as nm
from neurometa.auditing import choice
from tests.reasoners.test_head_weights import HARD, boastful
from tests.suggestion.test_suggest import COARSE, FINE, scored, two_levels, videos


@pytest.fixture(scope="module")
def audit():
    return nm.audit(*two_levels(0, classes={"fine": FINE, "coarse": COARSE}))


def test_found_rules_are_adopted_and_serve_new_rows(audit, tmp_path):
    assert audit.verdict == "helps"
    assert audit.corrector.knowledge == audit.suggested
    audit.corrector.save(tmp_path / "c.nm")
    new, _ = two_levels(1, classes={"fine": FINE, "coarse": COARSE})
    codes = nm.Corrector.load(tmp_path / "c.nm")(new).codes
    assert np.mean(codes["fine"] // 4 == codes["coarse"]) > 0.95


def test_the_report_has_them_ready_to_paste(audit):
    text = str(audit)
    shown = text[text.index("    hierarchy = [") :].split("\n\nWh")[0]
    assert nm.Knowledge(**tomllib.loads(shown)) == audit.suggested
    assert "with the suggested rules" in " ".join(text.split())
    assert audit.to_dict()["suggested"] == {"toml": audit.suggested.to_toml(), "adopted": True}
    assert "is_a(fine, coarse)" in audit.report.html()


def test_the_held_out_labels_have_no_say_in_the_rules(audit):
    predictions, truth = two_levels(0, classes={"fine": FINE, "coarse": COARSE})
    truth["coarse"][audit.positions] = (truth["coarse"][audit.positions] + 1) % 3
    with pytest.warns(nm.errors.NeurometaWarning, match="true labels themselves"):
        other = nm.audit(predictions, truth)
    assert other.suggested == audit.suggested
    assert other.suggested.rules["fine_fits_coarse"].support == 1500 - len(audit.positions)
    assert not other.corrector.adopted


def test_rules_that_gain_nothing_are_shown_and_bind_no_corrector():
    _, truth = two_levels(0, 600)
    audit = nm.audit(nm.Predictions.from_labels(truth, dict.fromkeys(truth, [0.9] * 600)), truth)
    assert audit.corrector.knowledge is None
    assert "fine_fits_coarse" in str(audit)
    assert not audit.to_dict()["suggested"]["adopted"]


def test_independent_heads_get_none():
    rng = np.random.default_rng(0)
    truth = {"a": rng.integers(8, size=600), "b": rng.integers(3, size=600)}
    audit = nm.audit(scored(rng, truth, {"a": 8, "b": 3}), truth)
    assert audit.suggested is None
    assert "Suggested" not in str(audit)


def test_scenes_get_their_rules():
    audit = nm.audit(*videos(0, lambda rng: np.full(4, rng.integers(6)), 6, scenes=400))
    assert (audit.verdict, list(audit.corrector.knowledge.rules)) == ("helps", ["one_y"])


def test_given_rules_get_head_weights_and_no_suggestions(monkeypatch):
    monkeypatch.delattr(choice, "suggest_rules")
    audit = nm.audit(*boastful(0, 3000), knowledge=HARD)
    assert audit.corrector.fitted.policy.reasoner.head_weights_["coarse"] < 0.5
    assert "`fit_heads=True` (fine" in " ".join(str(audit).split())


def test_a_rule_that_no_truth_obeys_is_still_reported():
    predictions, truth = boastful(0, 200)
    with pytest.warns(nm.errors.NeurometaWarning, match="true labels themselves"):
        audit = nm.audit(predictions, truth | {"coarse": (truth["coarse"] + 1) % 3}, knowledge=HARD)
    assert audit.verdict != "helps"
