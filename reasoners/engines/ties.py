"""The one way in which ties fall, whatever the engine and the batch.

Among labellings that are equally probable, the one that changes the fewest of the model's labels
comes first. Among those, the one with the earlier class in the first slot where they differ.
"""

import heapq
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from neurometa.knowledge.diagram import TIE
from neurometa.knowledge.layout import Layout
from neurometa.knowledge.solvers.oracle import Reading
from neurometa.support.arrays import Array

Node = TypeVar("Node")

TILT = 1e-3
"""A change of weight that an optimiser cannot overlook, even if divided by `_LEVELS`."""
_LEVELS = 10_000


def precedence(changes: Reading, own: Reading) -> tuple[object, ...]:
    """A key that sorts tied labellings, from the slots in which each differs from `own`."""
    steps = (
        (0, slot, code) if code < own[slot] else (1, -slot, code)
        for slot, code in sorted(changes.items())
    )
    return len(changes), *steps


def in_order(queue: list[tuple[float, Node]], key: Callable[[Node], Any]) -> Iterator[Node]:
    """Empty a heap of nodes by regret, which grows meanwhile. Ties go by their `key`."""
    tied: list[tuple[Any, Node]] = []
    level = 0.0
    while queue or tied:
        if not tied:
            level = queue[0][0] + TIE
        while queue and queue[0][0] <= level:
            node = heapq.heappop(queue)[1]
            if not tied and not (queue and queue[0][0] <= level):
                break
            heapq.heappush(tied, (key(node), node))
        yield heapq.heappop(tied)[1] if tied else node


def tilts(own: Reading, weights: Array, layout: Layout) -> Iterator[tuple[Sequence[int], Array]]:
    """Runs of slots, each with small weights under which the first of tied labellings is the best.

    An optimiser has too few digits to order all slots at once, so settle each run before the next.
    """
    options = {
        slot: np.flatnonzero(weights[layout.offsets[slot] : layout.offsets[slot + 1]] > -np.inf)
        for slot in sorted(own)
    }
    keeping = np.zeros(layout.width)
    keeping[[layout.offsets[slot] + code for slot, code in own.items()]] = TILT
    slots = [slot for slot, codes in options.items() if len(codes) > 1]
    while slots:
        run, tilt, levels = list[int](), keeping.copy(), 1
        while slots and (not run or levels * len(options[slots[0]]) <= _LEVELS):
            run.append(slot := slots.pop(0))
            codes = options[slot]
            levels *= len(codes)
            tilt[layout.offsets[slot] + codes] -= TILT * np.arange(len(codes)) / levels
        yield run, tilt
