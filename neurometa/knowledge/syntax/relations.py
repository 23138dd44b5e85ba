"""Tests between two slots, listed by the pairs that pass and not by every pair of classes."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from neurometa.knowledge import algebra
from neurometa.knowledge.expressions import Expr
from neurometa.knowledge.hierarchy import Hierarchy
from neurometa.knowledge.syntax.values import Choice, condition, pointwise


def is_a(hierarchy: Hierarchy, child: Any, ancestor: Any) -> Expr:
    if are_two_slots(child, ancestor):
        return among(child, hierarchy.ancestors, ancestor, hierarchy.node)
    return condition(pointwise(hierarchy.is_a, child, ancestor))


def are_two_slots(first: Any, second: Any) -> bool:
    """Whether each has an option for each class of a slot of its own."""
    if not (isinstance(first, Choice) and isinstance(second, Choice)):
        return False
    tables = [algebra.table_of(each.selector) for each in (first, second)]
    return len({each[0] for each in tables if each and each[1] == tuple(range(len(each[1])))}) == 2


def among(
    owner: Choice,
    members: Callable[[Any], Iterable[Hashable]],
    item: Choice,
    key: Callable[[Any], Hashable] = lambda option: option,
) -> Expr:
    """Whether the `key` of one slot's option is among the `members` of the other's."""
    codes = defaultdict(list)
    for code, option in enumerate(item.options):
        codes[key(option)].append(code)
    pairs = [
        (own, code)
        for own, option in enumerate(owner.options)
        for member in members(option)
        for code in codes.get(member, ())
    ]
    return algebra.one_of([owner.selector, item.selector], pairs)
