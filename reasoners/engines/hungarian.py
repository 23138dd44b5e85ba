"""The assignment problem by shortest augmenting paths, for many rows in one call from Python.

A cost matrix has a line for each slot and a column for each value. A matching gives the value of
each slot. The arrays that describe the groups of slots are those of `assignment.Groups`.
"""

import numpy as np

from neurometa.support.arrays import Array
from neurometa.support.jit import compiled


@compiled
def best_assignments(
    slots: Array,
    starts: Array,
    widths: Array,
    offsets: Array,
    values: Array,
    weights: Array,
    assignment: Array,
    tie: float,
) -> Array:
    """Each row's greatest log-weight with no value taken twice in a group, or −inf.

    Its codes replace the row's own in `assignment`. Ties fall as `ties` lays down.
    """
    totals = np.zeros(len(weights))
    for group in range(len(widths)):
        members = slots[starts[group] : starts[group + 1]]
        costs = np.empty((len(members), widths[group]))
        codes, own = np.empty(costs.shape, np.int32), np.empty(len(members), np.int32)
        is_as_listed = np.empty(len(members), np.bool_)
        for at, slot in enumerate(members):
            is_as_listed[at] = offsets[slot + 1] - offsets[slot] == costs.shape[1]
            for code in range(costs.shape[1] if is_as_listed[at] else 0):
                is_as_listed[at] &= values[offsets[slot] + code] == code
                codes[at, code] = code
        for row in range(len(weights)):
            for at, slot in enumerate(members):
                own[at], first = assignment[row, slot], offsets[slot]
                if is_as_listed[at]:
                    for code in range(np.uint64(costs.shape[1])):
                        costs[at, code] = -weights[row, np.uint64(first) + code]
                    continue
                for value in range(costs.shape[1]):
                    costs[at, value] = np.inf
                for code in range(offsets[slot + 1] - first):
                    value, cost = values[first + code], -weights[row, first + code]
                    if value >= 0 and cost < costs[at, value] + (tie if code == own[at] else -tie):
                        costs[at, value], codes[at, value] = cost, code
            matching, prices = _solve(costs)
            if matching[-1] < 0:
                totals[row] = -np.inf
                continue
            is_tight = _tight(costs, matching, prices, tie)
            if _has_rival(is_tight, matching, prices, tie):
                matching = _first_of_tied(is_tight, prices, codes, own, tie)
            for at, slot in enumerate(members):
                assignment[row, slot] = codes[at, matching[at]]
                totals[row] -= costs[at, matching[at]]
    return totals


@compiled
def _solve(costs: Array) -> tuple[Array, Array]:
    """The cheapest matching, all −1 if there is none, and the price of each value that proves it.

    Each slot has a value that is cheapest for it once prices are added, and spare values are free.
    """
    count, width = costs.shape
    matching, holder, prices = np.full(count, -1), np.full(width, -1), np.zeros(width)
    # A model is mostly right, so this settles most slots.
    for slot in range(count):
        best, least = 0, np.inf
        for value in range(width):
            # With no branch, as which way it goes cannot be foreseen.
            best += (value - best) * (costs[slot, value] < least)
            least = min(least, costs[slot, value])
        if least < np.inf and holder[best] < 0:
            matching[slot], holder[best] = best, slot

    distance, via, waiting = np.empty(width), np.empty(width, np.int64), np.empty(width, np.int64)
    for start in range(count):
        if matching[start] >= 0:
            continue
        for value in range(width):
            distance[value], waiting[value] = np.inf, value
        slot, base, left = start, 0.0, width
        while True:
            nearest, least = -1, np.inf
            for at in range(left):
                value = waiting[at]
                offer = base + costs[slot, value] + prices[value]
                if offer < distance[value]:
                    distance[value], via[value] = offer, slot
                if distance[value] < least:
                    nearest, least = at, distance[value]
            if nearest < 0:
                return np.full(count, -1), prices
            left -= 1
            value = waiting[nearest]
            waiting[nearest], waiting[left] = waiting[left], value
            slot = holder[value]
            if slot < 0:
                break
            base = least - costs[slot, value] - prices[value]
        for at in range(left, width):
            prices[waiting[at]] += least - distance[waiting[at]]
        while value >= 0:
            slot = via[value]
            holder[value], matching[slot], value = slot, value, matching[slot]
    return matching, prices


