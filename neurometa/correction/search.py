"""Choosing one policy among the candidates, on the tuning rows alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from neurometa.core.contracts import (
    Cue,
    Reasoner,
    name_of,
)
from neurometa.core.outcome import KEPT, Outcome
from neurometa.correction.policy import Policy, Trigger, scene_wide, suspects
from neurometa.cues.low_confidence import LowConfidence
from neurometa.proof.certificate import promise
from neurometa.proof.correctness import Marks, answer_marks, label_marks
from neurometa.proof.metrics import RowMetric
from neurometa.proof.ranking import RankedBy
from neurometa.proof.trial import Trial
from neurometa.support.arrays import Array, flat
from neurometa.thresholds import Cutoff, Gain, Scored, Threshold, cuts_between, total_above

# A ratio metric is computed afresh for each threshold tried, so fewer are tried.
_GRID = 40
# The best of that many gates looks better than it is, so it must beat no gate by this factor.
_GATE_HANDICAP = 1.2


@dataclass(frozen=True)
class Candidate:
    """How one cue and reasoner did on the tuning rows. The gain is optimistic: it chose."""

    cue: str
    reasoner: str | None
    threshold: float
    fired: float
    gain: float


@dataclass(frozen=True, eq=False)
class Choice:
    """The fitted policy, and how it and the idle model answer the tuning rows out of fold."""

    policy: Policy
    acting: Outcome
    idle: Outcome
    candidates: tuple[Candidate, ...]


@dataclass(frozen=True, eq=False)
class _Attempt:
    policy: Policy
    outcome: Outcome
    merit: tuple[float, ...]
    summary: Candidate


class Search:
    """Everything here is scored out of fold: by copies that were fitted on other rows."""

    def __init__(self, trial: Trial, threshold: Threshold | float | None, slots: bool) -> None:
        self.trial, self.metric, self.truth = trial, trial.terms.metric, trial.tuning_truth
        self.folds, self.predictions = trial.tuning, trial.tuning.predictions
        self.threshold, self.slots = threshold, slots

    def choose(
        self,
        cues: Sequence[Cue | None],
        reasoners: Sequence[Reasoner],
        guard: tuple[Cue, Threshold | float] | None,
    ) -> Choice:
        attempts = list(self._attempts(cues, reasoners))
        best = max(attempts, key=lambda attempt: attempt.merit)
        trigger = Trigger(self.folds.fitted(best.policy.trigger.cue), best.policy.trigger.cutoff)
        policy = replace(
            best.policy, trigger=trigger, reasoner=self.folds.fitted(best.policy.reasoner)
        )
        detector, scores = self._detector(best, attempts)
        if detector is not best.policy.trigger:
            is_shared = detector.cue is best.policy.trigger.cue
            fitted = trigger.cue if is_shared else self.folds.fitted(detector.cue)
            policy = replace(policy, idle=Trigger(fitted, detector.cutoff))
        acting, idle = best.outcome, replace(self._model, score=scores)
        rules = self.predictions.knowledge.rules.values() if self.predictions.knowledge else ()
        # A metric that cannot see abstention would never adopt it, although it was asked for.
        if not self.metric.sees_status and any(rule.action == "flag" for rule in rules):
            policy = replace(policy, obeys_flags=True)
        if guard:
            cue, threshold = guard
            scores = self._scores(cue)
            cutoff = self._cutoff(threshold, self._scored(scores, self._detection_gains(scores)))
            policy = replace(policy, guard=Trigger(self.folds.fitted(cue), cutoff))
            unfamiliar = cutoff.fires(scores, self.predictions)
            acting, idle = acting.abstaining(unfamiliar), idle.abstaining(unfamiliar)
        return Choice(policy, acting, idle, tuple(attempt.summary for attempt in attempts))

    def _detector(self, best: _Attempt, attempts: list[_Attempt]) -> tuple[Trigger, Array]:
        """What marks suspect rows if nothing is adopted, and its scores.

        A gate that lets most rows through to the reasoner says nothing of which are suspect.
        """
        trigger, scores = best.policy.trigger, best.outcome.score
        is_stated = self.threshold is not None and not isinstance(self.threshold, Gain)
        if is_stated or (best.policy.reasoner is None and not self.metric.sees_status):
            return trigger, scores
        if trigger.cue is None:
            return Trigger(None, Cutoff(np.inf)), scores
        if self.trial.targets is not None:
            by_cue = {id(each.policy.trigger.cue): each for each in attempts}
            by_cue[id(trigger.cue)] = best
            surest = max(by_cue.values(), key=lambda each: self._promise(each.outcome.score))
            trigger, scores = surest.policy.trigger, surest.outcome.score
        if trigger is best.policy.trigger and best.summary.fired <= 0.5:
            return trigger, scores
        cutoff = self._cutoff(None, self._scored(scores, self._detection_gains(scores)))
        return Trigger(trigger.cue, cutoff), scores

    def _attempts(
        self, cues: Sequence[Cue | None], reasoners: Sequence[Reasoner]
    ) -> Iterator[_Attempt]:
        unmasked = [] if self.slots else [self.folds.answers(each, None) for each in reasoners]
        for cue in cues:
            scores = self._scores(cue)
            if not reasoners:
                yield self._abstaining(cue, scores)
            slot_cut, suspect = (
                self._suspects(cue) if cue and self.slots and reasoners else (None, None)
            )
            for number, reasoner in enumerate(reasoners):
                kept, repaired = (
                    unmasked[number] if unmasked else self.folds.answers(reasoner, suspect)
                )
                policy = Policy(Trigger(cue, Cutoff(np.inf)), reasoner, slot_cut)
                yield self._gated(policy, scores, kept, repaired)

    def _gated(self, policy: Policy, scores: Array, kept: Outcome, acted: Outcome) -> _Attempt:
        """The policy at the threshold that suits the metric."""
        gate = scene_wide(scores, self.predictions) if policy.reasoner else scores
        scored = self._scored(gate, partial(self._metric_gains, gate, acted))
        cutoff = self._cutoff(self.threshold, scored)
        attempt = self._attempt(policy, cutoff, scores, kept, acted)
        if attempt.summary.gain <= 0 and (
            self.threshold is None or isinstance(self.threshold, Gain)
        ):
            attempt = self._attempt(policy, _widest(gate, acted), scores, kept, acted)
        return attempt

    def _abstaining(self, cue: Cue | None, scores: Array) -> _Attempt:
        """With no reasoner, fired rows abstain, which a metric of labels alone cannot see."""
        policy = Policy(Trigger(cue, Cutoff(np.inf)))
        acted = self._model.abstaining(np.ones(len(scores), dtype=bool))
        if self.metric.sees_status:
            return self._gated(policy, scores, self._model, acted)
        scored = self._scored(scores, self._detection_gains(scores))
        cutoffs = [self._cutoff(self.threshold, scored)]
        if self.trial.targets is not None and self.threshold is None:
            gates = [] if cue == LowConfidence() else _thinned(cuts_between(scores)).tolist()
            cutoffs = [Cutoff(cut) for cut in (np.inf, *gates)]
        attempts = [self._attempt(policy, each, scores, self._model, acted) for each in cutoffs]
        ranked = (replace(each, merit=self._abstention_merit(each.outcome)) for each in attempts)
        return max(ranked, key=lambda attempt: attempt.merit)

    def _abstention_merit(self, outcome: Outcome) -> tuple[float, ...]:
        if self.trial.targets is not None:
            merit = self._promise_of(outcome, "confidence_bound")
            if outcome.accepted.all():
                return max(merit, self._promise_of(outcome, "cue"))
            return tuple(each / _GATE_HANDICAP for each in merit)
        flagged, wrong = ~outcome.accepted & self._marks.known, self._wrong
        return (2 * (flagged & wrong).sum() / max(flagged.sum() + wrong.sum(), 1),)

    def _promise(self, scores: Array) -> tuple[float, ...]:
        """Of the model's own labels, ranked by a cue's scores."""
        return self._promise_of(replace(self._model, score=scores), "cue")

    def _promise_of(self, outcome: Outcome, ranked_by: RankedBy) -> tuple[float, ...]:
        trial = self.trial
        assert trial.targets is not None
        ranking = trial.ranking(outcome, self.truth, ranked_by)
        return promise(ranking, trial.targets, trial.terms.delta)

    def _attempt(
        self, policy: Policy, cutoff: Cutoff, scores: Array, kept: Outcome, acted: Outcome
    ) -> _Attempt:
        fired = cutoff.fires(scores, self.predictions)
        rows = np.flatnonzero(scene_wide(fired, self.predictions) if policy.reasoner else fired)
        outcome = replace(kept.patched(rows, acted[rows]), score=scores)
        gain = self._gain(outcome)
        cue, reasoner = policy.trigger.cue, policy.reasoner
        summary = Candidate(
            "every row" if cue is None else name_of(cue),
            None if reasoner is None else name_of(reasoner),
            cutoff.value,
            len(rows) / len(scores),
            gain,
        )
        return _Attempt(
            replace(policy, trigger=Trigger(cue, cutoff)), outcome, (gain, -len(rows)), summary
        )

    def _cutoff(self, threshold: Threshold | float | None, scored: Scored) -> Cutoff:
        if threshold is None or isinstance(threshold, Threshold):
            return (threshold or Gain()).choose(scored, self.predictions)
        return Cutoff(float(threshold))

    def _scored(self, scores: Array, gains: Any) -> Scored:
        return Scored(scores, self._marks.right, self._wrong, gains)

    def _gain(self, outcome: Outcome) -> float:
        return round(
            float(np.nan_to_num(self.metric.value(outcome, self.truth) - self._baseline)), 12
        )

    def _metric_gains(self, scores: Array, acted: Outcome, rows: Array, cuts: Array) -> Array:
        if isinstance(self.metric, RowMetric):
            old, new = (self.metric.rows(each, self.truth) for each in (self._model, acted))
            return total_above(scores[rows], ((new.values - old.values) * old.weights)[rows], cuts)
        idle, busy = (self.metric.tally(each, self.truth) for each in (self._model, acted))
        hits, answered, actual = idle.totals()
        tried = np.isin(cuts, _thinned(cuts))
        fired = np.zeros((tried.sum(), len(scores)))
        fired[:, rows] = (scores[rows] > cuts[tried, None]) | (cuts[tried, None] == -np.inf)
        values = self.metric.of_counts(
            hits + fired @ (busy.hits - idle.hits),
            answered + fired @ (busy.answered - idle.answered),
            actual,
        )
        gains = np.full(len(cuts), -np.inf)
        gains[tried] = np.nan_to_num(values - self._baseline)
        return gains

    def _detection_gains(self, scores: Array) -> Any:
        """F1 of finding the errors, which stands in where abstaining has no price."""

        def f1(rows: Array, cuts: Array) -> Array:
            wrong, known = self._wrong[rows], self._marks.known[rows]
            caught, flagged = (total_above(scores[rows], each, cuts) for each in (wrong, known))
            return np.asarray(2 * caught / np.maximum(flagged + wrong.sum(), 1))

        return f1

    def _scores(self, cue: Cue | None) -> Array:
        return np.zeros(len(self.predictions)) if cue is None else self.folds.scores(cue)

    def _suspects(self, cue: Cue) -> tuple[float, dict[str, Array]]:
        """The slot threshold that best parts wrong slots from right ones, and what it marks."""
        by_head = self.folds.slot_scores(cue)
        heads = [name for name in by_head if name in self.truth.codes]
        if not heads:
            return -np.inf, suspects(by_head, -np.inf)
        marks = [label_marks(self._model, self.truth, name) for name in heads]
        right, known = (np.hstack(each).ravel() for each in zip(*marks, strict=True))
        scores = np.hstack([flat(by_head[name]) for name in heads]).ravel()
        wrong, cuts = known & ~right, cuts_between(scores)[1:]
        separation = total_above(
            scores, wrong / max(wrong.sum(), 1) - right / max(right.sum(), 1), cuts
        )
        cut = float(cuts[np.argmax(separation)])
        return cut, suspects(by_head, cut)

    @cached_property
    def _model(self) -> Outcome:
        return Outcome.unchanged(self.predictions)

    @cached_property
    def _baseline(self) -> float:
        return self.metric.value(self._model, self.truth)

    @cached_property
    def _marks(self) -> Marks:
        return answer_marks(self._model, self.truth, self.metric.head)

    @cached_property
    def _wrong(self) -> Array:
        return np.asarray(self._marks.known & ~self._marks.right)


def _widest(scores: Array, acted: Outcome) -> Cutoff:
    """Fire on every row, bar a block tied at the lowest score that the reasoner leaves alone."""
    is_lowest = scores == scores.min()
    if 1 < is_lowest.sum() < len(scores) and (acted.status_codes[is_lowest] == KEPT).all():
        return Cutoff(float(cuts_between(scores)[-2]))
    return Cutoff(-np.inf)


def _thinned(cuts: Array) -> Array:
    """A grid of the cuts, denser where few rows fire."""
    picks = np.linspace(0, 1, _GRID) ** 2 * (len(cuts) - 1)
    return cuts if len(cuts) <= _GRID else np.asarray(cuts[np.unique(picks.round().astype(int))])
