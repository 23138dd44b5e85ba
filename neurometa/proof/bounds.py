"""Finite-sample bounds on a bounded mean: by betting, or for all-or-nothing scores, binomial.

A gambler stakes a fixed share of their wealth, unit after unit, that the value exceeds m. If the
mean is at most m the expected wealth is at most 1, so wealth of 1/delta refutes m (Markov). Fixed
shares, averaged over a grid, make the result independent of the order of the rows.
"""

import math

import numpy as np

from neurometa.proof.splits import units
from neurometa.support.arrays import Array

_BISECTIONS = 50


class Bets:
    """Values in [0, 1], pooled by the number of their `unit`. Their mean is weighted by `weights`.

    `largest_group` is the most rows known in any group, here or not. Such a group could come next,
    so the stakes leave room for it.
    """

    def __init__(self, values: Array, weights: Array, unit: Array, largest_group: int = 1) -> None:
        room = max(largest_group / np.bincount(unit).max(initial=1), 1)
        sizes = np.bincount(unit, weights)
        totals = np.bincount(unit, weights * values)[sizes > 0]
        sizes = sizes[sizes > 0]
        # A unit's stake is in proportion to its weight, so the bound is on the mean over rows.
        pairs = sizes / (room * sizes.max(initial=0)) + 1j * (totals / sizes)
        distinct, self._counts = np.unique(pairs.round(12), return_counts=True)
        self._stakes, self._means = distinct.real, distinct.imag
        # The best share is about 3 / sqrt(units that vary), so smaller ones would be wasted.
        steps = max(1, math.ceil(math.log2(max(self._counts @ self._stakes, 1) / 4)))
        self._shares = 2 ** (-np.arange(steps)[:, None] / 2)

    def log_wealth(self, null: float, times: int = 1) -> float:
        """The evidence that the mean is above `null`, if each unit had come so many `times`."""
        with np.errstate(divide="ignore"):
            growth = np.log1p(self._shares * self._stakes * (self._means / null - 1))
        wealth = np.logaddexp.reduce(growth @ (times * self._counts))
        return float(wealth - math.log(len(self._shares)))

    def lower_bound(self, delta: float) -> float:
        """A value that the mean is below with probability at most `delta`."""
        refuted, possible = 0.0, 1.0
        for _ in range(_BISECTIONS):
            middle = (refuted + possible) / 2
            if self.log_wealth(middle) >= -math.log(delta):
                refuted = middle
            else:
                possible = middle
        return refuted


def log_tail(accepted: Array, errors: Array, target: float) -> Array:
    """The log-chance of so few errors among independent rows that are just `target` precise."""
    from scipy.special import bdtr

    return np.asarray(np.log(np.maximum(bdtr(errors, accepted, 1 - target), 1e-300)))


def count_interval(fixed: int, broken: int, rows: int, delta: float) -> tuple[float, float]:
    """Bounds on the mean of independent differences that can only be −1, 0 or 1.

    That mean is P(differs) · (2·P(fixed | differs) − 1), and each factor gets an exact bound at
    delta/2. It excludes 0 when the sign test does, on about half the rows that betting needs.
    """
    from scipy.special import betaincinv

    def at_least(count: int, total: int) -> float:
        return float(betaincinv(count, total - count + 1, delta / 2)) if count else 0.0

    differing = fixed + broken
    shares = at_least(differing, rows), 1 - at_least(rows - differing, rows)
    low, high = (min(s * (2 * at_least(n, differing) - 1) for s in shares) for n in (fixed, broken))
    return low, -high


def mean_interval(
    differences: Array,
    weights: Array,
    groups: Array | None,
    span: float,
    delta: float,
    largest_group: int = 1,
) -> tuple[float, float]:
    """Bounds, each at `delta`, on the weighted mean of values between −span and span."""
    scaled, unit = np.clip(differences / span, -1, 1), units(len(differences), groups)
    low, high = (
        Bets((1 + side * scaled) / 2, weights, unit, largest_group).lower_bound(delta)
        for side in (1, -1)
    )
    return span * (2 * low - 1), span * (1 - 2 * high)
