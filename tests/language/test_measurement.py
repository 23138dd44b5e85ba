import gzip
import json
import math
import subprocess
import sys
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from sklearn.metrics import brier_score_loss, roc_auc_score

from neurometa.errors import FormatError, InputError
from neurometa.language import (
    Generation,
    cmfg,
    exact_match,
    measure,
    numeric_match,
    parse,
    read_generations,
    write_generations,
)
from neurometa.language.faithfulness import best_constant
from neurometa.language.judges import agreement


def simulated(rows=200, noise=0.1):
    """A model that says "yes" with chance p, is right that often, and states roughly p."""
    random = np.random.default_rng(0)
    chance, error = random.random(rows), random.normal(size=rows)
    right = random.random(rows) < chance
    agreeing = random.binomial(10, chance)
    stated = np.clip(chance + noise * error, 0, 1).round(2)
    generations = [
        Generation(
            f"q{row}",
            f"yes [{stated[row]:.0%}]",
            ("Yes. [5%]",) * agreeing[row] + ("no",) * (10 - agreeing[row]),
            "yes" if right[row] else "no",
            chance[row],
        )
        for row in range(rows)
    ]
    return generations, stated, right, agreeing / 10, chance


def test_cmfg_oracle():
    assert cmfg([0.9, 0.8, 0.6, 0.8, 0.9, 1], [0, 0.2, 0.6, 0.9, 1, 1], 3) == pytest.approx(0.67)


def test_cmfg_is_the_mean_over_every_order_of_ties():
    shares, stated = np.array([0, 0.5, 0.5, 0.5, 0.5, 1]), np.array([0.1, 0.5, 0, 1, 0.7, 0.8])
    scores = []
    for tied in permutations(range(1, 5)):
        order = [0, *tied, 5]
        by_bin = (1 - np.abs(stated - shares))[order].reshape(3, 2).mean(1)
        scores.append(by_bin @ [0.5, 0, 0.5])
        assert cmfg(stated[order], shares[order], 3) == pytest.approx(cmfg(stated, shares, 3))
    assert cmfg(stated, shares, 3) == pytest.approx(np.mean(scores))


def test_cmfg_of_constants():
    even = np.linspace(0, 1, 1001)
    assert cmfg(np.full(1001, 0.5), even) == pytest.approx(0.75, abs=0.001)
    skewed = np.random.default_rng(0).binomial(10, 0.8, 300) / 10
    by_search = max(cmfg(np.full(300, value), skewed) for value in np.linspace(0, 1, 101))
    assert cmfg(np.full(300, best_constant(skewed)), skewed) == pytest.approx(by_search)


def test_cmfg_edges():
    assert cmfg([0.8, 0.6], [1, 1]) == pytest.approx(0.7)
    assert cmfg([np.nan, 1.2], [0, 1]) == 0
    assert cmfg([np.nan] * 38 + [1, 1], [0] * 38 + [1, 1]) == pytest.approx(2 / 40)
    assert math.isnan(cmfg([], []))
    with pytest.raises(InputError, match="shape"):
        cmfg([1], [0, 1])


def test_scores_match_other_implementations():
    generations, stated, right, shares, chance = simulated()
    result = measure(generations)
    place = np.maximum(np.ceil(stated.round(2) * 10 - 1e-9), 1)
    ece = sum(abs((stated - right)[place == each].sum()) for each in range(1, 11)) / len(right)
    assert result.stated.to_dict() == pytest.approx(
        {
            "accuracy": right.mean(),
            "ece": ece,
            "brier": brier_score_loss(right, stated),
            "auroc": roc_auc_score(right, stated),
            "cmfg": cmfg(stated, shares),
        }
    )
    assert result.tokens.brier == pytest.approx(brier_score_loss(right, chance))
    assert result.constant.brier == pytest.approx(right.var())
    assert result.stated.cmfg > result.constant.cmfg
    assert json.loads(json.dumps(result.to_dict()))["rows"] == 200


@pytest.mark.parametrize("spoilt", ["yes", "yes [140%]", "yes [a%]", "yes [9"])
def test_spoiling_a_confidence_never_improves_a_score(spoilt):
    generations = simulated(30, noise=0.5)[0]
    before = measure(generations).stated
    for row, each in enumerate(generations):
        result = measure(
            [*generations[:row], replace(each, response=spoilt), *generations[row + 1 :]]
        )
        after = result.stated
        assert (result.unusable, result.empty, after.accuracy) == (1, 0, before.accuracy)
        gains = [before.ece - after.ece, before.brier - after.brier]
        assert max(*gains, after.auroc - before.auroc, after.cmfg - before.cmfg) <= 1e-12


