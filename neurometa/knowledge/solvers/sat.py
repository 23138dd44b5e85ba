"""The oracle on PySAT's Minicard, which takes "at most one" as it is."""

from collections.abc import Mapping

import numpy as np
from pysat.solvers import Minicard

from neurometa.knowledge.layout import Layout
from neurometa.knowledge.solvers.clauses import Clauses
from neurometa.knowledge.solvers.oracle import Oracle, Refusal, time_left
from neurometa.support.arrays import Array

# The solver looks at the clock this often.
_CONFLICTS = 2000


class SatOracle(Oracle):
    def __init__(self, clauses: Clauses, layout: Layout) -> None:
        super().__init__(list(clauses.first), layout, clauses.left_out)
        self._first = clauses.first
        self._starts = np.array(list(clauses.first.values()), dtype=np.int64)
        self._unique_starts = self._starts[layout.is_unique[self._slots]]
        self._owner = [-1, *np.repeat(self._slots, layout.sizes[self._slots]).tolist()]
        self._switch = clauses.variables
        self._solver = Minicard()
        for clause in (*clauses.exactly_one, *clauses.clauses):
            self._solver.add_clause(clause)
        for group in (*clauses.exactly_one, *clauses.at_most_one):
            self._solver.add_atmost(group, 1)

    def _solve(
        self, reading: Mapping[int, int], unlike: Array | None, deadline: float
    ) -> Array | Refusal:
        first = self._first
        assumptions = [first[slot] + code for slot, code in reading.items()]
        if unlike is None:
            return self._run(assumptions, deadline)
        # A clause that is switched on for this call, and then off for good.
        self._switch += 1
        self._solver.add_clause(
            [-self._switch, *(-(self._unique_starts + unlike[self._unique])).tolist()]
        )
        try:
            return self._run([*assumptions, self._switch], deadline)
        finally:
            self._solver.add_clause([-self._switch])

    def _run(self, assumptions: list[int], deadline: float) -> Array | Refusal:
        is_satisfiable = None
        while is_satisfiable is None:
            time_left(deadline)
            self._solver.conf_budget(_CONFLICTS)
            is_satisfiable = self._solver.solve_limited(assumptions)
        classes = len(self._owner) - 1
        if not is_satisfiable:
            return Refusal([self._owner[v] for v in self._solver.get_core() or () if v <= classes])
        model = self._solver.get_model()[:classes]
        return (
            np.array([variable for variable in model if variable > 0], dtype=np.int64)
            - self._starts
        )

    def _exclude(self, codes: Mapping[int, int]) -> None:
        self._solver.add_clause([-(self._first[slot] + code) for slot, code in codes.items()])
