"""A component as an integer program, for HiGHS through scipy."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import csr_array

from neurometa.errors import NeurometaError
from neurometa.knowledge.components import Component
from neurometa.knowledge.solvers.deadlines import OutOfTimeError, supervised, time_left
from neurometa.reasoners.engines.optimiser import Cut
from neurometa.support.arrays import Array

_OPTIMAL, _LIMIT, _INFEASIBLE = 0, 1, 2
# HiGHS stops within an absolute gap of 1e-6, which scipy cannot set. This makes that negligible.
_SCALE = 1000.0

Row = tuple[Iterable[tuple[int, float]], float, float]


class Highs:
    def __init__(self, component: Component) -> None:
        clauses, layout = component.linear_clauses, component.layout
        self._first = clauses.first
        self._starts = np.array(list(clauses.first.values())) - 1
        self._columns = np.concatenate(
            [np.arange(*layout.offsets[s : s + 2]) for s in component.slots]
        )
        self._sizes = layout.sizes[component.slots]
        self._upper = [1.0] * clauses.variables
        self._lower = [0.0] * clauses.variables

        rows: list[Row] = [(((v, 1) for v in group), 1, 1) for group in clauses.exactly_one]
        rows += [(((v, 1) for v in group), 0, 1) for group in clauses.at_most_one]
        rows += [_clause(clause) for clause in clauses.clauses]
        for row in clauses.rows:
            total = row.total
            terms = [
                (self._first[s] + c, v)
                for s, table in total.terms.items()
                for c, v in enumerate(table)
            ]
            if row.modulus:
                self._lower.append(total.low // row.modulus)
                self._upper.append(total.high // row.modulus)
                terms.append((len(self._upper), -row.modulus))
            rows.append((terms, row.low - total.constant, row.high - total.constant))
        self._rules = self._constraint(rows)

    def best(
        self, weights: Array, cuts: Sequence[Cut], deadline: float
    ) -> tuple[Array, bool] | None:
        own = weights[self._columns]
        regrets = np.repeat(np.maximum.reduceat(own, self._starts), self._sizes) - own
        costs, upper = np.zeros(len(self._upper)), np.array(self._upper)
        costs[: len(own)] = _SCALE * np.where(np.isfinite(regrets), regrets, 0)
        upper[: len(own)] = np.isfinite(regrets)
        excluded: list[Row] = [
            (
                [(self._first[s] + c, 1) for s, codes in cut.items() for c in codes],
                -np.inf,
                len(cut) - 1,
            )
            for cut in cuts
        ]
        solve = partial(
            milp,
            costs,
            constraints=[self._rules, self._constraint(excluded)] if cuts else self._rules,
            integrality=1,
            bounds=Bounds(self._lower, upper),
            options={"time_limit": time_left(deadline), "mip_rel_gap": 0},
        )
        result = supervised(solve, deadline)
        if result.status == _INFEASIBLE:
            return None
        if result.status not in (_OPTIMAL, _LIMIT):
            raise NeurometaError(f"HiGHS failed: {result.message}")
        if result.x is None:
            raise OutOfTimeError
        return np.flatnonzero(result.x[: len(own)] > 0.5) - self._starts, result.status == _OPTIMAL

    def _constraint(self, rows: Sequence[Row]) -> LinearConstraint:
        entries = [
            (at, v - 1, factor) for at, (terms, _, _) in enumerate(rows) for v, factor in terms
        ]
        at, variables, factors = np.array(entries, dtype=np.int64).reshape(-1, 3).T
        places = at.astype(np.int32), variables.astype(np.int32)
        matrix = csr_array((factors.astype(float), places), shape=(len(rows), len(self._upper)))
        return LinearConstraint(matrix, [row[1] for row in rows], [row[2] for row in rows])


def _clause(literals: Sequence[int]) -> Row:
    negated = sum(literal < 0 for literal in literals)
    return [(abs(literal), 1 if literal > 0 else -1) for literal in literals], 1 - negated, np.inf
