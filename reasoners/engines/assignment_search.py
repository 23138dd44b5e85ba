"""Best-first search in which each reading is a best assignment, and so obeys `all_different`."""

import heapq
import math
from collections.abc import Collection, Iterator
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from neurometa.knowledge.layout import Layout
from neurometa.knowledge.solvers.deadlines import time_left
from neurometa.knowledge.solvers.oracle import Oracle, Reading, Refusal, reading_of
from neurometa.reasoners.engines.assignment import Assignment
from neurometa.reasoners.engines.conflict_search import OutOfCallsError
from neurometa.reasoners.engines.ties import in_order, precedence
from neurometa.support.arrays import Array


class _Node(NamedTuple):
    number: int
    reading: Reading
    barred: tuple[int, ...]
    """Columns that may not be taken."""
    pinned: frozenset[int]
    """Slots that must stay as they are."""


def search_assignments(
    assignment: Assignment,
    own: Reading,
    weights: Array,
    layout: Layout,
    oracle: Oracle,
    deadline: float,
    calls: float = math.inf,
) -> Iterator[Array]:
    """As `conflict_search.search`, but a node holds the best assignment under its restrictions.

    So a conflict is always with another rule. After a valid reading the core is every slot, and
    this is Murty's ranking of assignments.
    """
    start, numbers = np.zeros((1, len(layout.sizes)), dtype=np.int32), count()
    slots, offsets = np.array(list(own)), layout.offsets.tolist()
    start[0, slots] = list(own.values())
    queue: list[tuple[float, _Node]] = []

    def push(allowed: Array, barred: tuple[int, ...], pinned: frozenset[int]) -> None:
        time_left(deadline)
        answer, total = assignment.best(allowed, start)
        if total[0] > -np.inf:
            node = _Node(next(numbers), reading_of(answer[0], slots), barred, pinned)
            heapq.heappush(queue, (-total[0], node))

    def rank(node: _Node) -> Any:
        changes = {s: c for s, c in node.reading.items() if c != own[s] and layout.is_label[s]}
        return precedence(changes, own)

    def pin(allowed: Array, slot: int, code: int) -> None:
        allowed[0, offsets[slot] : offsets[slot + 1]] = -np.inf
        allowed[0, offsets[slot] + code] = weights[offsets[slot] + code]

    push(weights[None].copy(), (), frozenset())
    for _, reading, barred, pinned in in_order(queue, rank):
        if (calls := calls - 1) < 0:
            raise OutOfCallsError
        core: Collection[int] = own.keys()
        if isinstance(answer := oracle.check(reading, deadline), Refusal):
            core = answer.core
        else:
            yield answer

        allowed = weights[None].copy()
        allowed[0, list(barred)] = -np.inf
        for slot in pinned:
            pin(allowed, slot, reading[slot])
        for slot in sorted(set(core) - pinned):
            column = offsets[slot] + reading[slot]
            allowed[0, column] = -np.inf
            push(allowed, (*barred, column), pinned)
            pin(allowed, slot, reading[slot])
            pinned |= {slot}
