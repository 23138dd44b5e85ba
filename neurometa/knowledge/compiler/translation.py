"""From conditions to one graph."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from neurometa.knowledge import expressions as x
from neurometa.knowledge.compiler import scans
from neurometa.knowledge.compiler.graphs import Graph, TooLargeError, Workspace, combine
from neurometa.knowledge.compiler.ordering import candidates
from neurometa.knowledge.layout import Layout
from neurometa.support.arrays import Array

MAX_CELLS = 2_000_000
"""The compile budget: nodes times classes, summed over the layers of any one graph."""
QUICK_CELLS = 30_000
# A foreign rule is compiled by asking it about every labelling.
_MAX_PYTHON_CALLS = 100_000
_MAX_Z3_CALLS = 1_000


def compile_conditions(
    conditions: Sequence[x.Expr], layout: Layout, max_cells: int = MAX_CELLS
) -> tuple[Graph, Workspace] | None:
    """The graph of all the conditions together, or None if no order keeps it within the budget."""
    orders = candidates(conditions, layout)
    for budget in sorted({min(QUICK_CELLS, max_cells), max_cells}):
        for order in orders:
            try:
                graph = _Translation(Workspace(order, layout.sizes, budget)).conjunction(conditions)
            except (TooLargeError, RecursionError):
                continue
            return graph, Workspace(order, layout.sizes, max_cells)
    return None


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
                return scans.one_of(expr, space)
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
