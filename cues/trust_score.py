"""Trust score: whether another class's embeddings lie nearer than the predicted class's."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from neurometa.cues.shared.index import Index
from neurometa.cues.shared.points import PointCue
from neurometa.support.arrays import Array

SortedByClass: TypeAlias = tuple[Index, Array]


@dataclass
class TrustScore(PointCue[SortedByClass]):
    """How much nearer a row's embedding is to another class than to the predicted one.

    a / (a + b), where a is the distance to the predicted class and b to the nearest other. That
    orders rows as a / b does, the inverse of the trust score of Jiang et al. 2018, but stays
    between 0 and 1. The distance to a class is to its nearest fitted embedding. Higher is more
    suspect, and a row scores as its worst slot. A class that was never fitted on scores 1.

    Examples:
        >>> scores = nm.cues.TrustScore().fit(predictions, labels).score(predictions)
    """

    head: str | None = None

    def _fit(self, points: Array, codes: Array) -> SortedByClass:
        order = np.argsort(codes, kind="stable")
        return Index.of(points[order]), codes[order]

    def _score(self, model: SortedByClass, points: Array, codes: Array) -> Array:
        index, fitted = model
        result = np.ones(len(points))
        for code in np.intersect1d(codes, fitted).tolist():
            rows = np.flatnonzero(codes == code)
            start, stop = np.searchsorted(fitted, [code, code + 1])
            before, own, after = (
                index.distance(points[rows], among=slice(*ends))
                for ends in ((0, start), (start, stop), (stop, None))
            )
            both = own + np.minimum(before, after)
            result[rows] = np.divide(own, both, out=np.full(len(rows), 0.5), where=both > 0)
        return result
