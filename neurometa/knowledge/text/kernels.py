"""The inner loops over CTC frames and a `Trellis`, compiled by numba.

`frames` are one row's (frames, classes) probabilities, or with `logs` their logarithms, which are
several times slower but never underflow. All other weights are in the same terms.

Frames are nearly one-hot, so a pass drops every step that weighs less than `cut`, and visits only
the nodes that stay live. It adds up what it drops, which bounds its error.
"""

import heapq
import math
from typing import Any

import numpy as np

from neurometa.knowledge.kernels import compiled
from neurometa.knowledge.text.alphabet import Spellings, Trellis
from neurometa.support.arrays import Array

# The entries of one lattice, and the items of one search. Each takes about 30 bytes.
_MAX_STORED = 8_000_000


@compiled
def masses(
    batch: Array,
    lengths: Array,
    rows: Array,
    logs: bool,
    cuts: Array,
    budget: int,
    trellis: Trellis,
    shares: Array,
) -> Array:
    """(2, rows): the weight of the accepted strings, and that dropped. NaN if `budget` ran out.

    If `shares` has rows, each is given the posterior of every class in every frame.
    """
    found, space = np.empty((2, len(rows))), _workspace(trellis, batch.shape[2], logs)
    for at, row in enumerate(rows):
        frames, keeps = batch[row, : lengths[row]], len(shares) > 0
        mass, lost, lattice = _forward(frames, logs, cuts[at], budget, trellis, space, keeps)
        found[0, at], found[1, at] = mass, lost
        if keeps and mass > _zero(logs):
            starts, nodes, before = lattice
            after = _backward(frames, logs, trellis, space, lattice)
            shares[row] = 0
            for t in range(len(frames)):
                for entry in range(starts[t], starts[t + 1]):
                    both = _times(before[entry], after[entry], logs)
                    share = math.exp(both - mass) if logs else both / mass
                    shares[row, t, trellis.node_class[nodes[entry]]] += share
    return found


@compiled
def string_masses(
    batch: Array,
    lengths: Array,
    rows: Array,
    logs: bool,
    cuts: Array,
    budget: int,
    spellings: Spellings,
    letters: Array,
    ends: Array,
) -> Array:
    """As `masses`, where row `r` accepts only the string `letters[ends[r]:ends[r + 1]]`."""
    found = np.empty((2, len(rows)))
    for at, row in enumerate(rows):
        trellis = _chain(letters[ends[row] : ends[row + 1]], spellings)
        space = _workspace(trellis, batch.shape[2], logs)
        frames = batch[row, : lengths[row]]
        mass, lost, _ = _forward(frames, logs, cuts[at], budget, trellis, space, len(rows) < 0)
        found[0, at], found[1, at] = mass, lost
    return found


@compiled
def best_strings(
    frames: Array,
    logs: bool,
    cut: float,
    budget: int,
    trellis: Trellis,
    spellings: Spellings,
    k: int,
    floor: float,
) -> tuple[list[tuple[float, int]], Array, float, bool]:
    """The k heaviest accepted strings above `floor`, by best-first search over their prefixes.

    The backward pass gives the weight of all accepted strings that begin with a prefix, and so a
    bound on each. Returns each string's weight and last prefix, every prefix's parent and last
    character, the weight dropped, and whether the search ended within `budget`.
    """
    zero, space = _zero(logs), _workspace(trellis, frames.shape[1], logs)
    mass, lost, lattice = _forward(frames, logs, cut, budget, trellis, space, k > 0)
    found = [(zero, 0) for _ in range(0)]
    # A prefix: its parent, its last character, and where its items start and stop.
    tree = np.zeros((64, 4), np.int64)
    if not mass > floor:
        return found, tree, lost, not math.isnan(mass)
    ahead = (lattice[0], lattice[1], _backward(frames, logs, trellis, space, lattice))
    # An item: a frame, the node entered there, and how much of its class the prefix holds.
    items = [(-1, 0, 0, 0.0 if logs else 1.0)]
    tree[0, 3], prefix, count = 1, 0, 1
    bounds = np.full(len(spellings.first) - 1, zero)
    waiting = [(zero, 0, 0) for _ in range(0)]
    scene = (frames, logs, cut, trellis, spellings.letters, ahead, space[3])
    while True:
        whole, work = _extend(scene, items, tree[prefix, 2], tree[prefix, 3], -1, bounds)
        budget -= 8 * (work + len(bounds))
        if whole > floor:
            heapq.heappush(found, (whole, prefix))
            if len(found) > k:
                heapq.heappop(found)
            floor = found[0][0] if len(found) == k else floor
        # Until a string is found, follow the best child, so that a search cut short has an answer.
        dive = bounds.argmax() if len(found) == 0 and len(bounds) else -1
        parent, letter = prefix, -1
        for child in range(len(bounds)):
            if bounds[child] > floor and child == dive:
                letter = child
            elif bounds[child] > floor:
                heapq.heappush(waiting, (-bounds[child], prefix, child))
            bounds[child] = zero
        if letter < 0:
            if len(waiting) == 0 or -waiting[0][0] <= floor:
                return found, tree, lost, True
            _, parent, letter = heapq.heappop(waiting)
        if budget < 0 or len(items) + len(waiting) > _MAX_STORED:
            return found, tree, lost, False
        if count == len(tree):
            tree = np.concatenate((tree, tree))
        prefix, count = count, count + 1
        tree[prefix, 0], tree[prefix, 1], tree[prefix, 2] = parent, letter, len(items)
        _extend(scene, items, tree[parent, 2], tree[parent, 3], letter, bounds)
        tree[prefix, 3] = len(items)


