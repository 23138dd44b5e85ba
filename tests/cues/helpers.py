"""Rows of every kind of head, and small parts to test with."""

from functools import cache

import numpy as np

import neurometa as nm
from neurometa.testing import example

HEADS = {
    "one slot": {"label": {"classes": ["ant", "bee", "cat", "dog"]}},
    "grid": {"cell": {"shape": [2, 3], "classes": [1, 2, 3]}},
    "two heads": {"fine": {"classes": [0, 1, 2, 3]}, "code": {"shape": [2], "classes": "xyz"}},
    "padded": {"plate": {"shape": [4], "classes": "AB1_", "pad": "_"}},
    "multi-label": {"tags": {"multilabel": ["red", "big", "old"], "thresholds": [0.5, 0.4, 0.6]}},
}


@cache
def rows_of(kind="one slot", rows=200, seed=0):
    """Predictions with embeddings and a second opinion in the context, and their labels."""
    predictions, labels = example(nm.Knowledge(heads=HEADS[kind]), rows=rows, seed=seed)
    rng = np.random.default_rng(seed)
    second = {name: predictions.logits(name) for name in predictions.heads}
    second = {name: each + rng.normal(size=each.shape) for name, each in second.items()}
    other = nm.Predictions.from_logits(second, knowledge=predictions.knowledge)
    return predictions.with_context(other=other), labels


def with_row_embeddings_only(predictions):
    logits = {name: predictions.logits(name) for name in predictions.heads}
    return nm.Predictions.from_logits(
        logits,
        knowledge=predictions.knowledge,
        embeddings=predictions.embeddings,
        context=predictions.context,
    )


def take(labels, rows):
    return {name: values[rows] for name, values in labels.items()}


def blobs(rows, classes=4, width=6, seed=0):
    """Predictions that are all right, with Gaussian embeddings about fixed class means."""
    rng = np.random.default_rng(seed)
    true = np.arange(rows) % classes
    means = 3 * np.random.default_rng(99).normal(size=(classes, width))
    points = means[true] + rng.normal(size=(rows, width)) * np.linspace(0.5, 2, width)
    logits = 5 * np.eye(classes)[true] + rng.uniform(size=(rows, classes))
    return nm.Predictions.from_logits(logits, embeddings=points), true


def sampled(logits, rng):
    """Classes drawn with the probabilities that the logits state."""
    return (logits + rng.gumbel(size=logits.shape)).argmax(axis=-1)


class SecondOpinion:
    """A reasoner that answers with the labels of the context's other model."""

    needs = ("context.other",)

    def repair(self, predictions, suspect=None):
        return nm.Outcome.from_labels(predictions, predictions.context["other"].labels)
