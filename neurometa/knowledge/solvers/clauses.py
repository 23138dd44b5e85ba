"""Conditions as clauses over one boolean per class, for a SAT solver or an integer program.

Class `c` of slot `s` is the variable `first[s] + c`. Variables count from 1, and −v is "not v".
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from neurometa.knowledge import algebra
from neurometa.knowledge import expressions as x
from neurometa.knowledge.compiler.graphs import Graph, TooLargeError, Workspace, live_nodes
from neurometa.knowledge.compiler.paths import Paths, listed, trie
from neurometa.knowledge.compiler.translation import MAX_CELLS, compile_conditions
from neurometa.knowledge.layout import Layout

_MAX_CELLS = 30_000
_MAX_PAIRS = 1_000_000
# Beyond this, a floating-point solver's tolerances could hide a difference of 1.
_MAX_COEFFICIENT = 100_000


@dataclass(frozen=True)
class LinearRow:
    """`total`, less any multiple of `modulus` if there is one, lies between `low` and `high`."""

    total: x.Linear
    low: float
    high: float
    modulus: int | None = None


class Clauses:
    """`left_out` holds the conditions that would take too many clauses, or are foreign.

    With `keep_linear`, sums go to `rows` as they are.
    """

    def __init__(
        self, conditions: Sequence[x.Expr], slots: Sequence[int], layout: Layout, keep_linear: bool
    ) -> None:
        self._layout = layout
        self.first: dict[int, int] = {}
        self.variables = 0
        self.clauses: list[list[int]] = []
        self.exactly_one: list[list[int]] = []
        self.at_most_one: list[list[int]] = []
        self.rows: list[LinearRow] = []
        self.left_out: list[x.Expr] = []
        self._literals: dict[tuple[x.Expr, bool], int] = {}
        for slot in slots:
            self.first[slot] = self.variables + 1
            self.exactly_one.append([self._fresh() for _ in range(layout.sizes[slot])])
        for condition in conditions:
            if keep_linear and (row := _linear_row(condition)):
                self.rows.append(row)
                continue
            try:
                self._require(condition)
            except (TooLargeError, RecursionError):
                self.left_out.append(condition)

    def _require(self, condition: x.Expr) -> None:
        if isinstance(condition, x.AllDifferent):
            self._all_different(condition)
        elif any(isinstance(node, x.Foreign) for node in condition.nodes):
            raise TooLargeError
        elif (
            len(condition.slots) == 2
            and self._layout.sizes[list(condition.slots)].prod() <= _MAX_PAIRS
        ):
            self._supports(condition)
        elif isinstance(condition, x.Or):
            self.clauses.append([lit for arg in condition.args for lit in self._any_of(arg, True)])
        else:
            self.clauses.append(self._any_of(condition, True))

    def _takers(self, condition: x.AllDifferent) -> list[list[int]]:
        """For each value, the variables that would take it."""
        takers = defaultdict(list)
        for slot, values in (found for arg in condition.args if (found := algebra.table_of(arg))):
            for code, value in enumerate(values):
                takers[value].append(self.first[slot] + code)
        return list(takers.values())

    def _all_different(self, condition: x.AllDifferent) -> None:
        takers = self._takers(condition)
        # With as many values as slots each value is taken, and saying so propagates far better.
        is_permutation = len(takers) == len(condition.args)
        (self.exactly_one if is_permutation else self.at_most_one).extend(takers)

    def _supports(self, condition: x.Expr) -> None:
        """For each class of either slot, the classes of the other that go with it."""
        slots = sorted(condition.slots)
        shape = tuple(self._layout.sizes[slots])
        pairs = np.zeros((shape[0] * shape[1], slots[1] + 1), dtype=np.int32)
        pairs[:, slots] = np.indices(shape).reshape(2, -1).T
        allowed = condition.evaluate(pairs).reshape(shape) != 0
        for (slot, other), table in [(slots, allowed), (slots[::-1], allowed.T)]:
            for code in np.flatnonzero(~table.all(axis=1)).tolist():
                partners = self.first[other] + np.flatnonzero(table[code])
                self.clauses.append([-(self.first[slot] + code), *partners.tolist()])

    def _any_of(self, condition: x.Expr, wanted: bool) -> list[int]:
        """Literals any of which makes the condition come out as wanted."""
        if condition.is_constant:
            return [self._fresh()] if bool(condition.low) == wanted else []
        if found := algebra.table_of(condition):
            return [self.first[found[0]] + c for c, v in enumerate(found[1]) if bool(v) == wanted]
        if isinstance(condition, x.IsZero) and condition.args[0].is_condition:
            return self._any_of(condition.args[0], not wanted)
        if (condition, wanted) not in self._literals:
            self._literals[condition, wanted] = self._implying(condition, wanted)
        return [self._literals[condition, wanted]]

    def _implying(self, condition: x.Expr, wanted: bool) -> int:
        if isinstance(condition, x.And | x.Or):
            parts = [self._any_of(arg, wanted) for arg in condition.args]
            if isinstance(condition, x.Or) == wanted:
                parts = [[literal for part in parts for literal in part]]
        elif isinstance(condition, x.AllDifferent) and wanted:
            parts = [[-a, -b] for each in self._takers(condition) for a, b in combinations(each, 2)]
        elif isinstance(condition, x.AllDifferent):
            parts = [[self._two_of(each) for each in self._takers(condition)]]
        elif isinstance(condition, x.If):
            test, then, otherwise = condition.args
            parts = [
                self._any_of(test, False) + self._any_of(then, wanted),
                self._any_of(test, True) + self._any_of(otherwise, wanted),
            ]
        else:
            compiled = compile_conditions([condition], self._layout, _MAX_CELLS)
            if compiled is None and isinstance(condition, x.OneOf) and wanted:
                rows = listed(condition)
                return self._some_path(
                    trie(rows, Workspace(rows.slots, self._layout.sizes, MAX_CELLS))
                )
            if compiled is None:
                raise TooLargeError
            graph = compiled[0]
            return self._path(Graph(graph.slots, graph.tables, (graph.values != 0) == wanted))
        literal = self._fresh()
        self.clauses += [[-literal, *part] for part in parts]
        return literal

    def _two_of(self, variables: list[int]) -> int:
        literal = self._fresh()
        self.clauses += [[-literal, *(v for v in variables if v != spared)] for spared in variables]
        return literal

    def _path(self, graph: Graph) -> int:
        """A variable for each live node, which forces the node that the slot's class leads to."""
        nodes = [
            {at: self._fresh() for at in np.flatnonzero(alive).tolist()}
            for alive in live_nodes(graph)
        ]
        for slot, table, here, there in zip(
            graph.slots, graph.tables, nodes, nodes[1:], strict=False
        ):
            for node, variable in here.items():
                for code, target in enumerate(table[node].tolist()):
                    onward = [there[target]] if target in there else []
                    self.clauses.append([-variable, -(self.first[slot] + code), *onward])
        if not nodes[0]:
            nodes[0][0] = self._fresh()
            self.clauses.append([-nodes[0][0]])
        return nodes[0][0]

    def _some_path(self, paths: Paths) -> int:
        """As `_path`, with a variable for each edge in place of a clause for each missing one."""
        nodes = [root := self._fresh()]
        for layer in paths.layers:
            targets = [self._fresh() for _ in range(layer.width)]
            onward = [[-node] for node in nodes]
            for source, code, target in zip(*(each.tolist() for each in layer[1:4]), strict=True):
                onward[source].append(edge := self._fresh())
                self.clauses += [[-edge, self.first[layer.slot] + code], [-edge, targets[target]]]
            self.clauses += onward
            nodes = targets
        return root

    def _fresh(self) -> int:
        self.variables += 1
        return self.variables


def _linear_row(condition: x.Expr) -> LinearRow | None:
    match condition:
        case x.IsZero(args=(x.Linear() as total,)):
            row = LinearRow(total, 0, 0)
        case x.AtMostZero(args=(x.Linear() as total,)):
            row = LinearRow(total, -np.inf, 0)
        case x.IsZero(args=(x.AtMostZero(args=(x.Linear() as total,)),)):
            row = LinearRow(total, 1, np.inf)
        case x.IsZero(args=(x.Remainder(args=(x.Linear() as total, divisor)),)):
            row = LinearRow(total, 0, 0, divisor.low)
        case _:
            return None
    largest = max(abs(value) for values in total.terms.values() for value in values)
    return row if len(total.terms) > 2 and largest <= _MAX_COEFFICIENT else None
