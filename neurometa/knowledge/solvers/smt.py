"""Conditions as z3 formulas over one bounded integer for each slot, and the oracle on them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import z3

from neurometa.knowledge import expressions as x
from neurometa.knowledge.accepts import Accepts
from neurometa.knowledge.layout import Layout
from neurometa.knowledge.solvers.deadlines import OutOfTimeError, supervised, time_left
from neurometa.knowledge.solvers.oracle import Oracle, Query, Reading, Refusal
from neurometa.support.arrays import Array

Item = TypeVar("Item")


class Formulas:
    """The conditions in a z3 context of their own, since those neither pickle nor cross threads.

    Stating a problem to z3 can take longer than solving it, so both are done within `run`.
    """

    def __init__(self, conditions: Sequence[x.Expr], slots: Sequence[int], layout: Layout) -> None:
        self._conditions = [each for each in conditions if each.is_expressible]
        self._sizes = {slot: int(layout.sizes[slot]) for slot in slots}
        self._terms: dict[x.Expr, Any] = {}
        self._deadline = 0.0
        self.context = z3.Context()
        self.codes: dict[int, Any] = {}
        self.assertions: list[Any] | None = None
        self.is_abandoned = False
        """Whether a run was given up on. It may still be at work, so nothing here can be used."""

    def run(self, work: Callable[[], Item], deadline: float) -> Item:
        """Do some work on the formulas, which are first stated if they have not been."""

        def stated_and_done() -> Item:
            if self.assertions is None:
                self._state()
            return work()

        self._deadline = deadline
        return supervised(stated_and_done, deadline, self._abandon)

    def in_time(self, items: Iterable[Item]) -> Iterator[Item]:
        """The items, for as long as the run has time."""
        for item in items:
            time_left(self._deadline)
            yield item

    def is_satisfiable(self, solver: Any, *assumptions: Any) -> bool:
        """`solver.check`. To z3 a timeout of 0 means none, and running out of time may raise."""
        solver.set(timeout=int(min(max(1000 * time_left(self._deadline), 1), 2**31)), ctrl_c=False)
        try:
            answer = solver.check(*assumptions)
        except z3.Z3Exception:
            time_left(self._deadline - 0.01)
            raise
        if answer == z3.unknown:
            raise OutOfTimeError
        return bool(answer == z3.sat)

    def among(self, slot: int, codes: Iterable[int]) -> Any:
        return z3.Or(*(self.codes[slot] == int(code) for code in self.in_time(codes)), self.context)

    def differs(self, codes: Reading) -> Any:
        return z3.Or(*(self.codes[slot] != code for slot, code in codes.items()), self.context)

    def read(self, model: Any) -> Array:
        values = [model.eval(code, model_completion=True).as_long() for code in self.codes.values()]
        return np.array(values, dtype=np.int64)

    def _abandon(self) -> None:
        self._deadline, self.is_abandoned = 0.0, True
        self.context.interrupt()

    def _state(self) -> None:
        """A run that is out of time leaves the terms that it made to the next."""
        self.codes = {slot: z3.Int(f"slot {slot}", self.context) for slot in self._sizes}
        for node in self.in_time(x.walk(self._conditions)):
            if node not in self._terms:
                self._terms[node] = self._translated(node)
        ranges = [z3.And(code >= 0, code < self._sizes[slot]) for slot, code in self.codes.items()]
        self.assertions = [*map(self._truth, self.in_time(self._conditions)), *ranges]

    def _truth(self, expr: x.Expr) -> Any:
        term = self._terms[expr]
        if isinstance(expr, x.Linear) and len(expr.terms) == 1:
            ((slot, values),) = expr.terms.items()
            return self.among(slot, (c for c, v in enumerate(values) if v + expr.constant))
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
            case Accepts(moves=moves, is_final=is_final):
                state = self._integer(0)
                for step, arg in zip(moves, args, strict=True):
                    state = self._lookup(step.shape[1] * state + arg, step.ravel().tolist())
                return self._lookup(state, is_final.astype(int).tolist())
            case x.OneOf(rows=rows):
                return z3.Or(
                    *(
                        z3.And(*(a == c for a, c in zip(args, row, strict=True)))
                        for row in self.in_time(rows.tolist())
                    )
                )
        assert isinstance(expr, x.Foreign)
        assert expr.to_z3 is not None
        return expr.to_z3(args, self.context)

    def _lookup(self, index: Any, table: Sequence[int], start: int = 0) -> Any:
        """`table[index - start]`: a straight line if it is one, else a search by halves."""
        time_left(self._deadline)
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
        super().__init__(slots, layout, [each for each in conditions if not each.is_expressible])
        self._problem = conditions, slots, layout
        self._start()

    def _start(self) -> None:
        self._formulas = Formulas(*self._problem)
        self._solver: Any = None
        self._pending: list[Reading] = []

    def _solve(self, query: Query, deadline: float) -> Array | Refusal:
        if self._formulas.is_abandoned:
            self._start()
        return self._formulas.run(lambda: self._answer(self._formulas, query), deadline)

    def _answer(self, formulas: Formulas, query: Query) -> Array | Refusal:
        if (solver := self._solver) is None:
            solver = self._solver = z3.Solver(ctx=formulas.context)
            solver.add(formulas.assertions)
        while self._pending:
            solver.add(formulas.differs(self._pending.pop()))
        assumed = {slot: formulas.codes[slot] == code for slot, code in query.reading.items()}
        others = [formulas.among(slot, codes) for slot, codes in query.within.items()]
        others += map(formulas.differs, query.unlike)
        if formulas.is_satisfiable(solver, *assumed.values(), *others):
            return formulas.read(solver.model())
        core = {each.get_id() for each in solver.unsat_core()}
        return Refusal([slot for slot, each in assumed.items() if each.get_id() in core])

    def _exclude(self, codes: Reading) -> None:
        self._pending.append(codes)
