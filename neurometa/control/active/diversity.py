"""Choosing rows to label that are both suspect and unlike each other."""

import warnings

import numpy as np

from neurometa.core.predictions import Predictions
from neurometa.support.arrays import Array, flat


def diverse(points: Array, count: int, seed: int) -> Array:
    """The positions of `count` points: those nearest the centres of as many k-means clusters.

    In the manner of Zhdanov 2019. Where centres share a point, the earliest others fill in.
    """
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    if len(points) <= count:
        return np.arange(len(points))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        distances = KMeans(count, n_init=1, random_state=seed).fit_transform(points)
    chosen = dict.fromkeys([*distances.argmin(axis=0).tolist(), *range(len(points))])
    return np.array(list(chosen)[:count])


def points_of(predictions: Predictions) -> Array:
    """What rows are told apart by: embeddings, as directions, or else probabilities.

    Where those are per slot, a row is its least confident slot.
    """
    if isinstance(predictions.embeddings, np.ndarray):
        return _directions(predictions.embeddings)
    parts, rows = [], np.arange(len(predictions))
    for name, head in predictions.heads.items():
        scores, embeddings = predictions.scores(name), predictions.slot_embeddings(name)
        by_slot = np.exp(scores.log_probs()) if embeddings is None else _directions(embeddings)
        doubted = flat(scores.log_confidence()).argmin(axis=1)
        parts.append(by_slot.reshape(len(rows), head.size, -1)[rows, doubted])
    return np.hstack(parts)


def _directions(embeddings: Array) -> Array:
    lengths = np.linalg.norm(embeddings, axis=-1, keepdims=True)
    return np.asarray(embeddings / np.where(lengths > 0, lengths, 1))
