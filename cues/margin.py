"""Margin: how near the runner-up came."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from neurometa.core.contracts import require_needs
from neurometa.core.predictions import Predictions
from neurometa.core.scores.text import Text
from neurometa.cues.shared.slot_cue import SlotCue, chosen_heads, from_logits, rivals, row_sums
from neurometa.support.arrays import Array


@dataclass
class Margin(SlotCue):
    """How close the runner-up is to the model's label.

    1 − (p₁ − p₂), for the two likeliest classes: 0 when certain, and 1 for a tie. Higher is more
    suspect, and a row scores as its closest slot. In the manner of margin sampling (Scheffer et al.
    2001). On a text head, p₁ is the probability of the string read and p₂ that of the best other.

    Examples:
        >>> nm.cues.Margin().score(nm.Predictions.from_probs([[0.5, 0.3, 0.2]])).round(2)
        array([0.8])
    """

    head: str | None = None
    needs: ClassVar[frozenset[str]] = frozenset({"probs"})
    reads_text: ClassVar[bool] = True

    def score_slots(self, predictions: Predictions) -> dict[str, Array]:
        require_needs(self, predictions)
        return {
            name: -np.expm1(scores.log_confidence()) + np.exp(scores.log_rival())
            if isinstance(scores := predictions.scores(name), Text)
            else from_logits(predictions, name, _closeness)[name]
            for name in chosen_heads(predictions, self.head)
        }


def _closeness(logits: Array, own: Array) -> Array:
    _, _, odds = rivals(logits, own)
    total = row_sums(odds)
    return np.asarray((total + odds.max(axis=1)) / (1 + total))
