"""The oracle on PySAT's Minicard, which takes "at most one" as it is."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from pysat.solvers import Minicard

from neurometa.knowledge.layout import Layout
from neurometa.knowledge.solvers.clauses import Clauses
from neurometa.knowledge.solvers.deadlines import time_left
from neurometa.knowledge.solvers.oracle import Oracle, Query, Reading, Refusal, reading_of
from neurometa.support.arrays import Array

# The clock and Ctrl-C are looked at this often.
_CONFLICTS = 2000
# Each spent switch slows every later call, so the solver starts afresh after this many.
# A large problem takes longer to state, and waits for more.
_SWITCHES = 200


class SatOracle(Oracle):
    def __init__(self, clauses: Clauses, layout: Layout) -> None:
        super().__init__(list(clauses.first), layout, clauses.left_out)
        self._first = clauses.first
        self._starts = np.array(list(clauses.first.values()), dtype=np.int64)
        self._owner = [-1, *np.repeat(self._slots, layout.sizes[self._slots]).tolist()]
        self._clauses, self._excluded = clauses, list[list[int]]()
        self._start()

    def listed(self, query: Query, slots: Sequence[int], most: int, deadline: float) -> list[Array]:
        found: list[Array] = []
        with self._asking(query, is_switched=True) as assumptions:
            while len(found) < most:
                if isinstance(codes := self._run(assumptions, deadline), Refusal):
                    break
                found.append(self._assignment(codes))
                self._solver.add_clause(
                    [-self._switch, *self._differs(reading_of(found[-1], slots))]
                )
        return found

    def _start(self) -> None:
        clauses = self._clauses
        self._switch = clauses.variables
        self._solver = Minicard()
        for clause in (*clauses.exactly_one, *clauses.clauses, *self._excluded):
            self._solver.add_clause(clause)
        for group in (*clauses.exactly_one, *clauses.at_most_one):
            self._solver.add_atmost(group, 1)

    def _solve(self, query: Query, deadline: float) -> Array | Refusal:
        with self._asking(query, is_switched=bool(query.unlike or query.within)) as assumptions:
            return self._run(assumptions, deadline)

    @contextmanager
    def _asking(self, query: Query, is_switched: bool) -> Iterator[list[int]]:
        """The query's assumptions. Its clauses are switched on meanwhile, and then off for good."""
        first = self._first
        assumptions = [first[slot] + code for slot, code in query.reading.items()]
        if not is_switched:
            yield assumptions
            return
        stated = self._clauses
        if self._switch - stated.variables > max(_SWITCHES, len(stated.clauses) // 8):
            self._start()
        self._switch += 1
        for codes in query.unlike:
            self._solver.add_clause([-self._switch, *self._differs(codes)])
        for slot, allowed in query.within.items():
            self._solver.add_clause([-self._switch, *[first[slot] + code for code in allowed]])
        try:
            yield [*assumptions, self._switch]
        finally:
            self._solver.add_clause([-self._switch])

    def _differs(self, codes: Reading) -> list[int]:
        return [-(self._first[slot] + code) for slot, code in codes.items()]

    def _run(self, assumptions: list[int], deadline: float) -> Array | Refusal:
        is_satisfiable = None
        while is_satisfiable is None:
            time_left(deadline)
            self._solver.conf_budget(_CONFLICTS)
            # Otherwise PySAT takes over Ctrl-C, and turns it into an error of its own.
            is_satisfiable = self._solver.solve_limited(assumptions, expect_interrupt=True)
        classes = len(self._owner) - 1
        if not is_satisfiable:
            return Refusal([self._owner[v] for v in self._solver.get_core() or () if v <= classes])
        model = self._solver.get_model()[:classes]
        return (
            np.array([variable for variable in model if variable > 0], dtype=np.int64)
            - self._starts
        )

    def _exclude(self, codes: Reading) -> None:
        self._excluded.append(self._differs(codes))
        self._solver.add_clause(self._excluded[-1])
