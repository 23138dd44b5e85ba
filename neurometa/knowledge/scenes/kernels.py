"""Viterbi and forward–backward over a trellis, compiled by numba.

Sums of plain probabilities are fast, but over a long video a state can fall behind by more than a
float holds and still win in the end. So a *mass* here is a probability, relative to the row's
largest, if it is positive, and otherwise the logarithm of one that is too small for that.
"""

import numpy as np

from neurometa.knowledge.scenes.trellis import Moves
from neurometa.support.arrays import Array
from neurometa.support.jit import compiled, int64

_LOG_SMALLEST = -600.0
_SMALLEST = np.exp(_LOG_SMALLEST)
# A sum above this loses nothing by leaving out the masses that are logarithms.
_SAFE = _SMALLEST * 1e24


@compiled
def viterbi(
    into: Moves, ends: Array, weights: Array, contexts: Array, starts: Array, state_0: int
) -> tuple[Array, Array]:
    """Each row's symbol in its scene's heaviest path from `state_0`, and that path's log-weight."""
    states, (first, other, symbol, log_weight, _) = len(ends), into
    symbols, totals = np.zeros(len(weights), np.intp), np.empty(len(starts) - 1)
    came_by, best = np.empty((_longest(starts), states), np.uint32), np.empty((2, states))
    for scene in range(len(totals)):
        start, rows, offset = starts[scene], starts[scene + 1] - starts[scene], 0.0
        for state in range(states):
            best[0, state] = 0.0 if state == state_0 else -np.inf
        for step in range(rows):
            row, now, top = start + step, step & 1, -np.inf
            context = contexts[row]
            for state in range(states):
                most, chosen = -np.inf, first[context, state]
                for edge in range(first[context, state], first[context, state + 1]):
                    value = best[now, other[edge]] + log_weight[edge] + weights[row, symbol[edge]]
                    if value > most:
                        most, chosen = value, edge
                best[1 - now, state], came_by[step, state] = most, chosen
                top = max(top, most)
            # Kept near zero, so that what breaks ties is not rounded away in a long scene.
            if top > -np.inf:
                offset += top
                for state in range(states):
                    best[1 - now, state] -= top
        last, top = 0, -np.inf
        for state in range(states):
            if best[rows & 1, state] + ends[state] > top:
                last, top = state, best[rows & 1, state] + ends[state]
        totals[scene] = offset + top
        for step in range(rows - 1 if top > -np.inf else -1, -1, -1):
            edge = came_by[step, last]
            symbols[start + step], last = symbol[edge], other[edge]
    return symbols, totals


@compiled
def forward_backward(
    into: Moves,
    out_of: Moves,
    ends: Array,
    weights: Array,
    contexts: Array,
    starts: Array,
    marginals: Array,
) -> Array:
    """Each scene's log total weight. Fills in `marginals` of scenes with a path, if it has rows."""
    totals, states = np.empty(len(starts) - 1), len(ends)
    ahead, behind = np.empty((2, _longest(starts) + 1, states))
    for scene in range(len(totals)):
        start, stop = starts[scene], starts[scene + 1]
        logs, within, last = weights[start:stop], contexts[start:stop], stop - start
        probs, shift = relative(logs)
        for state in range(states):
            ahead[0, state] = 1.0 if state == 0 else -np.inf
            behind[last, state] = mass_of(ends[state])
        log_scale, ending = sweep(into, logs, probs, shift, within, ahead, int64(1)), -np.inf
        for state in range(states):
            ending = _log_sum(ending, log_of(ahead[last, state]) + ends[state])
        totals[scene] = log_scale + ending
        if len(marginals) and ending > -np.inf:
            sweep(out_of, logs, probs, shift, within, behind, int64(-1))
            shares(into, logs, probs, within, ahead, behind, marginals[start:stop])
    return totals


