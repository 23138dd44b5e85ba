"""`all_different` as an assignment problem: the whole answer, or a bound where other rules join."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from neurometa.knowledge import algebra
from neurometa.knowledge.components import Component
from neurometa.knowledge.diagram import TIE
from neurometa.knowledge.expressions import AllDifferent
from neurometa.support.arrays import Array, sum_at

# Far above the rounding error of a bound, in logs.
_ROUNDING = 1e-12


class Groups(NamedTuple):
    """Sets of slots that share none, each of whose slots must take different values."""

    slots: Array
    starts: Array
    """Group `g` is `slots[starts[g]:starts[g + 1]]`, in rising order."""
    widths: Array
    """The number of values in each group."""
    offsets: Array
    """As in the layout."""
    values: Array
    """For each of the layout's columns, the value that its class takes, or −1 if it is barred."""


class Assignment(NamedTuple):
    """The conditions of a component that an assignment can state. Get one from `assignment_for`."""

    groups: Groups
    is_whole: bool
    """Whether the component has no other condition, and no unknown slot."""

    def best(self, weights: Array, own: Array) -> tuple[Array, Array]:
        """Each row's assignment `own` with its best codes put in, and their log-weight or −inf."""
        from neurometa.reasoners.engines.hungarian import best_assignments

        answer = own.astype(np.int32)
        return answer, best_assignments(*self.groups, weights, answer, TIE)

    def mass_bounds(self, answers: Array, weights: Array) -> Array:
        """(2, rows) in logs, from valid answers: the least and the most that all can weigh."""
        from neurometa.reasoners.engines.permanent import log_odds_bounds

        slots, offsets = self.groups.slots, self.groups.offsets
        own = sum_at(weights, offsets[slots] + answers[:, slots])
        least, most = own + log_odds_bounds(*self.groups, weights, answers.astype(np.int32))
        return np.stack([least - _ROUNDING, most + _ROUNDING])


@lru_cache(maxsize=256)
def assignment_for(
    component: Component, missing: tuple[int, ...], engine: str
) -> Assignment | None:
    """For rows that lack the `missing` given slots. None if no known slots must all differ.

    It takes the largest `all_different` conditions that share no slot, and all on a single slot.
    An optimiser that is asked for by name gets none.
    """
    layout, unknown = component.layout, {*missing, *component.hidden.tolist()}
    left, groups, stated = set(component.slots.tolist()) - unknown, [], 0
    apart = [each for each in component.conditions if isinstance(each, AllDifferent)]
    for condition in sorted(apart, key=lambda each: -len(each.slots)):
        if len(known := condition.slots - unknown) > 2 and known <= left:
            groups.append(_tables(condition, known))
            left, stated = left - known, stated + 1
    if not groups or engine not in ("auto", "search"):
        return None
    groups += [{slot: range(layout.sizes[slot])} for slot in sorted(left)]

    values, widths = np.full(layout.width, -1, dtype=np.int32), []
    for group in groups:
        numbers: dict[int, int] = {}
        for slot, table in group.items():
            columns = slice(*layout.offsets[slot : slot + 2])
            values[columns] = [numbers.setdefault(value, len(numbers)) for value in table]
        widths.append(len(numbers))
    for slot, table in filter(None, map(algebra.table_of, component.conditions)):
        values[layout.offsets[slot] + np.flatnonzero(np.array(table) == 0)] = -1
        stated += 1
    slots = np.array([slot for group in groups for slot in group])
    starts = np.cumsum([0, *map(len, groups)])
    is_whole = not unknown and stated == len(component.conditions)
    return Assignment(Groups(slots, starts, np.array(widths), layout.offsets, values), is_whole)


def _tables(condition: AllDifferent, slots: Collection[int]) -> dict[int, Sequence[int]]:
    """For some of the condition's slots in order, the value of each class."""
    tables = dict(filter(None, map(algebra.table_of, condition.args)))
    return {slot: tables[slot] for slot in sorted(slots)}
