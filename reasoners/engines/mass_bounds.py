"""Bounds on the mass of the valid labellings, where no diagram gives it exactly.

A *box* lets each slot take its answer or one of the row's most probable other classes. The oracle
lists the valid labellings in the box, and all the mass outside it may be valid. The box grows until
little is outside, or the work is spent. What a box holds depends on no solver's state, so a row
gets the same bounds in any batch.
"""

import math
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neurometa.knowledge.components import Component
from neurometa.knowledge.solvers.deadlines import OutOfTimeError
from neurometa.knowledge.solvers.oracle import Oracle, Query, Refusal, reading_of
from neurometa.reasoners.engines.assignment import Assignment
from neurometa.support.arrays import Array

# Each box leaves outside about this share of what the last one did.
_SHRINKAGE = 0.05
_ROUNDING = 1e-12


@dataclass(eq=False)
class MassBounds:
    """For the rows that lack the `missing` given slots. `work` caps the labellings tried in one."""

    component: Component
    missing: tuple[int, ...]
    work: int
    time_limit: float

    def of_rows(self, answers: Array, weights: Array, relaxed: Assignment | None) -> Array:
        """(2, rows): `of` for each. What all assignments weigh is a second bound, in one step."""
        if relaxed is None or not self.work:
            return np.array(list(map(self.of, answers, weights))).T
        least, most = relaxed.mass_bounds(answers, weights)
        if not relaxed.is_whole:
            least, listed = self.of_rows(answers, weights, None)
            most = np.minimum(most, listed)
        return np.stack([least, np.minimum(most, _ROUNDING)])

    def of(self, answer: Array, weights: Array) -> tuple[float, float]:
        """From one valid assignment, in logs: the least valid mass, and the most total weight."""
        columns, slots, codes = self._label_columns
        is_rival = (codes != answer[slots]) & (weights[columns] > -np.inf)
        rivals = np.flatnonzero(is_rival)
        rivals = rivals[np.argsort(-weights[columns[rivals]], kind="stable")]
        logs = weights[columns[rivals]]
        beyond = np.append(np.logaddexp.accumulate(logs[::-1])[::-1], -np.inf)

        listed, valid = [reading_of(answer, self._read)], [answer]
        least, total = self._masses(valid, weights)
        size, work, deadline = 0, self.work, time.monotonic() + self.time_limit
        with suppress(OutOfTimeError):
            while work and beyond[size] > total - 2 * math.log(self.work + 1):
                goal = min(beyond[size], total) + math.log(_SHRINKAGE)
                larger = int(np.argmax(beyond <= goal))
                query = self._box(answer, rivals[:larger], listed)
                while work:
                    work -= 1
                    found = self._oracle.propose(query, deadline)
                    if isinstance(found, Refusal):
                        size = larger
                        break
                    listed.append(reading_of(found, self._read))
                    if not isinstance(self._oracle.check(listed[-1], deadline), Refusal):
                        valid.append(found)
                        least, total = self._masses(valid, weights)
        outside = _log_outside(logs[size:], slots[rivals[size:]], beyond[size])
        return least, min(np.logaddexp(total, outside), 0.0) + _ROUNDING

    def _box(self, answer: Array, rivals: Array, listed: list[dict[int, int]]) -> Query:
        """Asks for a labelling in the box that is not `listed`, a list which may go on growing."""
        _, slots, codes = self._label_columns
        within = defaultdict(list)
        for slot, code in zip(slots[rivals].tolist(), codes[rivals].tolist(), strict=True):
            within[slot].append(code)
        for slot, others in within.items():
            others.append(int(answer[slot]))
        fixed = {s: c for s, c in listed[0].items() if s not in within and s not in self._soft}
        return Query(fixed, listed, within)

    def _masses(self, valid: list[Array], weights: Array) -> tuple[float, float]:
        """The labellings' probability, and their weight with the soft rules' prices."""
        layout, read = self.component.layout, self._read
        steps = weights[layout.offsets[read] + np.array(valid)[:, read]]
        is_label = layout.is_label[read]
        # Hidden slots can make one labelling both obey a soft rule and break it.
        once = {each[read[is_label]].tobytes(): at for at, each in enumerate(valid)}
        probabilities = steps[list(once.values())][:, is_label].sum(axis=1)
        return np.logaddexp.reduce(probabilities), np.logaddexp.reduce(steps.sum(axis=1))

    @cached_property
    def _read(self) -> Array:
        return np.setdiff1d(self.component.slots, [*self.missing, *self.component.hidden])

    @cached_property
    def _soft(self) -> frozenset[int]:
        scored = self.component.scored
        return frozenset(scored[~self.component.layout.is_label[scored]].tolist())

    @cached_property
    def _label_columns(self) -> tuple[Array, Array, Array]:
        """The columns of the model's slots, with the slot and the code of each."""
        layout = self.component.layout
        owners = np.repeat(np.arange(len(layout.sizes)), layout.sizes)
        columns = np.flatnonzero(layout.is_label[owners] & np.isin(owners, self.component.slots))
        return columns, owners[columns], columns - layout.offsets[owners[columns]]

    @cached_property
    def _oracle(self) -> Oracle:
        return self.component.oracle([*self.missing, *self.component.hidden.tolist()])


def _log_outside(logs: Array, slots: Array, log_sum: float) -> float:
    """The log-probability that some slot takes one of these classes. `log_sum` bounds it."""
    if log_sum < math.log(_ROUNDING):
        return log_sum
    with np.errstate(divide="ignore"):
        inside = np.log1p(-np.minimum(np.bincount(slots, np.exp(logs)), 1)).sum()
    return math.log(-math.expm1(inside))
