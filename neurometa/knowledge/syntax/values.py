"""The values that a rule computes with.

A value is plain (an integer, text, a list, a map), or depends on slots: a `Choice` among plain
values, or an integer `Expr`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from neurometa.errors import LimitError, RuleError
from neurometa.knowledge import algebra
from neurometa.knowledge.expressions import Expr
from neurometa.knowledge.heads import Head
from neurometa.support.arrays import Array
from neurometa.support.spelling import whole

MAX_ITEMS = 1_000_000
MAX_BITS = 1024


@dataclass(frozen=True, eq=False)
class Choice:
    """`options[selector]`. A slot as it stands also has its `slot` number and its `head`."""

    selector: Expr
    options: tuple[Any, ...]
    slot: int | None = None
    head: Head | None = None
    is_open: bool = False
    """Whether the classes are only those seen so far, so that an unknown one is no mistake."""


@dataclass(frozen=True, eq=False)
class Grid:
    """A head, or a slice of one: an object array of slots."""

    head: Head
    cells: Array

    def at(self, index: Any) -> Any:
        cells = self.cells[index]
        return cells if isinstance(cells, Choice) else Grid(self.head, cells)


@dataclass(frozen=True, eq=False)
class Guarded:
    """An item of a comprehension whose `if` depends on slots."""

    value: Any
    guard: Any


def is_plain(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(is_plain, value))
    return not isinstance(value, Choice | Expr | Grid | Guarded)


def describe(value: Any) -> str:
    if isinstance(value, Grid):
        return f"a list of {value.cells.size} slots of {value.head.name!r}"
    if isinstance(value, Choice):
        return f"a slot that can be {describe(value.options[0])}"
    if isinstance(value, Guarded):
        return "an item filtered by a slot"
    return (
        repr(value)
        if isinstance(value, int | str)
        else "a number"
        if isinstance(value, Expr)
        else "a list or map"
    )


def items(value: Any) -> list[Any]:
    """What a `for` runs over."""
    if isinstance(value, Grid):
        return [value.at(index) for index in range(len(value.cells))]
    if isinstance(value, list | str | dict):
        return list(value)
    raise RuleError(f"expected a list, but got {describe(value)}.")


def leaves(value: Any) -> Iterator[Any]:
    """The single values in any nesting of lists and heads."""
    if isinstance(value, Grid):
        yield from value.cells.flat
    elif isinstance(value, list):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def integer(value: Any) -> Expr:
    if isinstance(value, Expr):
        return value
    if isinstance(value, int):
        return algebra.constant(value)
    if not isinstance(value, Choice):
        raise RuleError(f"expected a number, but got {describe(value)}.")
    value = numbered(value) if value.is_open else value
    for option in value.options:
        if not isinstance(option, int):
            raise RuleError(f"expected a number, but this can be {describe(option)}.")
    return algebra.pick(value.selector, [int(option) for option in value.options])


def numbered(value: Any) -> Any:
    """A choice with 7 in place of "7", for where a rule needs a number. Anything else as it is."""
    if not isinstance(value, Choice) or is_numeric(value):
        return value
    numbers = (whole(each) if isinstance(each, str) else None for each in value.options)
    options = (each if n is None else n for each, n in zip(value.options, numbers, strict=True))
    return replace(value, options=tuple(options))


def condition(value: Any) -> Expr:
    """As in Python, any number but 0 is true."""
    number = integer(value)
    return number if number.is_condition else algebra.is_zero(algebra.is_zero(number))


def settled(value: Any) -> Any:
    """A plain value in place of one that turns out not to depend on its slots."""
    if isinstance(value, Expr):
        _require_small(max(-value.low, value.high))
        return value.low if value.is_constant else value
    return value


def as_choice(value: Any) -> Choice:
    if isinstance(value, Choice):
        return value
    if not isinstance(value, Expr):
        if not is_plain(value):
            raise RuleError(f"expected one value, but got {describe(value)}.")
        return Choice(algebra.constant(0), (value,))
    require_few(value.high - value.low + 1)
    selector = algebra.subtract(value, algebra.constant(value.low))
    return Choice(selector, tuple(range(value.low, value.high + 1)))


def pointwise(function: Callable[..., Any], *values: Any) -> Any:
    """Apply a function of plain values to every way that the values can turn out."""
    choices = [as_choice(value) for value in values]
    sizes = {each.selector: len(each.options) for each in choices if len(each.options) > 1}
    selector: Expr = algebra.constant(0)
    for part, size in sizes.items():
        scaled = algebra.multiply(algebra.constant(size), selector)
        selector = part if len(sizes) == 1 else algebra.add([scaled, part])
    require_few(selector.high + 1)
    results = []
    for picks in product(*map(range, sizes.values())):
        picked = dict(zip(sizes, picks, strict=True))
        results.append(function(*(each.options[picked.get(each.selector, 0)] for each in choices)))
    return Choice(selector, tuple(results)) if sizes else results[0]


def choose(test: Any, then: Any, otherwise: Any) -> Any:
    """`then if test else otherwise`."""
    chosen = condition(test)
    if chosen.is_constant:
        return then if chosen.low else otherwise
    if is_numeric(then) and is_numeric(otherwise):
        return algebra.choose(chosen, integer(then), integer(otherwise))
    if not (is_plain(then) and is_plain(otherwise)) and is_list(then) and is_list(otherwise):
        if len(items(then)) != len(items(otherwise)):
            raise RuleError("a slot cannot choose between lists of slots that differ in length.")
        return [choose(chosen, a, b) for a, b in zip(items(then), items(otherwise), strict=True)]
    first, second = as_choice(then), as_choice(otherwise)
    shifted = algebra.add([second.selector, algebra.constant(len(first.options))])
    return Choice(algebra.choose(chosen, first.selector, shifted), first.options + second.options)


def select(selector: Expr, cases: Sequence[Any]) -> Any:
    """`cases[selector]`, for cases that may depend on slots themselves."""
    result = cases[-1]
    for number in reversed(range(len(cases) - 1)):
        if cases[number] is not result:
            result = choose(
                algebra.equal(selector, algebra.constant(number)), cases[number], result
            )
    return result


def require_few(count: int, limit: int = MAX_ITEMS) -> None:
    if count > limit:
        raise LimitError(f"this expands to more than the limit of {limit:,} items.")


def _require_small(number: int) -> None:
    if number.bit_length() > MAX_BITS:
        raise LimitError(f"this number can exceed the limit of {MAX_BITS} bits.")


def is_list(value: Any) -> bool:
    return isinstance(value, list | Grid)


def is_numeric(value: Any) -> bool:
    options = value.options if isinstance(value, Choice) else [value]
    return all(isinstance(option, int | Expr) for option in options)


def narrowed(value: Any, assumption: Expr) -> Any:
    """A value as it is where a condition on its one slot holds. Elsewhere it is arbitrary.

    This is what lets `VALUE[c] if c != '_' else 0` leave the pad out of `VALUE`.
    """
    selector = value.selector if isinstance(value, Choice) else value
    if not isinstance(selector, Expr) or selector.slots != assumption.slots:
        return value
    assumed, own = algebra.table_of(assumption), algebra.table_of(selector)
    if assumed is None or own is None:
        return value
    possible = [pick for pick, holds in zip(own[1], assumed[1], strict=True) if holds]
    if isinstance(value, Expr):
        return algebra.choose(assumption, value, algebra.constant(possible[0]))
    kept, filler = set(possible), value.options[possible[0]]
    return replace(
        value, options=tuple(o if at in kept else filler for at, o in enumerate(value.options))
    )
