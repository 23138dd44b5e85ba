import numpy as np

import neurometa as nm

# Uneven in depth, and the beagle has two parents, neither of which is above the other.
PARENTS = {
    "cairn": "terrier",
    "norwich": "terrier",
    "beagle": ["hound", "pet"],
    "basset": "hound",
    "terrier": "dog",
    "hound": "dog",
    "dog": "animal",
    "cat": "pet",
    "pet": "animal",
    "animal": "thing",
    "car": "thing",
}
CLASSES = ["cairn", "norwich", "beagle", "basset", "cat", "car"]
KNOWLEDGE = nm.Knowledge(hierarchy=PARENTS)
HIERARCHY = KNOWLEDGE.hierarchy


def sample(rows, seed):
    """Calibrated probabilities in which relatives are confused, and true labels drawn from them."""
    rng = np.random.default_rng(seed)
    member = np.array(
        [[HIERARCHY.is_a(c, node) for c in CLASSES] for node in ("terrier", "hound", "pet", "dog")]
    )
    logits = 2 * rng.normal(size=(rows, 6)) + 2.5 * rng.normal(size=(rows, 4)) @ member
    probs = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    true = (probs.cumsum(axis=1) < rng.random((rows, 1))).sum(axis=1)
    return probs, np.array(CLASSES)[true]


def predictions(probs, evidence="distribution", knowledge=KNOWLEDGE):
    if evidence == "distribution":
        return nm.Predictions.from_probs(probs, classes=CLASSES, knowledge=knowledge)
    confidence = probs.max(axis=1) if evidence == "confidence" else None
    labels = np.array(CLASSES)[probs.argmax(axis=1)]
    return nm.Predictions.from_labels(labels, confidence, knowledge=knowledge)


def answers(outcome, head="label"):
    general = outcome.general[head]
    return np.where(general.mask, outcome.labels[head], general.data)


def share_right(outcome, true):
    right = [HIERARCHY.is_a(*pair) for pair in zip(true, answers(outcome), strict=True)]
    return np.mean(np.array(right)[outcome.accepted])
