"""Graphs of the expressions that can be read slot by slot with one integer of memory."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np

from neurometa.knowledge import algebra
from neurometa.knowledge.compiler.graphs import Graph, TooLargeError, Workspace, numbered, reduced
from neurometa.knowledge.expressions import AllDifferent, Linear, integer_type
from neurometa.support.arrays import Array

_DEAD = -1


def linear(expr: Linear, space: Workspace, modulus: int | None = None) -> Graph:
    """The value of a sum, or its remainder."""
    slots, terms = _terms(expr, space)

    def step(at: int, totals: Array) -> Array:
        return np.asarray(totals + terms[at] if modulus is None else (totals + terms[at]) % modulus)

    return _scan(slots, np.array([expr.constant], expr.dtype), step, lambda totals: totals, space)


def linear_test(expr: Linear, is_equation: bool, space: Workspace) -> Graph:
    """Whether a sum is 0, or at most 0. Partial sums that can no longer matter are merged early."""
    slots, terms = _terms(expr, space)
    tables = [expr.terms[slot] for slot in slots]

    def of_rest(
        measure: Callable[[tuple[int, ...]], int], join: Callable[[int, int], int]
    ) -> list[int]:
        return list(accumulate(map(measure, reversed(tables)), join, initial=0))[-2::-1]

    least, most = of_rest(min, int.__add__), of_rest(max, int.__add__)
    stride = of_rest(lambda table: math.gcd(*(value - table[0] for value in table)), math.gcd)

    def step(at: int, totals: Array) -> Array:
        totals = totals + terms[at]
        too_high = 1 - least[at]
        if not is_equation:
            return np.asarray(np.minimum(np.maximum(totals, -most[at]), too_high))
        # What is left adds between `least` and `most`, in multiples of `stride`.
        is_lost = (
            (totals >= too_high)
            | (totals < -most[at])
            | ((totals + least[at]) % (stride[at] or 1) != 0)
        )
        totals[is_lost] = too_high
        return totals

    finish = (lambda totals: totals == 0) if is_equation else (lambda totals: totals <= 0)
    return _scan(slots, np.array([expr.constant], expr.dtype), step, finish, space)


def all_different(expr: AllDifferent, space: Workspace) -> Graph:
    """The memory is the set of values taken that a later slot could take again."""
    tables = dict(found for arg in expr.args if (found := algebra.table_of(arg)))
    slots = space.ordered(expr.slots)
    # Refuse at once what is sure to be too large: each set of shared values needs a node.
    shared = len(set.intersection(*map(set, tables.values())))
    if math.comb(shared, min(shared // 2, len(slots) - 1)) * shared > space.max_cells:
        raise TooLargeError
    bit = {value: 1 << at for at, value in enumerate({v for t in tables.values() for v in t})}
    dtype = integer_type(1 << len(bit))
    bits = [np.array([bit[value] for value in tables[slot]], dtype) for slot in slots]
    ahead = list(
        accumulate(
            (np.bitwise_or.reduce(each) for each in reversed(bits)), lambda a, b: a | b, initial=0
        )
    )[-2::-1]

    def step(at: int, taken: Array) -> Array:
        return np.where(
            (taken < 0) | (taken & bits[at] != 0), _DEAD, (taken | bits[at]) & ahead[at]
        )

    return _scan(slots, np.zeros(1, dtype), step, lambda taken: taken != _DEAD, space)


def _terms(expr: Linear, space: Workspace) -> tuple[list[int], list[Array]]:
    slots = space.ordered(expr.slots)
    return slots, [np.array(expr.terms[slot], expr.dtype) for slot in slots]


def _scan(
    slots: Sequence[int],
    states: Array,
    step: Callable[[int, Array], Array],
    finish: Callable[[Array], Array],
    space: Workspace,
) -> Graph:
    tables: list[Array] = []
    for at, slot in enumerate(slots):
        space.admit(tables, len(states) * int(space.sizes[slot]))
        states, table = numbered(step(at, states[:, None]))
        tables.append(table)
    return reduced(slots, tables, finish(states))
