"""Repairs of text, against a sum over every alignment and each rule written in Python."""

import re

import numpy as np
import pytest

import neurometa as nm
from neurometa.reasoners import MostProbable
from tests.reasoners.text import brute

CLASSES = ["", "0", "1", "8", "A"]
PIECES = ["0", "A", "", "A0", "0", "10A", "1", ""]


def luhn(s):
    doubled = (sum(divmod(int(d) * (1 + at % 2), 10)) for at, d in enumerate(reversed(s)))
    return s.isdigit() and sum(doubled) % 10 == 0


RULES = {
    "matches(text, 'A[0-9]+')": lambda s: re.fullmatch("A[0-9]+", s),
    "matches(text, '(00|1)*A?')": lambda s: re.fullmatch("(00|1)*A?", s),
    "not matches(text, '.*0.*')": lambda s: "0" not in s,
    "2 <= length(text) <= 3": lambda s: 2 <= len(s) <= 3,
    "length(text) % 2 == 0 or luhn(text)": lambda s: len(s) % 2 == 0 or luhn(s),
    "luhn(text)": luhn,
    "10 < number(text) <= 101": lambda s: s.isdigit() and 10 < int(s) <= 101,
    "number(text) % 3 == 1": lambda s: s.isdigit() and int(s) % 3 == 1,
    "not number(text) > 0": lambda s: not (s.isdigit() and int(s) > 0),
    "number(text[1:]) * 2 > 15": lambda s: s[1:].isdigit() and int(s[1:]) > 7,
    "table(text, words)": lambda s: s in ("A0", "100", "1", "0A0"),
    "text not in ['0', '10'] and text != 'A'": lambda s: s not in ("0", "10", "A"),
    "text[0] == text[-1]": lambda s: s and s[0] == s[-1],
    "text[:2] == 'A0' or text[2] in '18'": lambda s: s[:2] == "A0" or s[2:3] in ("1", "8"),
    "text[:2] in ['10', '0'] or '0A' in text": lambda s: s[:2] in ("10", "0") or "0A" in s,
    "all_different(text)": lambda s: len(set(s)) == len(s),
    "sum(c == '0' for c in text) == 1": lambda s: s.count("0") == 1,
    "VALUE[text[0]] + length(text) == 4": lambda s: (s[:1], len(s)) in (("A", 2), ("1", 3)),
    "implies(text[0] == 'A', length(text) == 2)": lambda s: s[:1] != "A" or len(s) == 2,
}


def knowledge_of(**rules):
    words = ["A0", "100", "1", "0A0", "ZZ"]
    return nm.Knowledge(rules=rules, tables={"words": words}, constants={"VALUE": {"A": 2, "1": 1}})


def hard(test):
    return lambda s: 0 if test(s) else -np.inf


@pytest.fixture(scope="module", params=[(CLASSES, 5), (PIECES, 4)], ids=["characters", "pieces"])
def drawn(request):
    """From nearly flat scores to ones so sharp that plain probabilities underflow."""
    classes, frames = request.param
    spreads = np.array([0.5, 1, 2, 2, 4, 4, 12, 40, 900])
    logits = (
        np.random.default_rng(0).normal(size=(9, frames, len(classes))) * spreads[:, None, None]
    )
    lengths = frames - np.arange(9) % 3 // 2
    predictions = nm.Predictions.from_ctc({"text": logits}, classes=classes, lengths=lengths)
    return predictions, [
        brute.log_probs(x[:n], classes) for x, n in zip(logits, lengths, strict=True)
    ]


def check(reasoner, drawn, log_factor, log_validity):
    predictions, every = drawn
    outcome, ranks = reasoner.repair(predictions), reasoner.k_best(predictions, 3)
    for row, logs in enumerate(every):
        expected, _ = brute.ranking(logs, log_factor)
        assert outcome.text()[row] == expected[0][1]
        assert outcome.confidence[row] == pytest.approx(np.exp(expected[0][0]), rel=1e-7)
        valid = brute.ranking(logs, log_validity)[1]
        assert outcome.log_valid_mass[row] == pytest.approx(valid, abs=1e-7)
        found = [rank for rank in ranks if rank.accepted[row]]
        assert [rank.text()[row] for rank in found] == [string for _, string in expected[:3]]
        posteriors = np.exp([posterior for posterior, _ in expected[:3]])
        np.testing.assert_allclose([r.confidence[row] for r in found], posteriors, rtol=1e-6)
    assert outcome.optimal.all()


