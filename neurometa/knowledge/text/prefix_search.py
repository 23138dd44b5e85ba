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
    minus,
    nothing,
    plus,
    times,
)
from neurometa.support.arrays import Array
from neurometa.support.jit import compiled, int64

# A row of the tree is a prefix: its parent, its last character, where its items start and stop, its
# length, and the next prefix that is compared with it.
_PARENT, _LETTER, _START, _STOP, _LENGTH, _NEXT, _COLUMNS = range(7)
# One prefix outweighs another only beyond this ratio, which leaves room for what was dropped.
_CLEARLY_LESS = 0.99
# For longer lists, comparing prefixes costs more than it saves.
_MOST_COMPARED = 16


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
    zero = rival = top_share = nothing(logs)
    mass, lost, lattice = forward(frames, logs, cut, budget, trellis, space, k > 0)
    found, tree = [(zero, 0) for _ in range(0)], np.zeros((64, _COLUMNS), np.int64)
    if not mass > floor:
        return _spelt(found, tree), lost, mass
    # The search prunes too, in at most this many places of each frame for any one string.
    places = 3.0 * (len(frames) + 1) * spellings.letters.shape[1]
    fine = cut - math.log(places) if logs else cut / places
    lost = plus(lost, cut + math.log(len(frames) + 1) if logs else cut * len(frames), logs)
    after = backward(frames, logs, trellis, space, lattice)
    index = _indexed(lattice, after, fine, logs)
    # An item: a frame, the node entered there, and how much of its class the prefix holds.
    items = [(-1, 0, 0, 0.0 if logs else 1.0)]
    tree[0, _STOP], prefix, count = 1, int64(0), 1
    bounds = np.full(len(spellings.first) - 1, zero)
    waiting = [(zero, 0, 0) for _ in range(0)]
    scene = (frames, logs, fine, trellis, spellings.letters, index, after, space[3])
    first_at = np.zeros(len(after), np.int32)
    while True:
        share, work = _share_of_others(tree, items, prefix, first_at, index, k, logs)
        if share < np.inf:
            whole, top_share = zero, max(top_share, share)
        else:
            start, stop = tree[prefix, _START], tree[prefix, _STOP]
            whole, more = _extend(scene, items, start, stop, int64(-1), bounds)
            work += more
        budget -= 8 * (work + len(bounds))
        if whole > floor:
            heapq.heappush(found, (whole, prefix))
            whole = heapq.heappop(found)[0] if len(found) > k else zero
            floor = found[0][0] if len(found) == k else floor
        rival = max(rival, whole)
        # Going a little below the floor leaves room for what was dropped, and saves a second run.
        margin = plus(lost, lost, logs)
        bar = minus(floor, margin, logs) if plus(margin, margin, logs) < floor else floor
        # Until a string is found, follow the best child, so that a search cut short has an answer.
        dive = -1
        for child in range(0 if found else len(bounds)):
            dive = child if dive < 0 or bounds[child] > bounds[dive] else dive
        parent, letter = prefix, int64(-1)
        for child in range(len(bounds)):
            if bounds[child] > bar and child == dive:
                letter = child
            elif bounds[child] > bar:
                heapq.heappush(waiting, (-bounds[child], prefix, child))
            else:
                rival = max(rival, bounds[child])
            bounds[child] = zero
        if letter < 0:
            if len(waiting) == 0 or -waiting[0][0] <= bar:
                rival = max(rival, -waiting[0][0] if waiting else zero)
                return _spelt(found, tree), lost, max(rival, times(top_share, floor, logs))
            _, parent, letter = heapq.heappop(waiting)
        if budget < 0 or len(items) + len(waiting) > MAX_STORED:
            return _spelt(found, tree), lost, np.nan
        if count == len(tree):
            tree = doubled(tree.reshape(-1)).reshape(-1, _COLUMNS)
        prefix, count = count, count + 1
        tree[prefix, _PARENT], tree[prefix, _LETTER] = parent, letter
        tree[prefix, _START], tree[prefix, _LENGTH] = len(items), tree[parent, _LENGTH] + 1
        _extend(scene, items, tree[parent, _START], tree[parent, _STOP], letter, bounds)
        tree[prefix, _STOP], tree[prefix, _NEXT] = len(items), 0