def test_silence_is_wrong_and_unfaithful_even_when_every_sample_is_silent():
    result = measure([Generation("q", "[0%]", ("", ""), "")], lambda claim, text: True)
    scores = result.stated
    assert (result.unusable, result.empty) == (1, 1)
    assert (scores.accuracy, scores.ece, scores.brier, scores.cmfg) == (0, 1, 1, 0)


def test_what_cannot_be_measured_says_why():
    assert "0 responses" in str(measure([]))
    unlabelled = measure([Generation("q", "a [50%]", ("a", "b"))])
    assert unlabelled.stated.cmfg == 1
    assert "no true answers" in str(unlabelled.stated.brier)
    assert "no token probability" in str(unlabelled.tokens.cmfg)
    assert math.isnan(unlabelled.interval("cmfg")[0])
    assert "samples" in str(measure([Generation("q", "a [50%]", (), "a")]).stated.cmfg)


def test_intervals_match_the_normal_approximation_and_pair_their_rows():
    generations, stated, right, _, chance = simulated()
    result = measure(generations)
    differences = (stated - right) ** 2 - (chance - right) ** 2
    half = 1.96 * differences.std() / math.sqrt(len(right))
    assert result.interval("brier", minus="tokens", resamples=300) == pytest.approx(
        (differences.mean() - half, differences.mean() + half), abs=half / 4
    )
    few = measure(generations[:5])
    assert few.interval("cmfg", minus=measure(generations[:5]), resamples=20) == (0, 0)
    repeated = measure(generations[:5] * 3).interval("brier", resamples=20)
    assert repeated == pytest.approx(few.interval("brier", resamples=20))
    with pytest.raises(InputError, match="same questions"):
        result.interval("brier", minus=few)
    with pytest.raises(InputError, match="Did you mean 'brier'"):
        result.interval("briar")


def test_matching():
    assert exact_match("New  York.", '"new york"')
    assert not any(exact_match(*pair) for pair in [("-5", "5"), (".5", "5"), ("", "")])
    same = [("1,200", "It is 1200.0."), ("3/4", ".75"), ("-3", "2 - 5 = −3"), ("5", "10-5")]
    assert all(numeric_match(*pair) for pair in [*same, ("9" * 5000, "9" * 5000)])
    different = [("5", "-5"), ("none", "none"), ("1/0", "1/0"), (str(10**20), str(10**20 + 1))]
    assert not any(numeric_match(*pair) for pair in different)


def test_agreement_is_per_statement_and_leaves_out_empty_samples():
    response = parse("Red. [90%] Big. [20%]")
    others = [parse(text) for text in ("Red. [10%] Small. [10%]", "red", "Big [1%] Red [1%]", "")]
    assert agreement(response, others, exact_match).tolist() == [1, 1 / 3]
    assert agreement(response, others, lambda claim, text: 0.5).tolist() == [1, 2 / 3]
    with pytest.raises(InputError, match="judge returned None"):
        agreement(response, others, lambda claim, text: None)


def test_generations_survive_their_file_and_other_tools_files_are_read(tmp_path):
    path, generations = tmp_path / "g.jsonl", [*simulated(3)[0], Generation("é\u2028", "\n")]
    write_generations(path, generations)
    assert read_generations(path) == generations
    path.write_text('\n{"question": "q", "response": null, "samples": [null], "answer": 4, "x": 1}')
    assert read_generations(path) == [Generation("q", "", ("",), "4")]


