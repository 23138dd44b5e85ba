"""An incremental solver that says whether a reading of some slots can be completed, or why not."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from neurometa.knowledge.expressions import Expr
from neurometa.knowledge.layout import Layout
from neurometa.support.arrays import Array

Reading: TypeAlias = Mapping[int, int]
"""The codes of some slots."""

_KEPT_AMBIGUOUS = 64


@dataclass(frozen=True, eq=False)
class Refusal:
    """No reading that agrees with this one on the slots in `core` is valid either.

    If it was refused for being ambiguous, `rivals` are two assignments that complete it.
    """

    core: Collection[int]
    rivals: tuple[Array, ...] = ()


@dataclass(frozen=True, eq=False)
class Query:
    """Asks for an assignment that extends `reading`, keeps `within` and extends no `unlike`."""

    reading: Reading
    unlike: Sequence[Reading] = ()
    within: Mapping[int, Sequence[int]] = field(default_factory=dict)
    """For some slots, the codes that they may take."""


class Oracle(ABC):
    """For one thread and one batch. `unencoded` conditions are tested on the solver's answers."""

    def __init__(self, slots: Sequence[int], layout: Layout, unencoded: Sequence[Expr]) -> None:
        self._slots, self._layout, self._unencoded = (
            np.array(slots, dtype=np.intp),
            layout,
            unencoded,
        )
        self._unique = self._slots[layout.is_unique[self._slots]]
        self.ambiguous: deque[Refusal] = deque(maxlen=_KEPT_AMBIGUOUS)
        """The latest refusals that have rivals."""

    def check(self, reading: Reading, deadline: float, unique: bool = True) -> Array | Refusal:
        """An assignment of all slots that extends the reading, or a refusal."""
        found = self.complete(Query(reading), deadline)
        if isinstance(found, Refusal) or not unique:
            return found
        if (other := self.rival(reading, found, deadline)) is None:
            return found
        self.ambiguous.append(Refusal(reading.keys(), (found, other)))
        return self.ambiguous[-1]

    def accepts(self, proposed: Array, slots: Array, deadline: float) -> bool:
        """Whether the reading of some slots in an answer from `propose` is valid."""
        if self._unencoded:
            return not isinstance(self.check(reading_of(proposed, slots), deadline), Refusal)
        return self.rival(reading_of(proposed, slots), proposed, deadline) is None

    def rival(self, reading: Reading, found: Array, deadline: float) -> Array | None:
        """A completion of the reading that differs from `found` in a slot that is to be unique."""
        if not len(self._unique):
            return None
        other = self.complete(Query(reading, [reading_of(found, self._unique)]), deadline)
        return None if isinstance(other, Refusal) else other

    def complete(self, query: Query, deadline: float) -> Array | Refusal:
        """An assignment that meets the query and all conditions, unique or not."""
        while not isinstance(assignment := self.propose(query, deadline), Refusal):
            broken = next((c for c in self._unencoded if not c.evaluate(assignment[None])[0]), None)
            if broken is None:
                break
            if broken.slots <= query.reading.keys():
                return Refusal(broken.slots)
            self._exclude({slot: int(assignment[slot]) for slot in broken.slots})
        return assignment

    def propose(self, query: Query, deadline: float) -> Array | Refusal:
        """As `complete`, in one call to the solver, and so heedless of unencoded conditions."""
        codes = self._solve(query, deadline)
        return codes if isinstance(codes, Refusal) else self._assignment(codes)

    def listed(self, query: Query, slots: Sequence[int], most: int, deadline: float) -> list[Array]:
        """As `propose`, but up to `most` answers, any two of which differ in one of the `slots`."""
        found: list[Array] = []
        while len(found) < most and not isinstance(each := self.propose(query, deadline), Refusal):
            found.append(each)
            query = replace(query, unlike=[*query.unlike, reading_of(each, slots)])
        return found

    def first_completion(self, reading: Reading, found: Array, deadline: float) -> Array:
        """Of a valid reading's completions, such as `found`, the first by slots and classes."""
        is_free = ~self._layout.is_unique[self._slots]
        slots = [slot for slot in self._slots[is_free].tolist() if slot not in reading]
        if not slots or not self._layout.is_hidden[slots].any():
            return found
        if isinstance(self.complete(Query(reading, [reading_of(found, slots)]), deadline), Refusal):
            return found
        settled = dict(reading)
        for slot in slots:
            least = 0
            while least < found[slot]:
                lower = range(least, (least + found[slot] + 1) // 2)
                other = self.complete(Query(settled, within={slot: lower}), deadline)
                least, found = (lower.stop, found) if isinstance(other, Refusal) else (least, other)
            settled[slot] = least
        return found

    def _assignment(self, codes: Array) -> Array:
        assignment = np.full(len(self._layout.owners), -1)
        assignment[self._slots] = codes
        return assignment

    @abstractmethod
    def _solve(self, query: Query, deadline: float) -> Array | Refusal:
        """The codes of the slots."""

    @abstractmethod
    def _exclude(self, codes: Reading) -> None:
        """Rule out these codes together, for good."""


def reading_of(assignment: Array, slots: Sequence[int] | Array) -> dict[int, int]:
    """The codes that one row's assignment gives to some slots."""
    chosen = np.asarray(slots, dtype=np.intp)
    return dict(zip(chosen.tolist(), assignment[chosen].tolist(), strict=True))
