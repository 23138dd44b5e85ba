"""An approximate interval for a change in precision or F1, which are ratios and have no exact one.

It is a paired Bayesian bootstrap that is made to err on the safe side, as Clopper and Pearson's
bound does: each end is drawn with one more unit, which goes against the claim. A class with too
few rows to speak for itself gets such a unit of its own.
"""

import numpy as np

from neurometa.proof.metrics import ClassMetric
from neurometa.proof.tallies import Tally
from neurometa.support.arrays import Array, chunks

_DRAWS = 2000


def ratio_interval(
    metric: ClassMetric, old: Tally, new: Tally, unit: Array, largest_group: int, delta: float
) -> tuple[float, float]:
    """Bounds, each at about `delta`, on the metric's rise. `unit` numbers each row's group."""
    kinds, frequency = _kinds_of_unit(old, new, unit)
    totals = np.split(frequency @ kinds, 5)
    weight = _adverse_weight(metric, totals)
    rng, lows, highs, plain = np.random.default_rng(0), [], [], []
    for batch in chunks(_DRAWS, max(kinds.shape), cells=1 << 22):
        draws = batch.stop - batch.start
        counts = np.hsplit(rng.gamma(frequency, size=(draws, len(frequency))) @ kinds, 5)
        before, after, actual = counts[:2], counts[2:4], counts[4]
        adverse = largest_group * rng.gamma(weight, size=actual.shape)
        lows.append(_rise(metric, before, after, actual, adverse))
        highs.append(-_rise(metric, after, before, actual, adverse))
        plain.append(_rise(metric, before, after, actual, 0))
    # A ratio's bias shows again between the draws and the sample. It only ever widens the interval.
    bias = np.concatenate(plain).mean() - _rise(metric, totals[:2], totals[2:4], totals[4], 0)
    low = np.quantile(np.concatenate(lows), delta) - 2 * max(bias, 0)
    high = np.quantile(np.concatenate(highs), 1 - delta) - 2 * min(bias, 0)
    return max(float(low), -1.0), min(float(high), 1.0)


def _kinds_of_unit(old: Tally, new: Tally, unit: Array) -> tuple[Array, Array]:
    """The distinct units' counts, in an order that the rows' order cannot change, and how many."""
    from scipy.sparse import csr_array, hstack

    pooling = csr_array((np.ones(len(unit)), (unit, np.arange(len(unit)))))
    counts = pooling @ hstack([old.hits, old.answered, new.hits, new.answered, old.actual]).tocsr()
    signature = counts @ np.random.default_rng(0).integers(1 << 30, size=counts.shape[1])
    _, first, frequency = np.unique(signature, return_index=True, return_counts=True)
    return counts[first], frequency.astype(float)


def _adverse_weight(metric: ClassMetric, totals: list[Array]) -> Array:
    """Each class's part in the adverse unit: an even share, or all of one if it has few rows."""
    _, old_answered, _, new_answered, actual = totals
    occurs = (old_answered + new_answered + actual > 0) | (metric.label is not None)
    rows = np.minimum(old_answered, new_answered) + (actual if metric.kind == "f1" else 0)
    return np.where(occurs, np.maximum(1 / max(occurs.sum(), 1), 2.0**-rows), 0)


def _rise(
    metric: ClassMetric, old: list[Array], new: list[Array], actual: Array, adverse: Array | int
) -> Array:
    """From old to new (hits, answered), with `adverse` rows that old gets right and new wrong."""
    before = metric.of_counts(old[0] + adverse, old[1] + adverse, actual + adverse)
    # A wrong answer names another class. For one class's F1, a lost hit is the worst there is.
    misnamed = 0 if metric.kind == "f1" and metric.label is not None else adverse
    after = metric.of_counts(new[0], new[1] + misnamed, actual + adverse)
    return np.asarray(np.nan_to_num(after - before))