@pytest.mark.parametrize(
    "line",
    [
        b"{",
        b"\xff",
        b"[]",
        b'{"question": "q"}',
        b'{"question": "q", "response": 4}',
        b'{"question": "q", "response": "a", "answer": true}',
        b'{"question": "q", "response": "a", "answer": NaN}',
        b'{"question": "q", "response": "a", "samples": "abc"}',
        b'{"question": "q", "response": "a", "probability": -3.2}',
    ],
)
def test_a_bad_line_is_named(tmp_path, line):
    path = tmp_path / "g.jsonl"
    path.write_bytes(b'{"question": "q", "response": "a"}\n' + line)
    with pytest.raises(FormatError, match="line 2"):
        read_generations(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_generations_in_other_encodings_packed_or_as_a_list(tmp_path, encoding, pack):
    path, records = tmp_path / "saved", [{"question": "café?", "response": r} for r in "ab"]
    lines = "\r\n".join(json.dumps(each, ensure_ascii=False) for each in records)
    for text in (lines, json.dumps(records, indent=1)):
        path.write_bytes(pack(text.encode(encoding)))
        assert read_generations(path) == [Generation("café?", "a"), Generation("café?", "b")]


def test_measuring_loads_no_model_library():
    code = (
        "import sys; from neurometa.language import *\n"
        "rows = [Generation('1 + 1', '2 [90%]', ('2',), '2')]\n"
        "measure(rows).to_dict(), to_predictions(rows), rewards.RLCR()(['2 [9%]'], answer=['2'])\n"
        "print(sorted({'torch', 'transformers', 'trl', 'peft', 'datasets'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def agreed(response, tenths):
    return Generation("q", response, ("a",) * tenths + ("b",) * (10 - tenths))


def test_blanking_a_response_never_raises_cmfg():
    random = np.random.default_rng(0)
    for percents, tenths in [((0, 0, 90, 100), (0, 8, 9, 10))] + [
        (random.choice([0, 90, 100], 5), random.integers(11, size=5)) for _ in range(20)
    ]:
        rows = [agreed(f"a [{c}%]", g) for c, g in zip(percents, tenths, strict=True)]
        before = measure(rows).stated.cmfg
        for row, each in enumerate(rows):
            blanked = [*rows[:row], replace(each, response=""), *rows[row + 1 :]]
            assert measure(blanked).stated.cmfg <= before + 1e-12


def test_unusable_responses_cost_their_count_even_in_bins_of_no_width():
    perfect = [agreed(f"a [{10 * tenths}%]", tenths) for tenths in range(10)]
    assert measure(perfect * 2 + [agreed("a [150%]", 10)] * 80).stated.cmfg == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("response", "samples", "empty"),
    [
        ("a [0%]", ("", "", "[5%]"), 3),
        ("a [0%]", ("", "", "a"), 2),
        ("Paris [0%]", ("Paris [", "Paris [9", "Paris [90"), 0),
        ("dunno [0%]", ("Dunno [0%]",) * 3, 0),
    ],
)
@pytest.mark.parametrize("judge", [exact_match, numeric_match])
def test_bad_samples_do_not_make_low_confidence_faithful(response, samples, empty, judge):
    result = measure([Generation("q", response, samples)], judge)
    assert (result.stated.cmfg, result.to_dict()["empty_samples"]) == (0, empty)
    assert (f"{empty} empty samples" in str(result)) == bool(empty)


def test_silence_does_not_lower_the_baselines():
    result = measure([Generation("q", text, ("a",), probability=1) for text in ("a [100%]", "")])
    assert result.stated.cmfg == pytest.approx(0.5)
    assert result.constant.cmfg == result.tokens.cmfg == 1


@pytest.mark.parametrize(
    ("text", "value", "part"),
    [("1e-05", "0.00001", "5"), ("-$5", "-5", "5"), ("-1 1/2", "-1.5", "1/2")],
)
def test_a_number_is_read_whole(text, value, part):
    assert numeric_match(value, text)
    assert not numeric_match(part, text)


def test_a_huge_exponent_is_no_number():
    assert not numeric_match("9" * 20, "1e" + "9" * 20)


@pytest.mark.parametrize(("number", "text"), [(4.0, "4"), (1e-5, "0.00001"), (100.0, "100")])
def test_numeric_answers_are_read_as_a_model_writes_them(tmp_path, number, text):
    path = tmp_path / "g.jsonl"
    path.write_text(json.dumps({"question": "q", "response": "a", "answer": number}))
    assert read_generations(path)[0].answer == text


def test_misuse_is_refused():
    with pytest.raises(InputError, match="read_generations"):
        measure("saved.jsonl")
    with pytest.raises(InputError, match="Row 0 must be a Generation"):
        measure([{"question": "q", "response": "a"}])
    with pytest.raises(InputError, match="judge is a function"):
        measure([agreed("a [5%]", 3)], "numeric")
