import numpy as np

import neurometa as nm
from neurometa.reasoners import MostProbable

ALPHABET = ["", *"ABCDEF0123456789"]


def plates(seed, rows=500):
    """Two letters, then two or three digits. Each is a noisy frame, followed by a blank one."""
    rng = np.random.default_rng(seed)
    codes = np.hstack([rng.integers(1, 7, (rows, 2)), rng.integers(7, 17, (rows, 3))])
    codes[rng.random(rows) < 0.5, -1] = 0
    logits = np.zeros((rows, 10, 17))
    logits[:, ::2] = 3.5 * (rng.normal(size=(rows, 5, 17)) + 3.5 * np.eye(17)[codes])
    logits[:, 1::2, 0] = 20
    texts = ["".join(ALPHABET[code] for code in row) for row in codes]
    return nm.Predictions.from_ctc({"text": logits}, classes=ALPHABET, blank=0), np.array(texts)


def test_a_text_head_gives_its_pattern_which_mends_new_rows():
    knowledge = nm.suggest_rules(*plates(0))
    [rule] = knowledge.rules.values()
    assert (rule.source, rule.is_hard) == ("matches(text, '[A-Z]{2}[0-9]{2,3}')", True)
    new, texts = plates(1)
    repaired = MostProbable(knowledge).repair(new).labels["text"]
    assert np.mean(repaired == texts) > np.mean(new.labels["text"] == texts) + 0.08


def test_stray_strings_make_it_soft_and_stay_out_of_it():
    predictions, texts = plates(0)
    texts[:3] = ["7", "A1A", "1B2C"]
    [rule] = nm.suggest_rules(predictions, texts).rules.values()
    assert rule.source == "matches(text, '[A-Z]{2}[0-9]{2,3}')"
    assert (rule.support, rule.break_chance) == (497, 0.008)
    assert rule.weight > 3


def test_an_audit_finds_and_adopts_it():
    audit = nm.audit(*plates(0))
    assert (audit.verdict, list(audit.corrector.knowledge.rules)) == ("helps", ["text_format"])


def test_a_pattern_that_the_model_cannot_spell_does_not_stop_an_audit():
    predictions, texts = plates(0)
    audit = nm.audit(predictions, np.char.add(texts, "."))
    assert audit.suggested.rules
    assert not audit.corrector.adopted
