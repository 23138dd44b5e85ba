"""What `MostProbable` does with text beside the plain case: other heads, lists, limits, faults."""

import datetime
import pickle
import re
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax

import neurometa as nm
from neurometa.errors import ContradictionError, InputError, RuleError
from neurometa.reasoners import MostProbable
from tests.reasoners.text import brute

CLASSES = ["", "0", "1", "A"]
LOGITS = np.random.default_rng(3).normal(size=(8, 4, 4)) * 2
EVERY = [brute.log_probs(row, CLASSES) for row in LOGITS]
ASCII = ["", *map(chr, range(32, 127))]
FORMS = {"n": "[01]+", "a": "A[01]?"}


def ctc(frames=LOGITS, classes=CLASSES, **options):
    return nm.Predictions.from_ctc({"text": frames}, classes=classes, **options)


def read(*readings, sureness=12.0):
    return ctc(brute.frames_of(readings, ASCII, sureness), ASCII)


def under(rule, **sections):
    return MostProbable(nm.Knowledge(rules={"form": rule}, **sections))


def obeyed(rule, strings, **tables):
    rows = nm.Predictions.from_candidates({"text": [[s] for s in strings]}, [[0.0]] * len(strings))
    knowledge = nm.Knowledge(rules={"form": rule}, tables=tables)
    return (nm.cues.Violation(knowledge).score(rows) == 0).tolist()


def test_a_given_head_chooses_the_pattern():
    kinds = ["n", "a", None, "n", "a", "a", "n", "other"]
    reasoner = under("matches(text, FORMS[kind])", constants={"FORMS": FORMS})
    outcome = reasoner.repair(ctc(given={"kind": kinds}))
    for row, (kind, logs) in enumerate(zip(kinds[:-1], EVERY, strict=False)):
        pattern = FORMS.get(kind, "|".join(FORMS.values()))
        ranked, _ = brute.ranking(logs, lambda s, p=pattern: 0 if re.fullmatch(p, s) else -np.inf)
        assert outcome.text()[row] == ranked[0][1]
        assert outcome.confidence[row] == pytest.approx(np.exp(ranked[0][0]))
    assert outcome.status[-1] == "abstained"
    assert "not among its classes" in outcome.explain(7)


def test_a_scored_head_is_repaired_with_the_text_and_another_by_itself():
    kind, other = log_softmax(np.random.default_rng(0).normal(size=(2, 8, 2)), axis=2)
    slots = nm.Predictions.from_logits({"kind": kind, "bit": other}, classes={"kind": [*FORMS]})
    rows = ctc().with_scores({name: slots.scores(name) for name in slots.heads})
    rules = {"form": "matches(text, FORMS[kind])", "even": {"rule": "bit == 0", "weight": 1.0}}
    ranks = MostProbable(nm.Knowledge(rules=rules, constants={"FORMS": FORMS})).k_best(rows, 3)
    for row, logs in enumerate(EVERY):
        joint = {
            (s, name, bit): np.exp(logs[s] + kind[row, at] + other[row, bit] - bit)
            for s, (at, name), bit in product(logs, enumerate(FORMS), (0, 1))
            if re.fullmatch(FORMS[name], s)
        }
        for rank, best in zip(ranks, sorted(joint, key=joint.get, reverse=True), strict=False):
            assert tuple(rank.labels[name][row] for name in ("text", "kind", "bit")) == best
            assert rank.confidence[row] == pytest.approx(joint[best] / sum(joint.values()))


def test_a_hidden_head_is_filled_in():
    heads = {"kind": {"hidden": True, "classes": [*FORMS]}}
    outcome = under("matches(text, FORMS[kind])", heads=heads, constants={"FORMS": FORMS}).repair(
        ctc()
    )
    assert outcome.hidden["kind"].tolist() == ["a" if "A" in s else "n" for s in outcome.text()]


def test_two_texts_are_repaired_together():
    rows = nm.Predictions.from_ctc({"a": LOGITS[:4], "b": LOGITS[4:]}, classes=CLASSES)
    outcome = under(nm.rules.column_sum(["a", "a"], "b")).repair(rows)
    for row, (a, b) in enumerate(zip(EVERY[:4], EVERY[4:], strict=True)):
        pairs = [(x, y) for x, y in product(a, b) if x.isdigit() and y.isdigit()]
        best = max(
            (p for p in pairs if 2 * int(p[0]) == int(p[1])), key=lambda p: a[p[0]] + b[p[1]]
        )
        assert (outcome.text("a")[row], outcome.text("b")[row]) == best


def test_candidates_add_up_and_leave_the_rest_unknown():
    strings = [["1O", "10", "70", "10"], ["x", "y"], []]
    probs = [[0.4, 0.15, 0.2, 0.1], [0.5, 0.4], []]
    rows = nm.Predictions.from_candidates({"text": strings}, list(map(np.log, probs)))
    outcome = under("matches(text, '[0-9]+')").repair(rows)
    assert outcome.text().tolist() == ["10", "x", ""]
    assert outcome.status.tolist() == ["repaired", "infeasible", "infeasible"]
    assert outcome.valid_mass[0] == pytest.approx(0.45)
    assert outcome.confidence[0] == pytest.approx(0.25 / (0.45 + 0.15))
    assert "no candidate obeys" in outcome.explain(1)
    assert "has no candidates" in outcome.explain(2)


