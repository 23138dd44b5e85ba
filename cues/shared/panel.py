"""Several cues side by side, on one scale that was learned out of fold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from neurometa.core.contracts import Cue, checked_score, checked_slot_scores, fitted_copy, offers
from neurometa.core.predictions import Predictions
from neurometa.core.truth import Truth
from neurometa.cues.shared.advantage import share_below
from neurometa.cues.shared.slot_cue import spread
from neurometa.errors import InputError
from neurometa.proof.folds import Folds
from neurometa.support.arrays import Array

_KNOTS = 200
_LARGEST = 1e150


@dataclass(frozen=True, eq=False)
class Scale:
    """A rising map from a score to the log-odds of its quantile, which goes on past both ends."""

    knots: Array
    levels: Array

    @classmethod
    def of(cls, scores: Array) -> "Scale":
        ordered = np.sort(np.clip(scores, -_LARGEST, _LARGEST), axis=None)
        # Evenly spaced in log-odds, so that the tails keep their detail.
        odds = np.geomspace(0.1 / len(ordered), 10 * len(ordered), _KNOTS)
        knots = np.unique(ordered[(len(ordered) * odds / (1 + odds)).astype(int)])
        shares = share_below(ordered, knots)
        return cls(knots, np.log(shares) - np.log1p(-shares))

    def __call__(self, scores: Array) -> Array:
        scores = np.clip(scores, -_LARGEST, _LARGEST)
        beyond = scores - np.clip(scores, self.knots[0], self.knots[-1])
        span = max(self.knots[-1] - self.knots[0], 1 / _LARGEST) if len(self.knots) > 1 else 1
        tails = np.sign(beyond) * np.log1p(np.abs(beyond) / span)
        return np.asarray(np.interp(scores, self.knots, self.levels) + tails)


@dataclass(frozen=True, eq=False)
class Panel:
    """Fitted cues, with a scale for each at each level: the slots of a head, or None for rows.

    A reading has the shape (rows, *shape, cues). A cue that does not score a head's slots lends
    them its score for the row.
    """

    cues: tuple[Any, ...]
    scales: dict[str | None, tuple[Scale, ...]]

    @classmethod
    def fitted(
        cls,
        cues: Sequence[Cue],
        levels: Sequence[str | None],
        predictions: Predictions,
        truth: Truth | None,
        seed: int,
    ) -> tuple["Panel", dict[str | None, Array]]:
        """The panel, and its readings of these rows by copies that were fitted on other rows."""
        if not len(predictions):
            raise InputError("Cues cannot be put on one scale with no rows to fit on.")
        raw = _blank(levels, predictions, len(cues))
        for column, cue in enumerate(cues):
            for rows, fold, fitted in Folds(predictions, truth, seed).of(cue):
                for level, scores in _scores(fitted, levels, fold).items():
                    raw[level][rows, ..., column] = scores
        panel = cls(
            tuple(fitted_copy(cue, predictions, truth) for cue in cues),
            {level: tuple(map(Scale.of, np.moveaxis(raw[level], -1, 0))) for level in levels},
        )
        return panel, panel._scaled(raw)

    def read(self, levels: Sequence[str | None], predictions: Predictions) -> dict[Any, Array]:
        raw = _blank(levels, predictions, len(self.cues))
        for column, cue in enumerate(self.cues if len(predictions) else ()):
            for level, scores in _scores(cue, levels, predictions).items():
                raw[level][..., column] = scores
        return self._scaled(raw)

    def _scaled(self, raw: dict[str | None, Array]) -> dict[str | None, Array]:
        for level, scores in raw.items():
            for column, scale in enumerate(self.scales[level]):
                scores[..., column] = scale(scores[..., column])
        return raw


def _blank(
    levels: Sequence[str | None], predictions: Predictions, cues: int
) -> dict[str | None, Array]:
    shapes = {level: () if level is None else predictions.head(level).shape for level in levels}
    return {level: np.empty((len(predictions), *shape, cues)) for level, shape in shapes.items()}


def _scores(
    cue: Cue, levels: Sequence[str | None], predictions: Predictions
) -> dict[str | None, Array]:
    has_slots = any(levels) and offers(cue, "score_slots")
    by_head = checked_slot_scores(cue, predictions) if has_slots else {}
    result: dict[str | None, Array] = {name: by_head[name] for name in by_head if name in levels}
    if missing := [level for level in levels if level not in result]:
        rows = checked_score(cue, predictions)
        result |= {name: spread(rows, predictions, name) if name else rows for name in missing}
    return result
