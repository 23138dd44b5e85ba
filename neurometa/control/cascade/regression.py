"""The small regressions behind a controller. It fits hundreds, and runs several on every call."""

from dataclasses import dataclass

import numpy as np

from neurometa.support.arrays import Array

_QUANTILES = np.linspace(0, 1, 33)
_MOST_KNOTS = 7
_ROWS_PER_KNOT = 50
_NEWTON_STEPS = 25
_RIDGE = 1.0
_LARGEST = 1e150


@dataclass(frozen=True, eq=False)
class Curves:
    """Turns each signal into piecewise-linear functions of its rank among the tuning rows."""

    ranks: dict[int, tuple[Array, Array]]
    """For each column that varies, some of its values and their ranks from 0 to 1."""
    knots: int

    @classmethod
    def fit(cls, signals: Array) -> "Curves":
        ranks = {}
        for column, values in enumerate(np.clip(signals, -_LARGEST, _LARGEST).T):
            distinct, level = np.unique(
                np.quantile(values, _QUANTILES, method="nearest"), return_inverse=True
            )
            if len(distinct) > 1:
                middles = np.bincount(level, _QUANTILES) / np.bincount(level)
                ranks[column] = distinct, (middles - middles[0]) / np.ptp(middles)
        knots = len(signals) // (_ROWS_PER_KNOT * max(len(ranks), 1))
        return cls(ranks, int(np.clip(knots, 2, _MOST_KNOTS)))

    def __call__(self, signals: Array) -> Array:
        parts = [
            hats(np.interp(signals[:, column], values, ranks), min(self.knots, len(values)))
            for column, (values, ranks) in self.ranks.items()
        ]
        return np.hstack([np.empty((len(signals), 0)), *parts])


def hats(shares: Array, knots: int) -> Array:
    """(rows, knots) weights that interpolate between even knots from 0 to 1."""
    return np.asarray(np.maximum(1 - np.abs(shares[:, None] * (knots - 1) - np.arange(knots)), 0))


def sigmoid(logits: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(logits / 2))


def linear(basis: Array, weights: Array) -> Array:
    """The first weight is the intercept."""
    return np.asarray(weights[0] + basis @ weights[1:])


def fit_logistic(basis: Array, targets: Array) -> Array:
    """Ridge logistic weights, by Newton's method, for targets anywhere from 0 to 1."""
    design = np.column_stack([np.ones(len(basis)), basis])
    ridge = np.full(design.shape[1], _RIDGE)
    # Just enough to keep the intercept finite for a mode that is always right.
    ridge[0] /= 100
    weights = np.zeros(design.shape[1])
    for _ in range(_NEWTON_STEPS):
        chance = sigmoid(design @ weights)
        curvature = (design.T * (chance * (1 - chance))) @ design + np.diag(ridge)
        step = np.linalg.solve(curvature, design.T @ (targets - chance) - ridge * weights)
        weights += step
        if np.abs(step).max() < 1e-2:
            break
    return weights


class LeastSquares:
    """Ridge regression of many targets on one basis."""

    def __init__(self, basis: Array) -> None:
        self._centre = basis.mean(axis=0)
        self._centred = (basis - self._centre).astype(np.float32)
        gram = (self._centred.T @ self._centred).astype(np.float64)
        self._inverse = np.linalg.inv(gram + _RIDGE / 10 * np.eye(len(gram)))

    def __call__(self, targets: Array) -> tuple[Array, Array]:
        """For (targets, rows) values: their weights for `linear`, and their fitted values."""
        means = targets.mean(axis=1, keepdims=True)
        slopes = (targets - means) @ self._centred @ self._inverse
        weights = np.hstack([means - (slopes @ self._centre)[:, None], slopes])
        return weights, means + slopes.astype(np.float32) @ self._centred.T
