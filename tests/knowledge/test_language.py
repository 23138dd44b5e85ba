import re
from itertools import product

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import neurometa as nm
from neurometa import reasoners
from neurometa.errors import ContradictionError, InputError, LimitError, NeurometaWarning, RuleError
from tests.knowledge.helpers import DIGITS, holds
from tests.reasoners.brute import luhn

HEADS = {
    "digit": {"shape": [3], "classes": DIGITS},
    "pet": {"classes": ["cat", "dog"]},
    "attr": {"multilabel": ["sleeveless", "long_sleeve"]},
}


def knowledge_with(rule):
    return nm.Knowledge(HEADS, {"mine": rule}, constants={"W": [1, 2], "LEGS": {"cat": 4}})


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("digit[0] = 1", r"'mine', column 10: syntax error"),
        ("digit[0] == 1 and\n  pet ==", r"'mine', line \d, column \d+: syntax error"),
        ("1 < digt[0]", r"column 5: 'digt' is unknown. Did you mean 'digit'"),
        ("pet == 'dgo'", r"not a class of 'pet'. Did you mean 'dog'"),
        ("pet in ['cat', 'dgo']", r"Did you mean 'dog'"),
        ("pet == 1", r"1 is not a class of 'pet'"),
        ("digit[0] == '1'", r"'1' is not a class of 'digit'"),
        ("attr['sleevless']", r"Did you mean 'sleeveless'"),
        ("lunh(digit)", r"Did you mean 'luhn'"),
        ("luhn(digit, 2)", r"takes 1 argument"),
        ("digit[3] == 1", r"index 3 is out of range"),
        ("digit[0, 0] == 1", r"too many indices"),
        ("W[digit[0]] == 1", r"index 2 is out of range"),
        ("LEGS[pet] == 4", r"no key 'dog'"),
        ("digit[0] / 2 == 1", r"use `//`"),
        ("digit[0] % digit[1] == 1", r"needs a constant"),
        ("digit[0] // 0 == 1", r"other than 0"),
        ("digit[0] > 0.5", r"0.5 is not an integer"),
        ("digit == 1", r"expected one value"),
        ("pet + 1 == 2", r"expected a number"),
        ("sum(digit)", r"must be true or false"),
        ("matches(digit, '[')", r"pattern '\[' is not valid"),
        (r"matches(digit, r'(.)\1.')", r"back-references"),
        ("is_a(pet, 'animal')", r"needs a hierarchy"),
        ("table([pet, digit[0]], [['dgo', 1]])", r"Did you mean 'dog'"),
        ("table([pet, digit[0]], [['dog']])", r"does not fit"),
        ("__import__('os')", r"no function"),
        ("digit.shape", r"Attribute is not in the rule language"),
        ("(lambda: 1)()", r"only the built-in functions"),
        ("2 ** 3 == 8", r"Pow is not"),
    ],
)
def test_a_faulty_rule_is_named_with_its_place(rule, message):
    with pytest.raises(RuleError, match=message):
        knowledge_with(rule)


@pytest.mark.parametrize(
    "rule",
    [
        "1 == 1 or " * 20_000 + "True",
        "(" * 500 + "True" + ")" * 500,
        "not " * 500 + "True",
        "1 + " * 5000 + "1 > 0",
        "all(True for i in range(1000000000000))",
        "all(True for i in range(9999) for j in range(9999) for k in range(9999))",
        "all(a * a * a * a > 0 for a in [b * b * b * b for b in [99999999999999999999999999]])",
        "matches(digit, '(.?){9999999}')",
    ],
    ids=lambda rule: rule[:30],
)
def test_a_rule_beyond_a_limit_is_refused(rule):
    with pytest.raises(LimitError, match="limit"):
        knowledge_with(rule)


