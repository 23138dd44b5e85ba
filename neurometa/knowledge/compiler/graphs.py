"""Functions of slots as layered graphs, and the two operations that build all others."""

from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass

import numpy as np

from neurometa.support.arrays import Array

# What handling one layer costs at the least, in cells.
_LAYER_OVERHEAD = 500
_WORK_PER_CELL = 40


class TooLargeError(Exception):
    """A graph outgrew its budget."""


@dataclass(frozen=True, eq=False)
class Graph:
    """From node 0, class `c` of `slots[i]` leads from node `n` to `tables[i][n, c]`.

    The last node reached indexes `values`.
    """

    slots: tuple[int, ...]
    tables: tuple[Array, ...]
    values: Array

    @property
    def cells(self) -> int:
        return sum(table.size for table in self.tables)


class Workspace:
    """An order of the slots, a limit on the cells of one graph, and one on the work in all."""

    def __init__(self, order: Sequence[int], sizes: Array, max_cells: int) -> None:
        self.rank: Mapping[int, int] = {slot: at for at, slot in enumerate(order)}
        self.sizes, self.max_cells = sizes, max_cells
        self._cells = 0
        self._work_left = max(max_cells * _WORK_PER_CELL, 100_000 * _LAYER_OVERHEAD)

    def ordered(self, slots: Sequence[int] | frozenset[int]) -> list[int]:
        return sorted(slots, key=self.rank.__getitem__)

    def admit(self, made: Sized, cells: int) -> None:
        """Call this before making a graph's next layer, with those that it has."""
        self._cells = cells + (self._cells if len(made) else 0)
        self._work_left -= cells + _LAYER_OVERHEAD
        if self._work_left < 0 or self._cells > self.max_cells:
            raise TooLargeError


def combine(function: Callable[..., Array], graphs: Sequence[Graph], space: Workspace) -> Graph:
    """The graph of `function` applied to the graphs' values: their product, reduced."""
    layers = [dict(zip(graph.slots, graph.tables, strict=True)) for graph in graphs]
    slots = space.ordered(frozenset().union(*layers))
    states = [np.zeros(1, dtype=np.int64) for _ in graphs]
    tables: list[Array] = []
    for slot in slots:
        shape = len(states[0]), int(space.sizes[slot])
        space.admit(tables, shape[0] * shape[1])
        moved = [
            own[slot][at] if slot in own else at[:, None]
            for own, at in zip(layers, states, strict=True)
        ]
        radices = [int(each.max()) + 1 for each in moved]
        keys = np.zeros(shape, dtype=np.int64)
        for each, radix in zip(moved, radices, strict=True):
            keys = keys * radix + each
        distinct, table = numbered(keys)
        tables.append(table)
        for at in reversed(range(len(graphs))):
            distinct, states[at] = np.divmod(distinct, radices[at])
    values = function(*(graph.values[at] for graph, at in zip(graphs, states, strict=True)))
    return reduced(slots, tables, values)


def reduced(slots: Sequence[int], tables: Sequence[Array], values: Array) -> Graph:
    """Merge, from the bottom up, the nodes that stand for the same function."""
    values, merged = numbered(values)
    kept = []
    for table in reversed(tables):
        rows = np.ascontiguousarray(merged[table], dtype=np.int32)
        as_bytes = rows.view(np.dtype((np.void, rows[0].nbytes)))
        _, first, merged = np.unique(as_bytes.ravel(), return_index=True, return_inverse=True)
        kept.append(rows[first])
    return Graph(tuple(slots), tuple(reversed(kept)), values)


def live_nodes(graph: Graph) -> list[Array]:
    """For each layer and for the ends, the nodes from which a true end can be reached."""
    alive = [graph.values != 0]
    for table in reversed(graph.tables):
        alive.append(alive[-1][table].any(axis=1))
    return alive[::-1]


def numbered(keys: Array) -> tuple[Array, Array]:
    """The distinct keys, and the position of each key among them."""
    distinct, inverse = np.unique(keys.ravel(), return_inverse=True)
    return distinct, inverse.reshape(keys.shape)
