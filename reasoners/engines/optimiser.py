"""Ask an optimiser for the best reading, have the oracle check it, and exclude it if refused.

An optimiser can state neither `unique` nor a Python predicate, which is why it needs checking.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

import numpy as np

from neurometa.knowledge.components import Component
from neurometa.knowledge.diagram import TIE
from neurometa.knowledge.solvers.deadlines import OutOfTimeError, time_left
from neurometa.knowledge.solvers.oracle import Oracle, Reading, Refusal, reading_of
from neurometa.reasoners.engines.ties import TILT, tilts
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
    own: Reading,
    weights: Array,
    optimiser: Optimiser,
    oracle: Oracle,
    deadline: float,
    excluded: Sequence[Array],
) -> Iterator[tuple[Array, bool]]:
    """One row's valid assignments other than `excluded`, best first, and whether that is proven."""
    row = _Row(component, own, weights, optimiser, oracle, deadline)
    row.cuts += map(row.excluding, excluded)
    while found := row.best(weights):
        if not found[1]:
            yield found
            raise OutOfTimeError
        first = found[0]
        # It is optimal either way.
        with suppress(OutOfTimeError):
            first = row.first_of_equals(first)
        yield first, True
        row.cuts.append(row.excluding(first))


@dataclass(eq=False)
class _Row:
    component: Component
    own: Reading
    weights: Array
    optimiser: Optimiser
    oracle: Oracle
    deadline: float
    cuts: list[Cut] = field(default_factory=list)

    def best(self, weights: Array, skipped: Sequence[Cut] = ()) -> tuple[Array, bool] | None:
        """The best assignment that the oracle accepts, and whether it is proven the best."""
        while True:
            end = self.deadline - _RESERVE * time_left(self.deadline)
            found = self.optimiser.best(weights, [*self.cuts, *skipped], end)
            if found is None:
                return None
            codes = dict(zip(self.component.slots.tolist(), found[0].tolist(), strict=True))
            reading = {slot: codes[slot] for slot in self.own}
            answer = self.oracle.check(reading, self.deadline)
            if not isinstance(answer, Refusal):
                return answer, found[1]
            if not found[1]:
                raise OutOfTimeError
            if answer.rivals:
                self.cuts.append(_as_ambiguous(self.component, reading, answer.rivals))
            else:
                self.cuts.append({slot: [reading[slot]] for slot in answer.core})

    def first_of_equals(self, best: Array) -> Array:
        """Of the assignments that are as probable as the best, the one that comes first."""
        layout, columns = self.component.layout, self._columns(best)
        # No class that costs more on its own than the whole repair can be part of an equal one.
        tops = np.repeat(np.maximum.reduceat(self.weights, layout.offsets[:-1]), layout.sizes)
        regrets = tops - self.weights
        weights = np.where(regrets <= regrets[columns].sum() + TIE, self.weights, -np.inf)
        against = weights.copy()
        against[columns] -= TILT
        if np.array_equal(self._columns(self._best_equal(best, against)), columns):
            return best
        labels = {slot: code for slot, code in self.own.items() if layout.is_label[slot]}
        settled = np.full((1, len(best)), -1)
        for slots, tilt in tilts(labels, weights, layout):
            best = self._best_equal(best, weights + tilt + layout.pinned(settled)[0])
            settled[0, slots] = best[slots]
        return best

    def excluding(self, assignment: Array) -> Cut:
        return {slot: [code] for slot, code in reading_of(assignment, list(self.own)).items()}

    def _best_equal(self, best: Array, tilted: Array) -> Array:
        """The best under the tilted weights, among those as probable as `best` without the tilt."""
        floor = self.weights[self._columns(best)].sum() - TIE
        skipped: list[Cut] = []
        while (found := self.best(tilted, skipped)) and found[1]:
            if self.weights[self._columns(found[0])].sum() >= floor:
                return found[0]
            skipped.append(self.excluding(found[0]))
        raise OutOfTimeError

    def _columns(self, assignment: Array) -> Array:
        slots = list(self.own)
        return np.asarray(self.component.layout.offsets[slots] + assignment[slots])


def _as_ambiguous(component: Component, reading: Reading, rivals: Sequence[Array]) -> Cut:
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