def test_a_reading_has_the_probability_of_all_its_alignments(drawn):
    predictions, every = drawn
    expected = [logs[own] for logs, own in zip(every, predictions.labels["text"], strict=True)]
    np.testing.assert_allclose(predictions.log_confidence(), expected, atol=1e-8)


@pytest.mark.parametrize("rule", RULES)
def test_a_hard_rule(drawn, rule):
    check(MostProbable(knowledge_of(only=rule)), drawn, hard(RULES[rule]), hard(RULES[rule]))


@pytest.mark.parametrize("seed", range(8))
def test_soft_rules_beside_a_hard_one(drawn, seed):
    rng = np.random.default_rng(seed)
    first, *soft = rng.choice(list(RULES), 3, replace=False).tolist()
    weights = dict(zip(soft, rng.uniform(0, 8, 2).tolist(), strict=True))
    stated = {f"soft{at}": {"rule": r, "weight": w} for at, (r, w) in enumerate(weights.items())}

    def log_factor(s):
        return hard(RULES[first])(s) - sum(w for rule, w in weights.items() if not RULES[rule](s))

    check(MostProbable(knowledge_of(first=first, **stated)), drawn, log_factor, hard(RULES[first]))


def pattern(rng, depth):
    if not depth:
        return rng.choice(["0", "1", "A", "[01]", ".", r"\d", "[^0]"])
    shape = rng.choice(["{}{}", "{}{}", "({}|{})", "({})*{}", "({})?{}", "{}({}){{1,2}}"])
    return shape.format(pattern(rng, depth - 1), pattern(rng, rng.integers(depth)))


@pytest.mark.parametrize("seed", range(15))
def test_a_generated_pattern(drawn, seed):
    source = pattern(np.random.default_rng(seed), 3)
    rule = {"rule": f"matches(text, {source!r})", "weight": 5.0}
    reasoner = MostProbable(knowledge_of(only=rule))
    check(reasoner, drawn, lambda s: 0 if re.fullmatch(source, s) else -5, lambda s: 0)


def test_a_python_predicate_is_exact_too(drawn):
    def mirrored(text):
        return len(text) > 1 and text == text[::-1]

    predictions, every = drawn
    outcome = MostProbable(knowledge_of(only=mirrored)).repair(predictions)
    for row, logs in enumerate(every):
        posterior, string = brute.ranking(logs, hard(mirrored))[0][0]
        assert outcome.text()[row] == string
        assert outcome.confidence_bound[row] <= np.exp(posterior) + 1e-9
    assert outcome.optimal.all()
    assert outcome.confidence_bound[:6].min() > 0.01


def test_assessing_gives_the_posterior_of_the_reading(drawn):
    predictions, every = drawn
    rule = "matches(text, '(00|1)*A?')"
    outcome = MostProbable(knowledge_of(only={"rule": rule, "weight": 2.0})).assess(predictions)
    assert (outcome.text() == predictions.labels["text"]).all()
    for logs, own, confidence in zip(every, outcome.text(), outcome.confidence, strict=True):
        ranked, _ = brute.ranking(logs, lambda s: 0 if RULES[rule](s) else -2)
        assert confidence == pytest.approx(np.exp({s: p for p, s in ranked}[own]))


@pytest.mark.parametrize("rule", ["matches(text, '[01A]+')", "length(text) % 3 == 0"])
def test_a_long_line_does_not_try_every_combination_of_its_doubts(rule):
    """A certain 'A' ends each word, so the best lines follow from the best of each length."""
    classes, rng = ["", "0", "1", "A"], np.random.default_rng(0)
    words = np.full((60, 4, 4), -np.inf)
    words[:, :3, :3], words[:, 3, 3] = rng.normal(size=(60, 3, 3)) * 3, 0
    words[:, 0, 0] = -np.inf
    best = {0: [(0.0, "")]}
    for logs in (brute.log_probs(word, classes) for word in words):
        lines = [(a + b, s + t) for top in best.values() for a, s in top for t, b in logs.items()]
        lines.sort(reverse=True)
        best = {rest: [x for x in lines if len(x[1]) % 3 == rest][:3] for rest in range(3)}
    expected = best[0] if "length" in rule else lines[:3]

    line = nm.Predictions.from_ctc({"text": words.reshape(1, -1, 4)}, classes=classes)
    ranks = MostProbable(knowledge_of(only=rule), time_limit=60).k_best(line, 3)
    assert [rank.text()[0] for rank in ranks] == [string for _, string in expected]
    found = [np.log(rank.confidence[0]) + rank.log_valid_mass[0] for rank in ranks]
    np.testing.assert_allclose(found, [weight for weight, _ in expected], atol=1e-6)
    assert ranks[0].optimal[0]
