"""Building expressions, and simplifying them on the way.

Whatever depends on one slot alone is folded into a table over that slot's classes, and sums of
such tables stay one `Linear`. That is the form that the compiler and the solvers are best at.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import combinations

import numpy as np

from neurometa.knowledge.expressions import (
    AllDifferent,
    And,
    AtMostZero,
    Expr,
    If,
    IsZero,
    Linear,
    OneOf,
    Or,
    Pick,
    Product,
    Quotient,
    Remainder,
    Sum,
)

_MAX_LIFTED_CASES = 256


def constant(value: int) -> Linear:
    return _linear({}, int(value))


def lookup(slot: int, values: Iterable[int]) -> Linear:
    """`values[code of the slot]`."""
    return _linear({slot: tuple(map(int, values))}, 0)


def table_of(expr: Expr) -> tuple[int, tuple[int, ...]] | None:
    """The slot and the value for each of its classes, if the expression depends on one slot."""
    if not isinstance(expr, Linear) or len(expr.terms) != 1:
        return None
    ((slot, values),) = expr.terms.items()
    return slot, tuple(value + expr.constant for value in values)


def add(terms: Iterable[Expr]) -> Expr:
    tables: dict[int, tuple[int, ...]] = {}
    offset, others = 0, []
    for term in _flattened(Sum, terms):
        if not isinstance(term, Linear):
            others.append(term)
            continue
        offset += term.constant
        for slot, values in term.terms.items():
            known = tables.get(slot)
            tables[slot] = values if known is None else tuple(map(int.__add__, known, values))
    linear = _linear(tables, offset)
    args = others if others and linear.low == linear.high == 0 else [*others, linear]
    if len(args) == 1:
        return args[0]
    return Sum(tuple(args), sum(arg.low for arg in args), sum(arg.high for arg in args))


def subtract(left: Expr, right: Expr) -> Expr:
    return add([left, multiply(constant(-1), right)])


def multiply(left: Expr, right: Expr) -> Expr:
    if right.is_constant:
        left, right = right, left
    if left.is_constant:
        factor = left.low
        if factor == 1:
            return right
        if isinstance(right, Linear):
            tables = {slot: tuple(factor * v for v in table) for slot, table in right.terms.items()}
            return _linear(tables, factor * right.constant)
        if isinstance(right, Sum):
            return add(multiply(left, term) for term in right.args)
        if 1 < _cases(right) <= _MAX_LIFTED_CASES:
            return _lifted(lambda branch: multiply(left, branch), right)
    corners = [a * b for a in (left.low, left.high) for b in (right.low, right.high)]
    return _folded(Product((left, right), min(corners), max(corners)))


def quotient(expr: Expr, divisor: int) -> Expr:
    if divisor < 0:
        return quotient(multiply(constant(-1), expr), -divisor)
    return _folded(Quotient((expr, constant(divisor)), expr.low // divisor, expr.high // divisor))


def remainder(expr: Expr, divisor: int) -> Expr:
    if divisor < 0:
        minus = constant(-1)
        return multiply(minus, remainder(multiply(minus, expr), -divisor))
    if 1 < _cases(expr) <= _MAX_LIFTED_CASES:
        return _lifted(lambda branch: remainder(branch, divisor), expr)
    if isinstance(expr, Linear):
        tables = {slot: tuple(v % divisor for v in values) for slot, values in expr.terms.items()}
        expr = _linear(tables, expr.constant % divisor)
    return _folded(Remainder((expr, constant(divisor)), 0, divisor - 1))


def pick(index: Expr, table: Sequence[int]) -> Expr:
    """`table[index]`, for an index that cannot leave the table."""
    return _folded(Pick((index,), min(table), max(table), tuple(table)))


def choose(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    if condition.is_constant:
        return then if condition.low else otherwise
    low, high = min(then.low, otherwise.low), max(then.high, otherwise.high)
    return _folded(If((condition, then, otherwise), low, high))


def is_zero(expr: Expr) -> Expr:
    """For a condition, its negation."""
    if expr.low > 0 or expr.high < 0:
        return constant(0)
    if isinstance(expr, IsZero) and expr.args[0].is_condition:
        return expr.args[0]
    if 1 < _cases(expr) <= _MAX_LIFTED_CASES:
        return _lifted(is_zero, expr)
    return _folded(IsZero((expr,), 0, 1))


def at_most(left: Expr, right: Expr) -> Expr:
    excess = subtract(left, right)
    if excess.high <= 0 or excess.low > 0:
        return constant(excess.high <= 0)
    if 1 < _cases(excess) <= _MAX_LIFTED_CASES:
        return _lifted(lambda branch: at_most(branch, constant(0)), excess)
    return _folded(AtMostZero((excess,), 0, 1))


def equal(left: Expr, right: Expr) -> Expr:
    # Between compound conditions it is logic, which has clauses, and not arithmetic.
    if left.is_condition and right.is_condition and (left.args or right.args):
        return choose(left, right, is_zero(right))
    return is_zero(subtract(left, right))


def all_of(conditions: Iterable[Expr]) -> Expr:
    return _junction(And, conditions, decisive=0)


def any_of(conditions: Iterable[Expr]) -> Expr:
    return _junction(Or, conditions, decisive=1)


def implies(premise: Expr, conclusion: Expr) -> Expr:
    return any_of([is_zero(premise), conclusion])


def all_different(terms: Sequence[Expr]) -> Expr:
    tables = dict(filter(None, map(table_of, terms)))
    if len(tables) == len(terms) > 2:
        # A solver would take ages to find that there are too few values.
        has_enough = len(set().union(*tables.values())) >= len(terms)
        return AllDifferent(tuple(terms), 0, 1) if has_enough else constant(0)
    return all_of(is_zero(equal(a, b)) for a, b in combinations(terms, 2))


def one_of(codes: Sequence[Expr], rows: Iterable[Sequence[int]]) -> Expr:
    """Whether the codes of some slots are, together, one of the rows."""
    columns = list(
        zip(codes, np.array(list(rows), dtype=np.int64).reshape(-1, len(codes)).T, strict=True)
    )
    is_possible = np.ones(len(columns[0][1]), dtype=bool)
    distinct: dict[Expr, np.ndarray] = {}
    for code, column in columns:
        if not code.is_constant:
            is_possible &= distinct.setdefault(code, column) == column
    if not distinct or not is_possible.any():
        return constant(bool(is_possible.any()))
    kept = np.unique(np.stack(list(distinct.values()), axis=1)[is_possible], axis=0)
    return _folded(OneOf(tuple(distinct), 0, 1, kept))


def conjuncts(condition: Expr) -> tuple[Expr, ...]:
    """The conditions that must each hold for this one to."""
    if isinstance(condition, And):
        return condition.args
    return () if condition.is_constant and condition.low else (condition,)


def _linear(tables: dict[int, tuple[int, ...]], offset: int) -> Linear:
    terms, low, high = {}, offset, offset
    for slot, values in tables.items():
        least, most = min(values), max(values)
        low, high = low + least, high + most
        if least == most:
            offset += least
        else:
            terms[slot] = values
    return Linear((), low, high, terms, offset)


def _folded(expr: Expr) -> Expr:
    """The expression as a table, if it depends on no more than one slot."""
    if expr.is_constant:
        return constant(expr.low)
    if len(expr.slots) > 1 or not all(isinstance(arg, Linear) for arg in expr.args):
        return expr
    tables = [table_of(arg) for arg in expr.args]
    slot, size = next(((found[0], len(found[1])) for found in tables if found), (0, 1))
    values = [
        np.array(found[1] if found else [arg.low] * size, dtype=arg.dtype)
        for arg, found in zip(expr.args, tables, strict=True)
    ]
    return lookup(slot, expr.apply(*values).tolist())


def _flattened(kind: type[Expr], exprs: Iterable[Expr]) -> list[Expr]:
    return [part for expr in exprs for part in (expr.args if isinstance(expr, kind) else [expr])]


def _junction(kind: type[Expr], conditions: Iterable[Expr], decisive: int) -> Expr:
    args: dict[object, Expr] = {}
    for condition in _flattened(kind, conditions):
        key = condition.slots if len(condition.slots) == 1 else condition
        args[key] = _folded(kind((args[key], condition), 0, 1)) if key in args else condition
    if any(arg.low == arg.high == decisive for arg in args.values()):
        return constant(decisive)
    kept = tuple(arg for arg in args.values() if not arg.is_constant)
    return kind(kept, 0, 1) if len(kept) > 1 else kept[0] if kept else constant(1 - decisive)


def _cases(expr: Expr) -> int:
    """Into how many linear cases a choice between long numbers falls, as a padded number does."""
    if isinstance(expr, Sum):
        return math.prod(map(_cases, expr.args))
    count = 1
    while isinstance(expr, If) and isinstance(expr.args[1], Linear) and len(expr.args[1].terms) > 1:
        count, expr = count + 1, expr.args[2]
    return count


def _lifted(function: Callable[[Expr], Expr], expr: Expr) -> Expr:
    """`function(expr)`, moved inside the first choice, where its argument is linear."""
    terms = _flattened(Sum, [expr])
    choice = terms.pop(next(at for at, term in enumerate(terms) if _cases(term) > 1))
    condition, then, otherwise = choice.args
    return choose(condition, function(add([then, *terms])), function(add([otherwise, *terms])))