@compiled
def _extend(
    scene: Any, items: Any, start: int, stop: int, wanted: int, bounds: Array
) -> tuple[float, int]:
    """Take the prefix that has `items[start:stop]` on by one character.

    The items of the `wanted` character are appended. If none is wanted, `bounds` gets the bound of
    each. Returns the weight of the prefix as a whole string, and the work done.
    """
    frames, logs, cut, trellis, letters, _, others = scene
    zero, state, work = _zero(logs), 0, 0
    # The alignments that have spelt the prefix so far, by the class of their last frame.
    classes, weights = np.zeros(letters.shape[1], np.uint32), np.full(letters.shape[1], zero)
    held, total, t = 1, zero, items[start][0] if start < stop else len(frames)
    while t < len(frames) and (start < stop or (total > zero and total >= cut)):
        if total > zero:
            _leave_each_out(weights[:held], classes[:held], logs, others)
            for edge in range(trellis.first[state], trellis.first[state + 1]):
                piece, node = trellis.edge_class[edge], np.int64(trellis.edge_node[edge])
                source = total if math.isnan(others[piece]) else others[piece]
                weight = _times(source, frames[t, piece], logs)
                if weight >= cut and (wanted < 0 or wanted == letters[piece, 0]):
                    _offer(items, (t, node, 1, weight), letters[piece, 0], wanted, bounds, scene)
            work += 1 + np.int64(trellis.first[state + 1]) - np.int64(trellis.first[state])
            weights[0] = total
            for at in range(held):
                others[classes[at]] = np.nan
                weights[at] = _times(weights[at], frames[t, classes[at]], logs)
        while start < stop and items[start][0] == t:
            _, node, read, weight = items[start]
            piece, start = trellis.node_class[node], start + 1
            if letters[piece, read] >= 0:
                if wanted < 0 or wanted == letters[piece, read]:
                    item = (t, node, read + 1, weight)
                    _offer(items, item, letters[piece, read], wanted, bounds, scene)
                continue
            state, at = np.int64(trellis.node_state[node]), 0
            while at < held and classes[at] != piece:
                at += 1
            classes[at], held = piece, max(held, at + 1)
            weights[at] = _plus(weights[at], weight, logs)
        total, t = zero, t + 1
        for at in range(held):
            total = _plus(total, weights[at], logs)
    return (total if t == len(frames) and trellis.accepts[state] else zero), work


@compiled
def _offer(items: Any, item: Any, letter: int, wanted: int, bounds: Array, scene: Any) -> None:
    logs, cut, (starts, nodes, after) = scene[1], scene[2], scene[5]
    t, node, _, weight = item
    low, high = starts[t], starts[t + 1]
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if nodes[middle] < node else (low, middle)
    if low == starts[t + 1] or nodes[low] != node:
        return
    bound = _times(weight, after[low], logs)
    if bound >= cut and bound > _zero(logs):
        if wanted < 0:
            bounds[letter] = _plus(bounds[letter], bound, logs)
        else:
            items.append(item)


