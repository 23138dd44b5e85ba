"""Several reasoners, one after another."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from neurometa.contracts import Reasoner, checked_repair, fitted_copy, knowledge_of
from neurometa.errors import InputError
from neurometa.knowledge import Knowledge
from neurometa.outcome import GENERALISED, KEPT, Outcome
from neurometa.predictions import Predictions
from neurometa.scores import Scores
from neurometa.support.arrays import Array, flat, read_only
from neurometa.truth import labelled


@dataclass(init=False)
class Chain:
    """Each step works on what the one before left: its labels, and its posterior if it has one.

    A row leaves the chain once it is generalised or not accepted. `suspect` goes to the first step.
    """

    steps: tuple[Reasoner, ...]
    steps_: tuple[Reasoner, ...] | None = field(default=None, init=False, repr=False)

    def __init__(self, *reasoners: Reasoner, steps: tuple[Reasoner, ...] = ()) -> None:
        self.steps, self.steps_ = (*reasoners, *steps), None
        if not self.steps or not all(hasattr(step, "repair") for step in self.steps):
            raise InputError("Chain takes one or more reasoners, as in `Chain(first, second)`.")

    @property
    def knowledge(self) -> Knowledge | None:
        return knowledge_of(*self.steps)

    def fit(self, predictions: Predictions, labels: Any = None) -> "Chain":
        """Fit each step on the rows that reach it."""
        hierarchies = (each.hierarchy for step in self.steps if (each := knowledge_of(step)))
        truth = None
        if labels is not None:
            bound = predictions.with_knowledge(self.knowledge)
            predictions, truth = labelled(bound, labels, next(filter(None, hierarchies), None))
        fitted = []
        for step in self.steps:
            fitted.append(fitted_copy(step, predictions, truth))
            if len(fitted) < len(self.steps):
                rows, predictions = _passed_on(fitted[-1], checked_repair(fitted[-1], predictions))
                truth = None if truth is None else truth[rows]
        self.steps_ = tuple(fitted)
        return self

    def repair(
        self, predictions: Predictions, suspect: Mapping[str, Array] | None = None
    ) -> Outcome:
        previous, *rest = self.steps_ or self.steps
        outcome = last = checked_repair(
            previous, predictions.with_knowledge(self.knowledge), suspect
        )
        active = np.arange(len(predictions))
        for step in rest:
            rows, handed = _passed_on(previous, last)
            if not len(rows):
                break
            active, previous, last = active[rows], step, checked_repair(step, handed)
            outcome = outcome.patched(active, _followed(outcome[active], last))
        return outcome


def _followed(first: Outcome, second: Outcome) -> Outcome:
    """The second outcome, told from the start: against the model's own labels."""
    predictions = first.predictions.with_heads(second.predictions.heads)
    merged = Outcome.from_codes(predictions, {**first.codes, **second.codes})
    is_untouched = second.status_codes == KEPT
    # A step that changes nothing, and knows no better, leaves the confidence as it was.
    is_unchanged = is_untouched & ~np.isnan(first.confidence) & np.isnan(second.valid_mass)
    return replace(
        second,
        predictions=predictions,
        codes=merged.codes,
        status_codes=np.where(
            second.status_codes < GENERALISED, merged.status_codes, second.status_codes
        ),
        confidence=np.where(is_unchanged, first.confidence, second.confidence),
        valid_mass=np.where(np.isnan(first.valid_mass), second.valid_mass, first.valid_mass),
        optimal=first.optimal & is_untouched,
        notes=first.notes + second.notes,
    )


def _passed_on(step: Any, outcome: Outcome) -> tuple[Array, Predictions]:
    """The rows that go on, and their predictions with the outcome in place of the scores."""
    rows = np.flatnonzero(outcome.status_codes < GENERALISED)
    going = outcome[rows]
    predictions = going.predictions
    posteriors = step.marginals(predictions) if hasattr(step, "marginals") and len(rows) else {}
    return rows, predictions.with_scores(
        {
            name: _rescored(predictions.scores(name), going, posteriors.get(name))
            for name in predictions.heads
        }
    )


def _rescored(scores: Scores, outcome: Outcome, posterior: Array | None) -> Scores:
    head, codes = scores.head, read_only(outcome.codes[scores.head.name])
    if posterior is None and np.array_equal(codes, scores.codes):
        return scores
    if scores.form == "labels":
        if scores.values is None:
            return replace(scores, codes=codes)
        posed = outcome.confidence[:, None] ** (1 / head.size)
        is_known = flat(codes != scores.codes) & ~np.isnan(posed)
        values = np.where(is_known, posed, flat(scores.values)).reshape(codes.shape)
        return Scores(head, "labels", codes, read_only(values))
    probs = np.exp(scores.log_probs())
    if posterior is not None:
        posterior = np.stack([1 - posterior, posterior], axis=-1) if head.attributes else posterior
        probs = np.where(np.isnan(posterior), probs, posterior)
    # The answered class trades places with the most probable one, so that it is the argmax.
    top, answered = probs.argmax(axis=-1)[..., None], codes[..., None]
    highest, own = (np.take_along_axis(probs, each, -1) for each in (top, answered))
    np.put_along_axis(probs, top, own, -1)
    np.put_along_axis(probs, answered, highest, -1)
    if head.attributes:
        # Undo the shift that the head's thresholds will make again.
        cuts = np.array(head.thresholds or 0.5)
        probs = probs[..., 1] * cuts / (probs[..., 1] * cuts + probs[..., 0] * (1 - cuts))
    return Scores(head, "probs", codes, read_only(probs))
