"""Small synthetic predictions, and tables of them."""

import numpy as np
import pandas as pd

import neurometa as nm

ANIMALS = ["cat", "dog", "eel", "cod"]
KINDS = ["pet", "fish"]
FIELDS = ("status", "accepted", "fired", "optimal", "confidence", "valid_mass", "score")


def taxonomy():
    return nm.Knowledge(
        {"fine": {"classes": ANIMALS}, "coarse": {"classes": KINDS}},
        {"levels_agree": "is_a(fine, coarse)"},
        hierarchy={"cat": "pet", "dog": "pet", "eel": "fish", "cod": "fish"},
    )


def noisy_logits(rng, codes, classes, strength):
    return rng.normal(size=(*codes.shape, classes)) + strength * np.eye(classes)[codes]


def animals(rows, seed=0, **options):
    """A weak fine head and a strong coarse one, so that making them agree helps."""
    rng = np.random.default_rng(seed)
    fine = rng.integers(4, size=rows)
    logits = {"fine": noisy_logits(rng, fine, 4, 1.5), "coarse": noisy_logits(rng, fine // 2, 2, 4)}
    embeddings = noisy_logits(rng, fine, 4, 3)
    options = {"knowledge": taxonomy(), "embeddings": embeddings} | options
    labels = {"fine": np.array(ANIMALS)[fine], "coarse": np.array(KINDS)[fine // 2]}
    return nm.Predictions.from_logits(logits, **options), labels


def wide_frame(predictions, labels=None):
    columns = {"id": [f"{row:03}" for row in range(len(predictions))]}
    for name, head in predictions.heads.items():
        logits = predictions.logits(name).T
        columns |= {f"{name}_logit_{c}": x for c, x in zip(head.classes, logits, strict=True)}
    return pd.DataFrame(columns | {f"{name}_label": y for name, y in (labels or {}).items()})


def assert_same_outcome(got, expected):
    for name, labels in expected.labels.items():
        np.testing.assert_array_equal(got.labels[name], labels)
    for field in FIELDS:
        np.testing.assert_array_equal(getattr(got, field), getattr(expected, field))
