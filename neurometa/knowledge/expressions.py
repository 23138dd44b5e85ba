"""What rules become once the classes are known: integer expressions over numbered slots.

A condition is an expression that is 0 or 1. Expressions share subexpressions and evaluate
themselves, apart from any solver. Build them with the functions of `algebra`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any

import numpy as np

from neurometa.support.arrays import Array

_INT64_SAFE = 2**62


def integer_type(*bounds: int) -> Any:
    """int64, or Python's own integers where that could overflow."""
    return np.int64 if max(map(abs, bounds)) < _INT64_SAFE else object


@dataclass(frozen=True, eq=False)
class Expr:
    """Its value always lies between `low` and `high`."""

    args: tuple["Expr", ...]
    low: int
    high: int
    slots: frozenset[int] = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "slots", frozenset().union(*(arg.slots for arg in self.args)))

    def apply(self, *values: Array) -> Array:
        """This expression's values, from those of its arguments."""
        raise NotImplementedError

    def __bool__(self) -> bool:
        raise TypeError("An expression has no truth value until its slots are known.")

    @property
    def is_constant(self) -> bool:
        return self.low == self.high

    @property
    def is_condition(self) -> bool:
        return self.low >= 0 and self.high <= 1

    @cached_property
    def dtype(self) -> Any:
        """A type that holds this expression and its arguments."""
        return integer_type(self.low, self.high, *(b for a in self.args for b in (a.low, a.high)))

    @cached_property
    def nodes(self) -> tuple["Expr", ...]:
        """Each subexpression once, arguments first."""
        return tuple(walk([self]))

    @property
    def is_expressible(self) -> bool:
        """Whether a solver can be told it, which rules out only Python predicates."""
        return all(node.to_z3 is not None for node in self.nodes if isinstance(node, Foreign))

    def evaluate(self, codes: Array) -> Array:
        """The value for each row of a (rows, slots) array of class positions."""
        values: dict[Expr, Array] = {}
        for node in self.nodes:
            if isinstance(node, Linear):
                values[node] = node.lookup(codes)
            else:
                values[node] = node.apply(*map(values.__getitem__, node.args))
        return values[self]


@dataclass(frozen=True, eq=False)
class Linear(Expr):
    """The only leaf: `constant` plus, for each slot, a number that depends on its class alone."""

    terms: Mapping[int, tuple[int, ...]]
    constant: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "slots", frozenset(self.terms))

    @cached_property
    def dtype(self) -> Any:
        return integer_type(abs(self.constant) + sum(max(map(abs, t)) for t in self.terms.values()))

    def lookup(self, codes: Array) -> Array:
        slots, starts, table = self._packed
        if not self.terms:
            return table.repeat(len(codes))
        if len(slots) == 1:
            return np.asarray(table.take(codes[:, slots[0]]))
        return np.asarray(np.add.reduce(table.take(codes.take(slots, axis=1) + starts), axis=1))

    @cached_property
    def _packed(self) -> tuple[Array, Array, Array]:
        """The slots, where each one's values start, and all values, the constant folded in."""
        first, *others = self.terms.values() or [(0,)]
        values = [value + self.constant for value in first] + [v for each in others for v in each]
        starts = np.cumsum([0, *map(len, self.terms.values())])[:-1]
        return (
            np.array(list(self.terms), dtype=np.intp),
            starts.astype(np.int32),
            np.array(values, self.dtype),
        )


class Sum(Expr):
    def apply(self, *values: Array) -> Array:
        dtype = integer_type(sum(max(-arg.low, arg.high) for arg in self.args))
        return reduce(np.add, (value.astype(dtype) for value in values))


class Product(Expr):
    def apply(self, *values: Array) -> Array:
        return np.asarray(values[0].astype(self.dtype) * values[1].astype(self.dtype))


class Quotient(Expr):
    """Floor division by a positive constant, which is the second argument."""

    def apply(self, *values: Array) -> Array:
        return np.asarray(values[0].astype(self.dtype, copy=False) // self.args[1].low)


class Remainder(Expr):
    """The remainder after division by a positive constant, which is the second argument."""

    def apply(self, *values: Array) -> Array:
        return np.asarray(values[0].astype(self.dtype, copy=False) % self.args[1].low)


@dataclass(frozen=True, eq=False)
class Pick(Expr):
    """`table[argument]`."""

    table: tuple[int, ...]

    def apply(self, *values: Array) -> Array:
        return np.asarray(self._array.take(values[0].astype(np.intp, copy=False)))

    @cached_property
    def _array(self) -> Array:
        return np.array(self.table, self.dtype)


class If(Expr):
    def apply(self, *values: Array) -> Array:
        condition, then, otherwise = values
        return np.where(condition != 0, then.astype(self.dtype), otherwise.astype(self.dtype))


class IsZero(Expr):
    """Also the negation of a condition."""

    def apply(self, *values: Array) -> Array:
        return np.asarray(values[0] == 0)


class AtMostZero(Expr):
    def apply(self, *values: Array) -> Array:
        return np.asarray(values[0] <= 0)


class And(Expr):
    def apply(self, *values: Array) -> Array:
        return np.asarray(reduce(np.logical_and, values), dtype=bool)


class Or(Expr):
    def apply(self, *values: Array) -> Array:
        return np.asarray(reduce(np.logical_or, values), dtype=bool)


class AllDifferent(Expr):
    """Each argument is a function of a slot of its own."""

    def apply(self, *values: Array) -> Array:
        ordered = np.sort(np.stack(values), axis=0)
        return np.asarray((ordered[1:] != ordered[:-1]).all(axis=0))


@dataclass(frozen=True, eq=False)
class OneOf(Expr):
    """The arguments are the codes of distinct slots, and together they are one of `rows`."""

    rows: Array

    def apply(self, *values: Array) -> Array:
        keys, known = self._key(values), self.keys
        return np.asarray(known[np.searchsorted(known, keys) % len(known)] == keys)

    @cached_property
    def keys(self) -> Array:
        """Each row as one number, whose digits are its codes, in rising order."""
        return np.sort(self._key(self.rows.T))

    def _key(self, columns: Iterable[Array]) -> Array:
        dtype = integer_type(reduce(lambda size, arg: size * (arg.high + 1), self.args, 1))
        key: Any = 0
        for arg, column in zip(self.args, columns, strict=True):
            key = key * (arg.high + 1) + column.astype(dtype)
        return np.asarray(key)


@dataclass(frozen=True, eq=False)
class Foreign(Expr):
    """A condition that is not in the rule language. The arguments are the codes of its slots.

    `test` takes one row's codes. `to_z3`, if there is one, takes z3 integers and their context.
    """

    test: Callable[[tuple[int, ...]], bool]
    to_z3: Callable[[list[Any], Any], Any] | None = None

    def apply(self, *values: Array) -> Array:
        rows = list(zip(*(value.tolist() for value in values), strict=True))
        answers = {row: self.test(row) for row in dict.fromkeys(rows)}
        return np.array([answers[row] for row in rows], dtype=bool)


def walk(roots: Iterable[Expr]) -> Iterator[Expr]:
    """Each subexpression once, left to right and arguments first, without recursion."""
    seen: set[Expr] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            yield node
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack.extend((arg, False) for arg in reversed(node.args))
