"""Some whole scenes under all the rules: the links' answers put together, and their posterior."""

import copy
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from neurometa.core.evidence import pairs_of
from neurometa.core.outcome import ABSTAINED, INFEASIBLE, KEPT, TIMEOUT
from neurometa.core.predictions import Predictions
from neurometa.core.scene_violations import average
from neurometa.errors import NeurometaError
from neurometa.knowledge.scenes.clauses import Pairs
from neurometa.knowledge.scenes.links import Link
from neurometa.reasoners.engines.batch import Answers, Batch
from neurometa.reasoners.engines.chunk import Solver, is_bare
from neurometa.reasoners.scenes.decoder import Decoded
from neurometa.reasoners.scenes.ties import Tie, tie_of
from neurometa.support.arrays import Array, flat


class Rows(NamedTuple):
    """An answer for each row. A status of KEPT only says that it was found."""

    assignment: Array
    status: Array
    optimal: Array
    confidence: Array
    least_confidence: Array
    log_valid_mass: Array


class SceneBatch:
    """The rows must come scene by scene and in order, with each scene's first row in `starts`."""

    def __init__(self, predictions: Predictions, starts: Array, solver: Solver) -> None:
        self.solver, self.batch = solver, solver.batch(predictions)
        self.grounding = grounding = self.batch.grounding
        self.rules, self.pairs = grounding.across, pairs_of(grounding, self.batch.own, starts)
        self.prices = solver.prices(grounding)
        self._is_bare = is_bare(predictions)
        average(self.batch.weights, self.rules, self.pairs)

    @cached_property
    def ties(self) -> list[Tie]:
        return [
            tie_of(link, self.batch, self.pairs, self.prices, self.solver.time_limit)
            for link in self.grounding.links
        ]

    def repair(self, suspect: Mapping[str, Array] | None = None) -> Rows:
        """The best labelling of each scene, which changes only `suspect` slots if it can."""
        own, scene = self.batch.own, self.pairs.scene
        chosen, status, optimal = own.copy(), np.zeros(len(own), np.int8), np.ones(len(own), bool)
        for tie in self.ties:
            found = tie.best(None) if suspect is None else self._best_holding(tie, suspect)
            chosen[:, tie.link.slots] = found.symbols
            status = np.where(
                (status == KEPT) | (found.status == INFEASIBLE)[scene], found.status[scene], status
            )
            optimal &= found.proven[scene]
        chosen[status != KEPT] = own[status != KEPT]
        pinned = self.fixed(chosen)
        answers = pinned.best(suspect)
        for failure in (TIMEOUT, INFEASIBLE):
            status[self.pairs.anywhere((answers.status == failure) | (status == failure))] = failure
        answer = self._paired(chosen)
        self._verify(answer, status == KEPT)
        rows = self._rows(pinned, answers, answer, status == KEPT)
        status = np.where(status == KEPT, self.screened(answers), status)
        if self.solver.min_mass:
            mass = np.fmax(np.exp(rows.log_valid_mass), self._share(rows.assignment))
            status[(status == KEPT) & (mass < self.solver.min_mass)] = ABSTAINED
        is_found = status == KEPT
        return Rows(
            np.where(is_found[:, None], rows.assignment, own),
            status,
            optimal & is_found & ~self.pairs.anywhere(~answers.optimal),
            np.where(is_found, rows.confidence, np.nan),
            np.where(is_found, rows.least_confidence, np.nan),
            rows.log_valid_mass,
        )

    def assess(self) -> Rows:
        """The model's own labels, with their posterior."""
        pinned = self.fixed(self.batch.own)
        answers = pinned.as_it_stands()
        rows = self._rows(pinned, answers, self.pairs, np.ones(len(answers.status), dtype=bool))
        is_possible = rows.log_valid_mass > -np.inf
        rows.confidence[(answers.status == INFEASIBLE) & is_possible] = 0
        is_valid = ~self.pairs.anywhere(self._faults(self.rules.hard, self.pairs))
        rows.least_confidence[~is_valid] = 0 * rows.confidence[~is_valid]
        return rows._replace(
            status=np.where(answers.status == ABSTAINED, ABSTAINED, KEPT),
            optimal=np.zeros(len(is_possible), dtype=bool),
        )

    def marginals(self) -> Array:
        """The posterior probability of each of the layout's columns. NaN where not known."""
        is_all_tied = len(self._slots) == len(self.batch.layout.owners)
        marginals = np.empty_like(self.batch.weights) if is_all_tied else self.batch.marginals()
        is_lost = np.zeros(len(marginals), dtype=bool)
        for tie in self.ties:
            tie.write_marginals(marginals)
        if len(self.ties) > 1 or not is_all_tied:
            is_lost = np.isneginf(self.log_totals(only_hard=True))[self.pairs.scene]
        marginals[is_lost] = np.nan
        return marginals

    def log_totals(self, only_hard: bool) -> Array:
        """For each scene, the total weight of its valid labellings. NaN where it is not known."""
        grounding = self.grounding
        every = grounding.components(grounding.hard) if only_hard else grounding.repair_components
        tied = [each for tie in self.ties for each in tie.components(only_hard)]
        rest = self.batch.log_mass([each for each in every if each not in tied])
        parts = [np.add.reduceat(rest, self.pairs.starts[:-1])]
        parts += [tie.log_totals(only_hard) for tie in self.ties]
        return np.where(np.isneginf(parts).any(axis=0), -np.inf, np.sum(parts, axis=0))

    def knowing(self, known: Array) -> "SceneBatch":
        """The same scenes, as if the model had been certain of the codes that are not negative."""
        layout, other = self.batch.layout, copy.copy(self)
        is_known = np.repeat(known >= 0, layout.sizes, axis=1)
        vars(other).pop("ties", None)
        other.batch = self.batch.weighing(
            np.where(is_known, layout.pinned(known), self.batch.weights)
        )
        return other

    def fixed(self, assignment: Array) -> Batch:
        """The rows, with the slots that are tied across them held as in the assignment."""
        return self.batch.fixing(self._slots, assignment[:, self._slots])

    def screened(self, answers: Answers) -> Array:
        """The rows' statuses, with ABSTAINED where a flagging rule is broken, before or after."""
        status = self.solver._replace(min_mass=0).screened(self.batch, answers).status
        if not self.rules.flags:
            return status
        after = self._paired(answers.assignment)
        is_flagged = self._faults(self.rules.flags, self.pairs) | self._faults(
            self.rules.flags, after
        )
        return np.where(is_flagged, ABSTAINED, status)

    def _rows(self, pinned: Batch, answers: Answers, answer: Pairs, is_found: Array) -> Rows:
        """With the posterior of the tied slots, times that of the others once those are known."""
        confidence, least, log_valid = np.full((3, len(is_found)), np.nan)
        if not self._is_bare:
            is_found = is_found & (answers.status == KEPT)
            log_valid = np.minimum(self.log_totals(only_hard=True), 0)[self.pairs.scene]
            is_found &= ~np.isneginf(log_valid)
            confidence = np.exp(
                answers.log_weight - np.where(is_found, pinned.log_normaliser, np.nan)
            )
            least = np.fmax(confidence, pinned.least_confidence(answers))
            for tie in self.ties:
                codes = answer.codes[:, tie.link.slots]
                confidence = np.minimum(confidence * tie.belief(codes), 1)
                if np.isnan(confidence[is_found]).any():
                    least = least * tie.least_belief(codes, self._log_charges(tie.link, answer))
                else:
                    least = confidence.copy()
        return Rows(*answers[:3], confidence, least, log_valid)

    def _best_holding(self, tie: Tie, suspect: Mapping[str, Array]) -> Decoded:
        """A scene in which the trusted slots leave no solution is freed."""
        own, layout, scene = self.batch.own, self.batch.layout, self.pairs.scene
        trusted = np.full(own.shape, -1)
        for name, mask in suspect.items():
            trusted[:, layout.slots[name]] = np.where(flat(mask), -1, own[:, layout.slots[name]])
        is_near = np.isin(np.arange(own.shape[1]), tie.link.slots + tie.link.neighbourhood)
        held, free = tie.best(layout.pinned(np.where(is_near, trusted, -1))), tie.best(None)
        is_stuck = held.status == INFEASIBLE
        differs = (held.symbols != free.symbols).any(axis=1)
        is_best = is_stuck | ~np.logical_or.reduceat(differs, self.pairs.starts[:-1])
        return Decoded(
            np.where(is_stuck[scene, None], free.symbols, held.symbols),
            np.where(is_stuck, free.status, held.status),
            free.proven & is_best,
        )

    def _log_charges(self, link: Link, answer: Pairs) -> Array:
        """What each scene pays for the link's soft rules."""
        total = np.zeros(len(answer.starts) - 1)
        for clause in (each for each in link.clauses if each.is_soft):
            total -= self.prices[clause.rule] * clause.charges(answer)
        return total

    def _share(self, assignment: Array) -> Array:
        """The probability of each scene's answer, which its valid mass cannot be below."""
        columns = self.batch.layout.offsets[:-1] + np.maximum(assignment, 0)
        chosen = np.take_along_axis(self.batch.weights, columns, axis=1).sum(axis=1)
        return np.asarray(np.exp(np.add.reduceat(chosen, self.pairs.starts[:-1]))[self.pairs.scene])

    def _verify(self, answer: Pairs, is_found: Array) -> None:
        """No engine is taken at its word: test the hard rules on the labels that it gave."""
        for name in self.rules.hard:
            if (self._faults([name], answer) & is_found).any():
                raise NeurometaError(f"A repair broke {name!r}.")

    def _faults(self, rules: Iterable[str], pairs: Pairs) -> Array:
        faults = np.zeros(len(pairs.codes), dtype=bool)
        for clause in self.rules.clauses(rules):
            faults |= clause.faults(pairs)
        return faults

    def _paired(self, assignment: Array) -> Pairs:
        """Given values stay as they came, even where a repair filled in a missing one."""
        known = np.where(self.batch.layout.is_scored, assignment, self.batch.own)
        return pairs_of(self.grounding, known, self.pairs.starts)

    @cached_property
    def _slots(self) -> list[int]:
        return sorted(slot for link in self.grounding.links for slot in link.slots)