ATOMS = [
    "digit",
    "digit[0]",
    "pet",
    "attr",
    "W",
    "LEGS",
    "0",
    "1",
    "-3",
    "'cat'",
    "''",
    "[]",
    "True",
]
SHAPES = [
    *(f"({{}} {op} {{}})" for op in ("+", "-", "*", "//", "%", "==", "<", "in", "and", "or")),
    *(
        f"{name}({{}})"
        for name in ("abs", "all", "sum", "all_different", "length", "luhn", "number", "range")
    ),
    *(f"{name}({{}}, {{}})" for name in ("exactly", "implies", "matches", "table", "is_a")),
    *("(not {})", "[{}, {}]", "{}[{}]", "{}[{}:{}]", "{}[{}, {}]", "({} if {} else {})"),
    *("[{} for v in {}]", "[v for v in {} if {}]", "[a for a, b in {}]"),
]
sentences = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: st.builds(str.format, st.sampled_from(SHAPES), inner, inner, inner),
    max_leaves=12,
)


@settings(max_examples=1000)
@given(st.one_of(sentences, sentences.map("{} == 1".format), st.text(max_size=20)))
@example("\0")
def test_any_text_is_a_rule_or_gets_a_named_error(rule):
    try:
        knowledge = knowledge_with(rule)
    except InputError as error:
        assert "'mine'" in str(error)  # noqa: PT017
    else:
        row = {"digit": [[1, 2, 3]], "pet": ["cat"], "attr": [[True, False]]}
        assert holds(knowledge, row) in ([True], [False])


@pytest.mark.parametrize(
    "pattern",
    ["a*b?", "(ab|1)+", r"\d{2,}.?", r"[^a]\w*", "^(a|)(b|1){1,2}$", "(a*)*1", r"[a-b\D]+?", ""],
)
def test_matches_agrees_with_re_and_skips_the_pad(pattern):
    knowledge = nm.Knowledge(
        {"text": {"shape": [4], "classes": "ab1_", "pad": "_"}},
        {"form": f"matches(text, {pattern!r})"},
    )
    words = ["".join(each) for length in range(5) for each in product("ab1", repeat=length)]
    assert holds(knowledge, words) == [bool(re.fullmatch(pattern, word)) for word in words]


@pytest.mark.parametrize(
    ("rule", "oracle"),
    [
        ("luhn(d)", luhn),
        ("length(d) == 2", lambda d: len(d) == 2),
        ("sum(d) == 9", lambda d: sum(d) == 9),
        ("all_different(d)", lambda d: len(set(d)) == len(d)),
        ("number(d) % 7 == 3", lambda d: int("0" + "".join(map(str, d))) % 7 == 3),
        ("2 * number(d) > 99", lambda d: int("0" + "".join(map(str, d))) > 49),
        ("sum(c * c if c != '_' else 0 for c in d) < 30", lambda d: sum(c * c for c in d) < 30),
    ],
)
def test_built_ins_skip_the_pad(rule, oracle):
    knowledge = nm.Knowledge(
        {"d": {"shape": [3], "classes": [*DIGITS, "_"], "pad": "_"}}, {"rule": rule}
    )
    rows = [list(each) for length in range(4) for each in product(DIGITS, repeat=length)]
    assert holds(knowledge, [row + ["_"] * (3 - len(row)) for row in rows]) == list(
        map(oracle, rows)
    )


def test_only_trailing_slots_hold_the_pad():
    knowledge = nm.Knowledge({"text": {"shape": [3], "classes": "ab_", "pad": "_"}})
    probs = [[[0.9, 0.1, 0], [0.1, 0.3, 0.6], [0.9, 0.05, 0.05]]]
    outcome = reasoners.MostProbable(knowledge).repair(
        nm.Predictions.from_probs(probs, knowledge=knowledge)
    )
    assert outcome.text().tolist() == ["aba"]
    assert "padding(text)" in outcome.explain(0)


def test_a_comparison_of_a_number_with_a_letter_in_it_is_false():
    knowledge = nm.Knowledge(
        {"text": {"shape": [2], "classes": "01A"}}, {"small": "number(text) < 11"}
    )
    assert holds(knowledge, ["10", "11", "A0"]) == [True, False, False]


def test_numbers_beyond_64_bits_are_exact():
    knowledge = nm.Knowledge(
        {"d": {"shape": [30], "classes": DIGITS}}, {"big": f"number(d) > {10**29 + 1}"}
    )
    assert holds(knowledge, [str(10**29 + 1), str(10**29 + 2)]) == [False, True]


