"""Rules of the size that people have: they compile, and they agree with their standards."""

import datetime
from itertools import product

import numpy as np
import pytest

import neurometa as nm
from neurometa import cues, reasoners, rules
from neurometa.knowledge.grounding import ground
from tests.knowledge.helpers import ALPHABET, DIGITS, holds, misread


def compiled(knowledge):
    return reasoners.MostProbable(knowledge, engine="diagram")


@pytest.mark.parametrize(
    ("rule", "classes", "valid", "slot", "wrong"),
    [
        (rules.iso6346("code"), ALPHABET, "CSQU3054383", 2, "O"),
        (rules.isbn10("code"), "0123456789X", "080442957X", 4, "9"),
        (rules.isbn13("code"), "0123456789", "9780306406157", 1, "1"),
        (rules.ean("code"), DIGITS, "4006381333931", 5, 3),
        (rules.ean("code", 8), DIGITS, "73513537", 0, 1),
        (rules.ean("code", 12), DIGITS, "036000291452", 7, 4),
        (rules.iban("code", 22), ALPHABET, "GB82WEST12345698765432", 6, "5"),
        (rules.date("code", "DD/MM/YYYY"), "0123456789/", "29/02/2024", 9, "1"),
    ],
    ids=["iso6346", "isbn10", "isbn13", "ean13", "ean8", "upc", "iban", "date"],
)
def test_a_published_number_is_valid_and_a_misread_of_it_is_repaired(
    rule, classes, valid, slot, wrong
):
    knowledge = nm.Knowledge({"code": {"shape": [len(valid)], "classes": classes}}, {"check": rule})
    assert holds(knowledge, [valid]) == [True]
    probs = misread(knowledge.heads["code"], valid, slot, wrong)
    outcome = compiled(knowledge).repair(nm.Predictions.from_probs(probs, knowledge=knowledge))
    assert (outcome.status[0], outcome.text()[0]) == ("repaired", valid)


def test_dates_agree_with_the_calendar():
    def exists(year, month, day):
        try:
            return bool(datetime.date(year, month, day))
        except ValueError:
            return False

    knowledge = nm.Knowledge({"d": {"shape": [8], "classes": DIGITS}}, {"date": rules.date("d")})
    days = list(product([1900, 2000, 2023, 2024], range(14), range(33)))
    assert holds(knowledge, [f"{y}{m:02}{d:02}" for y, m, d in days]) == [
        exists(*each) for each in days
    ]


def test_long_addition_compiles_column_by_column():
    a, b = 987654321987654, 123456789123456
    heads = {name: {"shape": [15], "classes": DIGITS} for name in "ab"}
    heads["total"] = {"shape": [16], "classes": DIGITS, "given": True}
    knowledge = nm.Knowledge(heads, {"sum": rules.column_sum(["a", "b"], "total")})
    probs = {
        "a": misread(knowledge.heads["a"], str(a), 3, 0),
        "b": misread(knowledge.heads["b"], str(b), 9, 7),
    }
    outcome = compiled(knowledge).repair(
        nm.Predictions.from_probs(probs, knowledge=knowledge, given={"total": [str(a + b)]})
    )
    assert (outcome.text("a")[0], outcome.text("b")[0]) == (str(a), str(b))


def test_quantity_times_price_is_solved_without_a_diagram():
    truth = {"quantity": "12", "price": "04999", "total": "0059988"}
    heads = {name: {"shape": [len(text)], "classes": DIGITS} for name, text in truth.items()}
    knowledge = nm.Knowledge(heads, {"line": rules.line_total(*truth)})
    probs = {name: misread(knowledge.heads[name], text, 1, 7) for name, text in truth.items()}
    outcome = reasoners.MostProbable(knowledge).repair(
        nm.Predictions.from_probs(probs, knowledge=knowledge)
    )
    assert {name: outcome.text(name)[0] for name in truth} == truth
    assert outcome.optimal[0]


