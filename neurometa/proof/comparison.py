"""The paired comparison of two outcomes on the same rows, and its verdict."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from neurometa.core.outcome import Outcome
from neurometa.core.truth import Truth
from neurometa.errors import InputError, require_probability
from neurometa.proof.bounds import count_interval, mean_interval
from neurometa.proof.correctness import label_marks
from neurometa.proof.metrics import ClassMetric, Metric, RowMetric
from neurometa.proof.splits import are_independent, units
from neurometa.support.arrays import Array, chunks
from neurometa.support.results import Undefined

Verdict: TypeAlias = Literal["helps", "harms", "unproven"]

_RESAMPLES = 2000
# With fewer units that differ, a bootstrap's tails are too thin to trust.
_FEWEST_DIFFERING = 5


@dataclass(frozen=True)
class Comparison:
    """`interval` bounds after − before, each side at `delta`."""

    metric: str
    rows: int
    before: float
    after: float
    fixed: int
    broken: int
    interval: tuple[float, float]
    delta: float
    approximate: bool = False
    """Whether the interval is a bootstrap's, and so no finite-sample bound."""

    @property
    def verdict(self) -> Verdict:
        low, high = self.interval
        return "helps" if low > 0 else "harms" if high < 0 else "unproven"

    def __str__(self) -> str:
        low, high = self.interval
        return (
            f"{self.metric} {self.before:.4f} → {self.after:.4f} on {self.rows:,} rows, "
            f"{self.fixed:,} fixed and {self.broken:,} broken; the change is "
            f"{'roughly ' if self.approximate else ''}between {low:+.4f} and {high:+.4f}"
        )


def compare(
    metric: Metric, before: Outcome, after: Outcome, truth: Truth, delta: float
) -> Comparison:
    """Compare two outcomes. Each row, or each group if there are groups, is one unit."""
    require_probability("delta", delta)
    if not len(before):
        span = metric.span if isinstance(metric, RowMetric) else 1.0
        unknown = Undefined("there are no rows")
        return Comparison(str(metric), 0, unknown, unknown, 0, 0, (-span, span), delta)
    if isinstance(metric, RowMetric):
        return _compare_means(metric, before, after, truth, delta)
    return _compare_ratios(metric, before, after, truth, delta)


def _compare_means(
    metric: RowMetric, before: Outcome, after: Outcome, truth: Truth, delta: float
) -> Comparison:
    old, new = metric.rows(before, truth), metric.rows(after, truth)
    differences = np.where(old.weights > 0, new.values - old.values, 0).round(12)
    rows, groups = _scored_rows(old.weights > 0, metric), before.predictions.groups
    fixed, broken = int((differences > 0).sum()), int((differences < 0).sum())
    if are_independent(groups) and metric.is_all_or_nothing(old.weights):
        interval = count_interval(fixed, broken, rows, delta)
    else:
        interval = mean_interval(differences, old.weights, groups, metric.span, delta)
    return Comparison(str(metric), rows, old.mean, new.mean, fixed, broken, interval, delta)


def _compare_ratios(
    metric: ClassMetric, before: Outcome, after: Outcome, truth: Truth, delta: float
) -> Comparison:
    from scipy.sparse import csr_array, hstack

    old, new = metric.tally(before, truth), metric.tally(after, truth)
    rows = _scored_rows(label_marks(before, truth, old.head.name).by_row().known, metric)
    # A row's score is its right answers less its wrong ones.
    differences = (2 * (new.hits - old.hits) - (new.answered - old.answered)).sum(axis=1)

    unit = units(len(before), before.predictions.groups)
    pooling = csr_array((np.ones(len(unit)), (unit, np.arange(len(unit)))))
    counts = pooling @ hstack([old.hits, old.answered, new.hits, new.answered, old.actual]).tocsr()
    # Resample kinds of unit in a canonical order, so that the order of the rows cannot matter.
    signature = counts @ np.random.default_rng(0).integers(1 << 30, size=counts.shape[1])
    _, first, frequency = np.unique(signature, return_index=True, return_counts=True)
    kinds = counts[first]
    rng, gains = np.random.default_rng(0), []
    for batch in chunks(_RESAMPLES, max(kinds.shape), cells=1 << 22):
        draws = rng.multinomial(
            frequency.sum(), frequency / frequency.sum(), batch.stop - batch.start
        )
        old_hits, old_answered, new_hits, new_answered, actual = np.hsplit(draws @ kinds, 5)
        gains.append(
            metric.of_counts(new_hits, new_answered, actual)
            - metric.of_counts(old_hits, old_answered, actual)
        )
    # A resample in which the metric is undefined shows no change.
    low, high = np.quantile(np.nan_to_num(np.concatenate(gains)), [delta, 1 - delta]).tolist()
    differs = abs(new.answered - old.answered).sum(axis=1) + abs(differences) > 0
    if len(np.unique(unit[differs])) < _FEWEST_DIFFERING:
        low, high = min(low, 0.0), max(high, 0.0)
    return Comparison(
        str(metric),
        rows,
        float(metric.of_counts(*old.totals())),
        float(metric.of_counts(*new.totals())),
        int((differences > 0).sum()),
        int((differences < 0).sum()),
        (low, high),
        delta,
        approximate=True,
    )


def _scored_rows(is_scored: Array, metric: Metric) -> int:
    if not is_scored.any():
        raise InputError(f"No row has a true label that `{metric}` can be measured on.")
    return int(is_scored.sum())
