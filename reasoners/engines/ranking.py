"""Ranking the valid labellings of one component, with the engine that suits it."""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from neurometa.core.outcome import INFEASIBLE, KEPT, TIMEOUT
from neurometa.errors import InputError, LimitError
from neurometa.knowledge.compiler.translation import MAX_CELLS
from neurometa.knowledge.components import Component
from neurometa.knowledge.diagram import Diagram
from neurometa.knowledge.solvers.deadlines import OutOfTimeError
from neurometa.knowledge.solvers.oracle import Oracle, reading_of
from neurometa.reasoners.engines.assignment import Assignment, assignment_for
from neurometa.reasoners.engines.assignment_search import search_assignments
from neurometa.reasoners.engines.conflict_search import CALLS_PER_SOLVE, OutOfCallsError, search
from neurometa.reasoners.engines.disambiguation import disambiguated
from neurometa.reasoners.engines.optimiser import Optimiser, optimise
from neurometa.support.arrays import Array

Engine: TypeAlias = Literal["auto", "diagram", "search", "optimiser", "highs", "z3"]

# The search gives way once it has spent about what the optimiser would.
_CALLS_BEFORE_Z3 = _CALLS_IF_UNIQUE = 15 * CALLS_PER_SOLVE
# Under `unique`, the share of the time that is kept for making some ambiguous reading valid.
_RESERVE = 0.1


class Ranked(NamedTuple):
    """For each row and each of k places: a status, whether it is proven, and the slots' codes."""

    status: Array
    proven: Array
    codes: Array

    @classmethod
    def empty(cls, rows: int, k: int, slots: int) -> "Ranked":
        status = np.full((rows, k), INFEASIBLE, dtype=np.int8)
        return cls(
            status, np.ones((rows, k), dtype=bool), np.full((rows, k, slots), -1, dtype=np.int32)
        )

    def put(self, rows: Array | slice, other: "Ranked") -> None:
        for own, new in zip(self, other, strict=True):
            own[rows] = new


def diagram_for(component: Component, missing: tuple[int, ...], engine: Engine) -> Diagram | None:
    """The diagram that the engine would use, if any."""
    diagram = component.observed(missing) if engine in ("auto", "diagram") else None
    if diagram is None and engine == "diagram":
        raise LimitError(
            f"The rules {list(component.rules)} are over the compile budget of "
            f'{MAX_CELLS:,} cells. Leave `engine` at "auto" to solve them by search.'
        )
    return diagram


def rank(
    component: Component, own: Array, weights: Array, k: int, engine: Engine, time_limit: float
) -> Ranked:
    """The component's k best labellings for each row. `own` is the assignment of the argmax."""
    ranked = Ranked.empty(len(own), k, len(component.slots))
    for missing, rows in component.by_missing(own):
        diagram = diagram_for(component, missing, engine)
        if diagram is None:
            found = _RowByRow(component, missing, engine, time_limit).rank(
                own[rows], weights[rows], k
            )
        else:
            found = _by_diagram(component, diagram, own[rows], weights[rows], k)
        ranked.put(rows, found)
    return ranked


def _by_diagram(
    component: Component, diagram: Diagram, own: Array, weights: Array, k: int
) -> Ranked:
    labels = np.where(component.layout.is_label, own, -1)
    codes, found = diagram.best(weights, labels) if k == 1 else diagram.k_best(weights, labels, k)
    slots = diagram.slots
    if len(slots) < len(component.slots):
        # The first path of the whole diagram that agrees with the labelling fills the open slots.
        assert component.whole is not None
        assignment = np.full((len(weights) * k, len(component.layout.owners)), -1)
        assignment[:, slots] = codes.reshape(len(assignment), len(slots))
        codes = component.whole.best(component.layout.pinned(assignment), assignment)[0]
        slots = component.whole.slots
    status = np.where(found, KEPT, INFEASIBLE).reshape(len(weights), k)
    return Ranked(
        status,
        np.ones(status.shape, bool),
        codes.reshape(len(weights), k, len(slots))[..., slots.argsort()],
    )


