"""A layered decision diagram: each path from its root to its end is one valid labelling."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from neurometa.knowledge.compiler.graphs import Graph
from neurometa.knowledge.compiler.projection import live_nodes
from neurometa.knowledge.layout import Layout
from neurometa.support.arrays import Array

# Above this, whatever underflowed on the way is too small to show in a float64.
_SAFE_MASS = 1e-250


class Layer(NamedTuple):
    """The edges that decide one slot. Nodes are numbered within their layers."""

    slot: int
    source: Array
    code: Array
    target: Array
    width: int
    """The number of nodes that the edges lead to."""


class Diagram:
    """Its methods take the layout's (rows, columns) float64 weights, which are at most 0."""

    def __init__(self, graph: Graph, layout: Layout) -> None:
        self.slots = np.array(graph.slots, dtype=np.intp)
        self.is_empty = not live_nodes(graph)[0][0]
        self.layers = list(_layers(graph))
        sizes = layout.sizes[self.slots]
        self.columns = _joined(
            [layout.offsets[s] + np.arange(n) for s, n in zip(self.slots, sizes, strict=True)]
        )
        """The layout's columns that the diagram reads, layer by layer."""
        nodes = np.cumsum([0, 1, *(layer.width for layer in self.layers)])
        starts = np.cumsum([0, *sizes])
        self._source = _joined([layer.source + nodes[at] for at, layer in enumerate(self.layers)])
        self._target = _joined(
            [layer.target + nodes[at + 1] for at, layer in enumerate(self.layers)]
        )
        self._column = _joined([layer.code + starts[at] for at, layer in enumerate(self.layers)])
        # The edge −1, which marks no path, decodes to the code −1.
        self._code = _joined([*(layer.code for layer in self.layers), np.array([-1])])
        self._first = np.searchsorted(self._source, np.arange(nodes[-1] + 1))

    @property
    def edges(self) -> int:
        return len(self._target)

    def best(self, weights: Array) -> tuple[Array, Array]:
        """The codes of `slots` in each row's best labelling, and whether it has one."""
        from neurometa.knowledge import kernels

        paths = kernels.best_paths(
            self._first,
            self._source,
            self._target,
            self._column,
            self.columns,
            weights,
            len(self.slots),
        )
        return self._code[paths], self._found(paths)

    def k_best(self, weights: Array, k: int) -> tuple[Array, Array]:
        """As `best`, with an axis of length k after the rows."""
        from neurometa.knowledge import kernels

        paths = kernels.k_best_paths(
            self._first,
            self._source,
            self._target,
            self._column,
            self.columns,
            weights,
            len(self.slots),
            k,
        )
        return self._code[paths], self._found(paths) & (bool(self.layers) | (np.arange(k) == 0))

    def log_mass(self, weights: Array, probs: Array) -> Array:
        """The log of the total weight of all valid labellings. `probs` is `exp(weights)`."""
        from neurometa.knowledge import kernels

        if self.is_empty:
            return np.full(len(weights), -np.inf)
        mass = kernels.total_mass(self._first, self._target, self._column, self.columns, probs)
        result = np.log(np.maximum(mass, _SAFE_MASS))
        is_tiny = mass < _SAFE_MASS
        if is_tiny.any():
            result[is_tiny] = self._forward_backward(weights[is_tiny])[0]
        return np.asarray(result)

    def marginals(self, weights: Array) -> Array:
        """The posterior probability of each of `columns`. NaN in rows with no valid labelling."""
        totals, shares = self._forward_backward(weights)
        shares[np.isneginf(totals) | self.is_empty] = np.nan
        return shares

    def _forward_backward(self, weights: Array) -> tuple[Array, Array]:
        from neurometa.knowledge import kernels

        return kernels.forward_backward(
            self._first, self._target, self._column, self.columns, weights
        )

    def _found(self, paths: Array) -> Array:
        return paths[..., 0] >= 0 if self.layers else np.full(paths.shape[:-1], not self.is_empty)


def _layers(graph: Graph) -> Iterator[Layer]:
    """The graph without its dead ends."""
    alive = live_nodes(graph)
    for at, (slot, table) in enumerate(zip(graph.slots, graph.tables, strict=True)):
        node, code = np.nonzero(alive[at + 1][table])
        here, there = np.cumsum(alive[at]) - 1, np.cumsum(alive[at + 1]) - 1
        yield Layer(slot, here[node], code, there[table[node, code]], max(int(there[-1]) + 1, 1))


def _joined(arrays: list[Array]) -> Array:
    return np.concatenate([np.empty(0, dtype=np.int64), *arrays])
