"""Ask an optimiser for the best reading, have the oracle check it, and exclude it if refused.

An optimiser can state neither `unique` nor a Python predicate, which is why it needs checking.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol, TypeAlias

import numpy as np

from neurometa.knowledge.components import Component
from neurometa.knowledge.solvers.oracle import Oracle, OutOfTimeError, Refusal, time_left
from neurometa.support.arrays import Array

Cut: TypeAlias = Mapping[int, Sequence[int]]
"""Some slot must take a class outside those listed for it."""

# Of the time left, what is kept for checking the optimiser's last word.
_RESERVE = 0.1


class Optimiser(Protocol):
    def best(
        self, weights: Array, cuts: Sequence[Cut], deadline: float
    ) -> tuple[Array, bool] | None:
        """The codes of the component's slots and whether they are proven best, if it has any."""


def optimise(
    component: Component,
    observed: Sequence[int],
    weights: Array,
    optimiser: Optimiser,
    oracle: Oracle,
    deadline: float,
    excluded: Sequence[Array],
) -> Iterator[tuple[Array, bool]]:
    """One row's valid assignments other than `excluded`, best first, and whether that is proven."""
    cuts: list[Cut] = [{slot: [codes[slot]] for slot in observed} for codes in excluded]
    while found := optimiser.best(weights, cuts, deadline - _RESERVE * time_left(deadline)):
        codes = dict(zip(component.slots.tolist(), found[0].tolist(), strict=True))
        reading = {slot: codes[slot] for slot in observed}
        answer = oracle.check(reading, deadline)
        if not isinstance(answer, Refusal):
            yield answer, found[1]
            cuts.append({slot: [code] for slot, code in reading.items()})
        elif answer.rivals:
            cuts.append(_as_ambiguous(component, reading, answer.rivals))
        else:
            cuts.append({slot: [reading[slot]] for slot in answer.core})
        if not found[1]:
            raise OutOfTimeError


def _as_ambiguous(component: Component, reading: Mapping[int, int], rivals: Sequence[Array]) -> Cut:
    """Readings that both rivals also complete, and that are therefore no less ambiguous."""
    sizes = component.layout.sizes
    width = int(sizes[list(reading)].max(initial=1))
    trials = np.repeat(np.stack(rivals), width, axis=0)
    for slot in reading:
        trials[:, slot] = np.tile(np.minimum(np.arange(width), sizes[slot] - 1), len(rivals))
    fits = {slot: np.arange(width) < sizes[slot] for slot in reading}
    for condition in component.conditions:
        read = condition.slots & reading.keys()
        if len(read) == 1:
            fits[min(read)] &= (condition.evaluate(trials) != 0).reshape(-1, width).all(axis=0)
        else:
            for slot in read:
                fits[slot] &= np.arange(width) == reading[slot]
    return {slot: np.flatnonzero(mask).tolist() for slot, mask in fits.items()}