@dataclass(eq=False)
class _RowByRow:
    """Its solvers are made when first needed, and last for one batch."""

    component: Component
    missing: tuple[int, ...]
    engine: Engine
    time_limit: float

    def rank(self, own: Array, weights: Array, k: int) -> Ranked:
        slots = self.component.slots
        ranked = Ranked.empty(len(own), k, len(slots))
        is_settled = np.zeros(len(own), dtype=bool)
        if k == 1 and not self._unknown:
            is_settled = self._settle(own, weights, ranked)
        observed = [slot for slot in slots.tolist() if slot not in self._unknown]
        for row in np.flatnonzero(~is_settled).tolist():
            reading = reading_of(own[row], observed)
            place = 0
            try:
                for assignment, is_proven in islice(self._assignments(reading, weights[row]), k):
                    ranked.status[row, place], ranked.proven[row, place] = KEPT, is_proven
                    ranked.codes[row, place] = assignment[slots]
                    place += 1
            except OutOfTimeError:
                ranked.status[row, place:] = TIMEOUT
        return ranked

    def _settle(self, own: Array, weights: Array, ranked: Ranked) -> Array:
        """Answer the rows that need no search, all at once, and say which they are."""
        if self._relaxed is None:
            is_settled = is_valid = self.component.holds(own)
        else:
            own, totals = self._relaxed.best(weights, own)
            is_valid = totals > -np.inf
            if not self._relaxed.is_whole:
                is_valid &= self.component.holds(own)
            is_settled = is_valid | np.isneginf(totals)
        ranked.status[is_valid] = KEPT
        ranked.codes[is_valid, 0] = own[is_valid][:, self.component.slots]
        return is_settled

    def _assignments(self, reading: dict[int, int], weights: Array) -> Iterator[tuple[Array, bool]]:
        """Best first, and whether that is proven. If time runs out, the first may be any."""
        oracle, is_first = self._oracle, True
        oracle.ambiguous.clear()
        reserve = _RESERVE * self.time_limit * bool(len(self.component.unique))
        try:
            for found in self._in_order(reading, weights, self.time_limit - reserve):
                yield found
                is_first = False
        except OutOfTimeError:
            if is_first and oracle.ambiguous:
                deadline = time.monotonic() + reserve
                valid = disambiguated(self.component, reading, weights, oracle, deadline)
                if valid is not None:
                    yield valid, False
            raise

    def _in_order(
        self, reading: dict[int, int], weights: Array, seconds: float
    ) -> Iterator[tuple[Array, bool]]:
        oracle, calls = self._oracle, self._search_calls
        deadline = time.monotonic() + seconds
        found = []
        if calls:
            best_first = partial(search_assignments, self._relaxed) if self._relaxed else search
            try:
                for assignment in best_first(
                    reading, weights, self.component.layout, oracle, deadline, calls
                ):
                    found.append(assignment)
                    yield self._completed(assignment, reading, deadline), True
                return
            except OutOfCallsError:
                pass
        started = time.monotonic()
        optimiser = self._optimiser
        # Loading a solver is not the row's doing.
        deadline += time.monotonic() - started
        for assignment, is_proven in optimise(
            self.component, reading, weights, optimiser, oracle, deadline, found
        ):
            yield self._completed(assignment, reading, deadline), is_proven

    def _completed(self, assignment: Array, own: dict[int, int], deadline: float) -> Array:
        """With the hidden slots as a diagram would fill them, if there is the time."""
        if self._unknown:
            reading = reading_of(assignment, list(own))
            with suppress(OutOfTimeError):
                return self._oracle.first_completion(reading, assignment, deadline)
        return assignment

    @cached_property
    def _unknown(self) -> frozenset[int]:
        return frozenset([*self.missing, *self.component.hidden.tolist()])

    @cached_property
    def _relaxed(self) -> Assignment | None:
        return assignment_for(self.component, self.missing, self.engine)

    @cached_property
    def _oracle(self) -> Oracle:
        return self.component.oracle(self._unknown)

    @cached_property
    def _search_calls(self) -> float:
        if self.engine == "search" or (
            self.engine == "auto" and not self.component.condition.is_expressible
        ):
            return math.inf
        if self.engine != "auto":
            return 0
        if self._relaxed and self._relaxed.is_whole:
            return math.inf
        if len(self.component.unique):
            return _CALLS_IF_UNIQUE
        return CALLS_PER_SOLVE if self._is_linear else _CALLS_BEFORE_Z3

    @cached_property
    def _is_linear(self) -> bool:
        """Whether HiGHS can be told every rule that z3 could."""
        return not any(each.is_expressible for each in self.component.linear_clauses.left_out)

    @cached_property
    def _optimiser(self) -> Optimiser:
        if self.engine != "z3" and self._is_linear:
            from neurometa.reasoners.engines.highs import Highs

            return Highs(self.component)
        if self.engine == "highs":
            raise InputError(
                f'The rules {list(self.component.rules)} are not linear enough for HiGHS: use "z3".'
            )
        from neurometa.reasoners.engines.maxsmt import MaxSmt

        return MaxSmt(self.component)
