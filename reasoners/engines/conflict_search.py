"""Conflict-guided search: best first over readings, branching only where the oracle objects."""

import heapq
import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from neurometa.knowledge.layout import Layout
from neurometa.knowledge.solvers.deadlines import time_left
from neurometa.knowledge.solvers.oracle import Oracle, Refusal
from neurometa.reasoners.engines.ties import in_order, precedence
from neurometa.support.arrays import Array

# A kept core answers about this many readings for the price of one call to the oracle.
_READINGS_PER_CALL = 10

Node: TypeAlias = tuple[tuple[tuple[int, int], ...], int]
"""The slots that are moved, each with its rank, and a bit for each slot that is pinned."""


class OutOfCallsError(Exception):
    """The search has used its share, and the optimiser should take over."""


def search(
    own: Mapping[int, int],
    weights: Array,
    layout: Layout,
    oracle: Oracle,
    deadline: float,
    calls: float = math.inf,
) -> Iterator[Array]:
    """One row's valid assignments, most probable first. `own` is its most probable reading.

    A node moves some slots down their lists of classes, and pins others. Its children split the
    readings that escape its conflict: the first moves the core's first slot, the second pins that
    and moves the second, and so on. No reading is met twice, and no child precedes its parent.
    """
    options = _Options(own, weights, layout)
    cores: list[list[tuple[int, int]]] = []
    queue: list[tuple[float, Node]] = [(0.0, ((), 0))]

    def key(node: Node) -> Any:
        return precedence(
            {s: options[s][rank][1] for s, rank in node[0] if layout.is_label[s]}, own
        )

    for moved, pinned in in_order(queue, key):
        reading = {**own, **{slot: options[slot][rank][1] for slot, rank in moved}}
        known = next((c for c in cores if all(reading[slot] == code for slot, code in c)), None)
        calls -= 1 if known is None else 1 / _READINGS_PER_CALL
        if calls < 0:
            raise OutOfCallsError
        core: Collection[int] = own.keys()
        if known is not None:
            time_left(deadline)
            core = [slot for slot, _ in known]
        elif not isinstance(answer := oracle.check(reading, deadline), Refusal):
            yield answer
        elif len(answer.core) < len(own):
            core = answer.core
            cores.append([(slot, reading[slot]) for slot in core])
            cores.sort(key=len)

        ranks = dict(moved)
        for slot in core:
            rank = ranks.get(slot, 0) + 1
            if not pinned >> slot & 1 and rank < len(options[slot]):
                child = tuple(sorted({**ranks, slot: rank}.items()))
                regret = math.fsum(options[each][at][0] for each, at in child)
                heapq.heappush(queue, (regret, (child, pinned)))
            pinned |= 1 << slot


class _Options(dict[int, list[tuple[float, int]]]):
    """For each slot, once asked, its possible classes as (regret, code), the own one first."""

    def __init__(self, own: Mapping[int, int], weights: Array, layout: Layout) -> None:
        self._own, self._weights, self._offsets = own, weights, layout.offsets

    def __missing__(self, slot: int) -> list[tuple[float, int]]:
        weights, own = (
            self._weights[self._offsets[slot] : self._offsets[slot + 1]].tolist(),
            self._own[slot],
        )
        rivals = [
            (weights[own] - w, code)
            for code, w in enumerate(weights)
            if w > -np.inf and code != own
        ]
        self[slot] = [(0.0, own), *sorted(rivals)]
        return self[slot]
