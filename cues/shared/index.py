"""Exact nearest-neighbour search in bounded memory."""

import math
from dataclasses import dataclass

import numpy as np

from neurometa.support.arrays import Array, chunks

# Pairs compared at once: 32 MB, and enough rows for the matrix product to run at full speed.
_PAIRS = 1 << 23


@dataclass(frozen=True, eq=False)
class Index:
    """Points r, centred and stored as (r, −|r|²/2): the product with (q, 1) grows as q nears r."""

    centre: Array
    lifted: Array

    @classmethod
    def of(cls, points: Array) -> "Index":
        centre = points.mean(axis=0, dtype=np.float64)
        lifted = np.empty((len(points), len(centre) + 1), np.float32)
        for rows in chunks(*points.shape):
            lifted[rows, :-1] = centred = points[rows] - centre
            lifted[rows, -1] = -np.einsum("nd,nd->n", centred, centred) / 2
        return cls(centre, lifted)

    def distance(self, queries: Array, k: int = 1, among: slice = slice(None)) -> Array:
        """To the k-th nearest point, or the farthest if there are fewer. Infinite with none."""
        points = self.lifted[among]
        result = np.full(len(queries), np.inf)
        for rows in chunks(len(queries) if len(points) else 0, sum(points.shape), _PAIRS):
            lifted = np.ones((rows.stop - rows.start, points.shape[1]), np.float32)
            lifted[:, :-1] = queries[rows] - self.centre
            found = _kth_largest(lifted @ points.T, min(k, len(points)))
            # The product only picks the neighbour: it is too coarse to measure short distances.
            offsets = np.subtract(lifted[:, :-1], points[found, :-1], dtype=np.float64)
            result[rows] = np.linalg.norm(offsets, axis=1)
        return result


def _kth_largest(values: Array, k: int) -> Array:
    """The column of each row's k-th largest value."""
    if k == 1:
        return np.asarray(values.argmax(axis=1))
    rows, columns = values.shape
    depth = math.isqrt(columns // (4 * k))
    if depth < 2:
        return np.argpartition(values, -k, axis=1)[:, -k]
    # The k largest lie in the k groups with the largest maxima, which are much cheaper to find.
    groups = columns // depth
    maxima = values[:, : depth * groups].reshape(rows, depth, groups).max(axis=1)
    best = np.argpartition(maxima, -k, axis=1)[:, -k:]
    members = (best[:, :, None] + groups * np.arange(depth)).reshape(rows, -1)
    ungrouped = np.tile(np.arange(depth * groups, columns), (rows, 1))
    members = np.hstack([members, ungrouped])
    place = np.argpartition(np.take_along_axis(values, members, 1), -k, axis=1)[:, -k]
    return np.asarray(members[np.arange(rows), place])
