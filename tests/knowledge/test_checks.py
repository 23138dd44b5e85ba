"""The compiled check of conditions, against Python's own evaluation of the rules."""

from itertools import product

import numpy as np
import pytest

import neurometa as nm
from neurometa.core.evidence import assignment_of, grounding_of
from tests.reasoners.brute import CONSTANTS, FUNCTIONS, RuleWriter

PETS = ["cat", "dog", "eel"]
HEADS = {"x": {"shape": [3], "classes": [0, 1, 2]}, "pet": {"classes": PETS}}


def assert_counts_as_python(rules, rows=slice(None)):
    labellings = list(product(product(range(3), repeat=3), PETS))[rows]
    labels = dict(zip(HEADS, map(np.array, zip(*labellings, strict=True)), strict=True))
    knowledge = nm.Knowledge(HEADS, rules, constants=CONSTANTS)
    predictions = nm.Predictions.from_labels(labels, knowledge=knowledge)
    grounding = grounding_of(predictions)
    scopes = [FUNCTIONS | CONSTANTS | {"x": x, "pet": pet} for x, pet in labellings]
    expected = [sum(not eval(rule, scope) for rule in rules.values()) for scope in scopes]
    assert grounding.checks.broken(assignment_of(predictions, grounding)).tolist() == expected


@pytest.mark.parametrize("rows", [slice(None), slice(40, 41)], ids=["in blocks", "alone"])
def test_random_rules_are_counted_as_python_does(rows):
    for seed in range(6):
        writer = RuleWriter(np.random.default_rng(seed), ["x[0]", "x[1]", "x[2]"])
        assert_counts_as_python({f"r{n}": writer.condition(n % 3) for n in range(30)}, rows)


def test_numbers_too_long_for_int64_stay_exact():
    assert_counts_as_python(
        {
            "long": f"(x[0] * {2**61} + 1) * (x[1] + 3) % 7 > 2",
            "far apart": f"all_different([v * {10**9} for v in x])",
            "short": "x[0] < x[2]",
            "the same again": "x[0] < x[2]",
        }
    )
