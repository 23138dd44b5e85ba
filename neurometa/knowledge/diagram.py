"""A layered decision diagram: each path from its root to its end is one valid labelling."""

from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from importlib import import_module
from itertools import pairwise
from typing import Any

import numpy as np

from neurometa.knowledge.compiler.paths import Layer, Paths
from neurometa.knowledge.layout import Layout
from neurometa.support.arrays import Array

# Above this, whatever underflowed on the way is too small to show in a float64.
SAFE_MASS = 1e-250
TIE = 1e-11
"""Log-weights this close are equal: far above rounding error, and far below what matters."""


class Diagram:
    """Its methods take the layout's (rows, columns) float64 weights: log-probabilities."""

    def __init__(self, paths: Paths, layout: Layout) -> None:
        layers, is_empty = self.layers, self.is_empty = paths
        self.slots = np.array([layer.slot for layer in layers], dtype=np.intp)
        sizes = self._sizes = layout.sizes[self.slots]
        slots, codes = np.repeat(self.slots, sizes), _joined(map(np.arange, sizes))
        self.columns = layout.offsets[slots] + codes
        """The layout's columns that the diagram reads, layer by layer."""
        self.starts = np.cumsum([0, *sizes])
        """Where each layer's part of `columns` begins."""
        self._reads = np.stack([self.columns, slots, codes], axis=1)
        self._no_rows = np.empty((0, len(layout.owners)), dtype=np.int32)
        # With no slots and no path, the end is a node of its own that no edge reaches.
        widths = [layer.width for layer in layers] or [1] * is_empty
        self._layer_starts = np.cumsum([0, 1, *widths])

    @classmethod
    def chained(cls, diagrams: Sequence["Diagram"], layout: Layout) -> "Diagram":
        """Diagrams that share no slot, end to end, so that one pass runs them all."""
        if len(diagrams) == 1:
            return diagrams[0]
        is_empty = any(each.is_empty for each in diagrams)
        layers = [] if is_empty else [layer for each in diagrams for layer in each.layers]
        return cls(Paths(layers, is_empty), layout)

    def best(self, weights: Array, own: Array) -> tuple[Array, Array]:
        """The codes of `slots` in each row's best labelling, and whether it has one.

        A tie goes to the labelling that keeps most of the assignment `own`, and then to the first.
        """
        assignment = own.astype(np.int32)
        totals = kernels().best_and_mass(*self._pooled, weights, True, assignment, TIE)
        return assignment[:, self.slots], totals[0] > -np.inf

    def k_best(self, weights: Array, own: Array, k: int) -> tuple[Array, Array]:
        """As `best`, with an axis of length k after the rows."""
        assignments = np.repeat(own.astype(np.int32)[:, None], k, axis=1)
        totals = kernels().k_best(*self._arrays, weights, assignments, TIE)
        return assignments[..., self.slots], totals > -np.inf

    def has_path(self, weights: Array) -> Array:
        """Whether each row has a valid labelling that its weights allow."""
        return np.asarray(self._totals(weights, in_logs=True)[0] > -np.inf)

    def repair(self, probs: Array, assignment: Array) -> Array:
        """From plain probabilities, write each row's best labelling into an int32 assignment.

        Returns its probability and that of all valid labellings. Trust neither below `SAFE_MASS`.
        """
        totals: Array = kernels().best_and_mass(*self._pooled, probs, False, assignment, TIE)
        return totals

    def log_mass(self, weights: Array, probs: Array) -> Array:
        """The log of the total weight of all valid labellings. `probs` is `exp(weights)`."""
        mass = self._totals(probs, in_logs=False)[1]
        result = np.log(np.maximum(mass, SAFE_MASS))
        is_tiny = mass < SAFE_MASS
        if is_tiny.any():
            result[is_tiny] = kernels().forward_backward(*self._arrays, weights[is_tiny])[0]
        return np.asarray(result)

    def marginals(self, weights: Array) -> Array:
        """The posterior probability of each of `columns`. NaN in rows with no valid labelling."""
        from neurometa.knowledge.softmax import exponentials

        shares = exponentials(weights)
        totals = self.condition(shares)
        shares = shares[:, self.columns]
        if (is_unsafe := np.isnan(totals)).any():
            in_logs = kernels().forward_backward(*self._arrays, weights[is_unsafe])
            totals[is_unsafe], shares[is_unsafe] = in_logs
        shares[np.isneginf(totals)] = np.nan
        return shares

    def condition(self, probs: Array) -> Array:
        """Turn the plain probabilities of `columns` into posteriors in place.

        Returns the log of each row's valid mass, which is NaN if the row needs logarithms.
        """
        from neurometa.knowledge.posterior import condition

        edges, first, _, pools, members = self._pooled
        return condition(edges, first, pools, members, self._layer_starts, probs)

    def _totals(self, weights: Array, in_logs: bool) -> Array:
        totals: Array = kernels().best_and_mass(*self._pooled, weights, in_logs, self._no_rows, TIE)
        return totals

    @cached_property
    def _arrays(self) -> tuple[Array, ...]:
        """The `edges`, `first` and `reads` of the kernels, with a read for each class."""
        return *self._wiring(np.arange(len(self.columns))), self._reads

    @cached_property
    def _pooled(self) -> tuple[Array, ...]:
        """With a read for each set of classes that act alike, and then `pools` and `members`.

        So 10,000 species under 100 families cost 200 edges, and `[A-Z]` costs one.
        """
        leaders = _joined(map(_leaders, self.layers, self._sizes, self.starts))
        order = np.argsort(leaders, kind="stable")
        kept, pools = np.unique(leaders[order], return_index=True)
        members = self.columns[order].astype(np.uint32)
        return *self._wiring(kept), self._reads[kept], np.append(pools, len(order)), members

    def _wiring(self, kept: Array) -> tuple[Array, Array]:
        """The edges that read the `kept` positions of `columns`, and each node's first."""
        nodes, layers = self._layer_starts, list(enumerate(self.layers))
        numbers = np.full(len(self.columns), -1)
        numbers[kept] = np.arange(len(kept))
        source = _joined(layer.source + nodes[at] for at, layer in layers)
        target = _joined(layer.target + nodes[at + 1] for at, layer in layers)
        read = numbers[_joined(layer.code + self.starts[at] for at, layer in layers)]
        order = np.flatnonzero(read >= 0)
        order = order[np.argsort(target[order], kind="stable")]
        edges = np.stack([source[order], read[order]]).astype(np.uint32)
        return edges, np.searchsorted(target[order], np.arange(nodes[-1] + 1))


@cache
def kernels() -> Any:
    """numba takes longer to import than all the rest, so it waits until a diagram is run."""
    return import_module("neurometa.knowledge.kernels")


def _leaders(layer: Layer, classes: int, start: int) -> Array:
    """For each class, `start` plus the first class that leads from each node to where it does."""
    order = np.lexsort((layer.source, layer.code))
    moves = (layer.source.astype(np.int64) * layer.width + layer.target)[order].tobytes()
    spans = pairwise((8 * np.searchsorted(layer.code[order], np.arange(classes + 1))).tolist())
    seen: dict[bytes, int] = {}
    return np.array([seen.setdefault(moves[a:b], at) for at, (a, b) in enumerate(spans, start)])


def _joined(arrays: Iterable[Array]) -> Array:
    return np.concatenate([np.empty(0, dtype=np.int64), *arrays])
