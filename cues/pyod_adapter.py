"""Any PyOD detector as a cue."""

import copy
from dataclasses import KW_ONLY, dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np

from neurometa.cues.shared.points import PointCue
from neurometa.errors import InputError
from neurometa.support.arrays import Array, chunks
from neurometa.support.options import require_count

_GLOBAL = -1


class _Detector(Protocol):
    def decision_function(self, points: Array, /) -> Any: ...


Standardised: TypeAlias = tuple[_Detector, float, float]
"""A fitted detector, and the centre and the spread of its scores."""


@dataclass
class PyOD(PointCue[dict[int, Standardised]]):
    """A copy of a PyOD `detector`, fitted on the embeddings. By default, an isolation forest.

    Higher is more suspect, as in PyOD (Zhao et al. 2019), and a row scores as its worst slot.
    With `per_class`, each class with `min_rows` gets a detector, which judges the rows predicted
    as that class. One for all classes judges the rest, and scores are in standard deviations from
    the mean of each detector's own fitting scores.

    Some detectors let the other rows of a batch sway a score. Those score each row as if alone.
    """

    detector: Any = None
    head: str | None = None
    _: KW_ONLY
    per_class: bool = False
    min_rows: int = 30

    @property
    def _uses_classes(self) -> bool:
        return self.per_class

    def _fit(self, points: Array, codes: Array) -> dict[int, Standardised]:
        require_count("min_rows", self.min_rows)
        models = {_GLOBAL: self._fitted(points)}
        for code in np.flatnonzero(np.bincount(codes) >= self.min_rows) if self.per_class else ():
            models[int(code)] = self._fitted(points[codes == code])
        return models

    def _score(self, model: dict[int, Standardised], points: Array, codes: Array) -> Array:
        if not self.per_class:
            return np.asarray(model[_GLOBAL][0].decision_function(_floats(points)), np.float64)
        judges = np.where(np.isin(codes, list(model)), codes, _GLOBAL)
        result = np.empty(len(points))
        for code in np.unique(judges).tolist():
            (detector, centre, spread), rows = model[code], judges == code
            result[rows] = (detector.decision_function(_floats(points[rows])) - centre) / spread
        return result

    def _fitted(self, points: Array) -> Standardised:
        from pyod.models.base import BaseDetector
        from pyod.models.copod import COPOD
        from pyod.models.ecod import ECOD
        from pyod.models.iforest import IForest

        detector = IForest(random_state=0) if self.detector is None else self.detector
        if not isinstance(detector, BaseDetector):
            raise InputError(
                f"Expected an instance of a PyOD detector, not {detector!r}. scikit-learn's have "
                "the opposite sign: use PyOD's own, such as `pyod.models.iforest.IForest()`."
            )
        points = _floats(points)
        detector = copy.deepcopy(detector)
        try:
            detector.fit(points)
        except ValueError as error:
            raise InputError(
                f"{type(detector).__name__} cannot be fitted on {len(points):,} points: {error}"
            ) from error
        centre, spread = np.mean(detector.decision_scores_), np.std(detector.decision_scores_)
        if type(detector) in (ECOD, COPOD):
            detector = _Tails(points, averaged=type(detector) is COPOD)
        elif _heeds_the_batch(detector, points):
            detector = _OneByOne(detector)
        return detector, float(centre), float(spread) or 1.0


class _OneByOne:
    def __init__(self, detector: _Detector) -> None:
        self.detector = detector

    def decision_function(self, points: Array) -> Array:
        return np.concatenate([self.detector.decision_function(row[None]) for row in points])


class _Tails:
    """What ECOD and COPOD give a row that comes alone, without sorting everything for each row.

    They sum −log(tail probability) over the columns. ECOD takes the thinner tail. COPOD takes the
    tail that the column is skewed to, or the mean of both if that is more.
    """

    def __init__(self, points: Array, averaged: bool) -> None:
        self.averaged = averaged
        self.count = len(points) + 1
        columns = points.T.astype(np.float64)
        self.tallies = [_tally(column) for column in columns]
        self.mean = columns.mean(axis=1, keepdims=True)
        centred = columns - self.mean
        self.squares, self.cubes = ((centred**n).sum(axis=1, keepdims=True) for n in (2, 3))

    def decision_function(self, points: Array) -> Array:
        parts = (points[rows].T.astype(np.float64, order="C") for rows in chunks(*points.shape))
        return np.concatenate([self._scores(part) for part in parts])

    def _scores(self, values: Array) -> Array:
        count, left, right = self.count, np.empty(values.shape), np.empty(values.shape)
        for column, (distinct, below) in enumerate(self.tallies):
            # Searching in order is several times faster.
            order = np.argsort(values[column])
            new = values[column, order]
            place = np.searchsorted(distinct, new)
            left[column, order] = below[place + (distinct[place] == new)] + 1
            right[column, order] = count - below[place]
        left, right = np.log(count / left), np.log(count / right)
        # The sum of cubed deviations, once the row has joined the column.
        step = (values - self.mean) / count
        skew = self.cubes + step * (
            step * step * count * (count - 1) * (count - 2) - 3 * self.squares
        )
        skewed = left * (skew <= 0) + right * (skew >= 0)
        floor = (left + right) / 2 if self.averaged else np.maximum(left, right)
        return np.asarray(np.maximum(skewed, floor).sum(axis=0))


def _tally(column: Array) -> tuple[Array, Array]:
    """The distinct values and then infinity, and how many of the column lie below each."""
    distinct, counts = np.unique(column, return_counts=True)
    return np.append(distinct, np.inf), np.append(0, np.cumsum(counts))


def _heeds_the_batch(detector: _Detector, points: Array) -> bool:
    """Whether an ordinary point or an outlier scores otherwise alone than in company."""
    probes = np.stack([points[0], points.max(axis=0) + points.std(axis=0)])
    try:
        alone = _OneByOne(detector).decision_function(probes)
    except (ValueError, IndexError, ArithmeticError) as error:
        raise InputError(
            f"{type(detector).__name__} cannot score a row on its own, as a cue must: {error}"
        ) from error
    if np.isnan(alone).any():
        raise InputError(
            f"{type(detector).__name__} cannot score a row on its own, as a cue must: it gives NaN."
        )
    together = detector.decision_function(np.vstack([probes, points[:20], probes[[1] * 20]]))
    return not np.allclose(alone, together[:2], rtol=1e-4)


def _floats(points: Array) -> Array:
    """A copy, since some detectors write to their input."""
    return points.astype(np.promote_types(points.dtype, np.float32))
