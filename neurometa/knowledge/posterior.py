"""Forward–backward over a diagram on blocks of rows, in plain probabilities with rescaling.

The diagram's arrays are as in `kernels`, and layer `l` has the nodes `layers[l]:layers[l + 1]`.
"""

import numpy as np

from neurometa.knowledge.kernels import load_block
from neurometa.support.arrays import Array
from neurometa.support.jit import compiled

_BLOCK = 64
# Products of two numbers above this do not underflow.
_SMALL = 1e-150
# Above this, whatever underflowed on the way is too small to show in a float64.
_LOG_SAFE_MASS = -575.0


@compiled
def condition(
    edges: Array, first: Array, pools: Array, members: Array, layers: Array, probs: Array
) -> Array:
    """The log of each row's total over all paths. Each class's share replaces its probability.

    A probability must be 0 only where the class is impossible. The total is NaN for a row in which
    underflow could matter.
    """
    source, column = edges[0], edges[1]
    rows, nodes, size = len(probs), len(first) - 1, max(1, min(_BLOCK, len(probs)))
    totals, reads = np.empty(rows), len(pools) - 1
    steps, passing = np.empty((reads, size)), np.empty((reads, size))
    mass, flow = np.empty((nodes, size)), np.empty((nodes, size))
    scales, logs, least = np.empty((len(layers), size)), np.empty(size), np.empty(size)
    is_used, is_reached = np.empty(reads, np.bool_), np.empty(nodes, np.bool_)
    ratio = np.empty(size)
    for start in range(0, rows, size):
        count = min(size, rows - start)
        least[:], logs[:] = 1.0, 0.0
        load_block(pools, members, probs, start, passing, steps)
        for at in range(reads):
            is_used[at] = _note_least(steps, at, least)

        mass[0], is_reached[0] = 1.0, True
        for layer in range(1, len(layers) - 1):
            scales[layer] = 0.0
            for node in range(layers[layer], layers[layer + 1]):
                is_reached[node] = False
                for row in range(size):
                    mass[node, row] = 0.0
                for e in range(first[node], first[node + 1]):
                    before, step = source[e], column[e]
                    if is_reached[before] and is_used[step]:
                        is_reached[node] = True
                        for row in range(size):
                            mass[node, row] += mass[before, row] * steps[step, row]
                for row in range(size):
                    scales[layer, row] += mass[node, row]
            for row in range(size):
                logs[row] += np.log(scales[layer, row])
                scales[layer, row] = 1 / max(scales[layer, row], _SMALL**2)
            for node in range(layers[layer], layers[layer + 1]):
                for row in range(size):
                    mass[node, row] *= scales[layer, row]
                _note_least(mass, node, least)

        flow[:], passing[:], flow[nodes - 1] = 0.0, 0.0, 1.0
        for layer in range(len(layers) - 2, 0, -1):
            for node in range(layers[layer], layers[layer + 1]):
                for row in range(size):
                    share = flow[node, row] / mass[node, row] if mass[node, row] else 0.0
                    ratio[row] = share * scales[layer, row]
                for e in range(first[node], first[node + 1]):
                    before, step = source[e], column[e]
                    if is_reached[before] and is_used[step]:
                        for row in range(size):
                            share = mass[before, row] * steps[step, row] * ratio[row]
                            flow[before, row] += share
                            passing[step, row] += share

        for row in range(count):
            is_safe = logs[row] > _LOG_SAFE_MASS or least[row] > _SMALL
            totals[start + row] = logs[row] if is_safe else np.nan
            line = probs[start + row]
            for at in range(reads):
                if pools[at + 1] - pools[at] == 1:
                    line[members[pools[at]]] = passing[at, row]
                elif steps[at, row]:
                    share = passing[at, row] / steps[at, row]
                    for member in range(pools[at], pools[at + 1]):
                        line[members[member]] *= share
    return totals


@compiled
def _note_least(values: Array, at: int, least: Array) -> bool:
    """Lower each row's `least` to its value at `at`, unless that is 0. Whether any is not."""
    positive = 0
    for row in range(len(least)):
        positive += values[at, row] > 0
        least[row] = min(least[row], values[at, row] if values[at, row] > 0 else 1.0)
    return positive > 0
