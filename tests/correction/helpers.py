import numpy as np

import neurometa as nm


class Flip:
    """Answers the other class."""

    def repair(self, predictions, suspect=None):
        self.suspect = suspect
        return nm.Outcome.from_codes(predictions, {"label": 1 - predictions.codes()})


class Column:
    def __init__(self, name="noise"):
        self.name = name

    def score(self, predictions):
        return predictions.context[self.name]


def classified(rows, seed=0, signal=3.0, classes=5, slots=(), **options):
    """A calibrated classifier's predictions, and the truth."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(classes, size=(rows, *slots))
    logits = signal * (signal * np.eye(classes)[truth] + rng.normal(size=(*truth.shape, classes)))
    return nm.Predictions.from_logits(logits, **options), truth


def precision(outcome, truth):
    right = (outcome.labels["label"] == truth).reshape(len(truth), -1).all(axis=1)
    return right[outcome.accepted].mean()
