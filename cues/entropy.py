"""Entropy: how widely the probability is spread."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from neurometa.core.contracts import require_needs
from neurometa.core.predictions import Predictions
from neurometa.cues.shared.slot_cue import SlotCue, from_logits, rivals, row_sums
from neurometa.support.arrays import Array


@dataclass
class Entropy(SlotCue):
    """The entropy of the model's distribution.

    −Σ p log p, in nats (Shannon 1948). Higher is more suspect. A row scores the sum over its slots:
    the entropy of its labelling.

    Examples:
        >>> scores = nm.cues.Entropy().score(predictions)
    """

    head: str | None = None
    needs: ClassVar[frozenset[str]] = frozenset({"probs"})
    _pool = np.add

    def score_slots(self, predictions: Predictions) -> dict[str, Array]:
        require_needs(self, predictions)
        return from_logits(predictions, self.head, _entropy)


def _entropy(logits: Array, own: Array) -> Array:
    _, gaps, odds = rivals(logits, own)
    total = row_sums(odds)
    return np.asarray(np.log1p(total) - row_sums(odds * gaps) / (1 + total))
