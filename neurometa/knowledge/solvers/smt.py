"""Conditions as z3 formulas over one bounded integer for each slot, and the oracle on them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import z3

from neurometa.knowledge import expressions as x
from neurometa.knowledge.layout import Layout
from neurometa.knowledge.solvers.oracle import Oracle, OutOfTimeError, Refusal, time_left
from neurometa.support.arrays import Array


class Formulas:
    """Has a z3 context of its own, since those neither pickle nor cross threads."""

    def __init__(self, conditions: Sequence[x.Expr], slots: Sequence[int], layout: Layout) -> None:
        self.context = z3.Context()
        self.codes = {slot: z3.Int(f"slot {slot}", self.context) for slot in slots}
        self.left_out = [each for each in conditions if not each.is_expressible]
        stated = [each for each in conditions if each.is_expressible]
        self._terms: dict[x.Expr, Any] = {}
        for node in x.walk(stated):
            self._terms[node] = self._translated(node)
        self.assertions = [self._truth(each) for each in stated]
        self.assertions += [z3.And(c >= 0, c < int(layout.sizes[s])) for s, c in self.codes.items()]

    def differs(self, codes: Mapping[int, int]) -> Any:
        return z3.Or(*(self.codes[slot] != code for slot, code in codes.items()), self.context)

    def read(self, model: Any) -> Array:
        values = [model.eval(code, model_completion=True).as_long() for code in self.codes.values()]
        return np.array(values, dtype=np.int64)

    def _truth(self, expr: x.Expr) -> Any:
        term = self._terms[expr]
        if isinstance(expr, x.Linear) and len(expr.terms) == 1:
            ((slot, values),) = expr.terms.items()
            chosen = (self.codes[slot] == c for c, v in enumerate(values) if v + expr.constant)
            return z3.Or(*chosen, self.context)
        return term if z3.is_bool(term) else term != 0

    def _number(self, expr: x.Expr) -> Any:
        term = self._terms[expr]
        return z3.If(term, self._integer(1), self._integer(0)) if z3.is_bool(term) else term

    def _integer(self, value: int) -> Any:
        return z3.IntVal(value, self.context)

    def _translated(self, expr: x.Expr) -> Any:
        if isinstance(expr, x.And | x.Or):
            return (z3.And if isinstance(expr, x.And) else z3.Or)(*map(self._truth, expr.args))
        args = [self._number(arg) for arg in expr.args]
        match expr:
            case x.Linear(terms=terms, constant=constant):
                parts = [self._lookup(self.codes[slot], table) for slot, table in terms.items()]
                return z3.Sum(self._integer(constant), *parts)
            case x.Sum():
                return z3.Sum(*args)
            case x.Product():
                return args[0] * args[1]
            case x.Quotient():
                return args[0] / expr.args[1].low
            case x.Remainder():
                return args[0] % expr.args[1].low
            case x.Pick(table=table):
                return self._lookup(args[0], table)
            case x.If():
                return z3.If(self._truth(expr.args[0]), args[1], args[2])
            case x.IsZero():
                return z3.Not(self._truth(expr.args[0]))
            case x.AtMostZero():
                return args[0] <= 0
            case x.AllDifferent():
                return z3.Distinct(*args)
            case x.OneOf(rows=rows):
                return z3.Or(
                    *(
                        z3.And(*(a == c for a, c in zip(args, row, strict=True)))
                        for row in rows.tolist()
                    )
                )
        assert isinstance(expr, x.Foreign)
        assert expr.to_z3 is not None
        return expr.to_z3(args, self.context)

    def _lookup(self, index: Any, table: Sequence[int], start: int = 0) -> Any:
        """`table[index - start]`: a straight line if it is one, else a search by halves."""
        slope = table[1] - table[0] if len(table) > 1 else 0
        if all(value == table[0] + slope * at for at, value in enumerate(table)):
            base = self._integer(table[0] - slope * start)
            return base + slope * index if slope else base
        half = len(table) // 2
        lower, upper = (
            self._lookup(index, table[:half], start),
            self._lookup(index, table[half:], start + half),
        )
        return z3.If(index < start + half, lower, upper)


class SmtOracle(Oracle):
    def __init__(self, conditions: Sequence[x.Expr], slots: Sequence[int], layout: Layout) -> None:
        self._formulas = Formulas(conditions, slots, layout)
        super().__init__(slots, layout, self._formulas.left_out)
        self._solver = z3.Solver(ctx=self._formulas.context)
        self._solver.add(self._formulas.assertions)

    def _solve(
        self, reading: Mapping[int, int], unlike: Array | None, deadline: float
    ) -> Array | Refusal:
        formulas = self._formulas
        assumed = {slot: formulas.codes[slot] == code for slot, code in reading.items()}
        extra = (
            []
            if unlike is None
            else [formulas.differs({s: int(unlike[s]) for s in self._unique.tolist()})]
        )
        answer = check_in_time(self._solver, deadline, *assumed.values(), *extra)
        if answer == z3.unknown:
            raise OutOfTimeError
        if answer == z3.sat:
            return formulas.read(self._solver.model())
        core = {each.get_id() for each in self._solver.unsat_core()}
        return Refusal(
            [slot for slot, assumption in assumed.items() if assumption.get_id() in core]
        )

    def _exclude(self, codes: Mapping[int, int]) -> None:
        self._solver.add(self._formulas.differs(codes))


def check_in_time(solver: Any, deadline: float, *assumptions: Any) -> Any:
    """`solver.check`. To z3 a timeout of 0 means none, and running out of time may raise."""
    solver.set(timeout=int(min(max(1000 * time_left(deadline), 1), 2**31)))
    try:
        return solver.check(*assumptions)
    except z3.Z3Exception:
        time_left(deadline - 0.01)
        raise
