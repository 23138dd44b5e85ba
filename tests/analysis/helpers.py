from dataclasses import dataclass

import numpy as np

import neurometa as nm


def classifier(rows, classes=5, seed=0, favour=0.0, **options):
    """Calibrated logits and their labels, but for a bias of `favour` towards the first class."""
    rng = np.random.default_rng(seed)
    true = rng.integers(classes, size=rows)
    logits = 2.5 * (rng.normal(size=(rows, classes)) + 2.5 * np.eye(classes)[true])
    logits[:, 0] += favour
    return nm.Predictions.from_logits(logits, **options), true


@dataclass
class Lookup:
    """A reasoner whose answers wait in the context."""

    def repair(self, predictions, suspect=None):
        return nm.Outcome.from_labels(predictions, predictions.context["answer"])


def with_expert(predictions, true, accuracy):
    """The predictions, with answers for `Lookup` that are right this often."""
    is_right = np.random.default_rng(1).random(len(true)) < accuracy
    classes = len(predictions.head().classes)
    return predictions.with_context(answer=np.where(is_right, true, (true + 1) % classes))
