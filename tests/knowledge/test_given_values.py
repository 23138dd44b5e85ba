"""Given heads without classes: new values compile nothing, and mean what they would alone."""

from decimal import Decimal
from itertools import product

import numpy as np
import pytest

import neurometa as nm
from neurometa.core.evidence import grounding_of
from neurometa.errors import NeurometaWarning, RuleError
from neurometa.reasoners import MostProbable

pytestmark = pytest.mark.filterwarnings("ignore:The table has no row")

PAIR = {"d": {"shape": [2], "classes": range(10)}}
CONSTANTS = {"COLD": ["north", "pole"], "HOME": {str(n): f"r{n % 3}" for n in range(10)}}


def rows(knowledge, values):
    probs = np.random.default_rng(0).dirichlet([1] * 10, size=(len(values), 2))
    return nm.Predictions.from_probs(probs, knowledge=knowledge, given={"g": values})


def assert_exact(rule, predictions, values):
    outcome = MostProbable(predictions.knowledge).repair(predictions)
    scope = CONSTANTS | {"number": lambda d: 10 * d[0] + d[1]}
    scope["HOME"] = {int(key): value for key, value in CONSTANTS["HOME"].items()}
    for row, (probs, g) in enumerate(zip(predictions.probs(), values, strict=True)):
        valid = {
            d: probs[0, d[0]] * probs[1, d[1]]
            for d in product(range(10), repeat=2)
            if g is None or eval(rule, scope | {"d": d, "g": g, "xs": range(2)})
        }
        assert outcome.valid_mass[row] == pytest.approx(sum(valid.values()))
        if valid:
            assert tuple(outcome.labels["d"][row]) == max(valid, key=valid.get)


@pytest.mark.parametrize(
    ("rule", "first", "second"),
    [
        ("number(d) * 7 + 100 == g", [107, 450, 999], [513, 100, 793]),
        ("number(d) - 50 == g", [-50, 49, None], [-7, None, 12]),
        ("number(d) <= g - 1000", [1003, 5000], [1077, 1000]),
        ("sum(d) == 2 * g", [3.0, 9.0], [0.0, 7.0]),
        ("g != 'south' or d[0] == 3", ["south", "x"], ["South", "y"]),
        ("g not in COLD or d[0] < d[1]", ["pole", "x"], ["north", "z"]),
        ("g == HOME[d[0]]", ["r1", "x"], ["r2", "y"]),
        ("g == 7 or d[0] == 1", [7, 8], [123456, 7]),
    ],
)
def test_new_values_share_one_grounding(rule, first, second):
    knowledge = nm.Knowledge(PAIR | {"g": {"given": True}}, {"rule": rule}, constants=CONSTANTS)
    for values in (first, second):
        assert_exact(rule, rows(knowledge, values), values)
    assert grounding_of(rows(knowledge, first)) is grounding_of(rows(knowledge, second))


@pytest.mark.parametrize(
    ("rule", "values"),
    [
        ("number(d) * g == 24000000", [1000000, 7, 2000000]),
        ("g[0] == 'a' or d[0] == 1", ["ab", "ba"]),
        ("g in 'abc' or d[0] == 1", ["ab", "x"]),
        ("g < 'm' or d[0] == 1", ["ab", "x"]),
        ("any(g == COLD for COLD in ['x', 'y']) or d[0] == 1", ["x", "z"]),
    ],
)
def test_other_uses_of_a_value_stay_exact(rule, values):
    knowledge = nm.Knowledge(PAIR | {"g": {"given": True}}, {"rule": rule}, constants=CONSTANTS)
    assert_exact(rule, rows(knowledge, values), values)


def test_a_given_head_with_several_numbers():
    rule = "d[0] * 100 + 5 == g[0] and d[1] + g[1] == sum(g) - 300"
    knowledge = nm.Knowledge(PAIR | {"g": {"shape": [2], "given": True}}, {"rule": rule})
    assert_exact(rule, rows(knowledge, values := [[305, 12], [405, 900]]), values)


def test_a_table_takes_any_spelling_and_any_unlisted_value_without_compiling():
    knowledge = nm.Knowledge(
        PAIR | {"g": {"given": True}},
        {"range": "table([d[0], g], occurs)"},
        tables={"occurs": [[1, "North"], [2, "South"]]},
    )
    batches = [rows(knowledge, each) for each in (["north", "North", "x"], ["SOUTH", "y"])]
    first, second = map(MostProbable(knowledge).repair, batches)
    assert (first.labels["d"][:2, 0].tolist(), second.labels["d"][0, 0]) == ([1, 1], 2)
    assert first.status[2] == second.status[1] == "infeasible"
    assert grounding_of(batches[0]) is grounding_of(batches[1])


@pytest.mark.parametrize(
    "rule", ["number(d) + 3 == g", "number(d) <= g", "g - d[0] == d[1]", "g // 7 == d[0]", "g > 50"]
)
def test_a_given_number_may_come_as_text(rule):
    knowledge = nm.Knowledge(PAIR | {"g": {"given": True}}, {"rule": rule})
    assert_exact(rule, rows(knowledge, ["15", "60.0", "-4"]), [15, 60, -4])


def test_one_word_among_given_numbers_spoils_only_its_own_row():
    knowledge = nm.Knowledge(PAIR | {"g": {"given": True}}, {"rule": "number(d) == g"})
    assert_exact("number(d) == g", rows(knowledge, ["15", "torn", "60"]), [15, "torn", 60])


@pytest.mark.parametrize("values", [[3, 8], ["3.0", "8"], np.array([3, 8, "torn"], dtype=object)])
def test_a_given_number_equals_the_class_that_spells_it(values):
    heads = {"d": {"shape": [2], "classes": "0123456789"}, "g": {"given": True}}
    knowledge = nm.Knowledge(heads, {"rule": "d[1] == g"})
    outcome = MostProbable(knowledge).repair(rows(knowledge, values))
    assert outcome.codes["d"][:2, 1].tolist() == [3, 8]


def test_a_given_number_may_be_a_decimal_from_a_database():
    knowledge = nm.Knowledge(PAIR | {"g": {"given": True}}, {"rule": "number(d) == g"})
    assert_exact("number(d) == g", rows(knowledge, [Decimal("15.00"), 60]), [15, 60])


@pytest.mark.parametrize("text", ["12,000", "1,250", "(4)"])
def test_a_given_number_that_is_not_plain_is_pointed_out_and_not_guessed(text):
    knowledge = nm.Knowledge(PAIR | {"g": {"given": True}}, {"rule": "number(d) == g"})
    with pytest.warns(NeurometaWarning, match="compared with a number") as caught:
        assert_exact("number(d) == g", rows(knowledge, [text, "12,0"]), [text, 12])
    assert repr(text) in str(caught[0].message)


def test_given_numbers_among_words_are_not_ordered_as_text():
    knowledge = nm.Knowledge({"d": {"classes": "012"}, "g": {"given": True}}, {"rule": "d <= g"})

    def repaired(*given):
        given = {"g": np.array(given, object)}
        read = nm.Predictions.from_probs([[0.1, 0.2, 0.7]] * 2, knowledge=knowledge, given=given)
        return MostProbable(knowledge).repair(read).labels["d"].tolist()

    assert repaired(10, 1) == repaired(10, "1") == ["2", "1"]
    with pytest.raises(RuleError, match="cannot order"):
        repaired(10, "torn")
