"""Calibrating the scores before reasoning, or instead of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from neurometa.calibration import Calibration
from neurometa.contracts import (
    Reasoner,
    checked_repair,
    fitted_copy,
    knowledge_of,
    require_fitted,
)
from neurometa.explanation import Note
from neurometa.knowledge import Knowledge
from neurometa.outcome import REPAIRED, Outcome
from neurometa.predictions import Predictions
from neurometa.support.arrays import Array, flat
from neurometa.truth import labelled


@dataclass
class Calibrated:
    """Fits a `Calibration`, and hands the calibrated scores to `reasoner`.

    A reasoner's posterior is only as honest as the scores that it starts from. With no reasoner,
    each slot gets the class that is likeliest after calibration, which corrects a model that
    favours some classes.
    """

    reasoner: Reasoner | None = None
    bias: bool = True
    calibration_: Calibration | None = field(default=None, init=False, repr=False)
    reasoner_: Any = field(default=None, init=False, repr=False)

    @property
    def knowledge(self) -> Knowledge | None:
        return knowledge_of(self.reasoner)

    @property
    def needs(self) -> Any:
        return getattr(self.reasoner, "needs", frozenset())

    def fit(self, predictions: Predictions, labels: Any = None) -> Self:
        predictions, truth = labelled(predictions.with_knowledge(self.knowledge), labels)
        self.calibration_ = Calibration(bias=self.bias).fit(predictions, truth)
        self.reasoner_ = self.reasoner
        if hasattr(self.reasoner, "fit"):
            self.reasoner_ = fitted_copy(self.reasoner, self.calibration_(predictions), truth)
        return self

    def repair(
        self, predictions: Predictions, suspect: Mapping[str, Array] | None = None
    ) -> Outcome:
        predictions, calibrated = self._before_and_after(predictions)
        if self.reasoner_ is None:
            outcome = Outcome.unchanged(calibrated)
        else:
            outcome = checked_repair(self.reasoner_, calibrated, suspect)
        is_changed = Outcome.from_codes(predictions, outcome.codes).status_codes
        note = Note.where(_moved(predictions, calibrated), "calibration favours another class")
        return replace(
            outcome,
            predictions=predictions,
            status_codes=np.where(
                outcome.status_codes <= REPAIRED, is_changed, outcome.status_codes
            ),
            notes=(note, *outcome.notes),
        )

    def assess(self, predictions: Predictions) -> Outcome:
        """The model's own labels, with the confidence in them after calibration."""
        predictions, calibrated = self._before_and_after(predictions)
        if not hasattr(self.reasoner_, "assess"):
            return Outcome.from_codes(predictions, {}, _probability(predictions, calibrated))
        # The reasoner judges the calibrated labels, which says nothing exact of any others.
        judged = self.reasoner_.assess(calibrated)
        confidence = np.where(_moved(predictions, calibrated), np.nan, judged.confidence)
        return replace(
            Outcome.from_codes(predictions, {}, confidence), valid_mass=judged.valid_mass
        )

    def _before_and_after(self, predictions: Predictions) -> tuple[Predictions, Predictions]:
        require_fitted(self, "calibration_")
        assert self.calibration_ is not None
        predictions = predictions.with_knowledge(self.knowledge)
        return predictions, self.calibration_(predictions)


def _moved(predictions: Predictions, calibrated: Predictions) -> Array:
    """The rows in which calibration alone changes a label."""
    codes = {name: calibrated.codes(name) for name in calibrated.heads}
    return np.asarray(Outcome.from_codes(predictions, codes).status_codes == REPAIRED)


def _probability(predictions: Predictions, calibrated: Predictions) -> Array:
    """Of the model's own labels, under the calibrated scores."""
    confidence = calibrated.confidence()
    rows = np.flatnonzero(_moved(predictions, calibrated))
    log_probability = np.zeros(len(rows))
    for name in predictions.heads:
        log_probs = calibrated.scores(name).take(rows).log_probs()
        own = predictions.codes(name)[rows][..., None]
        log_probability += flat(np.take_along_axis(log_probs, own, -1)).sum(axis=1)
    confidence[rows] = np.exp(log_probability)
    return confidence
