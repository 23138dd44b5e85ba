"""A component: conditions that share slots, and so must be solved together."""

import time
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from neurometa.knowledge import algebra
from neurometa.knowledge.compiler.graphs import TooLargeError, Workspace
from neurometa.knowledge.compiler.paths import Paths, dense_cells, listed, prefix_tree
from neurometa.knowledge.compiler.projection import project
from neurometa.knowledge.compiler.translation import MAX_CELLS, QUICK_CELLS, compile_paths
from neurometa.knowledge.diagram import Diagram
from neurometa.knowledge.expressions import Expr, OneOf
from neurometa.knowledge.layout import Layout
from neurometa.knowledge.solvers.clauses import Clauses
from neurometa.knowledge.solvers.deadlines import OutOfTimeError
from neurometa.knowledge.solvers.oracle import Oracle, Refusal
from neurometa.support.arrays import Array, Rows, chunks

if TYPE_CHECKING:
    from neurometa.knowledge.checks import Checks

CHECK_SECONDS = 1.0
_BRIEF_SECONDS = 0.5
_FEW_ROWS = 1000
_KEPT_DIAGRAMS = 256


class Component:
    """Compiled forms are made when first needed and never change, so threads may share them."""

    def __init__(self, conditions: Sequence[Expr], rules: Iterable[str], layout: Layout) -> None:
        self.conditions, self.layout = tuple(conditions), layout
        self.rules = tuple(dict.fromkeys(rules))
        self.condition = algebra.all_of(conditions)
        self.slots = np.array(sorted({s for each in conditions for s in each.slots}), dtype=np.intp)
        self.scored = self.slots[layout.is_scored[self.slots]]
        self.given = self.slots[layout.is_given[self.slots]]
        self.hidden = self.slots[layout.is_hidden[self.slots]]
        self.unique = self.slots[layout.is_unique[self.slots]]
        self._diagrams: dict[tuple[int, ...], Diagram | None] = {}

    @cached_property
    def whole(self) -> Diagram | None:
        """The diagram over all the slots, or None if it is over the compile budget."""
        return self._compiled and Diagram(self._compiled[0], self.layout)

    def observed(self, missing: tuple[int, ...] = ()) -> Diagram | None:
        """The diagram without the hidden slots and the `missing` given ones, if it is in budget."""
        if not missing and not len(self.hidden):
            return self.whole
        if missing in self._diagrams:
            return self._diagrams[missing]
        diagram = self._projected(missing)
        if len(self._diagrams) < _KEPT_DIAGRAMS:
            self._diagrams[missing] = diagram
        return diagram

    @cached_property
    def fits_only_sparsely(self) -> bool:
        """Whether it has a diagram just because a table's missing edges take no room."""
        if self._compiled is None:
            return False
        paths, space = self._compiled
        roomy = Workspace(list(space.rank), space.sizes, space.max_cells)
        tables = [listed(each) for each in self.condition.nodes if isinstance(each, OneOf)]
        graphs = [paths.layers, *(prefix_tree(table, roomy) for table in tables)]
        return any(dense_cells(layers, space.sizes) > MAX_CELLS for layers in graphs)

    def by_missing(self, assignment: Array) -> list[tuple[tuple[int, ...], Rows]]:
        """The rows, grouped by which of the component's given slots they lack."""
        if not len(self.given) or assignment[:, self.given].min(initial=0) >= 0:
            return [((), slice(None))]
        patterns, kind = np.unique(assignment[:, self.given] < 0, axis=0, return_inverse=True)
        return [
            (tuple(self.given[pattern].tolist()), np.flatnonzero(kind.ravel() == at))
            for at, pattern in enumerate(patterns)
        ]

    @cached_property
    def checks(self) -> "Checks":
        return checks_of(self.conditions)

    @cached_property
    def clauses(self) -> Clauses:
        return Clauses(self.conditions, self.slots.tolist(), self.layout, keep_linear=False)

    @cached_property
    def linear_clauses(self) -> Clauses:
        return Clauses(self.conditions, self.slots.tolist(), self.layout, keep_linear=True)

    def oracle(self, unknown: Iterable[int]) -> Oracle:
        """A new oracle, suited to readings that leave the `unknown` slots open."""
        open_slots = set(unknown)
        # A condition whose slots are all read needs no solver: it is simply evaluated.
        if any(each.slots & open_slots and each.is_expressible for each in self.clauses.left_out):
            from neurometa.knowledge.solvers.smt import SmtOracle

            return SmtOracle(self.conditions, self.slots.tolist(), self.layout)
        from neurometa.knowledge.solvers.sat import SatOracle

        return SatOracle(self.clauses, self.layout)

    def holds(
        self,
        assignment: Array,
        unique: bool = False,
        oracle: Oracle | None = None,
        undecided: bool = True,
    ) -> Array:
        """Whether each row's known codes can be completed; with `unique`, in just one way.

        A row that a solver cannot decide in `CHECK_SECONDS` gets the answer `undecided`.
        """
        is_unknown = assignment[:, self.slots] < 0
        if not is_unknown.any():
            return np.asarray(self.checks.broken(assignment) == 0)
        result = np.empty(len(assignment), dtype=bool)
        is_open = is_unknown.any(axis=1)
        result[~is_open] = self.checks.broken(assignment[~is_open]) == 0
        rows = np.flatnonzero(is_open)
        unique = unique and bool(len(self.unique))
        if unique:
            only_hidden = (is_unknown[is_open] == self.layout.is_hidden[self.slots]).all()
            diagram = self.observed() if only_hidden else None
        else:
            is_worth_compiling = len(rows) > _FEW_ROWS or "_compiled" in vars(self)
            diagram = self.whole if is_worth_compiling else self._small
        if diagram is not None:
            for some in chunks(len(rows), self.layout.width):
                result[rows[some]] = diagram.has_path(self.layout.pinned(assignment[rows[some]]))
        else:
            oracle = oracle or self.oracle(self.slots[is_unknown.any(axis=0)].tolist())
            result[rows] = [
                self._completes(oracle, assignment[row], unique, undecided) for row in rows
            ]
        return result

    @cached_property
    def is_contradictory(self) -> bool:
        """Whether no labelling satisfies it, as far as a diagram or a brief search shows."""
        if self.whole is not None:
            return self.whole.is_empty
        stated = [each for each in self.conditions if each.is_expressible]
        if len(stated) < len(self.conditions):
            return Component(stated, self.rules, self.layout).is_contradictory
        oracle = self.oracle(self.slots.tolist())
        try:
            answer = oracle.check({}, time.monotonic() + _BRIEF_SECONDS, unique=False)
        except OutOfTimeError:
            return False
        return isinstance(answer, Refusal)

    def _completes(self, oracle: Oracle, codes: Array, unique: bool, undecided: bool) -> bool:
        known = self.slots[codes[self.slots] >= 0]
        reading = dict(zip(known.tolist(), codes[known].tolist(), strict=True))
        try:
            answer = oracle.check(reading, time.monotonic() + CHECK_SECONDS, unique)
        except OutOfTimeError:
            return undecided
        return not isinstance(answer, Refusal)

    @cached_property
    def _small(self) -> Diagram | None:
        """The whole diagram if it comes at once, since finding that it is too large takes long."""
        compiled = compile_paths(self.conditions, self.layout, QUICK_CELLS)
        return compiled and Diagram(compiled[0], self.layout)

    @cached_property
    def _compiled(self) -> tuple[Paths, Workspace] | None:
        return compile_paths(self.conditions, self.layout)

    def _projected(self, missing: tuple[int, ...]) -> Diagram | None:
        if self._compiled is None:
            return None
        paths, space = self._compiled
        space = Workspace(list(space.rank), space.sizes, space.max_cells)
        unique = set(self.unique.tolist())
        try:
            paths = project(paths, {*self.hidden.tolist(), *missing} - unique, space)
            return Diagram(project(paths, unique, space, unique=True), self.layout)
        except TooLargeError:
            return None


def checks_of(conditions: Sequence[Expr]) -> "Checks":
    """It imports numba, so it waits until rows are checked."""
    from neurometa.knowledge.checks import Checks

    return Checks(conditions)


def independent_components(rules: Iterable[tuple[str, Expr]], layout: Layout) -> list[Component]:
    """The rules' conjuncts, grouped so that no two groups share a slot."""
    named = [(name, each) for name, rule in rules for each in algebra.conjuncts(rule)]
    leader = list(range(len(layout.owners)))

    def find(slot: int) -> int:
        while leader[slot] != slot:
            leader[slot] = leader[leader[slot]]
            slot = leader[slot]
        return slot

    for _, condition in named:
        roots = {find(slot) for slot in condition.slots}
        for root in roots:
            leader[root] = min(roots)
    groups: dict[int, list[tuple[str, Expr]]] = {}
    for name, condition in named:
        groups.setdefault(find(min(condition.slots)) if condition.slots else -1, []).append(
            (name, condition)
        )
    return [
        Component([c for _, c in group], (name for name, _ in group), layout)
        for group in groups.values()
    ]
