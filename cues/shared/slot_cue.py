"""What the built-in cues share: scoring slots first and rows from those, and reading logits."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import numpy as np

from neurometa.core.predictions import Predictions
from neurometa.core.scores.base import Scores
from neurometa.core.text.ties import Tie, ties_of, untied
from neurometa.knowledge import Knowledge
from neurometa.support.arrays import Array, chunks, flat

# Below this, exp underflows in float32.
_FLOAT32_REACH = -80.0
# Log-odds that stand in for infinite ones: beyond them, even float64 sees certainty.
_CERTAIN = 1500.0


class SlotCue(ABC):
    """A cue that scores slots. A row scores as its worst slot, unless `_pool` says otherwise."""

    _pool: ClassVar[np.ufunc] = np.maximum

    @abstractmethod
    def score_slots(self, predictions: Predictions) -> dict[str, Array]:
        """For each head, a (rows, *shape) array in which higher is more suspect."""

    def score(self, predictions: Predictions) -> Array:
        """One float for each row. Higher is more suspect."""
        return pooled(self.score_slots(predictions).values(), self._pool)


def pooled(slot_scores: Iterable[Array], pool: np.ufunc) -> Array:
    """One value for each row, from those of its slots in every head."""
    slots = np.hstack([flat(each) for each in slot_scores])
    return slots[:, 0] if slots.shape[1] == 1 else np.asarray(pool.reduce(slots, axis=1))


def chosen_heads(predictions: Predictions, head: str | None) -> list[str]:
    """The head asked for, or else every scored one."""
    return list(predictions.heads) if head is None else [predictions.head(head).name]


def spread(row_scores: Array, predictions: Predictions, head: str) -> Array:
    """Each row's score in every slot of a head."""
    declared = predictions.head(head)
    return np.repeat(row_scores, declared.size).reshape(len(row_scores), *declared.shape)


def by_tie(
    predictions: Predictions,
    bound: Predictions,
    cue: Callable[[Knowledge], Any],
    of_tie: Callable[[Tie, Predictions], Array],
) -> dict[str, Array]:
    """Slot scores beside text. Heads tied to a text share its score, and `cue` does the rest."""
    rest, found = untied(bound), {}
    if rest is not None and rest.knowledge:
        found = cue(rest.knowledge).score_slots(rest)
    for tie in ties_of(bound):
        scores = of_tie(tie, bound)
        found |= {n: spread(scores, bound, n) for n in (tie.text, *tie.others) if n in bound.heads}
    return {name: found[own] for name, own in zip(predictions.heads, bound.heads, strict=True)}


def slot_logits(scores: Scores) -> Array:
    """(all slots, classes) logits. An attribute with log-odds z over its threshold has ∓z/2."""
    if scores.head.attributes:
        odds = np.diff(scores.log_probs(), axis=-1).reshape(-1, 1)
        return np.asarray(np.nan_to_num(odds, posinf=_CERTAIN, neginf=-_CERTAIN) * [-0.5, 0.5])
    return scores.logits(dtype=None).reshape(-1, len(scores.head.classes))


def from_logits(
    predictions: Predictions, head: str | None, formula: Callable[[Array, Array], Array]
) -> dict[str, Array]:
    """Slot scores by `formula(logits, own codes)`, which sees a few thousand slots at a time."""
    result = {}
    for name in chosen_heads(predictions, head):
        scores = predictions.scores(name)
        result[name] = np.empty(scores.codes.shape)
        for rows in chunks(len(predictions), scores.head.size * len(scores.head.classes)):
            part = scores.take(rows)
            values = formula(slot_logits(part), part.codes.ravel())
            result[name][rows] = values.reshape(part.codes.shape)
    return result


def rivals(logits: Array, own: Array) -> tuple[Array, Array, Array]:
    """The own logit, each class's finite gap to it, and each other class's odds against it.

    Sums over the rivals alone keep a doubt of 1e-20 apart from none.
    """
    place = np.arange(len(own)) * logits.shape[1] + own
    top = logits.take(place)
    gaps = np.subtract(logits, top[:, None], order="C")
    if gaps.min() < _FLOAT32_REACH:
        gaps = np.maximum(gaps, -_CERTAIN, dtype=np.float64)
    odds = np.exp(gaps)
    odds.put(place, 0)
    return top, gaps, odds


def row_sums(values: Array) -> Array:
    return np.asarray(values @ np.ones(values.shape[1], values.dtype), dtype=np.float64)
