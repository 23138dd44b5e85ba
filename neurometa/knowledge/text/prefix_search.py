"""The search for a row's best strings, compiled by numba. Its terms are those of `kernels`."""

import heapq
import math
from typing import Any

import numpy as np

from neurometa.knowledge.text.alphabet import Spellings, Trellis
from neurometa.knowledge.text.kernels import (
    MAX_STORED,
    backward,
    doubled,
    forward,
    inner,
    leave_each_out,
    nothing,
    plus,
    times,
)
from neurometa.support.arrays import Array
from neurometa.support.jit import compiled, int64


@compiled
def best_strings(
    frames: Array,
    logs: bool,
    cut: float,
    budget: int,
    trellis: Trellis,
    space: Any,
    spellings: Spellings,
    k: int,
    floor: float,
) -> tuple[tuple[Array, Array, Array], float, float]:
    """The k heaviest accepted strings above `floor`, by best-first search over their prefixes.

    The backward pass gives the weight of all accepted strings that begin with a prefix, and so a
    bound on each. Returns the strings' letters and ends, their weights, the weight dropped, and a
    bound on any other string in the lattice. That is NaN if `budget` ran out.
    """
    zero = rival = nothing(logs)
    mass, lost, lattice = forward(frames, logs, cut, budget, trellis, space, k > 0)
    found = [(zero, 0) for _ in range(0)]
    # A prefix: its parent, its last character, where its items start and stop, and its length.
    tree = np.zeros((64, 5), np.int64)
    if not mass > floor:
        return _spelt(found, tree), lost, mass
    # The search prunes too, in at most this many places of each frame for any one string.
    places = 3.0 * (len(frames) + 1) * spellings.letters.shape[1]
    fine = cut - math.log(places) if logs else cut / places
    lost = plus(lost, cut + math.log(len(frames) + 1) if logs else cut * len(frames), logs)
    ahead = _in_order(lattice, backward(frames, logs, trellis, space, lattice), fine, logs)
    # An item: a frame, the node entered there, and how much of its class the prefix holds.
    items = [(-1, 0, 0, 0.0 if logs else 1.0)]
    tree[0, 3], prefix, count = 1, int64(0), 1
    bounds = np.full(len(spellings.first) - 1, zero)
    waiting = [(zero, 0, 0) for _ in range(0)]
    scene = (frames, logs, fine, trellis, spellings.letters, ahead, space[3])
    while True:
        whole, work = _extend(scene, items, tree[prefix, 2], tree[prefix, 3], int64(-1), bounds)
        budget -= 8 * (work + len(bounds))
        if whole > floor:
            heapq.heappush(found, (whole, prefix))
            whole = heapq.heappop(found)[0] if len(found) > k else zero
            floor = found[0][0] if len(found) == k else floor
        rival = max(rival, whole)
        # Until a string is found, follow the best child, so that a search cut short has an answer.
        dive = -1
        for child in range(0 if found else len(bounds)):
            dive = child if dive < 0 or bounds[child] > bounds[dive] else dive
        parent, letter = prefix, int64(-1)
        for child in range(len(bounds)):
            if bounds[child] > floor and child == dive:
                letter = child
            elif bounds[child] > floor:
                heapq.heappush(waiting, (-bounds[child], prefix, child))
            else:
                rival = max(rival, bounds[child])
            bounds[child] = zero
        if letter < 0:
            if len(waiting) == 0 or -waiting[0][0] <= floor:
                return _spelt(found, tree), lost, max(rival, -waiting[0][0] if waiting else zero)
            _, parent, letter = heapq.heappop(waiting)
        if budget < 0 or len(items) + len(waiting) > MAX_STORED:
            return _spelt(found, tree), lost, np.nan
        if count == len(tree):
            tree = doubled(tree.reshape(-1)).reshape(-1, 5)
        prefix, count = count, count + 1
        tree[prefix, 0], tree[prefix, 1], tree[prefix, 2] = parent, letter, len(items)
        _extend(scene, items, tree[parent, 2], tree[parent, 3], letter, bounds)
        tree[prefix, 3], tree[prefix, 4] = len(items), tree[parent, 4] + 1


