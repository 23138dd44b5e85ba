"""Calibrating the scores before reasoning, or instead of it."""

import copy
from dataclasses import dataclass, field
from typing import Any, Self

from neurometa.core.calibration import Calibration
from neurometa.core.contracts import Reasoner, fitted_copy, offers, require_fitted
from neurometa.core.fingerprint import remembers_rows
from neurometa.core.predictions import Predictions, labelled
from neurometa.core.wrappers import offered_if
from neurometa.reasoners.shared.rescoring import Rescoring


@remembers_rows
@dataclass
class Calibrated(Rescoring):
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
    _WHY = "calibration favours another class"
    reads_text = True

    def fit(self, predictions: Predictions, labels: Any = None) -> Self:
        predictions, truth = labelled(predictions.with_knowledge(self.knowledge), labels)
        self.calibration_ = Calibration(bias=self.bias).fit(predictions, truth)
        self.reasoner_ = self.reasoner
        if offers(self.reasoner, "fit"):
            self.reasoner_ = fitted_copy(self.reasoner, self.calibration_(predictions), truth)
        return self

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
