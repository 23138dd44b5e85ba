"""The inner loops over CTC frames and a `Trellis`, compiled by numba.

`frames` are one row's (frames, classes) probabilities, or with `logs` their logarithms, which are
several times slower but never underflow. All other weights are in the same terms.

Frames are nearly one-hot, so a pass drops every step that weighs less than `cut`, and visits only
the nodes that stay live. It adds up what it drops, which bounds its error.
"""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from neurometa.knowledge.text.alphabet import Spellings, Trellis
from neurometa.support.arrays import Array
from neurometa.support.jit import Kernel, compiled, int64

# The entries of one lattice, and the items of one search. Each takes about 30 bytes.
MAX_STORED = 8_000_000

inner: Callable[[Kernel], Kernel] = numba.njit(
    error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True
)
"""For a function that only kernels call. A way in from Python takes long to compile."""


@compiled
def masses(
    batch: Array,
    lengths: Array,
    rows: Array,
    logs: bool,
    cuts: Array,
    budget: int,
    trellis: Trellis,
    space: Any,
    shares: Array,
) -> Array:
    """(2, rows): the weight of the accepted strings, and that dropped. NaN if `budget` ran out.

    If `shares` has rows, each is given the posterior of every class in every frame.
    """
    found = np.empty((2, len(rows)))
    for at, row in enumerate(rows):
        frames, keeps = batch[row, : lengths[row]], len(shares) > 0
        mass, lost, lattice = forward(frames, logs, cuts[at], budget, trellis, space, keeps)
        found[0, at], found[1, at] = mass, lost
        if keeps and mass > nothing(logs):
            starts, nodes, before = lattice
            after = backward(frames, logs, trellis, space, lattice)
            shares[row].fill(0)
            for t in range(len(frames)):
                for entry in range(starts[t], starts[t + 1]):
                    both = times(before[entry], after[entry], logs)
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
    spellings: Spellings,
    letters: Array,
    starts: Array,
    stops: Array,
) -> Array:
    """As `masses`, where each of `rows` accepts one string: its `letters[start:stop]`."""
    found = np.empty((2, len(rows)))
    for at, row in enumerate(rows):
        pieces = _pieces(letters[starts[at] : stops[at]], spellings)
        found[0, at], found[1, at] = _aligned(batch[row, : lengths[row]], logs, cuts[at], pieces)
    return found


@inner
def forward(
    frames: Array, logs: bool, cut: float, budget: int, trellis: Trellis, space: Any, keeps: bool
) -> tuple[float, float, Any]:
    """The accepted weight, that dropped, and if it `keeps` one, the lattice.

    In that, frame `t` has the entries `starts[t]:starts[t + 1]`: the live nodes, and their weights.
    """
    first, edge_class, edge_node, node_state, node_class, classes, accepts = trellis
    arriving, latest, totals, others, live, reached, earlier, weights = space
    zero, dropped, count, least = nothing(logs), nothing(logs), 1, cut
    largest, usable, ahead = _outlook(frames, logs, classes)
    starts = np.zeros(len(frames) + 1 if keeps else 1, np.int64)
    nodes, before = np.empty(1024 * keeps, np.uint32), np.empty(1024 * keeps)
    live[0], weights[0] = 0, 0.0 if logs else 1.0
    for t in range(len(frames)):
        frame, fresh, busy, lost = frames[t], 0, 0, zero
        if not ahead[t] > zero:
            count = 0
        elif least > zero:
            cut = least - ahead[t] if logs else least / ahead[t]
        cut = max(cut, -1e308 if logs else 5e-324)
        for at in range(count):
            node, weight = live[at], weights[at]
            state = node_state[node]
            if times(weight, largest[t], logs) >= cut:
                live[busy], weights[busy], earlier[busy] = node, weight, latest[state]
                latest[state], totals[state], busy = (
                    busy,
                    plus(totals[state], weight, logs),
                    busy + 1,
                )
                continue
            # Most entries are too light for any class but the blank.
            lost = plus(lost, times(weight, usable[t], logs), logs)
            weight = times(weight, frame[0], logs)
            if weight < cut:
                lost = plus(lost, weight, logs)
            else:
                reached[fresh], fresh = state, fresh + (arriving[state] == zero)
                arriving[state] = plus(arriving[state], weight, logs)
        for at in range(busy):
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
                    rest = plus(rest, weights[entry], logs)
                    others[node_class[node]] = minus(total, weights[entry], logs)
                if node_class[node]:
                    weight = times(weights[entry], frame[node_class[node]], logs)
                    if weight < cut:
                        lost = plus(lost, weight, logs)
                    else:
                        reached[fresh], fresh = node, fresh + (arriving[node] == zero)
                        arriving[node] = plus(arriving[node], weight, logs)
                entry = earlier[entry]
            others[node_class[live[top]]] = rest
            for edge in range(first[state], first[state + 1]):
                piece = edge_class[edge]
                weight = times(total, frame[piece], logs)
                if weight < cut:
                    lost = plus(lost, weight, logs)
                    continue
                if not math.isnan(others[piece]):
                    weight = times(others[piece], frame[piece], logs)
                node = edge_node[edge]
                reached[fresh], fresh = node, fresh + (arriving[node] == zero and weight > zero)
                arriving[node] = plus(arriving[node], weight, logs)
            weight = times(total, frame[0], logs)
            if weight < cut:
                lost = plus(lost, weight, logs)
            else:
                reached[fresh], fresh = state, fresh + (arriving[state] == zero)
                arriving[state] = plus(arriving[state], weight, logs)
            entry, latest[state], totals[state] = at, -1, zero
            while entry >= 0:
                others[node_class[live[entry]]], entry = np.nan, earlier[entry]
            budget -= 4 + int64(first[state + 1]) - int64(first[state])
        count, dropped = fresh, plus(dropped, times(lost, ahead[t], logs), logs)
        for at in range(count):
            live[at], weights[at], arriving[reached[at]] = reached[at], arriving[reached[at]], zero
        if budget < 0 or (keeps and starts[t] > MAX_STORED):
            return np.nan, dropped, (starts, nodes, before)
        if keeps:
            starts[t + 1] = starts[t] + count
            while starts[t + 1] > len(nodes):
                nodes, before = doubled(nodes), doubled(before)
            for at in range(count):
                nodes[starts[t] + at], before[starts[t] + at] = live[at], weights[at]
    mass = zero
    for at in range(count):
        if accepts[node_state[live[at]]]:
            mass = plus(mass, weights[at], logs)
    return mass, dropped, (starts, nodes, before)