@compiled
def _tight(costs: Array, matching: Array, prices: Array, tie: float) -> Array:
    """The pairs that are as cheap as the matching's own.

    The cheapest matchings are those that take only such pairs, and every value that has a price.
    """
    is_tight = np.empty(costs.shape, np.bool_)
    for slot in range(len(costs)):
        limit = costs[slot, matching[slot]] + prices[matching[slot]] + tie
        for value in range(costs.shape[1]):
            is_tight[slot, value] = costs[slot, value] + prices[value] <= limit
    return is_tight


@compiled
def _has_rival(is_tight: Array, matching: Array, prices: Array, tie: float) -> bool:
    """Whether another matching is as cheap: whether some slots can move round in a ring.

    The spare values count as one more slot, the last, which can take any value that has no price.
    """
    count, width = is_tight.shape
    moves, peeled, done = np.zeros(count + 1, np.int64), np.empty(count + 1, np.int64), 0
    is_spare = np.ones(width, np.bool_)
    for slot in range(count):
        total = -1
        for value in range(width):
            total += is_tight[slot, value]
        moves[slot], is_spare[matching[slot]] = total, False
        moves[count] += width > count and prices[matching[slot]] <= tie
    # A slot with no move is in no ring, and so neither is a move to its value.
    for slot in range(count + 1):
        if not moves[slot]:
            peeled[done], done = slot, done + 1
    at = 0
    while at < done:
        gone, at = peeled[at], at + 1
        for slot in range(count + 1):
            if not moves[slot]:
                continue
            if gone == count:
                for value in range(width):
                    moves[slot] -= is_spare[value] and is_tight[slot, value]
            elif slot == count:
                moves[slot] -= prices[matching[gone]] <= tie
            else:
                moves[slot] -= is_tight[slot, matching[gone]]
            if not moves[slot]:
                peeled[done], done = slot, done + 1
    return bool(done <= count)


@compiled
def _first_of_tied(is_tight: Array, prices: Array, codes: Array, own: Array, tie: float) -> Array:
    """Of the cheapest matchings, the one with the fewest changes, and then the earliest codes."""
    count, width = is_tight.shape
    changes = np.full((count, width), np.inf)
    for slot in range(count):
        for value in range(width):
            if is_tight[slot, value]:
                # Leaving out a value that has a price costs more than all changes together.
                changes[slot, value] = codes[slot, value] != own[slot]
                changes[slot, value] += (count + 1) * (prices[value] <= tie)
    matching, prices = _solve(changes)
    is_tight, holder = _tight(changes, matching, prices, tie), np.full(width, -1)
    for slot in range(count):
        holder[matching[slot]] = slot

    # Each slot in turn takes the earliest value whose holder can be made to move on.
    onward, freed = np.empty(width, np.int64), np.empty(width, np.int64)
    for slot in range(count):
        onward[:] = -1
        best = start = matching[slot]
        onward[start], freed[0], at, found, has_spares = start, start, 0, 1, False
        while at < found:
            value, at = freed[at], at + 1
            if is_tight[slot, value] and codes[slot, value] < codes[slot, best]:
                best = value
            for later in range(slot + 1, count):
                if is_tight[later, value] and onward[matching[later]] < 0:
                    onward[matching[later]], freed[found], found = value, matching[later], found + 1
            if not has_spares and prices[value] <= tie:
                has_spares = True
                for spare in range(width):
                    if holder[spare] < 0:
                        onward[spare], freed[found], found = value, spare, found + 1
        mover, value = slot, best
        while True:
            if mover >= 0:
                matching[mover] = value
            holder[value], mover = mover, holder[value]
            if value == start:
                break
            value = onward[value]
    return matching