def test_an_explanation_shows_the_edits():
    rows = read(["1", ("O", "0"), ".", "5", ("", "0")], ["4", ("4", ""), ".", "0", "0"])
    outcome = pickle.loads(pickle.dumps(under(r"matches(text, '(10|4)[.][0-9]{2}')").repair(rows)))
    assert outcome.text().tolist() == ["10.50", "4.00"]
    assert "replaced 'O' with '0' at 1, inserted '0' at 4, because `form`" in outcome.explain(0)
    assert "dropped '4'" in outcome.explain(1)


def test_a_soft_rule_or_min_mass_keeps_a_clear_reading():
    rows, rule = read(":", sureness=20), "matches(text, '[0-9]{2}')"
    assert under(rule).repair(rows).status == ["repaired"]
    assert under({"rule": rule, "weight": 5.0}).repair(rows).text() == [":"]
    outcome = MostProbable(under(rule).knowledge, min_mass=1e-6).repair(rows)
    assert (outcome.status[0], outcome.text()[0]) == ("abstained", ":")
    assert "valid mass is below" in outcome.explain(0)


def test_a_flagging_rule_abstains():
    outcome = under({"rule": "length(text) == 2", "action": "flag"}).repair(read("ab", "abc"))
    assert outcome.status.tolist() == ["kept", "abstained"]


@pytest.mark.parametrize("rule", ["length(text) == 1", {"rule": "length(text) == 1", "weight": 2}])
def test_a_row_with_no_frames_says_so(rule):
    outcome = under(rule).repair(ctc(LOGITS[:2], lengths=[0, 4]))
    assert (outcome.text()[0], outcome.status[0], outcome.accepted[1]) == ("", "infeasible", True)
    assert "has no frames" in outcome.explain(0)
    assert len(under(rule).repair(ctc()[:0])) == 0


def test_flat_scores_end_with_an_honest_status():
    knowledge = nm.Knowledge(rules={"form": "matches(text, '[A-Z]{10}[0-9]{10}')"})
    outcome = MostProbable(knowledge, time_limit=0.05).repair(ctc(np.zeros((1, 80, 96)), ASCII))
    assert not outcome.optimal[0]
    assert outcome.status[0] == "timeout" or re.fullmatch(r"[A-Z]{10}\d{10}", outcome.text()[0])
    assert "0.05 s" in outcome.explain(0)


def test_pruning_long_rows_stays_within_its_tolerance():
    """Twenty frames are pruned. Ten of them are certain blanks, so ten give the same answer."""
    logits = np.random.default_rng(0).normal(size=(40, 10, 4)) * 6
    padded = np.concatenate([logits, np.tile([0, -np.inf, -np.inf, -np.inf], (40, 10, 1))], 1)
    for rule in ("luhn(text)", {"rule": "matches(text, 'A0+1')", "weight": 6.0}):
        for exact, pruned in zip(
            *(under(rule).k_best(ctc(x), 3) for x in (logits, padded)), strict=True
        ):
            assert pruned.text().tolist() == exact.text().tolist()
            np.testing.assert_allclose(pruned.confidence, exact.confidence, rtol=2e-5)


def test_chunks_give_the_answers_of_single_rows():
    rows = ctc(
        np.random.default_rng(0).normal(size=(30, 8, 6000)) * 9, ["", *map(str, range(5999))]
    )
    reasoner = under({"rule": "length(text) < 24", "weight": 3.0})
    whole = reasoner.repair(rows)
    assert whole.text()[-3:].tolist() == [
        reasoner.repair(rows[at]).text()[0] for at in (27, 28, 29)
    ]


@pytest.mark.parametrize(
    "lines", ["CAT\nDOG\n", "word\r\nDOG\r\nCAT\r\n", "CAT\nNEW YORK, NY\n007"]
)
def test_a_word_list_has_one_word_a_line(tmp_path, lines):
    (path := tmp_path / "words.txt").write_text(lines)
    rows = read(["C", ("4", "A"), "T"], "word")
    outcome = under("table(text, words)", tables={"words": path}).repair(rows)
    assert outcome.text()[0] == "CAT"
    assert outcome.text()[1] != "word"


@pytest.mark.parametrize(
    "words",
    [
        ["TOTAL:", "CASH:", "TAX"],
        ['"A', "B", '5"'],
        ["LEEDS", "YORK", "BATH", "PARIS, TX", "ROME, NY"],
        [*map("W{}".format, range(60)), "1,000"],
        ["0", "1", "2"],
    ],
    ids=lambda words: words[0],
)
def test_no_line_of_a_word_list_is_lost(tmp_path, words):
    (path := tmp_path / "words.txt").write_text("\n".join(words))
    assert obeyed("text in words", [*words, "?"], words=path) == [True] * len(words) + [False]