def test_relations_keep_to_their_types():
    things = {"classes": ["horse", "man", "hat"]}
    types = {"rides": (["man"], ["horse"]), "wears": (["man", "horse"], ["hat"])}
    heads = {"a": things, "relation": {"classes": ["rides", "wears", "near"]}, "b": things}
    knowledge = nm.Knowledge(heads, {"types": rules.relation_types("a", "relation", "b", types)})
    rows = {
        "a": ["man", "hat", "hat"],
        "relation": ["rides", "wears", "near"],
        "b": ["horse", "man", "man"],
    }
    assert holds(knowledge, rows) == [True, False, True]


def test_plates_follow_their_country_and_compile_once():
    formats = {
        "NL": "[A-Z]{2}[0-9]{2}[A-Z]{2}",
        "DE": "[A-Z]{2,4}[0-9]{3,4}",
        "US": "[0-9][A-Z]{3}[0-9]{1,3}",
    }
    knowledge = nm.Knowledge(
        {
            "plate": {"shape": [8], "classes": ALPHABET + "_", "pad": "_"},
            "country": {"given": True},
        },
        {"length": "5 <= length(plate) <= 8", "format": "matches(plate, FORMAT[country])"},
        constants={"FORMAT": formats},
    )
    probs = misread(knowledge.heads["plate"], "AB108", 3, "O")

    def repaired(country):
        return compiled(knowledge).repair(
            nm.Predictions.from_probs(probs, knowledge=knowledge, given={"country": [country]})
        )

    assert repaired("DE").text()[0] == "AB108"
    compilations = ground.cache_info().misses
    assert repaired("US").text()[0][0].isdigit()
    assert repaired(None).text()[0] == "AB108"
    assert repaired("XX").status[0] == "abstained"
    assert "country" in repaired("XX").explain(0)
    assert ground.cache_info().misses == compilations


def test_300_species_with_a_table_of_regions():
    rng = np.random.default_rng(0)
    occurs = rng.random((300, 40)) < 0.3
    knowledge = nm.Knowledge(
        {"species": {}, "region": {"given": True}},
        {"range": "table([species, region], occurs)"},
        tables={"occurs": [(f"s{s}", f"r{r}") for s, r in np.argwhere(occurs)]},
    )
    logits, regions = rng.normal(size=(200, 300)), rng.integers(40, size=200)
    predictions = nm.Predictions.from_logits(
        logits,
        knowledge=knowledge,
        classes=[f"s{s}" for s in range(300)],
        given={"region": [f"r{r}" for r in regions]},
    )
    expected = np.where(occurs.T[regions], logits, -np.inf).argmax(axis=1)
    np.testing.assert_array_equal(
        compiled(knowledge).repair(predictions).codes["species"], expected
    )


def test_40_attributes_with_exclusions_and_implications():
    rng = np.random.default_rng(0)
    names = [f"a{n}" for n in rng.permutation(40)]
    clauses = {
        f"group{g}": f"at_most(1, [attr[n] for n in {names[g : g + 5]}])" for g in range(0, 40, 5)
    }
    for n, (a, b) in enumerate(rng.choice(names, (40, 2)).tolist()):
        clauses[f"c{n}"] = f"implies(attr['{a}'], {'not ' * (n % 2)}attr['{b}'])"
    knowledge = nm.Knowledge({"attr": {"multilabel": sorted(names)}}, clauses)
    predictions = nm.Predictions.from_logits(rng.normal(-1, 2, size=(8, 40)), knowledge=knowledge)
    outcome = compiled(knowledge).repair(predictions)
    assert cues.Violation(knowledge).score(predictions).all()
    assert all(holds(knowledge, outcome.labels))
    by_highs = reasoners.MostProbable(knowledge, engine="highs").repair(predictions)
    np.testing.assert_array_equal(outcome.labels["attr"], by_highs.labels["attr"])
