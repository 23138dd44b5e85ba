"""Turn scores into the engines' table of probabilities, in loops that numba vectorises."""

import math

import numpy as np

from neurometa.support.arrays import Array
from neurometa.support.jit import compiled, compiled_with

# e to this is about 1e-300.
_LEAST = -690.0
# Adding this rounds a float to a whole number, and leaves that in its lowest bits.
_ROUNDER = 1.5 * 2.0**52
# ln 2 in two parts, the first so short that its multiples are exact.
_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))


@compiled_with("contract")
def exponentiate(values: Array) -> None:
    """`exp` in place, of a flat array with nothing far above 0. Only −inf gives 0.

    libm's `exp` takes one number at a time, and would cost more than a pass over a diagram. This
    one is as precise down to 1e-300, and stays there, so that 0 always means impossible.
    """
    for at in range(len(values)):
        value = max(values[at], _LEAST)
        rounded = value * (1 / math.log(2)) + _ROUNDER
        twos = rounded - _ROUNDER
        rest = value - twos * _LN2_HIGH - twos * _LN2_LOW
        series = 0.0
        for factor in _SERIES:
            series = series * rest + factor
        power = np.int64((np.float64(rounded).view(np.int64) + 1023) << 52).view(np.float64)
        values[at] = series * power if values[at] > -np.inf else 0.0


def exponentials(log_weights: Array) -> Array:
    """`exponentiate`, on a copy of an array of any shape."""
    weights = np.array(log_weights, dtype=np.float64, order="C")
    exponentiate(weights.reshape(-1))
    return weights


@compiled
def normalise(scores: Array, codes: Array, are_logits: bool, probs: Array, start: int) -> None:
    """Write (rows, slots, classes) scores, as probabilities, into the columns from `start` on.

    `codes` are the (rows, slots) positions of the highest scores.
    """
    rows, slots, classes = scores.shape
    for row in range(rows):
        columns = probs[row, start : start + slots * classes]
        if not are_logits:
            _divide_by_sums(scores[row], columns.reshape(slots, classes))
            continue
        for slot in range(slots):
            first = np.uint64(slot * classes)
            highest = np.float64(scores[row, slot, codes[row, slot]])
            for code in range(np.uint64(classes)):
                columns[first + code] = scores[row, slot, code] - highest
        exponentiate(columns)
        _divide_by_sums(columns.reshape(slots, classes), columns.reshape(slots, classes))


@compiled_with("nnan", "nsz")
def of_frames(logits: Array, lengths: Array) -> Array:
    """(rows, frames, classes) logits as probabilities. Those beyond a row's length are unset."""
    probs = np.empty(logits.shape)
    for row, length in enumerate(lengths):
        for t in range(length):
            highest = -np.inf
            for code in range(logits.shape[2]):
                highest = max(highest, logits[row, t, code])
            for code in range(logits.shape[2]):
                probs[row, t, code] = logits[row, t, code] - highest
        used = probs[row, :length]
        exponentiate(used.reshape(-1))
        _divide_by_sums(used, used)
    return probs


@compiled_with("reassoc")
def _divide_by_sums(values: Array, shares: Array) -> None:
    for slot in range(len(values)):
        total = 0.0
        for code in range(values.shape[1]):
            total += values[slot, code]
        scale = 1 / total
        for code in range(values.shape[1]):
            shares[slot, code] = values[slot, code] * scale
