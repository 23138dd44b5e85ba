"""Nearest neighbours: how far an embedding lies from the familiar ones."""

from dataclasses import dataclass

import numpy as np

from neurometa.cues.shared.index import Index
from neurometa.cues.shared.points import PointCue
from neurometa.support.arrays import Array, chunks
from neurometa.support.options import require_count


@dataclass
class NearestNeighbours(PointCue[Index]):
    """The distance to the k-th nearest fitted embedding, in the manner of Sun et al. 2022.

    Embeddings are scaled to unit length, so scores run from 0 to 2. Higher is more suspect, and
    a row scores as its worst slot. With fewer than k fitted, the farthest counts. It needs no
    labels.

    Examples:
        >>> scores = nm.cues.NearestNeighbours().fit(predictions[:200]).score(predictions[200:])
    """

    head: str | None = None
    k: int = 10

    @property
    def _uses_classes(self) -> bool:
        return False

    def _fit(self, points: Array, codes: Array) -> Index:
        require_count("k", self.k)
        return Index.of(_unit(points))

    def _score(self, model: Index, points: Array, codes: Array) -> Array:
        return model.distance(_unit(points), self.k)


def _unit(points: Array) -> Array:
    unit = np.empty(points.shape, np.float32)
    for rows in chunks(*points.shape):
        part = points[rows].astype(np.float64)
        lengths = np.linalg.norm(part, axis=1, keepdims=True)
        unit[rows] = part / np.where(lengths > 0, lengths, 1)
    return unit
