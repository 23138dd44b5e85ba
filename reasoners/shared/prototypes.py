"""Class prototypes over hypervectors that learn from their mistakes.

They start as class means. Each pass moves the true class's prototype towards every row that is
wrong or only narrowly right, and the nearest rival's away from it. The result depends on which rows
there are, and not on their order.
"""

import zlib
from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from neurometa.support.arrays import Array

# In units where a class's mean scores about 1 for its own rows.
_MARGIN = 0.5
_RATE = 0.2
_BATCH = 64
_TRUST = (1e-3, 50.0)


def packed(vectors: Array) -> Array:
    """Hypervectors at one bit a dimension."""
    return np.packbits(vectors > 0, axis=1)


def learn_prototypes(members: Sequence[Array], dimensions: int, passes: int) -> Array:
    """(classes, dimensions), from each class's packed rows. Dot products with them are logits.

    Their length says how far to trust them. It is fitted on rows that they did not learn from, so
    that a network that knows nothing has no say beside one that does.
    """
    ordered = [each[_shuffle(each)] for each in members]
    halves = [
        _held_out_scores(ordered, half, dimensions, passes) for half in (0, 1) if len(members) > 1
    ]
    prototypes = _moved(ordered, dimensions, passes)
    return np.asarray(prototypes * np.float32(_trust(halves)))


def _shuffle(rows: Array) -> list[int]:
    """An order that looks random, and depends only on the rows' contents."""
    contents = [row.tobytes() for row in rows]
    return sorted(range(len(rows)), key=lambda row: (zlib.crc32(contents[row]), contents[row]))


def _signs(rows: Array, dimensions: int) -> Array:
    signs = np.unpackbits(rows, axis=1, count=dimensions).view(np.int8)
    return np.asarray((2 * signs - 1).astype(np.float32))


def _batches(rows: Array) -> list[Array]:
    return np.split(rows, range(_BATCH, len(rows), _BATCH))


def _moved(members: Sequence[Array], dimensions: int, passes: int) -> Array:
    means = np.array(
        [sum(_signs(b, dimensions).sum(axis=0) for b in _batches(m)) / len(m) for m in members]
    )
    # What all the classes share is most of a hypervector, and would swamp every step.
    centre = means.mean(axis=0)
    shared = centre / max(np.linalg.norm(centre), 1)

    def apart(vectors: Array) -> Array:
        return np.asarray(vectors - np.outer(vectors @ shared, shared))

    prototypes = apart(means - centre)
    spread = np.square(prototypes).sum(axis=1).mean()
    if spread < 1e-6:
        return np.zeros_like(prototypes)
    prototypes /= spread
    step = _RATE / max(dimensions - float(centre @ centre), spread)

    rows = np.concatenate(members)
    classes = np.repeat(np.arange(len(members)), [len(each) for each in members])
    batches = _batches(np.array(_shuffle(rows)))
    for done in range(passes):
        for batch in batches:
            vectors, truth = _signs(rows[batch], dimensions), classes[batch]
            is_own = truth[:, None] == np.arange(len(members))
            scores = vectors @ prototypes.T
            others = np.where(is_own, -np.inf, scores)
            narrow = np.flatnonzero(scores[is_own] - others.max(axis=1) < _MARGIN)
            pulls = is_own[narrow].astype(np.float32)
            pulls[np.arange(len(narrow)), others[narrow].argmax(axis=1)] = -1
            touched = np.flatnonzero(pulls.any(axis=0))
            pulls *= step * (1 - done / passes)
            prototypes[touched] += apart(pulls[:, touched].T @ vectors[narrow])
    return prototypes


def _held_out_scores(
    members: Sequence[Array], half: int, dimensions: int, passes: int
) -> tuple[Array, Array]:
    """The scores and classes of every other row. A class's only row is never held out."""
    learned = [each[half::2] if len(each) > 1 else each for each in members]
    held = [each[1 - half :: 2] if len(each) > 1 else each[:0] for each in members]
    prototypes = _moved(learned, dimensions, passes)
    scores = [_signs(each, dimensions) @ prototypes.T for each in _batches(np.concatenate(held))]
    return np.concatenate(scores), np.repeat(np.arange(len(held)), [len(each) for each in held])


def _trust(halves: list[tuple[Array, Array]]) -> float:
    """The factor that makes held-out scores the likeliest logits."""
    if not any(len(truth) for _, truth in halves):
        return 1.0
    scores, truth = map(np.concatenate, zip(*halves, strict=True))
    doubt = 1 / (len(truth) + 2)  # Or a few rows, all right, would earn unlimited trust.

    def loss(factor: float) -> float:
        log_probs = log_softmax(factor * scores.astype(np.float64), axis=1)
        own = log_probs[np.arange(len(truth)), truth].mean()
        return -float((1 - doubt) * own + doubt * log_probs.mean())

    return float(minimize_scalar(loss, bounds=_TRUST, method="bounded").x)
