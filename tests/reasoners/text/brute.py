"""CTC by its definition: every alignment is spelt out."""

from collections import defaultdict
from itertools import groupby, product

import numpy as np
from scipy.special import log_softmax


def log_probs(logits, classes):
    """The log-probability of every string that one row's frames can spell."""
    frames, names = log_softmax(np.asarray(logits, dtype=float), axis=1), list(classes)
    totals = defaultdict(lambda: -np.inf)
    for path in product(range(len(names)), repeat=len(frames)):
        string = "".join(name for name, _ in groupby(names[column] for column in path))
        totals[string] = np.logaddexp(totals[string], frames[range(len(path)), path].sum())
    return {string: total for string, total in totals.items() if total > -np.inf}


def ranking(logs, log_factor):
    """(log posterior, string) from best to worst, where each string's weight has a factor."""
    weights = {s: total + log_factor(s) for s, total in logs.items() if log_factor(s) > -np.inf}
    total = np.logaddexp.reduce([*weights.values(), -np.inf])
    return sorted(((weight - total, s) for s, weight in weights.items()), reverse=True), total


def frames_of(readings, classes, sureness=12.0):
    """Logits that read each character and then a blank. A pair (a, b) leans from b to a."""
    rows = []
    for reading in readings:
        logits = np.zeros((2 * len(reading), len(classes)))
        logits[1::2, classes.index("")] = sureness
        for at, seen in enumerate(reading):
            for rank, character in enumerate(seen if isinstance(seen, tuple) else [seen]):
                logits[2 * at, classes.index(character)] = sureness - rank
        rows.append(logits)
    return rows