def test_contradicting_rules_are_named_and_the_innocent_are_not():
    rules = {
        "low": "digit[0] < 3",
        "fine": "digit[2] != digit[0]",
        "same": "digit[0] == digit[1]",
        "high": "digit[1] > 5",
    }
    knowledge = nm.Knowledge({"digit": HEADS["digit"]}, rules)
    with pytest.raises(ContradictionError, match=r"\['low', 'same', 'high'\]"):
        reasoners.MostProbable(knowledge).repair(
            nm.Predictions.from_logits(np.zeros((1, 3, 10)), knowledge=knowledge)
        )


def test_a_file_finds_its_tables_and_saves_to_an_equal_one(tmp_path):
    (tmp_path / "occurs.csv").write_text("region,species\nnorth,Elk\n7,emu\n")
    (tmp_path / "k.toml").write_text(
        '[heads]\nspecies = { classes = ["elk", "emu"] }\nregion = { given = true }\n'
        '[tables]\noccurs = "occurs.csv"\n[rules]\nrange = "table([species, region], occurs)"\n'
    )
    knowledge = nm.Knowledge.load(tmp_path / "k.toml")
    assert holds(knowledge, ["elk", "emu", "emu"], given={"region": ["north", "north", "7"]}) == [
        True,
        False,
        True,
    ]
    knowledge.save(tmp_path / "again.toml")
    assert nm.Knowledge.load(tmp_path / "again.toml") == knowledge


def test_a_table_may_list_classes_that_the_model_lacks_but_says_so():
    knowledge = nm.Knowledge(
        rules={"known": "table([label], seen)"}, tables={"seen": ["elk", "yak"]}
    )
    with pytest.warns(NeurometaWarning, match="'yak'"):
        assert holds(knowledge, ["elk", "emu"], classes=["elk", "emu"]) == [True, False]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"clases": [1]}, "Did you mean 'classes'"),
        ({"classes": [1, 1]}, "twice"),
        ({"hidden": True}, "must declare its classes"),
        ({"classes": "ab", "shape": [2], "pad": "_"}, "not among its classes"),
        ({"classes": "ab", "unique": True}, "only be unique if it is hidden"),
        ({"multilabel": ["a"], "thresholds": [1.5]}, "between 0 and 1"),
        ({"shape": [0]}, "positive integers"),
    ],
)
def test_a_faulty_head_is_refused(spec, message):
    with pytest.raises(InputError, match=message):
        nm.Knowledge({"mine": spec})


def test_a_table_matches_a_given_value_in_another_case():
    knowledge = nm.Knowledge(
        {"species": {"classes": ["elk", "emu"]}, "region": {"given": True}},
        {"range": "table([species, region], occurs)"},
        tables={"occurs": [("elk", "North")]},
    )
    assert holds(knowledge, ["elk", "emu"], given={"region": ["north"] * 2}) == [True, False]


def test_slots_in_a_list_of_rows_are_a_table():
    pairs = [(a, b) for a in range(90) for b in range(90) if (a * b) % 3]
    heads = {name: {"classes": range(90)} for name in "ab"}
    knowledge = nm.Knowledge(heads, {"pair": "(a, b) not in pairs"}, tables={"pairs": pairs})
    assert holds(knowledge, {"a": [1, 3], "b": [2, 2]}) == [False, True]


@pytest.mark.parametrize("rule", ["d + 1 == g", "implies(g == 2, d == 1)", lambda d, g: d + 1 == g])
def test_a_missing_total_is_not_borrowed_from_the_rest_of_the_batch(rule):
    knowledge = nm.Knowledge({"d": {"classes": DIGITS}, "g": {"given": True}}, {"total": rule})
    read = nm.Predictions.from_labels([7, 7], knowledge=knowledge, given={"g": [2, None]})
    assert reasoners.MostProbable(knowledge).repair(read).labels["d"].tolist() == [1, 7]
    assert holds(knowledge, [7], given={"g": [None]}) == [True]
