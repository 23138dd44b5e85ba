"""The p-norm max logit: how far the winner stands out, whatever the scale of the logits."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from neurometa.core.contracts import require_fitted, require_needs
from neurometa.core.fingerprint import remembers_rows
from neurometa.core.predictions import Predictions, labelled
from neurometa.cues.low_confidence import LowConfidence
from neurometa.cues.shared.advantage import advantage, labelled_heads, wrong_rows
from neurometa.cues.shared.slot_cue import chosen_heads, from_logits, pooled, row_sums
from neurometa.support.arrays import Array
from neurometa.support.options import require_count

_POWERS = (1, 2, 3, 4, 6, 8)
_SOFTMAX = 0
# Models rule a class out with a huge negative logit as often as with an infinite one.
_MASKED = -1e8
# Enough to choose among a handful of powers.
_MOST_ROWS = 4000


@remembers_rows
@dataclass
class MaxLogit:
    """−max(z) / ‖z‖ₚ, for logits z centred on 0, in the manner of Cattelan and Silva 2024.

    Higher is more suspect, and a row scores as its worst slot. Centred log-probabilities are
    centred logits, so either will do.

    With no `p`, `fit` chooses the one that best finds errors. If none is shown to beat plain
    confidence, `p_` is 0 and the scores are those of `LowConfidence`. So they are too where a
    head has two classes, for which the formula is a constant.
    """

    head: str | None = None
    p: int | None = None
    p_: int | None = field(default=None, init=False, repr=False)
    needs: ClassVar[frozenset[str]] = frozenset({"probs"})

    def fit(self, predictions: Predictions, labels: Any = None) -> Self:
        require_needs(self, predictions)
        self.p_ = self._best_power(predictions, labels) if self.p is None else self.p
        return self

    def score(self, predictions: Predictions) -> Array:
        return self._row_scores(predictions, self._power(predictions))

    def score_slots(self, predictions: Predictions) -> dict[str, Array]:
        return self._slot_scores(predictions, self._power(predictions))

    def _power(self, predictions: Predictions) -> int:
        require_needs(self, predictions)
        if self.p is None:
            require_fitted(self, "p_")
        else:
            require_count("p", self.p)
        return _SOFTMAX if self._is_binary(predictions) else self.p or self.p_ or _SOFTMAX

    def _is_binary(self, predictions: Predictions) -> bool:
        heads = chosen_heads(predictions, self.head)
        return any(len(predictions.head(name).classes) <= 2 for name in heads)

    def _best_power(self, predictions: Predictions, labels: Any) -> int:
        predictions, truth = labelled(predictions.bare(), labels)
        rows, wrong = wrong_rows(predictions, truth, labelled_heads(predictions, truth, self.head))
        if self._is_binary(predictions):
            return _SOFTMAX
        picks = np.linspace(0, len(rows) - 1, min(len(rows), _MOST_ROWS), dtype=int)
        sample = predictions[rows[picks]]
        baseline = self._row_scores(sample, _SOFTMAX)
        rises = [advantage(self._row_scores(sample, p), baseline, wrong[picks]) for p in _POWERS]
        return _POWERS[np.argmax(rises)] if max(rises) > 0 else _SOFTMAX

    def _row_scores(self, predictions: Predictions, p: int) -> Array:
        if p == _SOFTMAX:
            return LowConfidence(self.head).score(predictions)
        return pooled(self._slot_scores(predictions, p).values(), np.maximum)

    def _slot_scores(self, predictions: Predictions, p: int) -> dict[str, Array]:
        if p == _SOFTMAX:
            return LowConfidence(self.head).score_slots(predictions)
        return from_logits(predictions, self.head, partial(_normalised_winner, p=p))


def _normalised_winner(logits: Array, own: Array, p: int) -> Array:
    gaps = logits - np.take_along_axis(logits, own[:, None], 1)
    if gaps.min() <= _MASKED:
        # An impossible class counts as the least likely of the possible ones.
        lowest = gaps.min(axis=1, where=gaps > _MASKED, initial=-1, keepdims=True)
        gaps = np.maximum(gaps, lowest)
    winner = -row_sums(gaps) / gaps.shape[1]
    # In units of the winner, no size exceeds the number of classes, so powers stay in range.
    sizes = np.abs(gaps / np.where(winner > 0, winner, 1).astype(gaps.dtype)[:, None] + 1)
    powers = sizes.astype(np.float64) if p > _POWERS[-1] else sizes.copy()
    for _ in range(p - 1):
        powers *= sizes
    return np.where(winner > 0, -(row_sums(powers) ** (-1 / p)), 0.0)
