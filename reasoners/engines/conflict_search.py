"""Conflict-guided search: best first over readings, branching only where the oracle objects.

A node moves some slots down their lists of classes, and pins others. Its children split the
readings that escape one of its conflicts: the first moves one slot of that core, the second pins
that slot and moves the next, and so on. No reading is met twice, and no child precedes its parent.

Cores are kept. A node must escape each one that it contains, which bounds its regret from below.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from neurometa.knowledge.diagram import TIE
from neurometa.knowledge.layout import Layout
from neurometa.knowledge.solvers.deadlines import time_left
from neurometa.knowledge.solvers.oracle import Oracle, Reading, Refusal
from neurometa.reasoners.engines.ties import in_order, precedence
from neurometa.support.arrays import Array

CALLS_PER_SOLVE = 200
"""About how many calls to the oracle take as long as one to HiGHS."""
# A kept core answers about this many readings for the price of one call to the oracle.
_READINGS_PER_CALL = 10

Ranks: TypeAlias = Mapping[int, int]
"""For each slot that is moved, its place in its list of classes."""


class OutOfCallsError(Exception):
    """The search has used its share, and the optimiser should take over."""


class _Node(NamedTuple):
    number: int
    bound: float
    """No valid reading at or below the node has less regret."""
    ranks: Ranks
    pinned: int
    """A bit for each slot that may move no further."""
    siblings: "Iterator[_Node] | None" = None
    """The parent's later children. Most are never reached, so each is made when its turn nears."""


def search(
    own: Reading,
    weights: Array,
    layout: Layout,
    oracle: Oracle,
    deadline: float,
    calls: float = math.inf,
) -> Iterator[Array]:
    """One row's valid assignments, most probable first. `own` is its most probable reading."""
    tree, cores = _Tree(own, weights, layout), _Cores()
    queue = [(0.0, _Node(0, 0.0, {}, 0))]

    def push_first(nodes: Iterator[_Node]) -> None:
        if node := next(nodes, None):
            heapq.heappush(queue, (node.bound, node._replace(siblings=nodes)))

    for node in in_order(queue, tree.precedence):
        if node.siblings:
            push_first(node.siblings)
            heapq.heappush(queue, (node.bound, node._replace(siblings=None)))
            continue
        conflicts = cores.within(node.ranks)
        calls -= 1 / _READINGS_PER_CALL if conflicts else 1
        if calls < 0:
            raise OutOfCallsError
        if conflicts:
            time_left(deadline)
        elif not isinstance(answer := oracle.check(tree.reading(node), deadline), Refusal):
            yield answer
        elif answer.rivals:
            # An optimiser cannot state `unique`, and would need another solve for this reading.
            calls += CALLS_PER_SOLVE
        elif len(core := answer.core) < len(own):
            cores.add(core, node.ranks)
            conflicts = [core]
        push_first(tree.children(node, conflicts or [own.keys()]))


class _Cores:
    """Sets of slots that cannot all keep certain ranks. Each core is one bit of the indexes."""

    def __init__(self) -> None:
        self._slots: list[Collection[int]] = []
        self._by_slot: dict[int, int] = defaultdict(int)
        self._by_rank: dict[tuple[int, int], int] = defaultdict(int)

    def add(self, slots: Collection[int], ranks: Ranks) -> None:
        bit = 1 << len(self._slots)
        self._slots.append(slots)
        for slot in slots:
            self._by_slot[slot] |= bit
            self._by_rank[slot, ranks.get(slot, 0)] |= bit

    def within(self, ranks: Ranks) -> list[Collection[int]]:
        """The cores that a reading contains."""
        escaped = 0
        for slot, bits in self._by_slot.items():
            escaped |= bits ^ self._by_rank.get((slot, ranks.get(slot, 0)), 0)
        left, found = escaped ^ ((1 << len(self._slots)) - 1), []
        while left:
            found.append(self._slots[at := left.bit_length() - 1])
            left ^= 1 << at
        return found


class _Tree(dict[int, list[tuple[float, int]]]):
    """For each slot, once asked, its possible classes as (regret, code), the own one first."""

    def __init__(self, own: Reading, weights: Array, layout: Layout) -> None:
        self._own, self._weights, self._layout, self._numbers = own, weights, layout, count(1)

    def __missing__(self, slot: int) -> list[tuple[float, int]]:
        start, stop = self._layout.offsets[slot : slot + 2]
        weights, own = self._weights[start:stop].tolist(), self._own[slot]
        rivals = [
            (weights[own] - w, code)
            for code, w in enumerate(weights)
            if w > -np.inf and code != own
        ]
        self[slot] = [(0.0, own), *sorted(rivals), (math.inf, -1)]
        return self[slot]

    def reading(self, node: _Node) -> Reading:
        return {**self._own, **{slot: self[slot][rank][1] for slot, rank in node.ranks.items()}}

    def regret(self, node: _Node) -> float:
        return math.fsum([self[slot][rank][0] for slot, rank in node.ranks.items()])

    def precedence(self, node: _Node) -> tuple[Any, ...]:
        """Among tied nodes, no later than any reading that the node stands for."""
        if node.siblings:
            return ()
        is_label = self._layout.is_label
        changes = {slot: self[slot][rank][1] for slot, rank in node.ranks.items() if is_label[slot]}
        if self.regret(node) < node.bound - TIE / 2:
            return (len(changes),)
        return precedence(changes, self._own)

    def children(self, node: _Node, conflicts: Sequence[Collection[int]]) -> Iterator[_Node]:
        """By rising bound. Each conflict is charged its cheapest way out, but no step twice."""
        ranks, pinned, bound = node.ranks, node.pinned, self.regret(node)
        movable = [[slot for slot in each if not pinned >> slot & 1] for each in conflicts]
        # What it costs to move each slot to its next class.
        unpaid = {slot: self[slot][1][0] for slot in set().union(*movable)}
        for slot in unpaid.keys() & ranks.keys():
            unpaid[slot] = self[slot][ranks[slot] + 1][0] - self[slot][ranks[slot]][0]
        for slots in sorted(movable, key=len):
            if (charge := min(map(unpaid.__getitem__, slots), default=math.inf)) == math.inf:
                return iter(())
            bound += charge
            for slot in slots:
                unpaid[slot] -= charge
        if len(movable) > 1:
            # Branch on the conflict with the fewest cheap ways out.
            ease = {slot: math.exp(-abs(cost)) for slot, cost in unpaid.items()}
            movable.sort(key=lambda each: sum(map(ease.__getitem__, each)))
        slots = sorted(movable[0], key=unpaid.__getitem__)
        return self._moves(node, slots, np.maximum([bound + unpaid[s] for s in slots], node.bound))

    def _moves(self, node: _Node, slots: list[int], bounds: Array) -> Iterator[_Node]:
        ranks, pinned = node.ranks, node.pinned
        for slot, bound in zip(slots, map(float, bounds), strict=True):
            if bound < math.inf:
                moved = {**ranks, slot: ranks.get(slot, 0) + 1}
                yield _Node(next(self._numbers), bound, moved, pinned)
            pinned |= 1 << slot