@inner
def _share_of_others(
    tree: Array, items: Any, prefix: int, first_at: Array, index: Any, k: int, logs: bool
) -> tuple[float, int]:
    """If k prefixes outweigh this one item by item, the most that it has of theirs. Else infinity.

    Whatever follows, those k spell heavier strings, so this one need not go on. Otherwise a long
    line would try every combination of its doubts. Only prefixes with their heaviest item at one
    entry are compared, in a short list that starts at `first_at`. Also returns the work done.
    """
    start, stop = tree[prefix, _START], tree[prefix, _STOP]
    if prefix == 0 or start == stop or k > _MOST_COMPARED:
        return np.inf, 0
    top = start
    for at in range(start, stop):
        top = at if items[at][3] > items[top][3] else top
    table, starts, nodes = index
    entry = table[_place(table, starts, nodes, items[top][0], items[top][1])]
    other, last, seen, heavier, share = first_at[entry], 0, 0, 0, nothing(logs)
    while other and heavier < k:
        ratio = _ratio(items, start, stop, tree[other, _START], tree[other, _STOP], logs)
        if ratio < (math.log(_CLEARLY_LESS) if logs else _CLEARLY_LESS):
            heavier, share = heavier + 1, max(share, ratio)
        last, other, seen = other, tree[other, _NEXT], seen + 1
    if heavier < k and not last:
        first_at[entry] = prefix
    elif heavier < k and seen < 4 * k:
        tree[last, _NEXT] = prefix
    return (share if heavier == k else np.inf), seen * (stop - start)


@inner
def _ratio(items: Any, start: int, stop: int, theirs: int, end: int, logs: bool) -> float:
    """The most that one of `items[start:stop]` weighs against its like in `items[theirs:end]`."""
    most = nothing(logs)
    for at in range(start, stop):
        t, node, read, weight = items[at]
        while theirs < end and items[theirs][:3] != (t, node, read):
            theirs += 1
        if theirs == end:
            return np.inf
        most = max(most, weight - items[theirs][3] if logs else weight / items[theirs][3])
    return most


@inner
def _indexed(lattice: Any, after: Array, cut: float, logs: bool) -> tuple[Array, Array, Array]:
    """A hash table of the entries that lead anywhere, by frame and node."""
    (starts, nodes, before), size = lattice, 64
    while size < 3 * starts[-1]:
        size *= 2
    table = np.full(size, -1, np.int32)
    for t in range(len(starts) - 1):
        for entry in range(starts[t], starts[t + 1]):
            if times(before[entry], after[entry], logs) > cut:
                table[_place(table, starts, nodes, t, int64(nodes[entry]))] = entry
    return table, starts, nodes


@inner
def _place(table: Array, starts: Array, nodes: Array, t: int, node: int) -> int:
    """Where the table has the entry of this frame and node, or else has −1 in its stead."""
    at = (t * 0x9E3779B1 + node) * 0x85EBCA6B >> 20
    while True:
        at &= len(table) - 1
        entry = table[at]
        if entry < 0 or (nodes[entry] == node and starts[t] <= entry < starts[t + 1]):
            return at
        at += 1


@inner
def _spelt(found: list[tuple[float, int]], tree: Array) -> tuple[Array, Array, Array]:
    """Their letters end to end, where each ends, and their weights."""
    ends, weights = np.zeros(len(found) + 1, np.int64), np.empty(len(found))
    for at, (weight, prefix) in enumerate(found):
        ends[at + 1], weights[at] = ends[at] + tree[prefix, _LENGTH], weight
    letters = np.empty(ends[-1], np.int64)
    for at, (_, prefix) in enumerate(found):
        node = prefix
        for place in range(ends[at + 1] - 1, ends[at] - 1, -1):
            letters[place], node = tree[node, _LETTER], tree[node, _PARENT]
    return letters, ends, weights


@inner
def _extend(
    scene: Any, items: Any, start: int, stop: int, wanted: int, bounds: Array
) -> tuple[float, int]:
    """Take the prefix that has `items[start:stop]` on by one character.

    The items of the `wanted` character are appended. If none is wanted, `bounds` gets the bound of
    each. Returns the weight of the prefix as a whole string, and the work done.
    """
    frames, logs, cut, trellis, letters, (table, starts, nodes), after, others = scene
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
                entry = table[_place(table, starts, nodes, t, node)]
                if entry < 0:
                    continue
                bound = times(weight, after[entry], logs)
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
                onward = after[table[_place(table, starts, nodes, t, node)]]
                bounds[letter] = plus(bounds[letter], times(weight, onward, logs), logs)
            elif wanted == letter:
                items.append((t, node, read + 1, weight))
        total, t = zero, t + 1
        for at in range(held):
            total = plus(total, weights[at], logs)
    return (total if t == len(frames) and accepts[state] else zero), work