@compiled
def relative(logs: Array) -> tuple[Array, Array]:
    """Each row's weights as shares of its largest, and the logarithm of that."""
    probs, shift = np.empty(logs.shape), np.zeros(len(logs))
    for row in range(len(logs)):
        top = -np.inf
        for symbol in range(logs.shape[1]):
            top = max(top, logs[row, symbol])
        shift[row] = top if top > -np.inf else 0.0
        for symbol in range(logs.shape[1]):
            probs[row, symbol] = np.exp(logs[row, symbol] - shift[row])
    return probs, shift


@compiled
def sweep(
    moves: Moves, logs: Array, probs: Array, shift: Array, contexts: Array, masses: Array, way: int
) -> float:
    """Fill in the masses between rows, from the first on if `way` is 1, or else from the last.

    Returns the logarithm of all that they were divided by.
    """
    (first, other, symbol, log_weight, weight), rows = moves, len(logs)
    log_scale, states = 0.0, masses.shape[1]
    for step in range(rows):
        row = step if way == 1 else rows - 1 - step
        old, new = (row, row + 1) if way == 1 else (row + 1, row)
        context, top, log_top = contexts[row], 0.0, -np.inf
        for state in range(states):
            total, edges = 0.0, range(first[context, state], first[context, state + 1])
            for edge in edges:
                total += (
                    max(masses[old, other[edge]], 0.0) * weight[edge] * probs[row, symbol[edge]]
                )
            if total > _SAFE:
                top = max(top, total)
            else:
                total = -np.inf
                for edge in edges:
                    step_weight = log_weight[edge] + logs[row, symbol[edge]] - shift[row]
                    total = _log_sum(total, log_of(masses[old, other[edge]]) + step_weight)
                log_top = max(log_top, total)
            masses[new, state] = total
        log_top = np.log(top) if top else log_top
        log_scale += log_top + shift[row]
        for state in range(states):
            mass = masses[new, state]
            if mass > 0:
                masses[new, state] = mass / top
            elif mass > -np.inf:
                masses[new, state] = mass_of(mass - log_top)
    return log_scale


@compiled
def shares(
    into: Moves, logs: Array, probs: Array, contexts: Array, ahead: Array, behind: Array, out: Array
) -> None:
    """Write each symbol's marginal in each row, from the masses on either side of the row."""
    (first, other, symbol, log_weight, weight), symbols = into, out.shape[1]
    for row in range(len(out)):
        context, total = contexts[row], 0.0
        for each in range(symbols):
            out[row, each] = 0.0
        for state in range(ahead.shape[1]):
            after = behind[row + 1, state]
            if after > 0:
                for edge in range(first[context, state], first[context, state + 1]):
                    before = max(ahead[row, other[edge]], 0.0)
                    out[row, symbol[edge]] += before * weight[edge] * after
        for each in range(symbols):
            out[row, each] *= probs[row, each]
            total += out[row, each]
        if total > _SAFE:
            for each in range(symbols):
                out[row, each] /= total
            continue
        total = -np.inf
        for each in range(symbols):
            out[row, each] = -np.inf
        for state in range(ahead.shape[1]):
            for edge in range(first[context, state], first[context, state + 1]):
                around = log_of(ahead[row, other[edge]]) + log_of(behind[row + 1, state])
                value = around + log_weight[edge] + logs[row, symbol[edge]]
                out[row, symbol[edge]] = _log_sum(out[row, symbol[edge]], value)
                total = _log_sum(total, value)
        for each in range(symbols):
            out[row, each] = np.exp(out[row, each] - total)


@compiled
def _longest(starts: Array) -> int:
    longest = 0
    for scene in range(len(starts) - 1):
        longest = max(longest, starts[scene + 1] - starts[scene])
    return longest


@compiled
def log_of(mass: float) -> float:
    return float(np.log(mass)) if mass > 0 else mass


@compiled
def mass_of(log: float) -> float:
    return float(np.exp(log)) if log > _LOG_SMALLEST else log


@compiled
def _log_sum(one: float, other: float) -> float:
    high, low = max(one, other), min(one, other)
    return high + float(np.log1p(np.exp(low - high))) if low > high - 40 else high