@pytest.mark.parametrize("pieces", [["\u00e9"], ["e", "\u0301"]])
@pytest.mark.parametrize("word", ["\u00e9", "e\u0301"])
def test_a_word_matches_however_its_accents_are_spelt(pieces, word):
    classes = ["", "x", *pieces]
    rows = ctc(brute.frames_of([[("x", pieces[0]), *pieces[1:]]], classes), classes)
    assert under("text in words", tables={"words": [word]}).repair(rows).text() == ["".join(pieces)]


def test_a_title_is_no_word(tmp_path):
    (path := tmp_path / "words.txt").write_text("Towns:\nname\nYORK\n")
    assert obeyed("text in words", ["YORK", "Towns:", "name"], words=path) == [True, False, False]


def test_a_word_list_as_pandas_saves_it(tmp_path):
    words = ["CAT", "A, B", '5"']
    pd.Series(words).to_csv(path := tmp_path / "words.txt", index=False)
    assert obeyed("text in words", [*words, "0"], words=path) == [True, True, True, False]


def test_a_list_of_numbers_needs_no_header(tmp_path):
    (path := tmp_path / "codes.txt").write_text("01067\n10115\n")
    outcome = under("text in codes", tables={"codes": path}).repair(read([("O", "0"), *"1067"]))
    assert outcome.text() == ["01067"]


@pytest.mark.parametrize(
    ("rule", "error", "message"),
    [
        ("matches(text, '[a-z]+')", RuleError, "cannot be spelt .* no class for 'a'"),
        ("table(text, none)", RuleError, "word list is empty"),
        ("text == 10", RuleError, r"use `number\(text\)`"),
        ("matches(text, '(')", RuleError, "not valid"),
        ("matches(text, '0') and matches(text, '1')", ContradictionError, "can never hold"),
        ("same(text)", RuleError, "across rows"),
    ],
)
def test_a_bad_rule_is_refused(rule, error, message):
    with pytest.raises(error, match=message):
        under(rule, tables={"none": []}).repair(ctc())


@pytest.mark.parametrize(
    ("rule", "valid"),
    [
        (nm.rules.ean("text", 8), "96385074"),
        (nm.rules.isbn10("text"), "080442957X"),
        (nm.rules.isbn13("text"), "9780306406157"),
        (nm.rules.iso6346("text"), "CSQU3054383"),
        (nm.rules.iban("text", 15), "NO9386011117947"),
        (nm.rules.date("text", "YYYY-MM-DD"), "2024-02-29"),
        (nm.rules.printed_date("text"), "29.2.2024"),
    ],
    ids=lambda each: each[:10],
)
def test_a_ready_made_rule_inserts_and_drops(rule, valid):
    missed, doubled = [*valid[:-1], ("", valid[-1])], [*valid, (valid[-1], "")]
    assert under(rule).repair(read(valid, missed, doubled)).text().tolist() == [valid] * 3


@pytest.mark.parametrize(
    ("layout", "options"),
    [
        ("{d}/{m}/{y}", {}),
        ("{y}-{m:02}-{d:02}", {"order": "YMD"}),
        ("{d:02}{m:02}{y}", {"separators": [""]}),
        ("{name} {d}, {y}", {"order": ["MDY", "DMY"]}),
        ("on {d}-{name:.3}-{y}", {"before": "(on )?"}),
    ],
)
def test_a_printed_date_is_a_day_of_the_calendar(layout, options):
    def is_day(y, m, d):
        try:
            return bool(datetime.date(y, m, d))
        except ValueError:
            return False

    days = list(product((1900, 1996, 2000, 2023), range(1, 13), (0, 1, 28, 29, 30, 31, 32)))
    names = [datetime.date(2000, m, 1).strftime("%B") for m in range(1, 13)]
    strings = [layout.format(y=y, m=m, d=d, name=names[m - 1].upper()) for y, m, d in days]
    assert obeyed(nm.rules.printed_date("text", **options), strings) == [is_day(*d) for d in days]


def test_a_printed_date_keeps_one_separator():
    assert obeyed(nm.rules.printed_date("text"), ["5/3-18", "5318", "5mar18"]) == [
        False,
        False,
        True,
    ]
    with pytest.raises(InputError, match="order"):
        nm.rules.printed_date("text", "DYM")


def test_fitting_finds_the_weights_that_drew_the_truth():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(40, 3, 4)) * 4
    drawn = []
    for row in logits:
        logs = brute.log_probs(row / 2, CLASSES)
        posterior, strings = zip(*brute.ranking(logs, lambda s: -2.0 * ("A" in s))[0], strict=True)
        drawn.append(rng.choice(strings, 25, p=np.exp(posterior)))
    knowledge = nm.Knowledge(rules={"form": {"rule": "'A' not in text", "weight": 9.0}})
    reasoner = MostProbable(knowledge, fit_weights=True, fit_heads=True)
    reasoner.fit(ctc(np.repeat(logits, 25, axis=0)), np.concatenate(drawn))
    assert reasoner.weights_["form"] == pytest.approx(2, abs=0.25)
    assert reasoner.head_weights_["text"] == pytest.approx(0.5, abs=0.05)
