import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neurometa.errors import InputError
from neurometa.language import Hedges, parse
from neurometa.language.statements import is_strict, parse_rating


def pairs(text):
    return [
        (each.text, None if math.isnan(each.confidence) else pytest.approx(each.confidence))
        for each in parse(text).statements
    ]


@pytest.mark.parametrize(
    "text",
    [
        "Paris [70%]",
        "Paris [70%].",
        "Paris[ 70 % ]",
        "Paris [0.7]",
        "Paris (confidence: 70%)",
        "Paris\nConfidence: 0.7",
        "Paris\n**Confidence:** 70%",
        "Paris **Confidence**: **70%**",
        "<think>Lyon [5%]?</think>Paris<analysis>2\nchecks</analysis><confidence>.7</confidence>",
        "<answer>Paris</answer><confidence> 0.7 </confidence>",
        "<sentence>Paris</sentence> <confidence>70%</confidence>",
    ],
)
def test_each_way_of_stating_confidence(text):
    assert pairs(text) == [("Paris", 0.7)]


@pytest.mark.parametrize(
    "tail",
    [
        "",
        "[170%]",
        "[-5%]",
        "[1.5]",
        "[high%]",
        "[",
        "[90",
        "[90%",
        "[90]",
        "[1].",
        "(90%)",
        "(90%",
        "[confidence: 0.9",
        "<confidence>0.9</conf",
        "[70%] [20%]",
        "Confidence: 70",
        "Confidence: 1/10",
        "Confidence: 1 out of 5",
        "Confidence: 0,9",
        "<confidence>nan</confidence>",
    ],
)
def test_a_bad_confidence_is_never_guessed_and_keeps_the_answer(tail):
    assert pairs(f"Paris {tail}") == [("Paris", None)]


def test_confidence_per_sentence_and_per_answer():
    assert pairs("It is red. [90%] It is big [20%]. It is") == [
        ("It is red.", 0.9),
        ("It is big", 0.2),
        ("It is", None),
    ]
    assert pairs("It is red. It is big. [60%]") == [("It is red. It is big.", 0.6)]
    assert parse("Red. [90%] Big. [20%]").confidence == pytest.approx(0.55)


def test_citations_and_percentages_are_not_confidences():
    assert pairs("Water is 71% (70%) of it [1]. [80%]") == [("Water is 71% (70%) of it [1].", 0.8)]


@pytest.mark.parametrize("text", ["", " \n", "[70%]", "... [0%]", "<think>Is it 56 [90%]"])
def test_saying_nothing_is_no_statement(text):
    assert parse(text).statements == ()
    assert math.isnan(parse(text).confidence)


@given(st.lists(st.sampled_from(["[", "]", "%", "7", ".", " ", "a", "confidence:", "-", "٣", "("])))
def test_any_text_parses_to_valid_or_missing_confidence(pieces):
    confidence = parse("".join(pieces)).confidence
    assert math.isnan(confidence) or 0 <= confidence <= 1


def test_strict_form():
    assert is_strict("4 [90%]")
    assert is_strict(" Red. [90%] Big. [5%]\n")
    assert not any(map(is_strict, ["4", "4 [0.9]", "4 [190%]", "4 [90%] and", "[90%]", ""]))


def test_ratings():
    assert [parse_rating(text) for text in ("[70%]", " 70% sure", "0.7")] == [0.7] * 3
    assert np.isnan([parse_rating(text) for text in ("", "high", "[700%]", "7", "1/2")]).all()


def test_hedges_are_monotone_near_and_reversible():
    hedges = Hedges()
    grid = np.linspace(0, 1, 201)
    back = np.array([hedges.confidence(hedges.phrase(value)) for value in grid])
    assert (np.diff(back) >= 0).all()
    assert np.abs(back - grid).max() <= 0.075 + 1e-9
    assert all(hedges.phrase(value) == phrase for phrase, value in hedges.table.items())


def test_responses_into_words_and_back():
    hedges = Hedges()
    words = hedges.to_words("It is red. [90%] It is probably: big. [27%] It is old.")
    assert words.splitlines() == [
        "Very likely: It is red.",
        "Doubtful: It is probably: big.",
        "Unsure how sure: It is old.",
    ]
    assert hedges.from_words(words) == "It is red. [90%] It is probably: big. [25%] It is old. [?%]"


def test_a_statement_with_no_confidence_does_not_borrow_the_next_one():
    back = Hedges().from_words("Unsure how sure: Red.\nProbably: Big.")
    assert pairs(back) == [("Red.", None), ("Big.", 0.75)]


@pytest.mark.parametrize(
    "table",
    [{}, ["a"], {"a": 0.6, "b": 0.4}, {"a": 0.5, "b": 0.5}, {"a": 2}, {"a": 0, "A": 1}, {" ": 0}],
)
def test_bad_tables_are_refused(table):
    with pytest.raises(InputError, match="edge"):
        Hedges(table)


def test_unknown_hedges_and_confidences_are_refused():
    with pytest.raises(InputError, match="Did you mean 'Probably'"):
        Hedges().confidence("probaly")
    with pytest.raises(InputError, match="70"):
        Hedges().phrase(70)
    with pytest.raises(InputError, match="not None"):
        Hedges().phrase(None)