@inner
def _in_order(lattice: Any, after: Array, cut: float, logs: bool) -> tuple[Array, Array, Array]:
    """The entries that lead anywhere, with each frame's sorted by node. Most lead nowhere."""
    (starts, nodes, before), count = lattice, 0
    firsts, heap = np.zeros(len(starts), np.int64), [(nodes[0], after[0]) for _ in range(0)]
    for t in range(len(starts) - 1):
        for entry in range(starts[t], starts[t + 1]):
            if times(before[entry], after[entry], logs) > cut:
                heapq.heappush(heap, (nodes[entry], after[entry]))
        while heap:
            (nodes[count], after[count]), count = heapq.heappop(heap), count + 1
        firsts[t + 1] = count
    return firsts, nodes, after


@inner
def _spelt(found: list[tuple[float, int]], tree: Array) -> tuple[Array, Array, Array]:
    """Their letters end to end, where each ends, and their weights."""
    ends, weights = np.zeros(len(found) + 1, np.int64), np.empty(len(found))
    for at, (weight, prefix) in enumerate(found):
        ends[at + 1], weights[at] = ends[at] + tree[prefix, 4], weight
    letters = np.empty(ends[-1], np.int64)
    for at, (_, prefix) in enumerate(found):
        node = prefix
        for place in range(ends[at + 1] - 1, ends[at] - 1, -1):
            letters[place], node = tree[node, 1], tree[node, 0]
    return letters, ends, weights


@inner
def _extend(
    scene: Any, items: Any, start: int, stop: int, wanted: int, bounds: Array
) -> tuple[float, int]:
    """Take the prefix that has `items[start:stop]` on by one character.

    The items of the `wanted` character are appended. If none is wanted, `bounds` gets the bound of
    each. Returns the weight of the prefix as a whole string, and the work done.
    """
    frames, logs, cut, trellis, letters, ahead, others = scene
    starts, nodes, after = ahead
    first, edge_class, edge_node, node_state, node_class, _, accepts = trellis
    zero, state, work = nothing(logs), 0, 0
    # The alignments that have spelt the prefix so far, by the class of their last frame.
    classes, weights = np.zeros(letters.shape[1], np.uint32), np.full(letters.shape[1], zero)
    held, total, t = int64(1), zero, items[start][0] if start < stop else len(frames)
    while t < len(frames) and (start < stop or (total > zero and total >= cut)):
        if total > zero:
            leave_each_out(weights, classes, held, logs, others)
            for edge in range(first[state], first[state + 1]):
                piece, node = edge_class[edge], int64(edge_node[edge])
                source = total if math.isnan(others[piece]) else others[piece]
                weight = times(source, frames[t, piece], logs)
                if weight < cut or (wanted >= 0 and wanted != letters[piece, 0]):
                    continue
                bound = times(
                    weight, _after(nodes, after, starts[t], starts[t + 1], node, zero), logs
                )
                if wanted < 0:
                    bounds[letters[piece, 0]] = plus(bounds[letters[piece, 0]], bound, logs)
                elif bound > zero and bound >= cut:
                    items.append((t, node, 1, weight))
            work += 1 + int64(first[state + 1]) - int64(first[state])
            weights[0] = total
            for at in range(held):
                others[classes[at]] = np.nan
                weights[at] = times(weights[at], frames[t, classes[at]], logs)
        while start < stop and items[start][0] == t:
            _, node, read, weight = items[start]
            piece, start = node_class[node], start + 1
            letter = letters[piece, read]
            if letter < 0:
                state, at = int64(node_state[node]), 0
                while at < held and classes[at] != piece:
                    at += 1
                classes[at], held = piece, max(held, at + 1)
                weights[at] = plus(weights[at], weight, logs)
            elif wanted < 0:
                onward = _after(nodes, after, starts[t], starts[t + 1], node, zero)
                bounds[letter] = plus(bounds[letter], times(weight, onward, logs), logs)
            elif wanted == letter:
                items.append((t, node, read + 1, weight))
        total, t = zero, t + 1
        for at in range(held):
            total = plus(total, weights[at], logs)
    return (total if t == len(frames) and accepts[state] else zero), work


@inner
def _after(nodes: Array, after: Array, low: int, stop: int, node: int, zero: float) -> float:
    """The weight of the ways from a node to acceptance, by halving one frame's entries."""
    high = stop
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if nodes[middle] < node else (low, middle)
    return after[low] if low < stop and nodes[low] == node else zero
