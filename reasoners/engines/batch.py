"""One chunk of rows under the rules: the components' answers put together, and their posterior."""

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from neurometa.core.evidence import assignment_of, weights_of
from neurometa.core.outcome import ABSTAINED, INFEASIBLE, KEPT
from neurometa.core.predictions import Predictions
from neurometa.knowledge.components import Component
from neurometa.knowledge.diagram import TIE
from neurometa.knowledge.grounding import SOFT, Grounding
from neurometa.knowledge.heads import UNDECLARED
from neurometa.reasoners.engines.assignment import assignment_for
from neurometa.reasoners.engines.mass_bounds import MassBounds
from neurometa.reasoners.engines.ranking import Engine, Ranked, diagram_for, rank
from neurometa.support.arrays import Array, flat, sum_at


class Answers(NamedTuple):
    """One labelling for each row. A status of KEPT only says that it was found."""

    assignment: Array
    status: Array
    optimal: Array
    log_weight: Array
    """Its log-probability under the scores, less the price of the soft rules that it breaks."""


class Batch:
    def __init__(
        self,
        predictions: Predictions,
        grounding: Grounding,
        prices: Mapping[str, float],
        engine: Engine,
        time_limit: float,
        bound_work: int = 0,
    ) -> None:
        self.grounding, self.layout = grounding, grounding.layout
        self._engine, self._time_limit, self._bound_work = engine, time_limit, bound_work
        self._bounds: Array | None = None
        self.own = assignment_of(predictions, grounding)
        self.weights = weights_of(predictions, grounding, self.own)
        if grounding.soft:
            self.own[:, self.layout.slots[SOFT]] = 1
            self.weights[:, self.layout.columns[SOFT]][:, ::2] = [
                -prices[n] for n in grounding.soft
            ]

    def weighing(self, weights: Array, rows: Array | slice = slice(None)) -> "Batch":
        """Some of the same rows, under other weights."""
        other = copy.copy(self)
        for cached in ("log_normaliser", "log_valid_mass", "_probs"):
            vars(other).pop(cached, None)
        other.own, other.weights, other._bounds = self.own[rows], weights, None
        return other

    def fixing(self, slots: Sequence[int], codes: Array) -> "Batch":
        """The same rows, as if the model had been certain of these codes for some slots."""
        other = self.weighing(self.weights.copy())
        other.own = self.own.copy()
        other.own[:, slots] = codes
        other.weights[:, self.layout.columns_of(slots)] = -np.inf
        np.put_along_axis(other.weights, self.layout.offsets[slots] + other.own[:, slots], 0, 1)
        return other

    def best(self, suspect: Mapping[str, Array] | None = None) -> Answers:
        """The best labelling that changes only `suspect` slots, in each component that has one."""
        answer, status, optimal = self._start()
        trusted = None
        if suspect is not None:
            trusted = np.zeros(self.own.shape, dtype=bool)
            for name, mask in suspect.items():
                trusted[:, self.layout.slots[name]] = ~flat(mask)
        held = self.weights if trusted is None else self._holding(trusted)
        for component in self.grounding.repair_components:
            found = self._rank(component, held)
            if trusted is not None:
                self._widen(component, found, trusted)
            answer[:, component.slots] = found.codes[:, 0]
            status = _worse(status, found.status[:, 0])
            optimal &= found.proven[:, 0]
        return self._finished(answer, status, optimal)

    def as_it_stands(self) -> Answers:
        """The model's own labels, with the unknown slots filled in where the rules allow."""
        answer, status, optimal = self._start()
        is_plain = not self.grounding.soft and self.own.min(initial=0) >= 0
        for component in self.grounding.repair_components:
            if is_plain:
                status = _worse(status, np.where(component.holds(self.own), KEPT, INFEASIBLE))
            else:
                found = self._rank(component, self._holding(self.is_labelled))
                answer[:, component.slots] = found.codes[:, 0]
                status = _worse(status, found.status[:, 0])
        return self._finished(answer, status, optimal & (not self.grounding.soft))

    def k_best(self, k: int) -> list[Answers]:
        """The best labellings in order: each component's list, merged with the next component's."""
        rows = np.arange(len(self.own))[:, None]
        answers = np.repeat(self._start()[0][:, None], k, axis=1)
        totals = np.where(np.arange(k) == 0, 0.0, -np.inf) + np.zeros(rows.shape)
        changes = np.zeros(totals.shape, dtype=int)
        proven, failure = np.ones(len(rows), dtype=bool), np.full(len(rows), INFEASIBLE)
        # Both lists fall, so the i-th of one with the j-th of the other is behind i·j − 1 pairs.
        partners = k // np.arange(1, k + 1)
        before = np.repeat(np.arange(k), partners)
        place = np.arange(len(before)) - (np.cumsum(partners) - partners)[before]
        for slots, found in self._lists(k):
            columns = self.layout.offsets[slots] + found.codes.clip(0)
            steps = self.weights[rows[..., None], columns].sum(axis=2)
            steps[found.status != KEPT] = -np.inf
            edits = ((found.codes != self.own[:, None, slots]) & self.is_labelled[slots]).sum(2)
            pairs, edits = totals[:, before] + steps[:, place], changes[:, before] + edits[:, place]
            levels = _levels(pairs)
            order = np.lexsort((edits, levels))
            is_tied = (np.diff(levels[rows, order]) == 0) & (np.diff(edits[rows, order]) == 0)
            tied = np.flatnonzero((is_tied & (pairs[rows, order[:, 1:]] > -np.inf))[:, :k].any(1))
            if len(tied):
                offered = answers[tied][:, before]
                offered[:, :, slots] = found.codes[tied][:, place]
                spelt = _as_words(offered[:, :, self.is_labelled])
                order[tied] = np.lexsort((spelt, edits[tied], levels[tied]))
            order = order[:, :k]
            totals, changes = pairs[rows, order], edits[rows, order]
            answers = answers[rows, before[order]]
            answers[:, :, slots] = found.codes[rows, place[order]]
            failure = np.maximum(failure, found.status.max(axis=1))
            proven &= found.proven.all(axis=1) & (failure == INFEASIBLE)
        status = np.where(totals > -np.inf, KEPT, failure[:, None])
        return [self._finished(answers[:, n], status[:, n], proven & (n == 0)) for n in range(k)]

    @cached_property
    def log_normaliser(self) -> Array:
        """The total weight of the valid labellings. NaN where it is not known exactly."""
        return self.log_mass(self.grounding.repair_components) + np.where(
            self._counts_twice, np.nan, 0
        )

    @cached_property
    def log_valid_mass(self) -> Array:
        if not self.grounding.soft:
            return self.log_normaliser
        return self.log_mass(self.grounding.components(self.grounding.hard))

    def least_valid_mass(self, answers: Answers) -> Array:
        """The valid mass, or where that is not known, a lower bound on it."""
        exact = self.log_valid_mass
        if np.isnan(exact).any():
            exact = np.where(np.isnan(exact), self._mass_bounds(answers)[0], exact)
        return np.asarray(np.exp(exact))

    def least_confidence(self, answers: Answers) -> Array:
        """A lower bound on the posterior of the answers, where that is not known exactly."""
        is_open = np.isnan(self.log_normaliser) & (answers.status == KEPT)
        most = self._mass_bounds(answers)[1] if is_open.any() else np.nan
        return np.asarray(np.exp(np.where(is_open, answers.log_weight - most, np.nan)))

    def marginals(self) -> Array:
        """The posterior probability of each column. NaN where it is not known exactly."""
        marginals = self._probs.copy()
        for component in self.grounding.repair_components:
            for missing, rows in component.by_missing(self.own):
                if diagram := diagram_for(component, missing, self._engine):
                    chosen = np.ix_(np.arange(len(marginals))[rows], diagram.columns)
                    marginals[chosen] = diagram.marginals(self.weights[rows])
        marginals[~np.isfinite(self.log_normaliser)] = np.nan
        return marginals

    def _start(self) -> tuple[Array, Array, Array]:
        rows = len(self.own)
        return self.own.copy(), np.zeros(rows, dtype=np.int8), np.ones(rows, dtype=bool)

    def _rank(
        self, component: Component, weights: Array, rows: Array | slice = slice(None), k: int = 1
    ) -> Ranked:
        return rank(component, self.own[rows], weights[rows], k, self._engine, self._time_limit)

    def _widen(self, component: Component, found: Ranked, trusted: Array) -> None:
        """Free all of the component's slots where holding the trusted ones leaves no solution."""
        is_held = trusted[:, component.scored].any(axis=1)
        stuck = np.flatnonzero(is_held & (found.status[:, 0] == INFEASIBLE))
        # Holding slots can miss a better labelling, unless nothing had to change at all.
        own = self.own[:, component.slots]
        is_changed = ((found.codes[:, 0] != own) & (own >= 0)).any(axis=1)
        found.proven[is_held & is_changed] = False
        if len(stuck):
            found.put(stuck, self._rank(component, self.weights, stuck))

    def _lists(self, k: int) -> list[tuple[Array, Ranked]]:
        """Each component's ranking, and that of each scored slot that no rule binds."""
        lists = [
            (component.slots, self._distinct(component, k))
            for component in self.grounding.repair_components
        ]
        for slot in self.grounding.free_slots.tolist():
            first, last = self.layout.offsets[slot : slot + 2]
            is_changed = np.arange(last - first) != self.own[:, [slot]]
            order = np.lexsort((is_changed, _levels(self.weights[:, first:last])))[:, :k]
            found = Ranked.empty(len(order), k, 1)
            found.status[:, : order.shape[1]], found.codes[:, : order.shape[1], 0] = KEPT, order
            lists.append((np.array([slot]), found))
        return lists

    def _distinct(self, component: Component, k: int) -> Ranked:
        """The k best. An unknown slot lets a labelling both obey a soft rule and, later, not."""
        is_label = self.is_labelled[component.slots]
        found, asked = self._rank(component, self.weights, k=k), k
        if is_label.sum() == len(component.scored) or not np.any(self._counts_twice):
            return found
        while True:
            same = found.codes[:, :, None, is_label] == found.codes[:, None, :, is_label]
            is_repeat = np.tril(same.all(axis=3), -1).any(axis=2) & (found.status == KEPT)
            if not ((found.status[:, -1] == KEPT) & (asked - is_repeat.sum(axis=1) < k)).any():
                break
            asked *= 2
            found = self._rank(component, self.weights, k=asked)
        found.status[:] = np.where(is_repeat, found.status[:, -1:], found.status)
        order = np.argsort(is_repeat, axis=1, kind="stable")[:, :k]
        return Ranked(*(each[np.arange(len(order))[:, None], order] for each in found))

    def _finished(self, answer: Array, status: Array, optimal: Array) -> Answers:
        is_lost = status != KEPT
        if is_lost.any():
            answer[is_lost] = self.own[is_lost]
        log_weight = sum_at(self.weights, self.layout.offsets[:-1] + np.maximum(answer, 0))
        self.grounding.verify(answer[~is_lost])
        if self.layout.has_given:
            status = np.where((self.own == UNDECLARED).any(axis=1), ABSTAINED, status)
        return Answers(answer, status, optimal & (status == KEPT), log_weight)

    def _holding(self, trusted: Array) -> Array:
        return np.asarray(self.weights + self.layout.pinned(np.where(trusted, self.own, -1)))

    def log_mass(self, components: list[Component]) -> Array:
        """The total weight of the labellings that satisfy some components. NaN if not known."""
        total = np.zeros(len(self.own))
        for component in components:
            for missing, rows in component.by_missing(self.own):
                if diagram := diagram_for(component, missing, self._engine):
                    total[rows] += diagram.log_mass(self.weights[rows], self._probs[rows])
                else:
                    total[rows] = np.nan
        return total

    def _mass_bounds(self, answers: Answers) -> Array:
        """In logs, the least valid mass and the most total weight, from the first answers asked."""
        if self._bounds is not None:
            return self._bounds
        is_found = answers.status == KEPT
        bounds: Array = np.where(is_found, np.zeros((2, 1)), np.nan)
        self._bounds = bounds
        for component in self.grounding.repair_components:
            for missing, some in component.by_missing(self.own):
                rows = some if is_found.all() else np.arange(len(self.own))[some][is_found[some]]
                found, weights = answers.assignment[rows], self.weights[rows]
                if diagram := diagram_for(component, missing, self._engine):
                    mass = diagram.log_mass(weights, self._probs[rows])
                    labels = component.slots[self.is_labelled[component.slots]]
                    columns = self.layout.offsets[labels] + found[:, labels]
                    share = sum_at(weights, columns)
                    is_hard = len(labels) == len(component.scored)
                    bounds[:, rows] += [mass if is_hard else share, np.minimum(mass, 0)]
                elif len(found):
                    limits = MassBounds(component, missing, self._bound_work, self._time_limit)
                    relaxed = assignment_for(component, missing, self._engine)
                    bounds[:, rows] += limits.of_rows(found, weights, relaxed)
        return bounds

    @property
    def is_labelled(self) -> Array:
        return np.asarray(self.layout.is_label)

    @property
    def _counts_twice(self) -> Array | bool:
        """Rows where a soft rule has an unknown slot, so that a labelling can go either way."""
        conditions = self.grounding.conditions
        slots = [slot for name in self.grounding.soft for slot in conditions[name].slots]
        return bool(slots) and np.asarray((self.own[:, slots] < 0).any(axis=1))

    @cached_property
    def _probs(self) -> Array:
        return np.asarray(np.exp(self.weights))


def _levels(weights: Array) -> Array:
    """Each position's place in its row by falling weight. Those that tie share one."""
    order = np.argsort(-weights, axis=1, kind="stable")
    ordered = np.take_along_axis(weights, order, axis=1)
    places = np.zeros(order.shape, dtype=int)
    drops = np.cumsum(ordered[:, 1:] < ordered[:, :-1] - TIE, axis=1)
    np.put_along_axis(places, order[:, 1:], drops, axis=1)
    return places


def _as_words(codes: Array) -> Array:
    """Each labelling along the last axis as one string of bytes, which sorts as its codes do."""
    return codes.astype(">i4", order="C").view(f"S{4 * codes.shape[-1]}")[..., 0]


def _worse(status: Array, other: Array) -> Array:
    """A component that is infeasible settles the row, even if another ran out of time."""
    return np.where((status == INFEASIBLE) | (other == KEPT), status, other)
