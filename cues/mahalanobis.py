"""Mahalanobis distance from the nearest class, and its relative form."""

from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from neurometa.cues.shared.points import PointCue
from neurometa.errors import InputError
from neurometa.support.arrays import Array, chunks

# The least variance in any direction, as a share of the mean. Dead units have none.
_VARIANCE_FLOOR = 1e-9


@dataclass(frozen=True, eq=False)
class Gaussians:
    """One Gaussian for each class, with one covariance. `means` are centred and whitened.

    The covariance has `variances` along its `axes`. With fewer points than dimensions, those span
    only part of the space, and every other direction has the variance `elsewhere`.
    """

    centre: Array
    axes: Array
    variances: Array
    elsewhere: float
    means: Array

    @classmethod
    def of(cls, points: Array, codes: Array, shrinkage: float | None) -> "Gaussians":
        if shrinkage is not None and not 0 <= shrinkage <= 1:
            raise InputError(f"shrinkage must be from 0 to 1, or None, not {shrinkage!r}.")
        centre = points.mean(axis=0, dtype=np.float64)
        residuals = points - centre
        means = []
        for code in np.unique(codes):
            members = np.flatnonzero(codes == code)
            means.append(residuals[members].mean(axis=0))
            residuals[members] -= means[-1]
        variances, axes = _principal_axes(residuals)
        if shrinkage is None:
            shrinkage = _estimated_shrinkage(variances, *points.shape)
        elsewhere = float(max(shrinkage, _VARIANCE_FLOOR) * variances.sum() / len(centre)) or 1.0
        variances = (1 - shrinkage) * variances + elsewhere
        raw = cls(centre, axes, variances, elsewhere, np.array(means))
        return replace(raw, means=raw._whitened(raw.means))

    def least_distance(self, points: Array) -> Array:
        """The squared distance from each point to the nearest mean."""
        result = np.empty(len(points))
        half_lengths = np.einsum("kd,kd->k", self.means, self.means) / 2
        for rows in chunks(len(points), sum(self.means.shape)):
            white = self._whitened(points[rows] - self.centre)
            white -= self.means[(white @ self.means.T - half_lengths).argmax(axis=1)]
            result[rows] = np.einsum("nd,nd->n", white, white)
        return result

    def _whitened(self, centred: Array) -> Array:
        along = centred @ self.axes
        white = along / np.sqrt(self.variances)
        if len(self.variances) == len(self.centre):
            return np.asarray(white)
        return np.hstack([white, (centred - along @ self.axes.T) / np.sqrt(self.elsewhere)])


ClassesAndAll: TypeAlias = tuple[Gaussians, Gaussians]


@dataclass
class Mahalanobis(PointCue[Gaussians]):
    """The Mahalanobis distance from a row's embedding to the nearest class.

    The least (x − μ)ᵀ Σ⁻¹ (x − μ) over the class means, in the manner of Lee et al. 2018. The
    classes share Σ, which is shrunk towards a sphere by `shrinkage`. By default the amount is
    estimated (Chen et al. 2010), so that it works with fewer rows than dimensions. Higher is more
    suspect, and a row scores as its worst slot.

    Examples:
        >>> scores = nm.cues.Mahalanobis().fit(predictions, labels).score(predictions)
    """

    head: str | None = None
    shrinkage: float | None = None

    def _fit(self, points: Array, codes: Array) -> Gaussians:
        return Gaussians.of(points, codes, self.shrinkage)

    def _score(self, model: Gaussians, points: Array, codes: Array) -> Array:
        return model.least_distance(points)


@dataclass
class RelativeMahalanobis(PointCue[ClassesAndAll]):
    """`Mahalanobis`, less the distance under one Gaussian for all, after Ren et al. 2021.

    Directions that tell no classes apart cancel, which suits input that is only a little
    unfamiliar. Higher is more suspect, and a row scores as its worst slot.

    Examples:
        >>> scores = nm.cues.RelativeMahalanobis().fit(predictions, labels).score(predictions)
    """

    head: str | None = None
    shrinkage: float | None = None

    def _fit(self, points: Array, codes: Array) -> ClassesAndAll:
        by_class = Gaussians.of(points, codes, self.shrinkage)
        return by_class, Gaussians.of(points, np.zeros_like(codes), self.shrinkage)

    def _score(self, model: ClassesAndAll, points: Array, codes: Array) -> Array:
        by_class, overall = model
        return np.asarray(by_class.least_distance(points) - overall.least_distance(points))


def _principal_axes(residuals: Array) -> tuple[Array, Array]:
    """The variances and the axes of the covariance, from the smaller of the two Gram matrices."""
    count, width = residuals.shape
    if count >= width:
        variances, axes = np.linalg.eigh(residuals.T @ residuals / count)
        return np.maximum(variances, 0), axes
    squares, mixtures = np.linalg.eigh(residuals @ residuals.T)
    is_real = squares > _VARIANCE_FLOOR * squares.max()
    return squares[is_real] / count, residuals.T @ mixtures[:, is_real] / np.sqrt(squares[is_real])


def _estimated_shrinkage(variances: Array, count: int, width: int) -> float:
    """Oracle approximating shrinkage, which scikit-learn computes only from the full matrix."""
    total, squares = variances.sum(), (variances**2).sum()
    unevenness = (count + 1) * (squares - total**2 / width)
    return float(min((squares + total**2) / unevenness, 1)) if unevenness > 0 else 1.0
