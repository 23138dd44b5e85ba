"""The oracle on PySAT's Minicard, which takes "at most one" as it is."""

import numpy as np
from pysat.solvers import Minicard

from neurometa.knowledge.layout import Layout
from neurometa.knowledge.solvers.clauses import Clauses
from neurometa.knowledge.solvers.deadlines import time_left
from neurometa.knowledge.solvers.oracle import Oracle, Query, Reading, Refusal
from neurometa.support.arrays import Array

# The clock and Ctrl-C are looked at this often.
_CONFLICTS = 2000


class SatOracle(Oracle):
    def __init__(self, clauses: Clauses, layout: Layout) -> None:
        super().__init__(list(clauses.first), layout, clauses.left_out)
        self._first = clauses.first
        self._starts = np.array(list(clauses.first.values()), dtype=np.int64)
        self._owner = [-1, *np.repeat(self._slots, layout.sizes[self._slots]).tolist()]
        self._switch = clauses.variables
        self._solver = Minicard()
        for clause in (*clauses.exactly_one, *clauses.clauses):
            self._solver.add_clause(clause)
        for group in (*clauses.exactly_one, *clauses.at_most_one):
            self._solver.add_atmost(group, 1)

    def _solve(self, query: Query, deadline: float) -> Array | Refusal:
        first = self._first
        assumptions = [first[slot] + code for slot, code in query.reading.items()]
        clauses = [[-(first[s] + code) for s, code in each.items()] for each in query.unlike]
        clauses += [[first[s] + code for code in codes] for s, codes in query.within.items()]
        if not clauses:
            return self._run(assumptions, deadline)
        # They are switched on for this call, and then off for good.
        self._switch += 1
        for clause in clauses:
            self._solver.add_clause([-self._switch, *clause])
        try:
            return self._run([*assumptions, self._switch], deadline)
        finally:
            self._solver.add_clause([-self._switch])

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
        self._solver.add_clause([-(self._first[slot] + code) for slot, code in codes.items()])
