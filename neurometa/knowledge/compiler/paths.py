"""Conditions as layered graphs that hold only the edges on valid paths.

A `Graph` has a cell for each node and class. A table or a taxonomy over wide heads would leave
nearly all of those empty, so it is compiled here, in time and memory that grow with its rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neurometa.knowledge import expressions as x
from neurometa.knowledge.compiler.graphs import Graph, Workspace, live_nodes, numbered
from neurometa.support.arrays import Array


class Layer(NamedTuple):
    """The edges that decide one slot, by source and code. Nodes are numbered within layers."""

    slot: int
    source: Array
    code: Array
    target: Array
    width: int
    """The number of nodes that the edges lead to."""


class Paths(NamedTuple):
    """Each path from node 0 before the first layer to node 0 after the last is valid."""

    layers: list[Layer]
    is_empty: bool


class Relation(NamedTuple):
    """That the codes of `slots` are one of the `rows`."""

    slots: list[int]
    rows: Array


def listed(table: x.OneOf) -> Relation:
    return Relation([min(arg.slots) for arg in table.args], table.rows)


def relation_of(condition: x.Expr, most_rows: int) -> Relation | None:
    """The condition as a list of rows, if it is a table or an equation between two slots."""
    match condition:
        case x.OneOf():
            return listed(condition)
        case x.IsZero(args=(x.Linear(terms=terms) as total,)) if len(terms) == 2:
            left, right = (np.array(values, total.dtype) for values in terms.values())
            order = np.argsort(right, kind="stable")
            starts, counts = _runs(right[order], -total.constant - left)
            if counts.sum() <= most_rows:
                codes, places = _spread(starts, counts)
                return Relation(list(terms), np.column_stack([codes, order[places]]))
    return None


def trie(relation: Relation, space: Workspace) -> Paths:
    """The paths of a relation's rows."""
    layers = prefix_tree(relation, space)
    return trimmed(layers, np.ones(layers[-1].width, dtype=bool))


def prefix_tree(relation: Relation, space: Workspace) -> list[Layer]:
    """A node for each distinct beginning of a row."""
    columns = dict(zip(relation.slots, relation.rows.T, strict=True))
    prefixes = np.zeros(len(relation.rows), dtype=np.int64)
    layers: list[Layer] = []
    for slot in space.ordered(relation.slots):
        size = int(space.sizes[slot])
        distinct, prefixes = numbered(prefixes * size + columns[slot])
        space.admit(layers, width := len(distinct))
        layers.append(Layer(slot, *np.divmod(distinct, size), np.arange(width), width))
    return layers


def dense_cells(layers: Sequence[Layer], sizes: Array) -> int:
    """The size of the layers as a `Graph`."""
    widths = [1, *(layer.width + 1 for layer in layers)]
    return sum(width * int(sizes[each.slot]) for width, each in zip(widths, layers, strict=False))


def paths_of(graph: Graph) -> Paths:
    """The graph of a condition without its dead ends."""
    alive, layers = live_nodes(graph), []
    for at, (slot, table) in enumerate(zip(graph.slots, graph.tables, strict=True)):
        node, code = np.nonzero(alive[at + 1][table])
        here, there = np.cumsum(alive[at]) - 1, np.cumsum(alive[at + 1]) - 1
        width = max(int(there[-1]) + 1, 1)
        layers.append(Layer(slot, here[node], code, there[table[node, code]], width))
    return Paths(layers, not alive[0][0])


def graph_of(paths: Paths, space: Workspace) -> Graph:
    """The paths with every missing edge filled in. It leads to the last node of its layer."""
    tables: list[Array] = []
    nodes = 1
    for layer in paths.layers:
        size = int(space.sizes[layer.slot])
        space.admit(tables, nodes * size)
        tables.append(np.full((nodes, size), layer.width, dtype=np.int32))
        tables[-1][layer.source, layer.code] = layer.target
        nodes = layer.width + 1
    slots = tuple(layer.slot for layer in paths.layers)
    return Graph(slots, tuple(tables), np.array([not paths.is_empty, False]))


