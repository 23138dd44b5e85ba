"""Arithmetic, comparison, membership and indexing, on values that may depend on slots."""

import operator
import warnings
from collections.abc import Sequence
from typing import Any

from neurometa.errors import NeurometaWarning, RuleError, suggest
from neurometa.knowledge import algebra
from neurometa.knowledge.expressions import Expr
from neurometa.knowledge.syntax.relations import among, are_two_slots
from neurometa.knowledge.syntax.values import (
    Choice,
    Grid,
    Guarded,
    as_choice,
    condition,
    describe,
    integer,
    is_list,
    is_numeric,
    is_plain,
    items,
    leaves,
    numbered,
    pointwise,
    require_few,
    select,
)

_MAX_JOINED = 1000


def arithmetic(symbol: str, left: Any, right: Any) -> Any:
    if symbol == "+" and is_list(left) and is_list(right):
        require_few(len(items(left)) + len(items(right)))
        return items(left) + items(right)
    if symbol == "+" and not (is_numeric(left) or is_numeric(right)):
        return pointwise(_joined, left, right)
    if symbol in ("//", "%"):
        if not isinstance(right, int) or right == 0:
            raise RuleError(f"`{symbol}` needs a constant other than 0 on its right.")
        divide = algebra.quotient if symbol == "//" else algebra.remainder
        return divide(integer(left), int(right))
    if symbol == "+":
        return algebra.add([integer(left), integer(right)])
    return (algebra.subtract if symbol == "-" else algebra.multiply)(integer(left), integer(right))


def equal(left: Any, right: Any) -> Expr:
    if is_list(left) and is_list(right):
        if len(items(left)) != len(items(right)):
            return algebra.constant(0)
        return algebra.all_of(map(equal, items(left), items(right)))
    if is_list(left) or is_list(right):
        return condition(pointwise(_equal_lists, left, right))
    require_class(left, right)
    require_class(right, left)
    return algebra.equal(*comparable([left, right]))


def at_most(left: Any, right: Any) -> Expr:
    if is_numeric(left) != is_numeric(right) or _mixes_kinds(left) or _mixes_kinds(right):
        numbers = numbered(left), numbered(right)
        if not all(map(is_numeric, numbers)):
            raise RuleError(f"cannot order {describe(left)} and {describe(right)}.")
        left, right = numbers
    return algebra.at_most(*_ranks([left, right]))


def contains(container: Any, value: Any) -> Expr:
    if isinstance(value, Choice) and isinstance(container, list | Choice):
        lists = container.options if isinstance(container, Choice) else [container]
        named = {item for item in leaves(list(lists)) if isinstance(item, int | str)}
        for item in named.difference(value.head.classes if value.head else ()):
            require_class(value, item)
    if are_two_slots(container, value) and all(
        map(_is_flat, [*container.options, [*value.options]])
    ):
        return among(container, iter, value)
    is_tabular = isinstance(container, Choice) or is_plain(container)
    if (
        is_tabular
        and not (isinstance(value, Expr) and isinstance(container, list))
        and not is_list(value)
    ):
        return condition(pointwise(_contains, container, value))
    if isinstance(container, Choice):
        cases = [contains(option, value) for option in container.options]
        return condition(select(container.selector, cases))
    found = []
    for item in items(container):
        guard, item = (item.guard, item.value) if isinstance(item, Guarded) else (True, item)
        found.append(algebra.all_of([condition(guard), equal(value, item)]))
    return algebra.any_of(found)


def index(container: Any, key: Any) -> Any:
    """`container[key]`, where either may depend on slots."""
    if isinstance(key, tuple):
        if isinstance(container, Grid) and all(isinstance(part, int | slice) for part in key):
            return _grid_index(container, key)
        inner = index(container, key[0])
        if isinstance(key[0], slice) and key[1:]:
            return [index(row, key[1:]) for row in items(inner)]
        return index(inner, key[1:]) if key[1:] else inner
    if isinstance(container, Choice) or (not is_plain(key) and is_plain(container)):
        return pointwise(_plain_index, container, key)
    if not is_plain(key):
        keys = as_choice(key)
        return select(keys.selector, [index(container, option) for option in keys.options])
    return (
        _grid_index(container, (key,))
        if isinstance(container, Grid)
        else _plain_index(container, key)
    )


def comparable(values: Sequence[Any]) -> list[Expr]:
    """Integers that are equal where the values are. Beside a number, a slot's "7" is 7."""
    # One word in a batch leaves a given head's numbers among text.
    is_open = all(isinstance(each, Choice) for each in values) and any(v.is_open for v in values)
    if is_open or any(map(is_numeric, values)):
        values = [numbered(value) for value in values]
        if any(is_numeric(value) and not is_plain(value) for value in values):
            for value in values:
                _warn_of_dressed_numbers(value)
    return _ranks(values)


