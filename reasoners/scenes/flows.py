"""Clauses whose product has too many states, as a mixed-integer program for HiGHS.

There is a binary variable for each row and symbol. `distinct` and a bounded `count` are sums of
those. Any other clause keeps its own small trellis, with one unit of flow that must agree.
"""

from itertools import pairwise
from typing import Any

import numpy as np

from neurometa.core.outcome import INFEASIBLE, TIMEOUT
from neurometa.knowledge.scenes.aggregates import Count
from neurometa.knowledge.scenes.automata import require_small
from neurometa.knowledge.scenes.clauses import Clause, Pairs
from neurometa.knowledge.scenes.links import Link
from neurometa.knowledge.scenes.trellis import Trellis
from neurometa.reasoners.scenes.decoder import Decoded, Decoder, Prices
from neurometa.support.arrays import Array

MAX_VARIABLES = 1 << 19
_NO_SOLUTION = 2  # scipy's status


class ByFlows(Decoder):
    """Exact labels, if they are found within the time limit for a scene, but no posterior."""

    def __init__(self, link: Link, pairs: Pairs, time_limit: float) -> None:
        super().__init__(link, pairs)
        self._time_limit, self._trellises = time_limit, list[tuple[Trellis, Array]]()
        self._sums = {c: bounds for c in link.clauses if (bounds := _bounds(c, pairs))}
        per_row = len(link.symbols)
        for clause in (each for each in link.clauses if each not in self._sums):
            self._trellises.append(link.trellis(pairs, [clause]))
            per_row += np.bincount(self._trellises[-1][0].edges.context, minlength=1).max()
            require_small(per_row * np.diff(pairs.starts).max(), MAX_VARIABLES)

    def best(self, weights: Array, prices: Prices) -> Decoded:
        symbols = weights.argmax(axis=1)
        codes = self.pairs.codes[:, : len(self.link.layout.owners)].copy()
        codes[:, self.link.slots] = self.link.symbols[symbols]
        unaided = Pairs.of(codes, self.starts)
        needs_work = np.any([clause.faults(unaided) for clause in self.link.clauses], axis=0)
        status = np.zeros(len(self.starts) - 1, dtype=np.int8)
        proven = np.ones(len(status), dtype=bool)
        for scene, (start, stop) in enumerate(pairwise(self.starts)):
            rows = slice(start, stop)
            if np.isneginf(weights[rows]).all(axis=1).any():
                status[scene], proven[scene] = INFEASIBLE, False
            elif needs_work[rows].any():
                result = self._program(weights[rows], rows, prices).solve(self._time_limit)
                proven[scene] = result.success
                if result.x is None:
                    status[scene] = INFEASIBLE if result.status == _NO_SOLUTION else TIMEOUT
                else:
                    chosen = result.x[: weights[rows].size].reshape(stop - start, -1)
                    symbols[rows] = chosen.argmax(axis=1)
        return Decoded(symbols, status, proven)

    def _program(self, weights: Array, rows: slice, prices: Prices) -> "_Program":
        program = _Program()
        chosen = program.variables(weights - weights.max(axis=1, keepdims=True), is_whole=True)
        program.put(program.constraints(len(chosen), 1, 1)[:, None], chosen, 1)
        for clause, (least, most) in self._sums.items():
            terms, sums = self.link.terms(clause), clause.aggregates[0].size
            price = (prices[clause.rule] if prices else 0.0) if clause.is_soft else np.inf
            is_broken = program.variables(np.array([-price]), is_whole=True)
            for low, high, slack in [(-np.inf, most, -len(chosen)), (least, np.inf, least)]:
                limits = program.constraints(sums, low, high)
                program.put(limits[terms[terms > 0] - 1], chosen[:, terms > 0], 1)
                program.put(limits, is_broken, slack)
        for trellis, contexts in self._trellises:
            _add_flow(program, chosen, trellis, contexts[rows], prices)
        return program


def _bounds(clause: Clause, pairs: Pairs) -> tuple[int, int] | None:
    """The least and the most rows that may share a term, if the clause says no more than that."""
    if clause.is_plain_distinct:
        return 0, 1
    is_own = clause.slots == clause.reads != [] and not any(part.slots for part in clause.parts)
    if not is_own or [type(each) for each in clause.aggregates] != [Count]:
        return None
    counts = np.arange(np.diff(pairs.starts).max() + 1)
    allowed = counts[clause.holds(clause.part_values(pairs.codes[:1]), [counts])].tolist()
    is_range = allowed and allowed[-1] - allowed[0] + 1 == len(allowed)
    return (allowed[0], allowed[-1]) if is_range else None


def _add_flow(
    program: "_Program", chosen: Array, trellis: Trellis, contexts: Array, prices: Prices
) -> None:
    edges, (along, ends), rows = trellis.edges, trellis.weights(prices), len(chosen)
    row, edge = np.nonzero(contexts[:, None] == edges.context)
    flow = program.variables(along[edge] + np.where(row == rows - 1, ends[edges.target[edge]], 0))
    supply = np.arange(rows * trellis.states) == 0
    balance = program.constraints(len(supply), supply, supply).reshape(rows, -1)
    program.put(balance[row, edges.source[edge]], flow, 1)
    goes_on = row < rows - 1
    program.put(balance[row[goes_on] + 1, edges.target[edge[goes_on]]], flow[goes_on], -1)
    agree = program.constraints(chosen.size, 0, 0).reshape(chosen.shape)
    program.put(agree[row, edges.symbol[edge]], flow, 1)
    program.put(agree, chosen, -1)


class _Program:
    """Variables between 0 and 1, whose total gain is to be the greatest."""

    def __init__(self) -> None:
        self._gains, self._is_whole = np.zeros(0), np.zeros(0, dtype=bool)
        self._lows, self._highs = np.zeros(0), np.zeros(0)
        self._entries: list[Array] = []

    def variables(self, gains: Array, is_whole: bool = False) -> Array:
        """The numbers of new variables. One that would gain −∞ is held at 0."""
        numbers = len(self._gains) + np.arange(gains.size).reshape(gains.shape)
        self._gains = np.r_[self._gains, gains.ravel()]
        self._is_whole = np.r_[self._is_whole, np.full(gains.size, is_whole)]
        return numbers

    def constraints(self, count: int, low: Any, high: Any) -> Array:
        """The numbers of new sums, each of which must lie between its bounds."""
        numbers = len(self._lows) + np.arange(count)
        self._lows = np.r_[self._lows, np.broadcast_to(low, count)]
        self._highs = np.r_[self._highs, np.broadcast_to(high, count)]
        return numbers

    def put(self, constraints: Array, variables: Array, factor: int) -> None:
        entries = np.broadcast_arrays(constraints, variables, factor)
        self._entries.append(np.array(entries).reshape(3, -1))

    def solve(self, seconds: float) -> Any:
        from scipy.optimize import milp
        from scipy.sparse import csr_array

        rows, columns, factors = np.hstack(self._entries)
        matrix = csr_array((factors, (rows, columns)), shape=(len(self._lows), len(self._gains)))
        return milp(
            -np.nan_to_num(self._gains, neginf=0),
            integrality=self._is_whole,
            bounds=(0, np.isfinite(self._gains)),
            constraints=(matrix, self._lows, self._highs),
            options={"time_limit": seconds, "mip_rel_gap": 0},
        )
