"""Made-up classifiers whose skill is known, for the control tests."""

import numpy as np

import neurometa as nm

SUMS = nm.Knowledge(
    {"digit": {"shape": [3], "classes": [0, 1, 2, 3, 4]}}, {"check": "sum(digit) % 5 == 0"}
)


def noisy_logits(truth, skill, rng, classes=5):
    """Logits that are calibrated if the classes are equally common. `skill` may be per row."""
    skill = np.reshape(skill, np.shape(skill) + (1,) * (truth.ndim + 1 - np.ndim(skill)))
    is_true = truth[..., None] == np.arange(classes)
    return skill * (skill * is_true + rng.normal(size=is_true.shape))


def valid_digits(rows, rng):
    digits = rng.integers(5, size=(rows, 3))
    digits[:, 2] = -digits[:, :2].sum(axis=1) % 5
    return digits


def read_digits(rows, skill, rng, **options):
    """Predictions under `SUMS`, and their truth."""
    digits = valid_digits(rows, rng)
    logits = noisy_logits(digits, skill, rng)
    return nm.Predictions.from_logits(logits, knowledge=SUMS, **options), digits


class Recorded:
    """A model whose inputs are row numbers. It notes the rows of each call."""

    def __init__(self, predictions):
        self.predictions, self.calls = predictions, []

    def __call__(self, rows):
        self.calls.append(np.asarray(rows))
        return self.predictions[np.asarray(rows)]


def models(rows=6000, seed=0, **skills):
    """The truth, and a recorded model of each skill."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(5, size=rows)
    return truth, {
        name: Recorded(nm.Predictions.from_logits(noisy_logits(truth, skill, rng)))
        for name, skill in skills.items()
    }
