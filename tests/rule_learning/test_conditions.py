import numpy as np
import pytest

import neurometa as nm
from neurometa.cues.detection_rules import F1Rules
from neurometa.errors import InputError
from neurometa.rule_learning.conditions import holds, parse, spelt
from neurometa.rule_learning.features import Columns

OTHER = nm.Predictions.from_labels({"kind": ["a", "c", "z"]}, {"kind": [0.9, 0.2, 0.5]})
COLUMNS = Columns(
    nm.Predictions.from_probs(
        {"kind": [[0.7, 0.2, 0.1], [0.1, 0.5, 0.4], [0.3, 0.1, 0.6]], "tag": np.eye(3, 2)},
        knowledge=nm.Knowledge(
            {
                "kind": {"classes": "abc"},
                "tag": {"multilabel": ["x", "y and z"]},
                "total": {"given": True},
            }
        ),
        given={"total": [10, None, 30]},
        context={
            "resnet-34": OTHER,
            "depth": [1.5, np.nan, 3.0],
            "grid": np.arange(12).reshape(3, 2, 2),
            "site": np.array(["n", None, "s"], dtype=object),
            "pixels": np.zeros((3, 64)),
        },
    )
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("kind == 'b'", [1]),
        ("kind.confidence <= 0.55", [1]),
        ("kind.runner_up == 'a'", [2]),
        ("tag['y and z'] == True", [1]),
        ("total >= 10", [0, 2]),
        ("context.depth != 1.5", [2]),
        ("context.site != 'n'", [2]),
        ("context.grid[1, 0] > 2", [1, 2]),
        ("context.resnet-34.kind == 'z'", [2]),
        ("context.resnet-34.kind.agrees == False and context.resnet-34.kind.confidence > 0.3", [2]),
    ],
)
def test_each_kind_of_condition_holds_where_it_should_and_prints_as_written(text, expected):
    condition = parse(text, COLUMNS)
    assert np.flatnonzero(holds(condition, COLUMNS, np.arange(3))).tolist() == expected
    assert spelt(condition) == text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("context.dept > 1", "Did you mean 'context.depth'"),
        ("context.dept", "Did you mean 'context.depth'"),
        ("context.grid[2, 0] > 1", "these predictions lack"),
        ("kind == 'd'", "not a class of 'kind'"),
        ("kind == 'a' or total > 1", "joined by `and`"),
        ("total > len(kind)", "joined by `and`"),
        ("kind == a", "quoted text"),
        ("total >", "joined by `and`"),
        ("context.site > 3", "Cannot test"),
    ],
)
def test_a_bad_condition_is_named(text, message):
    with pytest.raises(InputError, match=message):
        holds(parse(text, COLUMNS), COLUMNS, np.arange(3))


def test_wide_arrays_are_not_offered_by_default():
    offered = COLUMNS.offered("kind", 0)
    assert {"total", "tag['x']", "context.grid[1, 1]", "context.resnet-34.kind"} <= set(offered)
    assert not any("pixels" in name for name in offered)


def test_thresholds_are_as_round_as_the_data_allows():
    depth = np.r_[np.linspace(0, 19.3, 50), np.linspace(21.7, 40, 50)]
    model = nm.Predictions.from_labels(np.zeros(100, int), context={"depth": depth})
    assert str(F1Rules().fit(model, (depth > 20) * 1)) == (
        "if label == 0 and context.depth > 20.0 then label is wrong (50 of 50 rows)"
    )


def test_errors_that_take_two_conditions_are_found_by_conjoining():
    signs = np.random.default_rng(0).random((400, 5)) < 0.5
    model = nm.Predictions.from_labels(np.zeros(400, int), context={"sign": signs})
    wrong = signs[:, 1] & ~signs[:, 3]
    assert ((F1Rules(conjoin=2).fit(model, wrong * 1).score(model) > 0) == wrong).all()
    assert ((F1Rules().fit(model, wrong * 1).score(model) > 0) != wrong).any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"conjoin": 0}, "conjoin"),
        ({"min_rows": 0.5}, "min_rows"),
        ({"conditions": [len]}, "is text"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        F1Rules(**options).fit(OTHER, ["a", "a", "a"])
