"""Energy: how little evidence the model found for any class."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from neurometa.core.contracts import require_needs
from neurometa.core.predictions import Predictions
from neurometa.cues.shared.slot_cue import SlotCue, from_logits, rivals, row_sums
from neurometa.errors import InputError
from neurometa.support.arrays import Array

# Logits this small can go through exp as they are, even in float32.
_NO_OVERFLOW = 60


@dataclass
class Energy(SlotCue):
    """The energy score, which is high for unfamiliar input.

    −T log Σ exp(logit / T), in the manner of Liu et al. 2020. Higher is more suspect. A row scores
    the sum over its slots: the energy of its labelling. It takes real logits, since a softmax
    removes the very quantity that it measures. An attribute of a multi-label head has the logits
    ±z/2, so that a firm "no" is as sure as a firm "yes".

    Examples:
        >>> scores = nm.cues.Energy().score(predictions)
    """

    head: str | None = None
    temperature: float = 1.0
    needs: ClassVar[frozenset[str]] = frozenset({"logits"})
    _pool = np.add

    def score_slots(self, predictions: Predictions) -> dict[str, Array]:
        require_needs(self, predictions)
        if not 0 < self.temperature < np.inf:
            raise InputError(f"The temperature must be above 0, not {self.temperature!r}.")
        return from_logits(predictions, self.head, self._energy)

    def _energy(self, logits: Array, own: Array) -> Array:
        if self.temperature != 1:
            logits = logits / self.temperature
        if max(logits.max(), -logits.min()) < _NO_OVERFLOW:
            return np.asarray(-self.temperature * np.log(row_sums(np.exp(logits))))
        top, _, odds = rivals(logits, own)
        return np.asarray(-self.temperature * (top + np.log1p(row_sums(odds))))