def both(first: Paths, second: Paths, space: Workspace) -> Paths:
    """The labellings that are valid in each."""
    sides = [{layer.slot: layer for layer in each.layers} for each in (first, second)]
    states = [np.zeros(int(not (first.is_empty or second.is_empty)), dtype=np.int64)] * 2
    layers: list[Layer] = []
    for slot in space.ordered([*{*sides[0], *sides[1]}]):
        runs = {
            at: _runs(side[slot].source, states[at])
            for at, side in enumerate(sides)
            if slot in side
        }
        # Follow the side with fewer edges, and look each up on the other.
        lead = min(runs, key=lambda at: runs[at][1].sum())
        space.admit(layers, int(runs[lead][1].sum()))
        source, edge = _spread(*runs[lead])
        code, moved = sides[lead][slot].code[edge], [each[source] for each in states]
        moved[lead] = sides[lead][slot].target[edge]
        if len(runs) == 2:
            other, size = sides[1 - lead][slot], int(space.sizes[slot])
            edge, counts = _runs(other.source * size + other.code, moved[1 - lead] * size + code)
            source, code, edge, moved[lead] = (
                each[counts > 0] for each in (source, code, edge, moved[lead])
            )
            moved[1 - lead] = other.target[edge]
        radix = int(moved[1].max(initial=0)) + 1
        pairs, target = numbered(moved[0] * radix + moved[1])
        layers.append(Layer(slot, source, code, target, len(pairs)))
        states = list(np.divmod(pairs, radix))
    return trimmed(layers, np.ones(len(states[0]), dtype=bool))


def trimmed(layers: Sequence[Layer], is_end: Array) -> Paths:
    """The paths to the marked last nodes, with the nodes that have the same future merged."""
    merged, width, kept = np.where(is_end, 0, -1), 1, []
    for at, layer in reversed(list(enumerate(layers))):
        is_live = merged[layer.target] >= 0
        source, code = layer.source[is_live], layer.code[is_live]
        target = merged[layer.target[is_live]]
        nodes, groups = numbered(source)
        numbers, is_first = distinct_sets(groups, code * width + target, len(nodes))
        source, code, target = (each[is_first] for each in (numbers[groups], code, target))
        kept.append(Layer(layer.slot, source, code, target, width))
        merged = np.full(layers[at - 1].width if at else 1, -1)
        merged[nodes], width = numbers, int(numbers.max(initial=0)) + 1
    return Paths(kept[::-1], not (merged >= 0).any())


def leaving(layer: Layer, nodes: Array, space: Workspace, made: Sequence[Layer]) -> list[Array]:
    """The edges out of some nodes, for the layer that follows those `made`: whose, and which."""
    starts, counts = _runs(layer.source, nodes)
    space.admit(made, int(counts.sum()))
    return list(_spread(starts, counts))


def distinct_sets(groups: Array, members: Array, count: int) -> tuple[Array, Array]:
    """Number the distinct sets among `count` groups of sorted members, in order of appearance.

    Returns each group's number, and which members belong to the first group of their set.
    """
    bounds = np.searchsorted(groups, np.arange(count + 1)) * members.itemsize
    packed = members.tobytes()
    seen: dict[bytes, int] = {}
    spans = zip(bounds.tolist(), bounds[1:].tolist(), strict=False)
    numbers = np.array([seen.setdefault(packed[a:b], len(seen)) for a, b in spans], dtype=np.int64)
    return numbers, np.isin(groups, np.unique(numbers, return_index=True)[1])


def _runs(ordered: Array, keys: Array) -> tuple[Array, Array]:
    """Where each key starts in a sorted array, and how often it occurs."""
    starts = np.searchsorted(ordered, keys)
    return starts, np.searchsorted(ordered, keys, side="right") - starts


def _spread(starts: Array, counts: Array) -> tuple[Array, Array]:
    """For each position in the runs: its run, and the position."""
    runs = np.repeat(np.arange(len(counts)), counts)
    return runs, np.arange(len(runs)) + (starts - np.cumsum(counts) + counts)[runs]
