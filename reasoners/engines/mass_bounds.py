"""Bounds on the mass of the valid labellings, where no diagram gives it exactly.

A *box* lets each slot take its answer or one of the row's most probable other classes. The oracle
lists the valid labellings in the box, and all the mass outside it may be valid. The box grows until
little is outside, or the work is spent. What a box holds depends on no solver's state, so a row
gets the same bounds in any batch.
"""

import math
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter

import numpy as np

from neurometa.knowledge.components import Component
from neurometa.knowledge.solvers.deadlines import OutOfTimeError
from neurometa.knowledge.solvers.oracle import Oracle, Query, reading_of
from neurometa.reasoners.engines.assignment import Assignment
from neurometa.reasoners.engines.likeliest import tested_bounds
from neurometa.support.arrays import Array

# Each box leaves outside about this share of what the last one did.
_SHRINKAGE = 0.05
_ROUNDING = 1e-12
# Testing this many labellings costs about as much as one call to the solver.
_TESTS = 16


@dataclass(eq=False)
class MassBounds:
    """For the rows that lack the `missing` given slots. `work` caps the solver calls of each."""

    component: Component
    missing: tuple[int, ...]
    work: int
    time_limit: float

    def of_rows(self, answers: Array, weights: Array, relaxed: Assignment | None) -> Array:
        """(2, rows): `of` for each. What all assignments weigh is a second bound, in one step."""
        if not self.work:
            labels = self._read[self.component.layout.is_label[self._read]]
            columns = self.component.layout.offsets[labels] + answers[:, labels]
            least = np.take_along_axis(weights, columns, axis=1).sum(axis=1)
            return np.stack([least, np.full(len(least), _ROUNDING)])
        if relaxed is None:
            return self._tightest(answers, weights)
        least, most = relaxed.mass_bounds(answers, weights)
        if not relaxed.is_whole:
            least, listed = self.of_rows(answers, weights, None)
            most = np.minimum(most, listed)
        return np.stack([least, np.minimum(most, _ROUNDING)])

    def of(self, answer: Array, weights: Array) -> tuple[float, float]:
        """From one valid assignment, in logs: the least valid mass, and the most total weight."""
        columns, slots, codes = self._label_columns
        logs = weights[columns]
        rivals = np.flatnonzero((codes != answer[slots]) & (logs > -np.inf))
        rivals = rivals[np.argsort(-logs[rivals], kind="stable")]
        logs = logs[rivals]
        beyond = np.append(np.logaddexp.accumulate(logs[::-1])[::-1], -np.inf)

        if self._leaves_traces:
            vars(self).pop("_oracle", None)
        valid, listed = [answer], [answer]
        total = self._log_weight(answer, weights)
        size, work, deadline = 0, self.work, time.monotonic() + self.time_limit
        with suppress(OutOfTimeError):
            while work and beyond[size] > total + self._negligible:
                goal = min(beyond[size], total) + math.log(_SHRINKAGE)
                larger = int(np.argmax(beyond <= goal))
                found = self._listed(listed, rivals[:larger], work, deadline)
                # Which labellings come first depends on the solver, so half a box is of no use.
                if len(found) == work:
                    break
                floor = total + 2 * self._negligible
                weighed = ((self._log_weight(each, weights), each) for each in found)
                for weight, each in sorted(weighed, key=itemgetter(0)):
                    if weight < floor and self._needs_checks:
                        total = np.logaddexp(total, weight)
                    elif self._oracle.accepts(each, self._read, deadline):
                        total = np.logaddexp(total, weight)
                        valid.append(each)
                size, work, listed = larger, work - len(found) - 1, listed + found
        outside = _log_outside(logs[size:], slots[rivals[size:]], beyond[size])
        most = min(np.logaddexp(total, outside), 0.0) + _ROUNDING
        return self._log_probability(valid, weights), most

    def _tightest(self, answers: Array, weights: Array) -> Array:
        """Where labellings can simply be tested, only the rows that stay loose need `of`."""
        component = self.component
        if self.missing or len(component.hidden) or self._soft or not len(component.scored):
            return np.array(list(map(self.of, answers, weights))).T
        least, most = bounds = tested_bounds(component, answers, weights, _TESTS * self.work)
        if not component.clauses.left_out:
            for row in np.flatnonzero(most - least > math.exp(self._negligible)):
                lower, upper = self.of(answers[row], weights[row])
                least[row], most[row] = max(least[row], lower), min(most[row], upper)
        return bounds

    def _listed(self, known: list[Array], rivals: Array, most: int, deadline: float) -> list[Array]:
        """Up to `most` more labellings in the box that some rivals make with the first known."""
        _, slots, codes = self._label_columns
        fixed, within = reading_of(known[0], self._read), dict[int, list[int]]()
        for slot, code in zip(slots[rivals].tolist(), codes[rivals].tolist(), strict=True):
            if slot in fixed:
                within[slot] = [fixed.pop(slot)]
            within[slot].append(code)
        for slot in self._soft:
            del fixed[slot]
        free = [*within, *self._soft]
        box = Query(fixed, [reading_of(each, free) for each in known], within)
        return self._oracle.listed(box, free, most, deadline)

    def _log_weight(self, assignment: Array, weights: Array) -> float:
        """With the soft rules' prices."""
        return float(weights[self._starts + assignment[self._read]].sum())

    def _log_probability(self, valid: list[Array], weights: Array) -> float:
        """A labelling counts once, though hidden slots can let it obey a soft rule and not."""
        is_label = self.component.layout.is_label[self._read]
        labels, starts = self._read[is_label], self._starts[is_label]
        once = np.unique([each[labels] for each in valid], axis=0)
        return float(np.logaddexp.reduce(np.sort(weights[starts + once].sum(axis=1))))

    @property
    def _negligible(self) -> float:
        """The log of a share of the total that is not worth more work."""
        return -2 * math.log(2 * self.work + 1)

    @cached_property
    def _needs_checks(self) -> bool:
        """Whether checking a labelling costs a call. The lightest are then let pass unchecked."""
        return bool(len(self.component.unique))

    @cached_property
    def _leaves_traces(self) -> bool:
        """Whether the oracle learns a predicate as it goes, and so lists less for later rows."""
        unknown = {*self.missing, *self.component.hidden.tolist()}
        return any(c.slots & unknown and not c.is_expressible for c in self.component.conditions)

    @cached_property
    def _starts(self) -> Array:
        return np.asarray(self.component.layout.offsets[self._read])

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
