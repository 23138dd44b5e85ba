"""An incremental solver that says whether a reading of some slots can be completed, or why not."""

import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from neurometa.knowledge.expressions import Expr
from neurometa.knowledge.layout import Layout
from neurometa.support.arrays import Array


class OutOfTimeError(Exception):
    """A row's deadline has passed."""


@dataclass(frozen=True, eq=False)
class Refusal:
    """No reading that agrees with this one on the slots in `core` is valid either.

    If it was refused for being ambiguous, `rivals` are two assignments that complete it.
    """

    core: Collection[int]
    rivals: tuple[Array, ...] = ()


def time_left(deadline: float) -> float:
    left = deadline - time.monotonic()
    if left <= 0:
        raise OutOfTimeError
    return left


class Oracle(ABC):
    """For one thread and one batch. `unencoded` conditions are tested on the solver's answers."""

    def __init__(self, slots: Sequence[int], layout: Layout, unencoded: Sequence[Expr]) -> None:
        self._slots, self._layout, self._unencoded = (
            np.array(slots, dtype=np.intp),
            layout,
            unencoded,
        )
        self._unique = self._slots[layout.is_unique[self._slots]]

    def check(
        self, reading: Mapping[int, int], deadline: float, unique: bool = True
    ) -> Array | Refusal:
        """An assignment of all slots that extends the reading, or a refusal."""
        found = self._complete(reading, None, deadline)
        if isinstance(found, Refusal) or not unique or not len(self._unique):
            return found
        other = self._complete(reading, found, deadline)
        return found if isinstance(other, Refusal) else Refusal(reading.keys(), (found, other))

    def _complete(
        self, reading: Mapping[int, int], unlike: Array | None, deadline: float
    ) -> Array | Refusal:
        while True:
            codes = self._solve(reading, unlike, deadline)
            if isinstance(codes, Refusal):
                return codes
            assignment = np.full(len(self._layout.owners), -1)
            assignment[self._slots] = codes
            broken = next((c for c in self._unencoded if not c.evaluate(assignment[None])[0]), None)
            if broken is None:
                return assignment
            if broken.slots <= reading.keys():
                return Refusal(broken.slots)
            self._exclude({slot: int(assignment[slot]) for slot in broken.slots})

    @abstractmethod
    def _solve(
        self, reading: Mapping[int, int], unlike: Array | None, deadline: float
    ) -> Array | Refusal:
        """The codes of the slots. With `unlike`, some unique slot must differ from it."""

    @abstractmethod
    def _exclude(self, codes: Mapping[int, int]) -> None:
        """Rule out these codes together, for good."""
