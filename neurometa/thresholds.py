"""Ways to choose the score above which a cue fires. Public as `neurometa.thresholds`."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from neurometa.core.predictions import Predictions
from neurometa.errors import InputError, NeurometaWarning, require_probability
from neurometa.support.arrays import Array

__all__ = ["Budget", "FalseAlarms", "Gain", "Precision"]

_FEWEST_IN_CLASS = 30


@dataclass(frozen=True, eq=False)
class Scored:
    """A cue's scores on tuning rows, which of those rows are right and wrong, and what pays.

    `gains(rows, cuts)` is the rise in the metric, for each cut, from firing on those of `rows`
    that score above it.
    """

    scores: Array
    right: Array
    wrong: Array
    gains: Callable[[Array, Array], Array]


@dataclass(frozen=True)
class Cutoff:
    """A row fires when its score is above `value`, or above that of its predicted class."""

    value: float
    head: str | None = None
    by_class: Mapping[Any, float] = field(default_factory=dict)

    def fires(self, scores: Array, predictions: Predictions) -> Array:
        if not self.by_class:
            return scores >= self.value if self.value == -np.inf else scores > self.value
        classes = predictions.head(self.head).classes
        cuts = np.array([self.by_class.get(each, self.value) for each in classes], dtype=float)
        cuts = cuts[predictions.codes(self.head)]
        return np.asarray((scores > cuts) | (cuts == -np.inf))


@dataclass(frozen=True)
class Threshold(ABC):
    """With `per_class`, each predicted class that has enough rows gets a threshold of its own.

    `per_class` names a head with one slot, or is True if there is only one head.
    """

    _: KW_ONLY
    per_class: bool | str = False

    def choose(self, trial: Scored, predictions: Predictions) -> Cutoff:
        overall = self._cut(trial, np.arange(len(trial.scores)))
        if not self.per_class:
            return Cutoff(overall)
        head = predictions.head(None if self.per_class is True else self.per_class)
        if head.shape:
            raise InputError(
                f"Thresholds per class need a head with one slot, unlike {head.name!r}."
            )
        codes = predictions.codes(head.name)
        members = {head.classes[code]: np.flatnonzero(codes == code) for code in np.unique(codes)}
        by_class = {
            value: self._cut(trial, rows)
            for value, rows in members.items()
            if self._suffices(trial, rows)
        }
        return Cutoff(overall, head.name, by_class)

    @abstractmethod
    def _cut(self, trial: Scored, rows: Array) -> float: ...

    def _suffices(self, trial: Scored, rows: Array) -> bool:
        return len(rows) >= _FEWEST_IN_CLASS


@dataclass(frozen=True)
class Gain(Threshold):
    """The threshold that raises the metric most, and the narrowest of those that tie.

    Examples:
        >>> corrector = nm.Corrector(metric="f1", threshold=nm.thresholds.Gain(per_class=True))
    """

    def _cut(self, trial: Scored, rows: Array) -> float:
        cuts = cuts_between(trial.scores[rows])
        gains = trial.gains(rows, cuts)
        return float(cuts[np.argmax(gains >= gains.max() - 1e-12)])


@dataclass(frozen=True)
class FalseAlarms(Threshold):
    """Fire on at most this share of the rows that the model gets right, on average (conformal).

    Examples:
        >>> corrector = nm.Corrector(nm.cues.Energy(), threshold=nm.thresholds.FalseAlarms(0.05))
    """

    rate: float

    def __post_init__(self) -> None:
        require_probability("The false-alarm rate", self.rate)

    def of(self, scores: Any) -> float:
        """The threshold for scores of rows that should not fire, and that the cue has not seen."""
        return _conformal_cut(np.asarray(scores, dtype=float), self.rate)

    def _cut(self, trial: Scored, rows: Array) -> float:
        return self.of(trial.scores[rows[trial.right[rows]]])

    def _suffices(self, trial: Scored, rows: Array) -> bool:
        return bool((trial.right[rows].sum() + 1) * self.rate >= 1)


@dataclass(frozen=True)
class Budget(Threshold):
    """Fire on at most this share of all rows, on average.

    Examples:
        >>> corrector = nm.Corrector(threshold=nm.thresholds.Budget(0.1))
    """

    share: float

    def __post_init__(self) -> None:
        require_probability("The budget", self.share)

    def _cut(self, trial: Scored, rows: Array) -> float:
        return _conformal_cut(trial.scores[rows], self.share)

    def _suffices(self, trial: Scored, rows: Array) -> bool:
        return (len(rows) + 1) * self.share >= 1


@dataclass(frozen=True)
class Precision(Threshold):
    """Fire on as few rows as leaves the rest this precise on the tuning rows.

    That is an estimate. For a guarantee, use the corrector's `min_precision`.

    Examples:
        >>> corrector = nm.Corrector(threshold=nm.thresholds.Precision(0.95))
    """

    target: float

    def __post_init__(self) -> None:
        require_probability("The target precision", self.target)

    def _cut(self, trial: Scored, rows: Array) -> float:
        scores = trial.scores[rows]
        cuts = cuts_between(scores)
        right, wrong = (
            marks[rows].sum() - total_above(scores, marks[rows], cuts)
            for marks in (trial.right, trial.wrong)
        )
        return float(cuts[np.argmax(right >= self.target * (right + wrong))])


def cuts_between(scores: Array) -> Array:
    """Every threshold that makes a difference, from never firing to always."""
    distinct = np.unique(np.clip(scores, -1e300, 1e300))[::-1]
    middles = np.minimum((distinct[:-1] + distinct[1:]) / 2, np.nextafter(distinct[:-1], -np.inf))
    return np.concatenate([[np.inf], middles, [-np.inf]])


def total_above(scores: Array, values: Array, cuts: Array) -> Array:
    """For each cut, the sum of `values` over the rows that fire."""
    order = np.argsort(scores, kind="stable")
    from_top = np.append(np.cumsum(values[order][::-1])[::-1], 0)
    first = np.searchsorted(scores[order], cuts, side="right")
    return np.asarray(from_top[np.where(cuts == -np.inf, 0, first)])


def _conformal_cut(scores: Array, rate: float) -> float:
    if not len(scores) or np.isnan(scores).any():
        raise InputError(
            "A threshold by rate needs scores of rows that should not fire, and no NaN."
        )
    rank = math.ceil((len(scores) + 1) * (1 - rate) - 1e-9)
    if rank > len(scores):
        warnings.warn(
            f"A rate of {rate:g} takes {math.ceil(1 / rate) - 1:,} tuning rows. With "
            f"{len(scores):,}, the lowest that can be promised is {1 / (len(scores) + 1):.3g}.",
            NeurometaWarning,
            stacklevel=2,
        )
    return float(np.sort(scores)[min(rank, len(scores)) - 1])