@inner
def _outlook(frames: Array, logs: bool, classes: Array) -> tuple[Array, Array, Array]:
    """By frame: the largest of these classes, their sum, and the most that later frames keep."""
    largest, usable, ahead = np.empty(len(frames)), np.empty(len(frames)), np.empty(len(frames))
    one = kept = 0.0 if logs else 1.0
    for t in range(len(frames) - 1, -1, -1):
        top = total = nothing(logs)
        for piece in classes:
            top, total = max(top, frames[t, piece]), plus(total, frames[t, piece], logs)
        largest[t], usable[t], ahead[t] = top, total, kept
        kept = times(kept, min(plus(total, frames[t, 0], logs), one), logs)
    return largest, usable, ahead


@inner
def backward(frames: Array, logs: bool, trellis: Trellis, space: Any, lattice: Any) -> Array:
    """For each entry of the lattice, the weight of the ways from it to acceptance."""
    first, edge_class, edge_node, node_state, node_class, _, accepts = trellis
    (starts, nodes, _), later, others, earlier = lattice, space[0], space[3], space[6]
    latest, zero, after = space[1], nothing(logs), np.empty(starts[-1])
    steps, classes = np.empty(frames.shape[1]), np.empty(frames.shape[1], np.uint32)
    for entry in range(starts[-2] if len(frames) else 0, starts[-1]):
        after[entry] = (0.0 if logs else 1.0) if accepts[node_state[nodes[entry]]] else zero
    for t in range(len(frames) - 1, 0, -1):
        frame, base = frames[t], starts[t - 1]
        for entry in range(starts[t], starts[t + 1]):
            later[nodes[entry]] = times(after[entry], frame[node_class[nodes[entry]]], logs)
        for at in range(starts[t] - base):
            state = node_state[nodes[base + at]]
            earlier[at], latest[state] = latest[state], at
        for entry in range(base, starts[t]):
            state = node_state[nodes[entry]]
            at, latest[state] = latest[state], -1
            if at < 0:
                continue
            count = 0
            for edge in range(first[state], first[state + 1]):
                if later[edge_node[edge]] > zero:
                    steps[count], classes[count] = later[edge_node[edge]], edge_class[edge]
                    count += 1
            total = leave_each_out(steps, classes, int64(count), logs, others)
            while at >= 0:
                node = nodes[base + at]
                onward = total if math.isnan(others[node_class[node]]) else others[node_class[node]]
                stays = later[node] if node_class[node] else zero
                after[base + at] = plus(plus(onward, stays, logs), later[state], logs)
                at = earlier[at]
            for at in range(count):
                others[classes[at]] = np.nan
        for entry in range(starts[t], starts[t + 1]):
            later[nodes[entry]] = zero
    return after


