"""Several cues as one."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, Self

import numpy as np

from neurometa.core.contracts import (
    Cue,
    absent_classes,
    checked_parts,
    require_fitted,
)
from neurometa.core.fingerprint import remembers_rows
from neurometa.core.predictions import Predictions, labelled
from neurometa.core.wrappers import Relay
from neurometa.cues.shared.panel import Panel
from neurometa.errors import InputError, suggest
from neurometa.support.arrays import Array
from neurometa.support.options import require_choice


@remembers_rows
@dataclass
class Combined(Relay):
    """The mean, the highest or the lowest of several cues, once they are on one scale.

    That scale is the log-odds of a score's quantile among the fitting rows, scored out of fold.
    Higher is more suspect. "any" fires when one cue does, "all" when every one does, and "mean"
    weighs them by `weights`: the logit rule for pooling p-values (Mudholkar and George 1979).
    It needs labels only if one of the cues does. To learn the weights, use `ErrorPredictor`.
    """

    cues: Sequence[Cue]
    how: Literal["mean", "any", "all"] = "mean"
    _: KW_ONLY
    weights: Sequence[float] | None = None
    seed: int = 0
    panel_: Panel | None = field(default=None, init=False, repr=False)

    _HOLDS = ("cues",)
    reads_text = True

    @property
    def absent_(self) -> dict[str, list[Any]]:
        """By head, the classes that had no fitting row, as far as the cues tell."""
        told = [absent_classes(cue) for cue in (self.panel_.cues if self.panel_ else ())]
        return {name: classes for each in told for name, classes in each.items()}

    def fit(self, predictions: Predictions, labels: Any = None) -> Self:
        cues = checked_parts("cues", self.cues, "score")
        self._check_options(len(cues))
        truth = None
        if labels is not None:
            predictions, truth = labelled(predictions, labels)
        levels = [None, *predictions.heads]
        self.panel_, _ = Panel.fitted(cues, levels, predictions, truth, self.seed)
        return self

    def score(self, predictions: Predictions) -> Array:
        return self._combined([None], predictions)[None]

    def score_slots(self, predictions: Predictions) -> dict[str, Array]:
        return self._combined(list(predictions.heads), predictions)

    def _combined(self, levels: Sequence[str | None], predictions: Predictions) -> dict[Any, Array]:
        require_fitted(self, "panel_")
        assert self.panel_ is not None
        for name in set(levels) - self.panel_.scales.keys():
            fitted = filter(None, self.panel_.scales)
            raise InputError(f"Combined was not fitted on head {name!r}. {suggest(name, fitted)}")
        readings = self.panel_.read(levels, predictions)
        return {level: self._joined(reading) for level, reading in readings.items()}

    def _joined(self, reading: Array) -> Array:
        if self.how == "mean":
            weights = np.ones(reading.shape[-1]) if self.weights is None else np.array(self.weights)
            return np.asarray((reading * weights).sum(axis=-1) / weights.sum())
        return np.asarray(reading.max(axis=-1) if self.how == "any" else reading.min(axis=-1))

    def _check_options(self, count: int) -> None:
        require_choice("way to combine", self.how, ("mean", "any", "all"))
        if not count:
            raise InputError("Combined needs at least one cue.")
        if self.weights is None:
            return
        if self.how != "mean":
            raise InputError(f"Weights apply to the mean, not to {self.how!r}.")
        weights = np.asarray(self.weights, dtype=float)
        if weights.shape != (count,) or not ((weights >= 0).all() and 0 < weights.sum() < np.inf):
            raise InputError(
                f"Expected {count} weights, none negative and not all 0, but got {self.weights!r}."
            )
