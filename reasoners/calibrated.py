"""Calibrating the scores before reasoning, or instead of it."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from neurometa.core.calibration import Calibration
from neurometa.core.contracts import (
    Reasoner,
    checked_repair,
    fitted_copy,
    offers,
    require_fitted,
)
from neurometa.core.explanation import Note
from neurometa.core.fingerprint import remembers_rows
from neurometa.core.outcome import REPAIRED, Outcome
from neurometa.core.predictions import Predictions, labelled
from neurometa.core.wrappers import Relay, offered_if
from neurometa.support.arrays import Array


@remembers_rows
@dataclass
class Calibrated(Relay):
    """Fits a `Calibration`, and hands the calibrated scores to `reasoner`.

    A reasoner's posterior is only as honest as the scores that it starts from. With no reasoner,
    each slot gets the class that is likeliest after calibration, which corrects a model that
    favours some classes.
    """

    reasoner: Reasoner | None = None
    bias: bool = True
    calibration_: Calibration | None = field(default=None, init=False, repr=False)
    reasoner_: Any = field(default=None, init=False, repr=False)

    _HOLDS = ("reasoner",)
    reads_text = True

    def fit(self, predictions: Predictions, labels: Any = None) -> Self:
        predictions, truth = labelled(predictions.with_knowledge(self.knowledge), labels)
        self.calibration_ = Calibration(bias=self.bias).fit(predictions, truth)
        self.reasoner_ = self.reasoner
        if offers(self.reasoner, "fit"):
            self.reasoner_ = fitted_copy(self.reasoner, self.calibration_(predictions), truth)
        return self

    def repair(
        self, predictions: Predictions, suspect: Mapping[str, Array] | None = None
    ) -> Outcome:
        predictions, calibrated = self._before_and_after(predictions)
        if self.reasoner_ is None:
            return _told_from(predictions, calibrated, Outcome.unchanged(calibrated))
        return _told_from(
            predictions, calibrated, checked_repair(self.reasoner_, calibrated, suspect)
        )

    def assess(self, predictions: Predictions) -> Outcome:
        """The model's own labels, with the confidence in them after calibration."""
        predictions, calibrated = self._before_and_after(predictions)
        if not offers(self.reasoner_, "assess"):
            return Outcome.from_codes(predictions, {}, _probability(predictions, calibrated))
        # The reasoner judges the calibrated labels, which says nothing exact of any others.
        judged = self.reasoner_.assess(calibrated)
        unknown = np.where(_moved(predictions, calibrated), np.nan, 0)
        return replace(
            Outcome.from_codes(predictions, {}, judged.confidence + unknown),
            valid_mass=judged.valid_mass,
            tiny_mass=judged.tiny_mass,
            least_confidence=judged.confidence_bound + unknown,
        )

    @offered_if(lambda self: offers(self.reasoner, "k_best"))
    def k_best(self, predictions: Predictions, k: int) -> list[Outcome]:
        """The reasoner's k best labellings under the calibrated scores."""
        predictions, calibrated = self._before_and_after(predictions)
        ranked = self.reasoner_.k_best(calibrated, k)
        return [_told_from(predictions, calibrated, outcome) for outcome in ranked]

    @offered_if(lambda self: offers(self.reasoner, "marginals"))
    def marginals(self, predictions: Predictions) -> dict[str, Array]:
        """The reasoner's posterior for each slot, under the calibrated scores."""
        calibrated = self._before_and_after(predictions)[1]
        return dict(self.reasoner_.marginals(calibrated))

    @offered_if(lambda self: offers(self.reasoner, "live"))
    def live(self) -> Any:
        """The reasoner's stream, which calibrates the rows as they come."""
        require_fitted(self, "calibration_")
        stream, fitted = self.reasoner_.live(), copy.copy(self)
        inner = stream.wrap

        def wrap(step: Reasoner) -> Reasoner:
            fitted.reasoner_ = inner(step)
            return fitted

        stream.wrap = wrap
        return stream

    def _before_and_after(self, predictions: Predictions) -> tuple[Predictions, Predictions]:
        require_fitted(self, "calibration_")
        assert self.calibration_ is not None
        predictions = predictions.with_knowledge(self.knowledge)
        return predictions, self.calibration_(predictions)


def _told_from(predictions: Predictions, calibrated: Predictions, outcome: Outcome) -> Outcome:
    """An outcome of the calibrated scores, against the model's own labels."""
    note = Note.where(_moved(predictions, calibrated), "calibration favours another class")
    predictions = predictions.with_heads(outcome.predictions.heads)
    is_changed = Outcome.from_codes(predictions, outcome.codes).status_codes
    return replace(
        outcome,
        predictions=predictions,
        status_codes=np.where(outcome.status_codes <= REPAIRED, is_changed, outcome.status_codes),
        notes=(note, *outcome.notes),
    )


def _moved(predictions: Predictions, calibrated: Predictions) -> Array:
    """The rows in which calibration alone changes a label."""
    codes = {name: calibrated.codes(name) for name in calibrated.heads}
    return np.asarray(Outcome.from_codes(predictions, codes).status_codes == REPAIRED)


def _probability(predictions: Predictions, calibrated: Predictions) -> Array:
    """Of the model's own labels, under the calibrated scores."""
    confidence = calibrated.confidence()
    rows = np.flatnonzero(_moved(predictions, calibrated))
    scores = {name: calibrated.scores(name).take(rows) for name in predictions.heads}
    logs = (each.log_prob(predictions.codes(name)[rows]) for name, each in scores.items())
    confidence[rows] = np.exp(sum(logs))
    return confidence
