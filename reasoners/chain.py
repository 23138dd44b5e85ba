"""Several reasoners, one after another."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

from neurometa.core.contracts import (
    Reasoner,
    assessed,
    checked_repair,
    fitted_copy,
    knowledge_of,
    offers,
)
from neurometa.core.fingerprint import remembers_rows
from neurometa.core.outcome import GENERALISED, INFEASIBLE, KEPT, Outcome
from neurometa.core.predictions import Predictions, labelled
from neurometa.core.wrappers import Relay, offered_if
from neurometa.errors import InputError
from neurometa.support.arrays import Array


@remembers_rows
@dataclass(init=False)
class Chain(Relay):
    """Each step works on what the one before left: its labels, and its posterior if it has one.

    A row leaves the chain once it is generalised or not accepted. `suspect` goes to the first step.
    """

    steps: tuple[Reasoner, ...]
    steps_: tuple[Reasoner, ...] | None = field(default=None, init=False, repr=False)
    _assesses: bool = field(default=False, init=False, repr=False, compare=False)
    """False in a chain from format 1, whose certificate ranks unfired rows by the model alone."""

    _HOLDS = ("steps",)
    reads_text = True

    def __init__(self, *reasoners: Reasoner, steps: tuple[Reasoner, ...] = ()) -> None:
        self.steps, self.steps_, self._assesses = (*reasoners, *steps), None, True
        if not self.steps or not all(offers(step, "repair") for step in self.steps):
            raise InputError("Chain takes one or more reasoners, as in `Chain(first, second)`.")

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
        self.steps_, self._assesses = tuple(fitted), True
        return self

    def repair(
        self, predictions: Predictions, suspect: Mapping[str, Array] | None = None
    ) -> Outcome:
        return self._through(self._members, predictions, suspect)[0]

    @offered_if(lambda self: self._assesses and any(offers(s, "assess") for s in self.steps))
    def assess(self, predictions: Predictions) -> Outcome:
        """The model's own labels, as the first step that can assess them does."""
        step = next(step for step in self._members if offers(step, "assess"))
        return assessed(step, predictions.with_knowledge(self.knowledge))

    @offered_if(lambda self: offers(self.steps[-1], "k_best"))
    def k_best(self, predictions: Predictions, k: int) -> list[Outcome]:
        """The last step's k best labellings. A row that leaves before it has only one."""
        if len(self.steps) == 1:
            return list(self._members[0].k_best(predictions, k))
        so_far, rows, handed = self._up_to_the_last(predictions)
        spent = replace(so_far, status_codes=np.full(len(so_far), INFEASIBLE, np.int8))
        return [
            (spent if place else so_far).patched(rows, _followed(so_far[rows], outcome))
            for place, outcome in enumerate(self._members[-1].k_best(handed, k))
        ]

    @offered_if(lambda self: offers(self.steps[-1], "marginals"))
    def marginals(self, predictions: Predictions) -> dict[str, Array]:
        """The last step's posterior for each slot. NaN in the rows that leave before it."""
        if len(self.steps) == 1:
            return dict(self._members[0].marginals(predictions))
        _, rows, handed = self._up_to_the_last(predictions)
        result = {}
        for name, posterior in self._members[-1].marginals(handed).items():
            result[name] = np.full((len(predictions), *posterior.shape[1:]), np.nan)
            result[name][rows] = posterior
        return result

    @offered_if(lambda self: len(self.steps) == 1 and offers(self.steps[0], "live"))
    def live(self) -> Any:
        """The stream of a lone step. Among several, one could take rows out of their scene."""
        return self._members[0].live()

    def _through(
        self, steps: list[Any], predictions: Predictions, suspect: Mapping[str, Array] | None
    ) -> tuple[Outcome, Array, Outcome]:
        """The outcome of these steps, the rows that reached the last, and what it made of them."""
        outcome = last = checked_repair(
            steps[0], predictions.with_knowledge(self.knowledge), suspect
        )
        active = np.arange(len(predictions))
        for previous, step in pairwise(steps):
            rows, handed = _passed_on(previous, last)
            if not len(rows):
                break
            active, last = active[rows], checked_repair(step, handed)
            followed = _followed(outcome[active], last)
            if (has_left := outcome.status_codes[active] >= GENERALISED).any():
                followed = followed.patched(np.flatnonzero(has_left), outcome[active[has_left]])
            outcome = outcome.patched(active, followed)
        return outcome, active, last

    def _up_to_the_last(self, predictions: Predictions) -> tuple[Outcome, Array, Predictions]:
        """The outcome before the last step, the rows that reach it, and their predictions."""
        earlier = self._members[:-1]
        outcome, active, last = self._through(earlier, predictions, None)
        rows, handed = _passed_on(earlier[-1], last)
        return outcome, active[rows], handed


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
        tiny_mass=np.where(np.isnan(first.valid_mass), second.log_valid_mass, first.log_valid_mass),
        least_confidence=np.where(
            is_untouched & np.isnan(second.confidence_bound),
            first.confidence_bound,
            second.confidence_bound,
        ),
        optimal=first.optimal & is_untouched,
        notes=first.notes + second.notes,
    )


def _passed_on(step: Any, outcome: Outcome) -> tuple[Array, Predictions]:
    """The rows that go on, and their predictions with the outcome in place of the scores.

    A scene goes on whole, so that the rows around one that has left do not become neighbours.
    """
    goes_on, scenes = outcome.status_codes < GENERALISED, outcome.predictions.by_scene
    rows = np.flatnonzero(goes_on if scenes is None else scenes.highest(goes_on))
    going = outcome[rows]
    predictions = going.predictions
    posteriors = step.marginals(predictions) if offers(step, "marginals") and len(rows) else {}
    changed = {
        name: predictions.scores(name).answering(codes, going.confidence, posteriors.get(name))
        for name in predictions.heads
        if not np.array_equal(codes := going.codes[name], predictions.codes(name))
        or name in posteriors
    }
    return rows, predictions.with_scores(changed)
