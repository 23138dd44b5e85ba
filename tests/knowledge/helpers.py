import numpy as np

import neurometa as nm
from neurometa import cues

DIGITS = list(range(10))
ALPHABET = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"


def holds(knowledge, labels, **options):
    """For each row of labels, whether it obeys the rules."""
    predictions = nm.Predictions.from_labels(labels, knowledge=knowledge, **options)
    return (cues.Violation(knowledge).score(predictions) == 0).tolist()


def misread(head, truth, slot, wrong):
    """Confident probabilities for one row of true labels, with one doubtful mistake."""
    codes = head.encode([truth], "the truth")[0].ravel()
    probs = np.full((head.size, len(head.classes)), 1e-6)
    probs[range(head.size), codes] = 1
    probs[slot, head.code(wrong)] = 1.5
    return (probs / probs.sum(axis=1, keepdims=True)).reshape(1, *head.shape, -1)
