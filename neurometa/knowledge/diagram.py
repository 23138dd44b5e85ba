"""A layered decision diagram: each path from its root to its end is one valid labelling."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from neurometa.knowledge.compiler.graphs import Graph
from neurometa.knowledge.compiler.projection import live_nodes
from neurometa.knowledge.layout import Layout
from neurometa.support.arrays import Array

# Above this, whatever underflowed on the way is too small to show in a float64.
SAFE_MASS = 1e-250
TIE = 1e-11
"""Log-weights this close are equal: far above rounding error, and far below what matters."""


class Layer(NamedTuple):
    """The edges that decide one slot. Nodes are numbered within their layers."""

    slot: int
    source: Array
    code: Array
    target: Array
    width: int
    """The number of nodes that the edges lead to."""


class Diagram:
    """Its methods take the layout's (rows, columns) float64 weights: log-probabilities."""

    def __init__(self, graph: Graph, layout: Layout) -> None:
        self._lay_out(list(_layers(graph)), not live_nodes(graph)[0][0], layout)

    @classmethod
    def chained(cls, diagrams: Sequence["Diagram"], layout: Layout) -> "Diagram":
        """Diagrams that share no slot, end to end, so that one pass runs them all."""
        if len(diagrams) == 1:
            return diagrams[0]
        chain, is_empty = cls.__new__(cls), any(each.is_empty for each in diagrams)
        layers = [] if is_empty else [layer for each in diagrams for layer in each.layers]
        chain._lay_out(layers, is_empty, layout)
        return chain

    def _lay_out(self, layers: list[Layer], is_empty: bool, layout: Layout) -> None:
        self.layers, self.is_empty = layers, is_empty
        self.slots = np.array([layer.slot for layer in layers], dtype=np.intp)
        sizes = layout.sizes[self.slots]
        slots, codes = np.repeat(self.slots, sizes), _joined(map(np.arange, sizes))
        self.columns = layout.offsets[slots] + codes
        """The layout's columns that the diagram reads, layer by layer."""
        self._width = len(layout.owners)

        # With no slots and no path, the end is a node of its own that no edge reaches.
        widths = [layer.width for layer in layers] or [1] * is_empty
        nodes = self._layer_starts = np.cumsum([0, 1, *widths])
        starts = self.starts = np.cumsum([0, *sizes])
        """Where each layer's part of `columns` begins."""
        source = _joined(layer.source + nodes[at] for at, layer in enumerate(self.layers))
        target = _joined(layer.target + nodes[at + 1] for at, layer in enumerate(self.layers))
        read = _joined(layer.code + starts[at] for at, layer in enumerate(self.layers))
        order = np.argsort(target, kind="stable")
        self._arrays = (
            np.stack([source[order], read[order]]).astype(np.uint32),
            np.searchsorted(target[order], np.arange(nodes[-1] + 1)),
            np.stack([self.columns, slots, codes], axis=1),
        )

    def best(self, weights: Array, own: Array) -> tuple[Array, Array]:
        """The codes of `slots` in each row's best labelling, and whether it has one.

        A tie goes to the labelling that keeps most of the assignment `own`, and then to the first.
        """
        assignment = own.astype(np.int32)
        totals = kernels().best_and_mass(*self._arrays, weights, True, assignment, TIE)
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
        totals: Array = kernels().best_and_mass(*self._arrays, probs, False, assignment, TIE)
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

        return condition(*self._arrays, self._layer_starts, probs)

    def _totals(self, weights: Array, in_logs: bool) -> Array:
        no_rows = np.empty((0, self._width), dtype=np.int32)
        return np.asarray(kernels().best_and_mass(*self._arrays, weights, in_logs, no_rows, TIE))


@cache
def kernels() -> Any:
    """numba takes longer to import than all the rest, so it waits until a diagram is run."""
    return import_module("neurometa.knowledge.kernels")


def _layers(graph: Graph) -> Iterator[Layer]:
    """The graph without its dead ends."""
    alive = live_nodes(graph)
    for at, (slot, table) in enumerate(zip(graph.slots, graph.tables, strict=True)):
        node, code = np.nonzero(alive[at + 1][table])
        here, there = np.cumsum(alive[at]) - 1, np.cumsum(alive[at + 1]) - 1
        yield Layer(slot, here[node], code, there[table[node, code]], max(int(there[-1]) + 1, 1))


def _joined(arrays: Iterable[Array]) -> Array:
    return np.concatenate([np.empty(0, dtype=np.int64), *arrays])
