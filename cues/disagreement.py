"""Disagreement: whether other models, or other views of the input, say something else."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from neurometa.core.contracts import require_needs
from neurometa.core.predictions import Predictions
from neurometa.core.scores.base import Scores
from neurometa.cues.shared.slot_cue import SlotCue, chosen_heads
from neurometa.errors import InputError
from neurometa.support.arrays import Array, chunks
from neurometa.support.options import require_choice


@dataclass
class Disagreement(SlotCue):
    """How far the `others`, which are Predictions named in the context, differ from the model.

    - "probability": 1 − the mean probability that they give to the model's label. One that has
      only labels gives its confidence to the same label, and nothing to any other.
    - "votes": the share of them whose label differs.
    - "divergence": the entropy of the mean distribution less the mean entropy, the model's own
      included: the mutual information of deep ensembles (Lakshminarayanan et al. 2017).

    Higher is more suspect, and a row scores as its worst slot. Classes are matched by value.

    Examples:
        >>> other, _ = nm.testing.example(seed=1)
        >>> scores = nm.cues.Disagreement(["other"]).score(predictions.with_context(other=other))
    """

    others: str | Sequence[str]
    head: str | None = None
    measure: Literal["probability", "votes", "divergence"] = "probability"

    @property
    def needs(self) -> frozenset[str]:
        own = ["probs"] if self.measure == "divergence" else []
        return frozenset([*own, *(f"context.{name}" for name in self._names)])

    def score_slots(self, predictions: Predictions) -> dict[str, Array]:
        require_choice("measure", self.measure, _MEASURES)
        if not self._names:
            raise InputError("Disagreement needs the name of at least one other in the context.")
        require_needs(self, predictions)
        result = {}
        for head in chosen_heads(predictions, self.head):
            own = predictions.scores(head)
            others = [self._other(predictions, name, own) for name in self._names]
            result[head] = np.empty(own.codes.shape)
            for rows in chunks(len(predictions), own.head.size * len(own.head.classes)):
                parts = [other.take(rows) for other in others]
                result[head][rows] = _MEASURES[self.measure](own.take(rows), parts)
        return result

    @property
    def _names(self) -> Sequence[str]:
        return [self.others] if isinstance(self.others, str) else self.others

    def _other(self, predictions: Predictions, name: str, own: Scores) -> Scores:
        other = predictions.context[name]
        if not isinstance(other, Predictions):
            raise InputError(f"Context {name!r} must be Predictions, not {type(other).__name__}.")
        is_sole = len(other.heads) == len(predictions.heads) == 1
        scores = other.scores(None if is_sole else own.head.name)
        if not scores.has_distribution and self.measure == "divergence":
            raise InputError(f"Context {name!r} has only labels, and divergence needs more.")
        # Classes that were only collected from labels need not be the same on both sides.
        is_open = own.has_open_classes or scores.has_open_classes
        return (
            scores
            if is_open and scores.head.shape == own.head.shape
            else scores.conformed(own.head)
        )


def _agrees(own: Scores, other: Scores) -> Array:
    """Either side may hold integers that are positions in the other's named classes."""
    return np.asarray(
        (_own_codes(own, other) == other.codes) | (_own_codes(other, own) == own.codes)
    )


def _own_codes(own: Scores, other: Scores) -> Array:
    """The model's labels as codes of the other's head. Negative where it lacks the class."""
    return np.asarray(other.head.lookup(own.head.values)[own.codes])


def _doubt(own: Scores, other: Scores) -> Array:
    if not other.has_distribution:
        return np.where(_agrees(own, other), 0.0 if other.values is None else 1 - other.values, 1)
    codes = _own_codes(own, other)
    log_probs = np.take_along_axis(other.log_probs(), np.maximum(codes, 0)[..., None], -1)
    return np.where(codes < 0, 1, -np.expm1(log_probs[..., 0]))


def _divergence(own: Scores, others: list[Scores]) -> Array:
    from scipy.special import rel_entr

    probs = np.exp([each.log_probs() for each in (own, *others)])
    return np.asarray(rel_entr(probs, probs.mean(axis=0)).sum(axis=-1).mean(axis=0))


_MEASURES: dict[str, Callable[[Scores, list[Scores]], Array]] = {
    "probability": lambda own, others: np.mean([_doubt(own, each) for each in others], axis=0),
    "votes": lambda own, others: np.mean([~_agrees(own, each) for each in others], axis=0),
    "divergence": _divergence,
}
