"""Low confidence: the baseline that every other cue is shown against."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from neurometa.core.contracts import require_needs
from neurometa.core.predictions import Predictions
from neurometa.support.arrays import Array


@dataclass
class LowConfidence:
    """1 − the model's probability that all its labels are right, in one head or in all.

    Examples:
        >>> nm.cues.LowConfidence().score(nm.Predictions.from_probs([[0.75, 0.25]])).round(2)
        array([0.25])
    """

    head: str | None = None
    needs: ClassVar[frozenset[str]] = frozenset({"confidence"})
    reads_text: ClassVar[bool] = True

    def score(self, predictions: Predictions) -> Array:
        require_needs(self, predictions)
        return np.asarray(-np.expm1(predictions.log_confidence(self.head)))

    def score_slots(self, predictions: Predictions) -> dict[str, Array]:
        require_needs(self, predictions)
        heads = [self.head] if self.head else predictions.heads
        return {name: -np.expm1(predictions.scores(name).log_confidence()) for name in heads}
