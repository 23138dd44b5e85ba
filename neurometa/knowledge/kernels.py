"""The inner loops over a diagram, compiled by numba. They hold no lock and start no thread.

Nodes are numbered from the root, 0, to the end. The edges of node `n` are `first[n]:first[n + 1]`,
and edge `e` leads to `target[e]` at the weight in `columns[column[e]]`.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

from neurometa.support.arrays import Array

Kernel = TypeVar("Kernel", bound=Callable[..., Any])

# Rows go through each edge together, so that the innermost loop is vectorised.
_BLOCK = 64


def _compiled(function: Kernel) -> Kernel:
    try:
        return cast(Kernel, numba.njit(nogil=True, cache=True)(function))
    except RuntimeError:  # nowhere to write the cache
        return cast(Kernel, numba.njit(nogil=True)(function))


@_compiled
def _gather(
    weights: Array, columns: Array, start: int, zero: float, block: Array, used: Array
) -> None:
    """Transpose a block of rows, and mark the columns that are not `zero` in all of them."""
    last = len(weights) - 1
    for at in range(len(columns)):
        highest = zero
        for row in range(block.shape[1]):
            block[at, row] = weights[min(start + row, last), columns[at]]
            highest = max(highest, block[at, row])
        used[at] = highest > zero


@_compiled
def best_paths(
    first: Array,
    source: Array,
    target: Array,
    column: Array,
    columns: Array,
    weights: Array,
    layers: int,
) -> Array:
    """Max-sum: each row's heaviest path as (rows, layers) edges, or −1 if all are impossible."""
    nodes, size = len(first) - 1, max(1, min(_BLOCK, len(weights)))
    paths = np.full((len(weights), layers), -1)
    block, used = np.empty((len(columns), size)), np.empty(len(columns), np.bool_)
    best, via = np.empty((nodes, size)), np.empty((nodes, size), np.int64)
    for start in range(0, len(weights), size):
        _gather(weights, columns, start, -np.inf, block, used)
        reached = np.zeros(nodes, np.bool_)
        reached[0] = True
        for row in range(size):
            best[nodes - 1, row], best[0, row] = -np.inf, 0.0
        for node in range(nodes - 1):
            for edge in range(first[node], first[node + 1] if reached[node] else 0):
                if not used[column[edge]]:
                    continue
                here, step = best[node], block[column[edge]]
                there, taken = best[target[edge]], via[target[edge]]
                if not reached[target[edge]]:
                    reached[target[edge]] = True
                    for row in range(size):
                        there[row] = -np.inf
                for row in range(size):
                    offer = here[row] + step[row]
                    taken[row] = edge if offer > there[row] else taken[row]
                    there[row] = offer if offer > there[row] else there[row]
        for row in range(min(size, len(weights) - start)):
            node = nodes - 1
            for layer in range(layers - 1 if best[node, row] > -np.inf else -1, -1, -1):
                paths[start + row, layer] = via[node, row]
                node = source[via[node, row]]
    return paths


@_compiled
def total_mass(first: Array, target: Array, column: Array, columns: Array, probs: Array) -> Array:
    """Sum-product on plain probabilities, which is fast but can underflow."""
    nodes, size = len(first) - 1, max(1, min(_BLOCK, len(probs)))
    totals = np.zeros(len(probs))
    block, used = np.empty((len(columns), size)), np.empty(len(columns), np.bool_)
    mass = np.empty((nodes, size))
    for start in range(0, len(probs), size):
        _gather(probs, columns, start, 0.0, block, used)
        reached = np.zeros(nodes, np.bool_)
        reached[0] = True
        for row in range(size):
            mass[nodes - 1, row], mass[0, row] = 0.0, 1.0
        for node in range(nodes - 1):
            for edge in range(first[node], first[node + 1] if reached[node] else 0):
                if not used[column[edge]]:
                    continue
                here, step, there = mass[node], block[column[edge]], mass[target[edge]]
                if not reached[target[edge]]:
                    reached[target[edge]] = True
                    for row in range(size):
                        there[row] = 0.0
                for row in range(size):
                    there[row] += here[row] * step[row]
        for row in range(min(size, len(probs) - start)):
            totals[start + row] = mass[nodes - 1, row]
    return totals


@_compiled
def forward_backward(
    first: Array, target: Array, column: Array, columns: Array, weights: Array
) -> tuple[Array, Array]:
    """In log space throughout: each row's total, and the share of it through each column."""
    nodes = len(first) - 1
    totals, shares = np.empty(len(weights)), np.zeros((len(weights), len(columns)))
    for row in range(len(weights)):
        ahead = np.full(nodes, -np.inf)
        ahead[nodes - 1] = 0.0
        for node in range(nodes - 2, -1, -1):
            highest, total = -np.inf, 0.0
            for edge in range(first[node], first[node + 1]):
                highest = max(highest, weights[row, columns[column[edge]]] + ahead[target[edge]])
            for edge in range(first[node], first[node + 1] if highest > -np.inf else 0):
                total += np.exp(weights[row, columns[column[edge]]] + ahead[target[edge]] - highest)
            ahead[node] = highest + np.log(total) if total else -np.inf
        totals[row] = ahead[0]
        flow = np.zeros(nodes)
        flow[0] = 1.0 if ahead[0] > -np.inf else 0.0
        for node in range(nodes - 1):
            for edge in range(first[node], first[node + 1] if flow[node] else 0):
                onward = weights[row, columns[column[edge]]] + ahead[target[edge]] - ahead[node]
                share = flow[node] * np.exp(onward)
                flow[target[edge]] += share
                shares[row, column[edge]] += share
    return totals, shares


@_compiled
def k_best_paths(
    first: Array,
    source: Array,
    target: Array,
    column: Array,
    columns: Array,
    weights: Array,
    layers: int,
    k: int,
) -> Array:
    """Each row's k heaviest paths as (rows, k, layers) edges, and −1 beyond the last possible."""
    nodes = len(first) - 1
    paths = np.full((len(weights), k, layers), -1)
    via, via_rank = np.empty((nodes, k), np.int64), np.empty((nodes, k), np.int64)
    for row in range(len(weights)):
        best = np.full((nodes, k), -np.inf)
        best[0, 0] = 0.0
        for edge in range(len(target)):
            there = target[edge]
            for rank in range(k):
                offer = best[source[edge], rank] + weights[row, columns[column[edge]]]
                if offer <= best[there, k - 1]:
                    break
                at = k - 1
                while at and best[there, at - 1] < offer:
                    best[there, at], via[there, at] = best[there, at - 1], via[there, at - 1]
                    via_rank[there, at] = via_rank[there, at - 1]
                    at -= 1
                best[there, at], via[there, at], via_rank[there, at] = offer, edge, rank
        for place in range(k):
            node, rank = nodes - 1, place
            for layer in range(layers - 1 if best[node, rank] > -np.inf else -1, -1, -1):
                edge = paths[row, place, layer] = via[node, rank]
                node, rank = source[edge], via_rank[node, rank]
    return paths
