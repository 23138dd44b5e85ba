"""Taking slots out of a graph, so that each labelling of the others is one path."""

from collections.abc import Collection

import numpy as np

from neurometa.knowledge.compiler.graphs import Graph, Workspace, numbered, reduced
from neurometa.support.arrays import Array


def project(graph: Graph, slots: Collection[int], space: Workspace, unique: bool = False) -> Graph:
    """True where some values of `slots` make the graph true, or with `unique`, just one.

    A new node is a set of old ones, each with the number of ways to reach it: 1, or 2 for more.
    """
    if not set(slots) & set(graph.slots):
        return graph
    alive = live_nodes(graph)
    owners, nodes, ways = np.zeros(1, np.int64), np.zeros(1, np.int64), np.ones(1, np.int64)
    width, kept = 1, []
    tables: list[Array] = []
    for slot, table, is_alive in zip(graph.slots, graph.tables, alive[1:], strict=True):
        size = table.shape[1]
        space.admit(tables, max(len(nodes), width) * size)
        member, code = np.nonzero(is_alive[table[nodes]])
        groups = owners[member] if slot in slots else owners[member] * size + code
        keys, merged = numbered(groups * len(is_alive) + table[nodes[member], code])
        ways = np.minimum(np.bincount(merged, ways[member]), 2 if unique else 1).astype(np.int64)
        owners, nodes = np.divmod(keys, len(is_alive))
        if slot not in slots:
            moves, owners, is_first = _distinct_sets(owners, 2 * nodes + ways, width * size)
            nodes, ways = nodes[is_first], ways[is_first]
            tables.append(moves.reshape(width, size))
            kept.append(slot)
            width = int(moves.max()) + 1
    totals = np.bincount(owners, ways * graph.values[nodes], minlength=width)
    return reduced(kept, tables, totals == 1 if unique else totals > 0)


def live_nodes(graph: Graph) -> list[Array]:
    """For each layer and for the ends, the nodes from which a true end can be reached."""
    alive = [graph.values != 0]
    for table in reversed(graph.tables):
        alive.append(alive[-1][table].any(axis=1))
    return alive[::-1]


def _distinct_sets(groups: Array, members: Array, count: int) -> tuple[Array, Array, Array]:
    """Number the distinct sets among `count` groups of sorted members.

    Returns each group's number, and of the members of each set's first group, owners and mask.
    """
    bounds = np.searchsorted(groups, np.arange(count + 1)) * members.itemsize
    packed = members.tobytes()
    numbers: dict[bytes, int] = {}
    spans = zip(bounds.tolist(), bounds[1:].tolist(), strict=False)
    moves = np.array([numbers.setdefault(packed[a:b], len(numbers)) for a, b in spans])
    is_first = np.isin(groups, np.unique(moves, return_index=True)[1])
    return moves, moves[groups[is_first]], is_first