def _warn_of_dressed_numbers(slot: Any) -> None:
    """Given text such as "1,250" or "(4)" would make its row infeasible, and nothing say why."""
    if not (isinstance(slot, Choice) and slot.is_open and slot.head and slot.head.kind == "given"):
        return
    texts = (each for each in slot.options if isinstance(each, str))
    if text := next((each for each in texts if any(map(str.isdigit, each))), None):
        warnings.warn(
            f"The given head {slot.head.name!r} is compared with a number, but holds {text!r}, "
            "which equals none. Write whole numbers plainly, as in 1250 or -4.",
            NeurometaWarning,
            stacklevel=2,
        )


def _mixes_kinds(value: Any) -> bool:
    """Whether a given head has both numbers and text in this batch."""
    is_open = isinstance(value, Choice) and value.is_open
    return is_open and len({isinstance(option, str) for option in value.options}) > 1


def _ranks(values: Sequence[Any]) -> list[Expr]:
    """Integers in the order of the values."""
    if all(map(is_numeric, values)):
        return [integer(value) for value in values]
    choices = [as_choice(value) for value in values]
    options = [option for each in choices for option in each.options]
    if not all(isinstance(option, int | str) for option in options):
        raise RuleError("only numbers, text and lists of slots can be compared.")
    ordered = sorted(set(options), key=lambda option: (isinstance(option, str), option))
    rank = {option: number for number, option in enumerate(ordered)}
    return [algebra.pick(each.selector, [rank[o] for o in each.options]) for each in choices]


def require_class(slot: Any, value: Any) -> None:
    """Refuse to compare a slot with text that is not a class, or named classes with a number."""
    if not isinstance(slot, Choice) or slot.head is None or slot.is_open:
        return
    classes = slot.head.classes
    is_name = isinstance(value, str) or (
        isinstance(value, int) and slot.head.values.dtype.kind == "U"
    )
    if is_name and value not in classes:
        raise RuleError(
            f"{value!r} is not a class of {slot.head.name!r}. {suggest(value, classes)}"
        )


def _is_flat(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, int | str) for item in value)


def _joined(left: Any, right: Any) -> str:
    if not (isinstance(left, str) and isinstance(right, str)):
        raise RuleError(f"cannot add {describe(left)} and {describe(right)}.")
    require_few(len(left) + len(right), _MAX_JOINED)
    return left + right


def _equal_lists(left: Any, right: Any) -> bool:
    if not (is_list(left) and is_list(right)):
        raise RuleError(f"cannot compare {describe(left)} with {describe(right)}.")
    return bool(left == right)


def _contains(container: Any, value: Any) -> bool:
    try:
        return operator.contains(container, value)
    except TypeError:
        raise RuleError(f"cannot look for {describe(value)} in {describe(container)}.") from None


def _plain_index(container: Any, key: Any) -> Any:
    if isinstance(container, dict) and isinstance(key, int | str):
        # The keys of a TOML table are always text.
        for spelling in (key, str(key), str(key).lower() if isinstance(key, bool) else key):
            if spelling in container:
                return container[spelling]
        raise RuleError(f"the map has no key {key!r}. {suggest(key, container)}")
    if not isinstance(container, list | str) or not isinstance(key, int | slice):
        raise RuleError(f"cannot index {describe(container)} with {describe(key)}.")
    if isinstance(key, int) and not -len(container) <= key < len(container):
        raise RuleError(f"the index {key} is out of range for {len(container)} items.")
    return container[key]


def _grid_index(grid: Grid, keys: tuple[Any, ...]) -> Any:
    head, shape = grid.head, grid.cells.shape
    if head.attributes and isinstance(keys[0], str) and shape == head.shape:
        if keys[0] not in head.attributes:
            hint = suggest(keys[0], head.attributes)
            raise RuleError(f"{head.name!r} has no attribute {keys[0]!r}. {hint}")
        return grid.at(head.attributes.index(keys[0]))
    if len(keys) > len(shape):
        raise RuleError(f"too many indices for {head.name!r}, whose shape is {head.shape}.")
    for key, length in zip(keys, shape, strict=False):
        if not isinstance(key, int | slice):
            raise RuleError(f"cannot index {head.name!r} with {describe(key)}.")
        if isinstance(key, int) and not -length <= key < length:
            raise RuleError(
                f"the index {key} is out of range for {head.name!r}, of length {length}."
            )
    return grid.at(tuple(key if isinstance(key, slice) else int(key) for key in keys))
