"""Bounds on the total weight of all assignments, which is a permanent and too hard to compute.

Divide each slot's weights by that of its answer, and order the values so that the answers are on
the diagonal. Now take out the first slot and its value. The total is `a` times that of the rest,
where `a` is their entry, plus a term for each way to join that slot and that value to others.
Those terms are the first-order part of adding `column × line / a` to the rest, and the higher
orders are not negative. So Gaussian elimination with a plus sign gives an upper bound: the product
of its pivots. It is close when few sets of slots are in doubt together.

Spare values are one more column, which any number of slots may take, and one more line, which
holds the weight of leaving a value vacant.
"""

import numpy as np

from neurometa.knowledge.softmax import exponentiate
from neurometa.support.arrays import Array
from neurometa.support.jit import compiled

# While the odds against the answer are below e to this, nothing that underflows can matter.
_LOG_SAFE_ODDS = 600.0
# The elimination takes a third of the cube of the slots.
_MAX_SLOTS = 1000


@compiled
def log_odds_bounds(
    slots: Array,
    starts: Array,
    widths: Array,
    offsets: Array,
    values: Array,
    weights: Array,
    answers: Array,
) -> Array:
    """(2, rows): the least and the most that all assignments weigh beside the answer, in logs.

    The other arrays are those of `assignment.Groups`. The most is inf where it is not known.
    """
    bounds = np.zeros((2, len(weights)))
    for group in range(len(widths)):
        members = slots[starts[group] : starts[group + 1]]
        count, size = len(members), 0
        for slot in members:
            size += offsets[slot + 1] - offsets[slot]
        odds, place = np.empty(size), np.empty(widths[group], np.uint32)
        # Whole lines, padded to fill vector registers, are quicker than the parts that matter.
        matrix = np.empty((count + 1, (count + 16) // 16 * 16))
        for row in range(len(weights)):
            place[:], end = count, 0
            for at, slot in enumerate(members):
                own = weights[row, offsets[slot] : offsets[slot + 1]]
                place[values[offsets[slot] + answers[row, slot]]] = at
                answered, part = own[answers[row, slot]], odds[end : end + len(own)]
                for code in range(len(own)):
                    part[code] = min(own[code] - answered, _LOG_SAFE_ODDS)
                end += len(own)
            exponentiate(odds)

            matrix[:], end, independent = 0.0, 0, 0.0
            for at, slot in enumerate(members):
                total, taken = 0.0, values[offsets[slot] : offsets[slot + 1]]
                part, end = odds[end : end + len(taken)], end + len(taken)
                for code in range(len(taken)):
                    if taken[code] >= 0:
                        matrix[at, place[taken[code]]] += part[code]
                        total += part[code]
                matrix[count, at] = 1.0
                independent += np.log(total)
            if independent >= _LOG_SAFE_ODDS or count > _MAX_SLOTS:
                bounds[1, row] = np.inf
            else:
                bounds[0, row] += np.log1p(_near_misses(matrix))
                bounds[1, row] += _eliminated(matrix, independent)
    return bounds


@compiled
def _near_misses(matrix: Array) -> float:
    """The weight of the assignments in which two slots swap, or one takes a spare value."""
    count, total = len(matrix) - 1, 0.0
    for slot in range(count):
        total += matrix[slot, count]
        for other in range(slot):
            total += matrix[slot, other] * matrix[other, slot]
    return total


@compiled
def _eliminated(matrix: Array, limit: float) -> float:
    """The log of the product of the pivots, or `limit` if that is less."""
    count, total, line = len(matrix) - 1, 0.0, np.empty(matrix.shape[1])
    for slot in range(count):
        pivot = matrix[slot, slot] + matrix[slot, count] * matrix[count, slot]
        total += np.log(pivot)
        if not total < limit:
            return limit
        for value in range(len(line)):
            line[value] = matrix[slot, value] / pivot if value > slot else 0.0
        for later in range(slot + 1, count + 1):
            factor = matrix[later, slot]
            for value in range(len(line)):
                matrix[later, value] += factor * line[value]
    return total
