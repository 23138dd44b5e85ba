"""A class hierarchy: a directed acyclic graph of node ids."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np

from neurometa.errors import InputError, LimitError, suggest
from neurometa.knowledge.heads import ClassValue
from neurometa.support.arrays import Array, to_numpy
from neurometa.support.delimited import read_table
from neurometa.support.spelling import plain_value, whole

MAX_ANCESTORS = 10_000_000
"""Over all nodes, since each keeps the set of its own."""


class Hierarchy:
    """Which classes are kinds of which. A node may have several parents.

    The source is a CSV file with the columns `child` and `parent`, (child, parent) pairs, a
    mapping from child to parent or parents, or a networkx DiGraph whose edges run from parent to
    child.

    Examples:
        >>> nm.Hierarchy({"beagle": "dog", "dog": "animal"}).is_a("beagle", "animal")
        True
    """

    def __init__(self, source: Any) -> None:
        self.edges: tuple[tuple[ClassValue, ClassValue], ...] = tuple(dict.fromkeys(_edges(source)))
        if not self.edges:
            raise InputError("The hierarchy has no edges.")
        self._ancestors = _ancestors(self.graph)
        self._by_text = {str(node): node for node in self._ancestors}

    @cached_property
    def graph(self) -> Any:
        """A frozen networkx DiGraph, with edges from parent to child."""
        import networkx as nx

        return nx.freeze(nx.DiGraph((parent, child) for child, parent in self.edges))

    def __contains__(self, value: object) -> bool:
        return str(value) in self._by_text

    def node(self, value: object) -> ClassValue:
        """The node for a class value. A file's "7" is the node for the class 7."""
        if value not in self:
            raise InputError(f"{value!r} is not in the hierarchy. {suggest(value, self._by_text)}")
        return self._by_text[str(value)]

    def ancestors(self, value: object) -> frozenset[ClassValue]:
        """The node itself and everything above it."""
        return self._ancestors[self.node(value)]

    def is_a(self, child: object, ancestor: object) -> bool:
        return self.node(ancestor) in self.ancestors(child)

    @cached_property
    def leaves(self) -> frozenset[ClassValue]:
        """The nodes with nothing below them."""
        return frozenset(self._ancestors.keys() - {parent for _, parent in self.edges})

    def size(self, value: object) -> int:
        """The number of leaves at or below a node. One reached by two paths counts once."""
        return self._sizes[self.node(value)]

    def information(self, value: object) -> float:
        """How much a node says: 1 at a leaf, 0 above all leaves, logarithmic in `size` between."""
        return 1 - math.log(self.size(value), max(len(self.leaves), 2))

    def lineage(self, value: object) -> tuple[ClassValue, ...]:
        """The node and everything above it, most specific first: fewest leaves, then deepest."""
        return tuple(sorted(self.ancestors(value), key=self._breadth))

    def path(self, value: object) -> tuple[ClassValue, ...]:
        """From a root down to the node, by the most specific parent wherever there are several."""
        nodes = [self.node(value)]
        while parents := list(self.graph.predecessors(nodes[-1])):
            nodes.append(min(parents, key=self._breadth))
        return tuple(reversed(nodes))

    def levels(self, labels: Any) -> Array:
        """Each label's `path` on a new last axis, so that `[..., 0]` holds the roots.

        A label above the deepest level repeats to the end.
        """
        array = to_numpy(labels, "the labels")
        values = array.ravel().tolist()
        paths = {value: self.path(value) for value in set(values)}
        padded = {
            value: path + path[-1:] * (self._levels - len(path)) for value, path in paths.items()
        }
        table = np.array([padded[value] for value in values], dtype=object)
        return table.reshape(*array.shape, self._levels)

    @cached_property
    def _sizes(self) -> Counter[ClassValue]:
        return Counter(node for leaf in self.leaves for node in self._ancestors[leaf])

    @cached_property
    def _levels(self) -> int:
        return max(len(self.path(node)) for node in self._ancestors)

    def _breadth(self, node: ClassValue) -> tuple[int, int, str]:
        return self._sizes[node], -len(self._ancestors[node]), str(node)

    def __reduce__(self) -> tuple[Any, ...]:
        return Hierarchy, (self.edges,)

    def __repr__(self) -> str:
        return f"Hierarchy({len(self._ancestors):,} nodes, {len(self.edges):,} edges)"


def _edges(source: Any) -> Iterable[tuple[ClassValue, ClassValue]]:
    if isinstance(source, Hierarchy):
        return source.edges
    if isinstance(source, str | PathLike):
        return _read_edges(source)
    if hasattr(source, "is_directed"):
        if not source.is_directed():
            raise InputError("A hierarchy must be a DiGraph, with edges from parent to child.")
        source = [(child, parent) for parent, child in source.edges()]
    elif isinstance(source, Mapping):
        source = [
            (child, parent)
            for child, parents in source.items()
            for parent in (parents if isinstance(parents, list | tuple) else [parents])
        ]
    elif not isinstance(source, Iterable):
        raise InputError("A hierarchy is a file, (child, parent) pairs, a mapping or a DiGraph.")
    return [_edge(pair) for pair in source]


def _edge(pair: Any) -> tuple[ClassValue, ClassValue]:
    nodes = pair if isinstance(pair, Iterable) and not isinstance(pair, str) else []
    plain = list(map(plain_value, nodes))
    if len(plain) != 2 or not all(isinstance(node, int | str) for node in plain):
        raise InputError(f"{pair!r} in the hierarchy is not a (child, parent) pair of ids.")
    return plain[0], plain[1]


def _read_edges(path: str | PathLike[str]) -> list[tuple[str, str]]:
    header, rows = read_table(path, expected=("child", "parent"))
    names = [name.casefold() for name in header]
    if not {"child", "parent"} <= set(names):
        raise InputError(f"{path} needs the columns `child` and `parent`, but has {list(header)}.")
    edges = [(row[names.index("child")], row[names.index("parent")]) for row in rows]
    for child, parent in edges:
        if not child:
            raise InputError(f"{path} has a row with the parent {parent!r} and no child.")
    # A root is often listed with an empty parent.
    edges = [(child, parent) for child, parent in edges if parent]
    # That gap makes pandas write the parent 7 as 7.0. Among "1.0" and "1.1", those are names.
    if all(whole(node) is not None for edge in edges for node in edge):
        return [(str(whole(child)), str(whole(parent))) for child, parent in edges]
    return edges


def _ancestors(graph: Any) -> dict[ClassValue, frozenset[ClassValue]]:
    import networkx as nx

    if not nx.is_directed_acyclic_graph(graph):
        cycle = [parent for parent, _ in nx.find_cycle(graph)]
        raise InputError(f"The hierarchy has a cycle: {' → '.join(map(str, [*cycle, cycle[0]]))}.")
    above: dict[ClassValue, frozenset[ClassValue]] = {}
    total = 0
    for node in nx.topological_sort(graph):
        above[node] = frozenset([node]).union(*(above[p] for p in graph.predecessors(node)))
        if (total := total + len(above[node])) > MAX_ANCESTORS:
            raise LimitError(
                f"The hierarchy has more than the limit of {MAX_ANCESTORS:,} pairs of a node and "
                f"an ancestor: {node!r} alone has {len(above[node]) - 1:,} ancestors."
            )
    return above