@compiled
def _forward(
    frames: Array, logs: bool, cut: float, budget: int, trellis: Trellis, space: Any, keeps: bool
) -> tuple[float, float, Any]:
    """The accepted weight, that dropped, and if it `keeps` one, the lattice.

    In that, frame `t` has the entries `starts[t]:starts[t + 1]`: live nodes in order, and weights.
    """
    first, edge_class, edge_node, node_state, node_class, accepts = trellis
    arriving, latest, totals, others, live, reached, earlier, weights = space
    zero, lost, count = _zero(logs), _zero(logs), 1
    cut = max(cut, -1e308 if logs else 5e-324)
    starts = np.zeros(len(frames) + 1 if keeps else 1, np.int64)
    nodes, before = np.empty(1024 * keeps, np.uint32), np.empty(1024 * keeps)
    live[0], weights[0] = 0, 0.0 if logs else 1.0
    for t in range(len(frames)):
        frame, fresh = frames[t], 0
        for at in range(count):
            state = node_state[live[at]]
            earlier[at], latest[state] = latest[state], at
            totals[state] = _plus(totals[state], weights[at], logs)
        for at in range(count):
            state = node_state[live[at]]
            if latest[state] != at:
                continue
            # A class that repeats does not move on, so its own weight is left out of its edge.
            total, top, rest, entry = totals[state], at, zero, at
            while entry >= 0:
                top, entry = entry if weights[entry] > weights[top] else top, earlier[entry]
            entry = at
            while entry >= 0:
                node = live[entry]
                if entry != top:
                    rest = _plus(rest, weights[entry], logs)
                    others[node_class[node]] = _minus(total, weights[entry], logs)
                if node_class[node]:
                    weight = _times(weights[entry], frame[node_class[node]], logs)
                    if weight < cut:
                        lost = _plus(lost, weight, logs)
                    else:
                        reached[fresh], fresh = node, fresh + (arriving[node] == zero)
                        arriving[node] = _plus(arriving[node], weight, logs)
                entry = earlier[entry]
            others[node_class[live[top]]] = rest
            for edge in range(first[state], first[state + 1]):
                piece = edge_class[edge]
                weight = _times(total, frame[piece], logs)
                if weight < cut:
                    lost = _plus(lost, weight, logs)
                    continue
                if not math.isnan(others[piece]):
                    weight = _times(others[piece], frame[piece], logs)
                node = edge_node[edge]
                reached[fresh], fresh = node, fresh + (arriving[node] == zero and weight > zero)
                arriving[node] = _plus(arriving[node], weight, logs)
            weight = _times(total, frame[0], logs)
            if weight < cut:
                lost = _plus(lost, weight, logs)
            else:
                reached[fresh], arriving[state], fresh = state, weight, fresh + 1
            entry, latest[state], totals[state] = at, -1, zero
            while entry >= 0:
                others[node_class[live[entry]]], entry = np.nan, earlier[entry]
            budget -= 4 + np.int64(first[state + 1]) - np.int64(first[state])
        count = fresh
        if keeps:
            reached[:count].sort()
        for at in range(count):
            live[at], weights[at], arriving[reached[at]] = reached[at], arriving[reached[at]], zero
        if budget < 0 or (keeps and starts[t] > _MAX_STORED):
            return np.nan, lost, (starts, nodes, before)
        if keeps:
            starts[t + 1] = starts[t] + count
            while starts[t + 1] > len(nodes):
                nodes, before = np.concatenate((nodes, nodes)), np.concatenate((before, before))
            for at in range(count):
                nodes[starts[t] + at], before[starts[t] + at] = live[at], weights[at]
    mass = zero
    for at in range(count):
        if accepts[node_state[live[at]]]:
            mass = _plus(mass, weights[at], logs)
    return mass, lost, (starts, nodes, before)


