"""The passes for one scene in which every change of class has one price: rows × classes."""

import numpy as np

from neurometa.support.arrays import Array
from neurometa.support.jit import compiled


@compiled
def best_path(logs: Array, price: float, path: Array) -> bool:
    """Fill in the best class of each row, and say whether there is any path."""
    rows, classes = logs.shape
    best, stays = np.zeros(classes), np.empty((rows, classes), np.bool_)
    for row in range(rows):
        path[row], top = 0, -np.inf
        for each in range(classes):
            stays[row, each] = best[each] >= -price
            best[each] = max(best[each], -price) + logs[row, each]
            if best[each] > top:
                path[row], top = each, best[each]
        if top == -np.inf:
            return False
        for each in range(classes):
            best[each] -= top
    for row in range(rows - 1, 0, -1):
        if stays[row, path[row]]:
            path[row - 1] = path[row]
    return True


@compiled
def arriving(logs: Array, price: float, masses: Array) -> float:
    """Fill in the log-weight with which each row is reached in each class, but for a constant.

    Returns the scene's log total weight.
    """
    rows, classes = logs.shape
    kept, total = np.log1p(-np.exp(-price)), 0.0
    for each in range(classes):
        masses[0, each] = 0.0
    for row in range(rows):
        top, shares = -np.inf, 0.0
        for each in range(classes):
            top = max(top, masses[row, each] + logs[row, each])
        if top == -np.inf:
            return top
        for each in range(classes):
            shares += np.exp(masses[row, each] + logs[row, each] - top)
        scale = top + np.log(shares)
        total += scale
        for each in range(classes if row + 1 < rows else 0):
            stayed = kept + masses[row, each] + logs[row, each] - scale
            masses[row + 1, each] = np.logaddexp(stayed, -price)
    return total
