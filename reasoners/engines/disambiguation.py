"""A valid labelling from an ambiguous reading, for when there is no time to find the best."""

from collections.abc import Collection
from contextlib import suppress

import numpy as np

from neurometa.knowledge.components import Component
from neurometa.knowledge.solvers.deadlines import OutOfTimeError
from neurometa.knowledge.solvers.oracle import Oracle, Refusal, reading_of
from neurometa.support.arrays import Array

# Of the changes to one slot, only the most probable are tried.
_CHANGES = 1000


def disambiguated(
    component: Component, observed: Collection[int], weights: Array, oracle: Oracle, deadline: float
) -> Array | None:
    """The best that greedy changes make of the oracle's latest ambiguous readings, in the time.

    Each step makes the most probable change that keeps one of two rival completions and not the
    other, until only one completion is left.
    """
    layout, read = component.layout, np.array(list(observed), dtype=np.intp)
    columns = np.array(layout.columns_of(observed), dtype=np.intp)
    owners = np.repeat(read, layout.sizes[read])
    best, floor = None, -np.inf
    with suppress(OutOfTimeError):
        for answer in reversed(list[Array | Refusal](oracle.ambiguous)):
            is_moved = np.zeros(len(layout.owners), dtype=bool)
            while isinstance(answer, Refusal) and answer.rivals:
                first = answer.rivals[0]
                taken = weights[layout.offsets[:-1] + np.maximum(first, 0)]
                totals = taken[read].sum() - taken[owners] + weights[columns]
                tried = np.flatnonzero((totals > floor) & ~is_moved[owners])
                tried = tried[np.argsort(-totals[tried], kind="stable")[:_CHANGES]]
                slots, codes = owners[tried], columns[tried] - layout.offsets[owners[tried]]
                trials = np.repeat(np.stack(answer.rivals)[:, None], len(tried), axis=1)
                trials[:, np.arange(len(tried)), slots] = codes
                holds = component.condition.evaluate(np.vstack(list(trials))) != 0
                decisive = np.flatnonzero(holds[: len(tried)] != holds[len(tried) :])
                if not len(decisive):
                    break
                at = decisive[0]
                is_moved[slots[at]] = True
                answer = oracle.check(reading_of(trials[0, at], read), deadline)
                if not isinstance(answer, Refusal):
                    best, floor = answer, totals[tried[at]]
    return best