@compiled
def _backward(frames: Array, logs: bool, trellis: Trellis, space: Any, lattice: Any) -> Array:
    """For each entry of the lattice, the weight of the ways from it to acceptance."""
    first, edge_class, edge_node, node_state, node_class, accepts = trellis
    (starts, nodes, _), later, others, earlier = lattice, space[0], space[3], space[6]
    latest, zero, after = space[1], _zero(logs), np.empty(starts[-1])
    steps = np.empty(frames.shape[1])
    for entry in range(starts[-2] if len(frames) else 0, starts[-1]):
        after[entry] = (0.0 if logs else 1.0) if accepts[node_state[nodes[entry]]] else zero
    for t in range(len(frames) - 1, 0, -1):
        frame, base = frames[t], starts[t - 1]
        for entry in range(starts[t], starts[t + 1]):
            later[nodes[entry]] = _times(after[entry], frame[node_class[nodes[entry]]], logs)
        for at in range(starts[t] - base):
            state = node_state[nodes[base + at]]
            earlier[at], latest[state] = latest[state], at
        for entry in range(base, starts[t]):
            state = node_state[nodes[entry]]
            at, latest[state] = latest[state], -1
            if at < 0:
                continue
            classes = edge_class[first[state] : first[state + 1]]
            for edge in range(len(classes)):
                steps[edge] = later[edge_node[first[state] + edge]]
            total = _leave_each_out(steps[: len(classes)], classes, logs, others)
            while at >= 0:
                node = nodes[base + at]
                onward = total if math.isnan(others[node_class[node]]) else others[node_class[node]]
                stays = later[node] if node_class[node] else zero
                after[base + at] = _plus(_plus(onward, stays, logs), later[state], logs)
                at = earlier[at]
            for piece in classes:
                others[piece] = np.nan
        for entry in range(starts[t], starts[t + 1]):
            later[nodes[entry]] = zero
    return after


@compiled
def _leave_each_out(weights: Array, classes: Array, logs: bool, others: Array) -> float:
    """The sum of the weights. `others` gets, by class, the sum without that class's weight."""
    if not len(weights):
        return _zero(logs)
    # Subtracting the largest from the sum could cancel every digit.
    top, rest = 0, _zero(logs)
    for at in range(1, len(weights)):
        rest = _plus(rest, min(weights[at], weights[top]), logs)
        top = at if weights[at] > weights[top] else top
    total = _plus(rest, weights[top], logs)
    for at in range(len(weights)):
        others[classes[at]] = rest if at == top else _minus(total, weights[at], logs)
    return total


@compiled
def _chain(string: Array, spellings: Spellings) -> Trellis:
    """The trellis of one string: a state for each position, and an edge for a piece that fits."""
    letters, states = spellings.letters, len(string) + 1
    size, edges = states * letters.shape[1], 0
    first = np.zeros(states + 1, np.uint32)
    edge_class, edge_node = np.zeros(size, np.uint32), np.zeros(size, np.uint32)
    node_state, node_class = np.zeros(size, np.uint32), np.zeros(size, np.uint32)
    for at in range(states):
        node_state[at], letter = at, string[at] if at < len(string) else -1
        for place in range(spellings.first[letter], spellings.first[letter + 1]):
            piece, end = spellings.classes[place], at + 1
            while end < len(string) and 0 <= letters[piece, end - at] == string[end]:
                end += 1
            if letters[piece, end - at] < 0:
                edge_class[edges], edge_node[edges] = piece, states + edges
                node_state[states + edges], node_class[states + edges] = end, piece
                edges += 1
        first[at + 1] = edges
    accepts = np.zeros(states, np.bool_)
    accepts[-1] = True
    return Trellis(first, edge_class, edge_node, node_state, node_class, accepts)


@compiled
def _workspace(trellis: Trellis, classes: int, logs: bool) -> Any:
    """Arrays by node, state, class and live entry, which each pass leaves as it found them."""
    nodes, states = len(trellis.node_state) + 1, len(trellis.accepts)
    return (
        np.full(nodes, _zero(logs)),
        np.full(states, -1),
        np.full(states, _zero(logs)),
        np.full(classes, np.nan),
        np.empty(nodes, np.uint32),
        np.empty(nodes, np.uint32),
        np.empty(nodes, np.int64),
        np.empty(nodes),
    )


@compiled
def _zero(logs: bool) -> float:
    return -np.inf if logs else 0.0


@compiled
def _times(a: float, b: float, logs: bool) -> float:
    return a + b if logs else a * b


@compiled
def _plus(a: float, b: float, logs: bool) -> float:
    if not logs:
        return a + b
    low, high = min(a, b), max(a, b)
    return high + math.log1p(math.exp(low - high)) if low > high - 40 else high


@compiled
def _minus(a: float, b: float, logs: bool) -> float:
    if not logs:
        return a - b
    return a + math.log1p(-math.exp(b - a)) if b > a - 40 else a
