"""The passes over a trellis that look only a few rows ahead. `kernels` says what a mass is."""

import numpy as np

from neurometa.knowledge.scenes.kernels import mass_of, relative, shares, sweep
from neurometa.knowledge.scenes.trellis import Moves
from neurometa.support.arrays import Array
from neurometa.support.jit import compiled, int64


@compiled
def filtered(into: Moves, logs: Array, openings: Array, contexts: Array, ahead: Array) -> Array:
    """Fill in the masses after each row, and say which rows have a path. Others are passed over.

    Until one has, a row's context is replaced by that in `openings`.
    """
    probs, shift = relative(logs)
    has_path, has_begun = np.zeros(len(logs), np.bool_), False
    for row in range(len(logs)):
        one = slice(row, row + 1)
        if not has_begun:
            contexts[row] = openings[row]
        masses = ahead[row : row + 2]
        scale = sweep(into, logs[one], probs[one], shift[one], contexts[one], masses, int64(1))
        has_path[row] = scale > -np.inf
        has_begun |= has_path[row]
        if not has_path[row]:
            for state in range(ahead.shape[1]):
                ahead[row + 1, state] = ahead[row, state]
    return has_path


@compiled
def lagged(
    into: Moves,
    out_of: Moves,
    ends: Array,
    waits: Array,
    losses: Array,
    logs: Array,
    contexts: Array,
    stops: Array,
    ahead: Array,
    states: Array,
    marginals: Array,
) -> Array:
    """Each row's symbol, or −1, from the rows before its stop. Fills in `marginals`, and `states`.

    The belief owes nothing to the symbols given so far, so an early mistake does not sway it. Of
    the edges that those leave open, the one taken is expected to cost the fewest rows: `waits` for
    the row's true symbol, and `losses` for that of the last row in sight, by state and symbol.
    """
    (first, target, symbol, _, _), rows = out_of, len(logs)
    probs, shift = relative(logs)
    symbols, behind = np.full(rows, -1), np.empty((rows + 1, len(ends)))
    latest = np.empty((1, logs.shape[1]))
    for row in range(rows):
        seen, one, last = (
            slice(row, stops[row]),
            slice(row, row + 1),
            slice(stops[row] - 1, stops[row]),
        )
        for state in range(len(ends)):
            behind[stops[row], state] = mass_of(ends[state])
        masses = behind[row : stops[row] + 1]
        sweep(out_of, logs[seen], probs[seen], shift[seen], contexts[seen], masses, int64(-1))
        shares(into, logs[one], probs[one], contexts[one], ahead[one], masses, marginals[one])
        shares(into, logs[last], probs[last], contexts[last], ahead[last], masses[-2:], latest)

        least, state = np.inf, states[row]
        states[row + 1] = state
        for edge in range(first[contexts[row], state], first[contexts[row], state + 1]):
            # A dead end within sight is worse than any wait.
            cost = 0.0 if masses[1, target[edge]] > -np.inf else 1e6
            for other in range(logs.shape[1]):
                if other != symbol[edge]:
                    cost += marginals[row, other] * waits[target[edge], other]
                    cost += latest[0, other] * losses[target[edge], other]
            if cost < least and logs[row, symbol[edge]] > -np.inf:
                least, symbols[row], states[row + 1] = cost, symbol[edge], target[edge]
    return symbols