@inner
def leave_each_out(weights: Array, classes: Array, count: int, logs: bool, others: Array) -> float:
    """The sum of the first weights. `others` gets, by class, the sum without that class's."""
    # Subtracting the largest from the sum could cancel every digit.
    top, rest = 0, nothing(logs)
    for at in range(1, count):
        rest = plus(rest, min(weights[at], weights[top]), logs)
        top = at if weights[at] > weights[top] else top
    total = plus(rest, weights[top], logs) if count else rest
    for at in range(count):
        others[classes[at]] = rest if at == top else minus(total, weights[at], logs)
    return total


@inner
def _pieces(string: Array, spellings: Spellings) -> Array:
    """By position and size: the class that spells so many letters up to there, or else 0."""
    letters = spellings.letters
    pieces = np.zeros((len(string) + 1, letters.shape[1]), np.int64)
    for start, letter in enumerate(string):
        # An unknown letter is −1: an empty range.
        for place in range(spellings.first[letter], spellings.first[letter + 1]):
            piece, end = spellings.classes[place], start + 1
            while end < len(string) and 0 <= letters[piece, end - start] == string[end]:
                end += 1
            if letters[piece, end - start] < 0:
                pieces[end, end - start] = piece
    return pieces


@inner
def _aligned(frames: Array, logs: bool, cut: float, pieces: Array) -> tuple[float, float]:
    """The weight of one string, and that dropped. Only the positions `low` to `high` are live.

    `weights` are laid out as `pieces`, by the last frame's class.
    """
    zero, (positions, sizes) = nothing(logs), pieces.shape
    weights, totals = np.full((positions, sizes), zero), np.full(positions, zero)
    weights[0, 0] = totals[0] = 0.0 if logs else 1.0
    low, high, lost = 0, 0, zero
    for t in range(len(frames)):
        high = min(high + sizes - 1, positions - 1)
        for end in range(high, low - 1, -1):
            total = times(totals[end], frames[t, 0], logs)
            weights[end, 0] = total
            for size in range(1, sizes):
                piece, weight, start = pieces[end, size], weights[end, size], end - size
                if not piece:
                    continue
                for last in range(sizes if start >= low else 0):
                    if pieces[start, last] != piece:
                        weight = plus(weight, weights[start, last], logs)
                weights[end, size] = times(weight, frames[t, piece], logs)
                total = plus(total, weights[end, size], logs)
            totals[end] = total
        while low < high and totals[low] < cut:
            lost, low = plus(lost, totals[low], logs), low + 1
        while low < high and totals[high] < cut:
            lost, totals[high] = plus(lost, totals[high], logs), zero
            weights[high].fill(zero)
            high -= 1
    return totals[-1], lost


@compiled
def workspace(trellis: Trellis, classes: int, logs: bool) -> Any:
    """Arrays by node, state, class and live entry, which each pass leaves as it found them."""
    nodes, states = len(trellis.node_state) + 1, len(trellis.accepts)
    return (
        np.full(nodes, nothing(logs)),
        np.full(states, -1),
        np.full(states, nothing(logs)),
        np.full(classes, np.nan),
        np.empty(nodes, np.uint32),
        np.empty(nodes, np.uint32),
        np.empty(nodes, np.int64),
        np.empty(nodes),
    )


@inner
def doubled(array: Array) -> Array:
    """With as much room again. `np.concatenate` takes seconds to compile."""
    longer = np.empty(2 * len(array), array.dtype)
    for at in range(len(array)):
        longer[at] = array[at]
    return longer


@inner
def nothing(logs: bool) -> float:
    return -np.inf if logs else 0.0


@inner
def times(a: float, b: float, logs: bool) -> float:
    return a + b if logs else a * b


@inner
def plus(a: float, b: float, logs: bool) -> float:
    if not logs:
        return a + b
    low, high = min(a, b), max(a, b)
    return high + math.log1p(math.exp(low - high)) if low > high - 40 else high


@inner
def minus(a: float, b: float, logs: bool) -> float:
    if not logs:
        return a - b
    return a + math.log1p(-math.exp(b - a)) if b > a - 40 else a
