from dataclasses import replace
from math import log

import numpy as np
import pytest

import neurometa as nm
from neurometa.analysis.hierarchical import HierarchicalScore, InformationGain, TreeDistance
from neurometa.core.outcome import ABSTAINED, GENERALISED, KEPT
from neurometa.core.predictions import labelled
from neurometa.errors import InputError
from tests.knowledge.hierarchies import CLASSES, KNOWLEDGE, predictions, sample

METRICS = [
    HierarchicalScore("precision"),
    HierarchicalScore("recall"),
    HierarchicalScore("f1"),
    InformationGain(wrong=2),
    TreeDistance(limit=9),
]


@pytest.mark.parametrize(
    ("true", "answer", "expected"),
    [
        ("cairn", "cairn", [1, 1, 1, 1, 0]),
        ("cairn", "norwich", [3 / 4, 3 / 4, 3 / 4, -2, -2]),
        ("cairn", "dog", [1, 2 / 4, 4 / 6, 1 - log(4) / log(6), -2]),
        ("cairn", "thing", [0, 0, 0, 0, -4]),
        ("cairn", "car", [0, 0, 0, -2, -5]),
        ("cairn", None, [0, 0, 0, 0, -9]),
        ("beagle", "cat", [2 / 3, 2 / 5, 4 / 8, -2, -2]),
        ("dog", "cairn", [1, 1, 1, 1 - log(4) / log(6), 0]),
        ("dog", "cat", [1 / 3, 1 / 2, 2 / 5, -2, -3]),
    ],
)
def test_values_worked_out_from_the_definitions(true, answer, expected):
    is_class = answer in CLASSES
    model = nm.Predictions.from_labels(
        [answer if is_class else "cairn"], classes=CLASSES, knowledge=KNOWLEDGE
    )
    model, truth = labelled(model, [true])
    outcome = replace(
        nm.Outcome.unchanged(model),
        status_codes=np.array([KEPT if is_class else GENERALISED if answer else ABSTAINED]),
        nodes={"label": np.array([None if is_class else answer], dtype=object)},
    )
    assert [metric.value(outcome, truth) for metric in METRICS] == pytest.approx(expected)


@pytest.mark.parametrize("metric", METRICS)
def test_an_audit_gates_on_each_and_skips_unknown_truth(metric):
    probs, true = sample(300, seed=0)
    model, known = predictions(probs), np.ma.MaskedArray(true, np.arange(300) < 50)
    audit = nm.audit(model, known, nm.Outcome.from_labels(model, true), metric=metric)
    assert audit.verdict == "helps"
    assert audit.after == (0 if isinstance(metric, TreeDistance) else 1)
    assert audit.fixed == (model.labels["label"] != true)[50:].sum()


def test_bad_input_is_named():
    model, truth = labelled(nm.Predictions.from_labels(["cat"]), ["cat"])
    with pytest.raises(InputError, match="has a hierarchy"):
        InformationGain().value(nm.Outcome.unchanged(model), truth)
    for build in (
        lambda: HierarchicalScore("f2"),
        lambda: InformationGain(-1),
        lambda: TreeDistance(0),
    ):
        with pytest.raises(InputError):
            build()
