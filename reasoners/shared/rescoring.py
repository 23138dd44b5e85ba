"""What the reasoners share that give rows new scores, and hand them to another reasoner."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from neurometa.core.contracts import checked_repair, offers
from neurometa.core.explanation import Note
from neurometa.core.fingerprint import remembers_rows
from neurometa.core.outcome import REPAIRED, Outcome
from neurometa.core.predictions import Predictions
from neurometa.core.wrappers import Relay, offered_if
from neurometa.support.arrays import Array


@remembers_rows
class Rescoring(Relay, ABC):
    """Answers from the new scores, and tells what changed from the model's own labels."""

    reasoner: Any
    reasoner_: Any
    _WHY: ClassVar[str]
    """The explanation for a row whose labels the new scores change by themselves."""

    def repair(
        self, predictions: Predictions, suspect: Mapping[str, Array] | None = None
    ) -> Outcome:
        predictions, rescored = self._before_and_after(predictions)
        if self.reasoner_ is None:
            return self._told_from(predictions, rescored, Outcome.unchanged(rescored))
        return self._told_from(
            predictions, rescored, checked_repair(self.reasoner_, rescored, suspect)
        )

    def assess(self, predictions: Predictions) -> Outcome:
        """The model's own labels, with the confidence in them under the new scores."""
        predictions, rescored = self._before_and_after(predictions)
        if not offers(self.reasoner_, "assess"):
            return Outcome.from_codes(predictions, {}, _probability(predictions, rescored))
        # The reasoner judges the rescored labels, which says nothing exact of any others.
        judged = self.reasoner_.assess(rescored)
        unknown = np.where(_moved(predictions, rescored), np.nan, 0)
        return replace(
            Outcome.from_codes(predictions, {}, judged.confidence + unknown),
            valid_mass=judged.valid_mass,
            tiny_mass=judged.tiny_mass,
            least_confidence=judged.confidence_bound + unknown,
        )

    @offered_if(lambda self: offers(self.reasoner, "k_best"))
    def k_best(self, predictions: Predictions, k: int) -> list[Outcome]:
        """The reasoner's k best labellings under the new scores."""
        predictions, rescored = self._before_and_after(predictions)
        ranked = self.reasoner_.k_best(rescored, k)
        return [self._told_from(predictions, rescored, outcome) for outcome in ranked]

    @offered_if(lambda self: offers(self.reasoner, "marginals"))
    def marginals(self, predictions: Predictions) -> dict[str, Array]:
        """The reasoner's posterior for each slot, under the new scores."""
        rescored = self._before_and_after(predictions)[1]
        return dict(self.reasoner_.marginals(rescored))

    def _told_from(
        self, predictions: Predictions, rescored: Predictions, outcome: Outcome
    ) -> Outcome:
        """An outcome of the new scores, against the model's own labels."""
        note = Note.where(_moved(predictions, rescored), self._WHY)
        predictions = predictions.with_heads(outcome.predictions.heads)
        is_changed = Outcome.from_codes(predictions, outcome.codes).status_codes
        return replace(
            outcome,
            predictions=predictions,
            status_codes=np.where(
                outcome.status_codes <= REPAIRED, is_changed, outcome.status_codes
            ),
            notes=(note, *outcome.notes),
        )

    @abstractmethod
    def _before_and_after(self, predictions: Predictions) -> tuple[Predictions, Predictions]:
        """The rows with the model's scores and with the new ones, under the same heads."""


def _moved(predictions: Predictions, rescored: Predictions) -> Array:
    """The rows in which rescoring alone changes a label."""
    codes = {name: rescored.codes(name) for name in rescored.heads}
    return np.asarray(Outcome.from_codes(predictions, codes).status_codes == REPAIRED)


def _probability(predictions: Predictions, rescored: Predictions) -> Array:
    """Of the model's own labels, under the new scores."""
    confidence = rescored.confidence()
    rows = np.flatnonzero(_moved(predictions, rescored))
    scores = {name: rescored.scores(name).take(rows) for name in predictions.heads}
    logs = (each.log_prob(predictions.codes(name)[rows]) for name, each in scores.items())
    confidence[rows] = np.exp(sum(logs))
    return confidence
