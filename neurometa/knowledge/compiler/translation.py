"""From conditions to one graph."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import TypeVar

import numpy as np

from neurometa.knowledge import algebra
from neurometa.knowledge import expressions as x
from neurometa.knowledge.accepts import Accepts
from neurometa.knowledge.compiler import paths, scans
from neurometa.knowledge.compiler.graphs import (
    Graph,
    TooLargeError,
    Workspace,
    combine,
    numbered,
    reduced,
)
from neurometa.knowledge.compiler.ordering import candidates
from neurometa.knowledge.layout import Layout
from neurometa.support.arrays import Array

MAX_CELLS = 2_000_000
"""The compile budget: nodes times classes, summed over the layers of any one graph.

Of a table or a taxonomy that every row must obey, only the edges that exist count.
"""
QUICK_CELLS = 30_000
# A foreign rule is compiled by asking it about every labelling.
_MAX_PYTHON_CALLS = 100_000
_MAX_Z3_CALLS = 1_000

Compiled = TypeVar("Compiled")


def compile_conditions(
    conditions: Sequence[x.Expr], layout: Layout, max_cells: int = MAX_CELLS
) -> tuple[Graph, Workspace] | None:
    """The graph of all the conditions together, or None if no order keeps it within the budget."""
    return _in_some_order(partial(_conjunction, conditions), conditions, layout, max_cells)


def compile_paths(
    conditions: Sequence[x.Expr], layout: Layout, max_cells: int = MAX_CELLS
) -> tuple[paths.Paths, Workspace] | None:
    """As `compile_conditions`, but only the valid paths, so that wide relations fit too."""
    wide = {
        each: relation
        for each in conditions
        if math.prod(layout.sizes[list(each.slots)].tolist()) > QUICK_CELLS
        and (relation := paths.relation_of(each, MAX_CELLS))
    }
    # A table takes no longer to compile than it took to read.
    max_cells += 2 * sum(relation.rows.size for relation in wide.values())

    def joined(space: Workspace) -> paths.Paths:
        parts = [paths.trie(relation, space) for relation in wide.values()]
        if len(wide) < len(conditions) or not wide:
            others = [each for each in conditions if each not in wide]
            parts.append(paths.paths_of(_conjunction(others, space)))
        return reduce(partial(paths.both, space=space), parts)

    return _in_some_order(joined, conditions, layout, max_cells)


def _in_some_order(
    build: Callable[[Workspace], Compiled],
    conditions: Sequence[x.Expr],
    layout: Layout,
    max_cells: int,
) -> tuple[Compiled, Workspace] | None:
    orders = candidates(conditions, layout)
    for budget in sorted({min(QUICK_CELLS, max_cells), max_cells}):
        for order in orders:
            try:
                compiled = build(Workspace(order, layout.sizes, budget))
            except (TooLargeError, RecursionError):
                continue
            return compiled, Workspace(order, layout.sizes, max_cells)
    return None


def _conjunction(conditions: Sequence[x.Expr], space: Workspace) -> Graph:
    return _Translation(space).conjunction(conditions)


def _run(automaton: Accepts, space: Workspace) -> Graph:
    """Its own moves, if it reads a slot at each step and the order is the workspace's."""
    slots: list[int] = []
    tables: list[Array] = []
    states = np.zeros(1, dtype=np.intp)
    for arg, moves in zip(automaton.args, automaton.moves, strict=True):
        if arg.is_constant:
            states = moves[states, arg.low]
            continue
        found = algebra.table_of(arg)
        if found is None or (slots and space.rank[found[0]] <= space.rank[slots[-1]]):
            raise TooLargeError
        space.admit(tables, len(states) * len(found[1]))
        states, table = numbered(moves[np.ix_(states, np.array(found[1]))])
        slots.append(found[0])
        tables.append(table)
    return reduced(slots, tables, automaton.is_final[states])


def compile_in_order(condition: x.Expr, sizes: Array) -> Graph:
    """The graph that reads the slots from first to last. May raise TooLargeError."""
    return _Translation(Workspace(range(len(sizes)), sizes, MAX_CELLS)).conjunction([condition])


class _Translation:
    def __init__(self, space: Workspace) -> None:
        self._space = space
        self._graphs: dict[x.Expr, Graph] = {}

    def conjunction(self, conditions: Sequence[x.Expr]) -> Graph:
        return self._fold(x.And((), 0, 1).apply, conditions)

    def _graph(self, expr: x.Expr) -> Graph:
        if expr not in self._graphs:
            self._graphs[expr] = self._translated(expr)
        return self._graphs[expr]

    def _translated(self, expr: x.Expr) -> Graph:
        space = self._space
        match expr:
            case x.Linear():
                return scans.linear(expr, space)
            case x.Remainder(args=(x.Linear() as total, divisor)):
                return scans.linear(total, space, divisor.low)
            case x.IsZero(args=(x.Linear() as total,)) | x.AtMostZero(args=(x.Linear() as total,)):
                return scans.linear_test(total, isinstance(expr, x.IsZero), space)
            case x.AllDifferent():
                return scans.all_different(expr, space)
            case x.OneOf():
                return paths.graph_of(paths.trie(paths.listed(expr), space), space)
            case Accepts():
                return _run(expr, space)
            case x.And() | x.Or() | x.Sum():
                return self._fold(expr.apply, expr.args)
            case x.Foreign(to_z3=to_z3):
                labellings = math.prod(arg.high + 1 for arg in expr.args)
                if labellings > (_MAX_PYTHON_CALLS if to_z3 is None else _MAX_Z3_CALLS):
                    raise TooLargeError
        return combine(expr.apply, [self._graph(arg) for arg in expr.args], space)

    def _fold(self, function: Callable[..., Array], exprs: Sequence[x.Expr]) -> Graph:
        """Join neighbours in a balanced tree, so that most products span few layers."""

        def reach(expr: x.Expr) -> tuple[int, int]:
            ranks = [self._space.rank[slot] for slot in expr.slots] or [-1]
            return max(ranks), min(ranks)

        def join(part: Sequence[x.Expr]) -> Graph:
            if len(part) == 1:
                return self._graph(part[0])
            half = len(part) // 2
            return combine(function, [join(part[:half]), join(part[half:])], self._space)

        return join(sorted(exprs, key=reach)) if exprs else Graph((), (), np.ones(1, dtype=bool))
