"""The paired comparison of two outcomes on the same rows, and its verdict."""

from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from neurometa.core.outcome import Outcome
from neurometa.core.truth import Truth
from neurometa.errors import InputError, require_probability
from neurometa.proof.bounds import count_interval, mean_interval
from neurometa.proof.correctness import label_marks, scored_heads
from neurometa.proof.metrics import ClassMetric, Metric, Recall, RowMetric
from neurometa.proof.missing import slot_difference
from neurometa.proof.ratios import ratio_interval
from neurometa.proof.sample import (
    Labelling,
    Sample,
    labelling_of,
    labelling_of_scenes,
    labelling_of_slots,
    unlabelled_heads,
)
from neurometa.proof.scene_metrics import WholeScenes
from neurometa.proof.sign_test import Per, SignTest, ratio_changes, require_groups
from neurometa.proof.splits import units
from neurometa.proof.tallies import Tally
from neurometa.support.arrays import Array, flat
from neurometa.support.results import Undefined

Verdict: TypeAlias = Literal["helps", "harms", "unproven"]
Interval: TypeAlias = tuple[float, float]

_NAMED = 3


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
    caveats: tuple[str, ...] = ()
    """The assumptions that these rows do not meet, and what was done about each."""
    groups: SignTest | None = None
    """If there is one, the verdict is its own: about the typical group, and not about the mean."""
    unit: str = "row"
    """What `rows`, `fixed` and `broken` count: rows, or for a metric of scenes, scenes."""

    @property
    def per(self) -> Per:
        return "group" if self.groups else "row"

    @property
    def verdict(self) -> Verdict:
        if self.groups:
            helps, harms = self.groups.p_helps <= self.delta, self.groups.p_harms <= self.delta
            return "helps" if helps else "harms" if harms else "unproven"
        low, high = self.interval
        return "helps" if low > 0 else "harms" if high < 0 else "unproven"

    def __str__(self) -> str:
        low, high = self.interval
        return (
            f"{f'for the typical group, {self.groups}; ' if self.groups else ''}"
            f"{self.metric} {self.before:.4f} → {self.after:.4f} on {self.rows:,} {self.unit}s, "
            f"{self.fixed:,} fixed and {self.broken:,} broken; the change is "
            f"{'roughly ' if self.approximate else ''}between {low:+.4f} and {high:+.4f}"
        )


def compare(
    metric: Metric,
    before: Outcome,
    after: Outcome,
    truth: Truth,
    delta: float,
    sample: Sample | None = None,
    per: Per = "row",
) -> Comparison:
    """Compare two outcomes. Each row, or each group if there are groups, is one unit.

    `sample` is all the rows at hand, if these are only some of them or may have been seen.
    """
    require_probability("delta", delta)
    span = metric.span if isinstance(metric, RowMetric) else 1.0
    if not len(before):
        unknown = Undefined("there are no rows")
        return Comparison(str(metric), 0, unknown, unknown, 0, 0, (-span, span), delta)
    sample = sample or Sample.of(before.predictions, truth)
    labelling = _labelling(metric, before, after, truth, is_of_groups=False)
    pair = _Pair(before, after, truth, delta, sample, labelling)
    found = pair.of_means(metric) if isinstance(metric, RowMetric) else pair.of_ratios(metric)

    # A row that was seen may show the most gain where a new one would show the most loss.
    low, high = max(found.interval[0] - 2 * span * sample.seen, -span), found.interval[1]
    if not sample.truth.is_random:
        low, high = -span, span
    groups = None
    if per == "group":
        labelling = _labelling(metric, before, after, truth, is_of_groups=True)
        groups = replace(pair, labelling=labelling).of_groups(metric)
    is_in_doubt = low <= 0 <= high and found.fixed + found.broken and not groups
    caveats = [
        sample.flaw,
        *sample.caveats,
        *labelling.caveats,
        *unlabelled_heads(before, truth, metric.head),
        *found.caveats,
        sample.uneven_groups if is_in_doubt else None,
    ]
    found = replace(found, interval=(low, high), groups=groups, unit=metric.unit)
    if found.verdict == "helps" and found.after < found.before:
        caveats.append(
            f"The typical group gains, but over all the {metric.unit}s {metric} fell from "
            f"{found.before:.4f} to {found.after:.4f}: the losses are fewer, but larger."
        )
    return replace(found, caveats=tuple(filter(None, caveats)))


def _labelling(
    metric: Metric, before: Outcome, after: Outcome, truth: Truth, is_of_groups: bool
) -> Labelling:
    slots = label_marks(before, truth, metric.head)
    if isinstance(metric, WholeScenes) and before.predictions.by_scene is not None:
        return labelling_of_scenes(after, slots)
    is_of_rows = isinstance(metric, RowMetric) and metric.needs_every_slot
    if not is_of_rows and not slots.known.all():
        heads = scored_heads(before, truth, metric.head)
        changed = _changed_slots(metric, before, after, heads)
        if difference := slot_difference(after, heads, slots.known, changed):
            return labelling_of_slots(slots.known, difference)
    return labelling_of(after, slots, is_of_rows, is_of_groups)


def _changed_slots(metric: Metric, before: Outcome, after: Outcome, heads: list[str]) -> Array:
    """The slots whose score may differ, whatever their truth."""
    by_status = (before.status_codes != after.status_codes) & metric.sees_status
    by_label = [flat(before.codes_of(name) != after.codes_of(name)) for name in heads]
    return np.asarray(np.hstack(by_label) | by_status[:, None])


@dataclass(frozen=True, eq=False)
class _Pair:
    before: Outcome
    after: Outcome
    truth: Truth
    delta: float
    sample: Sample
    labelling: Labelling

    def of_means(self, metric: RowMetric) -> Comparison:
        old, new = metric.rows(self.before, self.truth), metric.rows(self.after, self.truth)
        differences = np.where(old.weights > 0, new.values - old.values, 0).round(12)
        rows = _scored_rows(old.weights > 0, metric)
        low, high = self._interval(metric, differences, old.weights)
        if self.labelling.caveats:
            safe_low, safe_high = self._safe_interval(metric, differences, old.weights)
            low, high = min(low, safe_low), max(high, safe_high)
        fixed, broken = int((differences > 0).sum()), int((differences < 0).sum())
        found = Comparison(
            str(metric), rows, old.mean, new.mean, fixed, broken, (low, high), self.delta
        )
        return self._over_all_classes(metric, found) if isinstance(metric, Recall) else found

    def of_ratios(self, metric: ClassMetric) -> Comparison:
        old, new = metric.tally(self.before, self.truth), metric.tally(self.after, self.truth)
        # A row's score is its right answers less its wrong ones.
        differences = (2 * (new.hits - old.hits) - (new.answered - old.answered)).sum(axis=1)
        rows, interval = _scored_rows(self.labelling.counts, metric), (-1.0, 1.0)
        if not self.labelling.is_biased:
            unit = units(len(self.before), self.before.predictions.groups)
            interval = ratio_interval(metric, old, new, unit, self.sample.largest_group, self.delta)
        return Comparison(
            str(metric),
            rows,
            float(metric.of_counts(*old.totals())),
            float(metric.of_counts(*new.totals())),
            int((differences > 0).sum()),
            int((differences < 0).sum()),
            interval,
            self.delta,
            approximate=True,
            caveats=self._never_seen(metric, old, new),
        )

    def of_groups(self, metric: Metric) -> SignTest:
        """Each group's own score, after against before. A group with no true label is left out."""
        require_groups(self.before.predictions)
        unit, counts = (
            units(len(self.before), self.before.predictions.groups),
            self.labelling.counts,
        )
        pair = self.before, self.after
        if isinstance(metric, Recall):
            metric = ClassMetric("recall", metric.head, metric.label)
        if isinstance(metric, ClassMetric):
            changes = ratio_changes(metric, unit, *(metric.tally(o, self.truth) for o in pair))
        else:
            (old, weights), (new, _) = (metric.rows(each, self.truth) for each in pair)
            changes = np.bincount(unit, np.where(counts, (new - old) * weights, 0))
        changes, is_doubted = changes.round(9), np.zeros(len(changes), dtype=bool)
        if self.labelling.is_biased:
            is_doubted = np.bincount(unit, self._changed(metric) & ~counts) > 0
        is_tested = (np.bincount(unit, counts) > 0) | is_doubted
        is_doubted |= not self.sample.truth.is_random
        return SignTest.of(changes[is_tested], is_doubted[is_tested], self.sample.seen)

    def _interval(self, metric: RowMetric, differences: Array, weights: Array) -> Interval:
        largest = self.sample.largest_group
        if largest == 1 and metric.is_all_or_nothing(weights):
            fixed, broken = (int((side * differences > 0) @ weights) for side in (1, -1))
            return count_interval(fixed, broken, int((weights > 0).sum()), self.delta)
        groups = self.before.predictions.groups
        return mean_interval(differences, weights, groups, metric.span, self.delta, largest)

    def _safe_interval(self, metric: RowMetric, differences: Array, weights: Array) -> Interval:
        """From the rows that count as labelled, with the worst of the others if they differ."""
        counts, span = self.labelling.counts, metric.span
        if not counts.any() or (self.labelling.is_biased and isinstance(metric, Recall)):
            return -span, span
        if not self.labelling.is_biased:
            return self._interval(metric, differences, weights * counts)
        weights, changed = np.where(counts, weights, weights.max()), self._changed(metric)
        if metric.unit == "scene" and (scenes := self.before.predictions.by_scene):
            # A scene's first row stands for it, and one doubtful row puts it all in doubt.
            counts, changed = ~scenes.highest(~counts), scenes.highest(changed)
            differences = np.bincount(scenes.numbers, differences)[scenes.numbers]
            weights = 1.0 * np.isin(np.arange(len(counts)), scenes.sequence[scenes.starts[:-1]])
        worst, best = (np.where(counts, differences, side * span * changed) for side in (-1, 1))
        return self._interval(metric, worst, weights)[0], self._interval(metric, best, weights)[1]

    def _changed(self, metric: Metric) -> Array:
        heads = scored_heads(self.before, self.truth, metric.head)
        return np.asarray(_changed_slots(metric, self.before, self.after, heads).any(axis=1))

    def _over_all_classes(self, metric: Recall, found: Comparison) -> Comparison:
        """A class with no true row here is in the mean all the same, and may have lost all."""
        if metric.label is not None:
            return found
        old, new = (Tally.of(each, self.truth, metric.head) for each in (self.before, self.after))
        is_tested = old.totals()[2] > 0
        is_missed = self._occurring(old, new) & ~is_tested
        caveats = self._never_seen(metric, old, new)
        if not (missed := int(is_missed.sum())) or not self._changed(metric).any():
            return replace(found, caveats=caveats)
        tested, (low, high) = int(is_tested.sum()), found.interval
        low, high = (tested * low - missed), (tested * high + missed)
        interval = (
            min(low / (tested + missed), found.interval[0]),
            max(high / (tested + missed), found.interval[1]),
        )
        caveat = (
            f"No tested row is truly of {_some(old.classes, is_missed)}, so the interval for the "
            "mean over classes assumes the worst of them. Label more rows, or name one class."
        )
        return replace(found, interval=interval, caveats=(caveat, *caveats))

    def _occurring(self, old: Tally, new: Tally) -> Array:
        """The classes that are answered here, or true of any row at hand."""
        truth, head = self.sample.truth, old.head
        absent = set(truth.heads[head.name].absent_from(truth.codes[head.name]))
        is_true = np.array([each not in absent for each in old.classes])
        return np.asarray(is_true | (old.totals()[1] + new.totals()[1] > 0))

    def _never_seen(self, metric: Recall | ClassMetric, old: Tally, new: Tally) -> tuple[str, ...]:
        if metric.label is not None or not self._changed(metric).any():
            return ()
        is_unseen = ~self._occurring(old, new)
        if old.head.pad_code is not None:
            is_unseen[old.head.pad_code] = False
        if not is_unseen.any():
            return ()
        return (f"The mean leaves out {_some(old.classes, is_unseen)}, which no row shows.",)


def _some(classes: tuple[Any, ...], is_meant: Array) -> str:
    names = [repr(classes[code]) for code in np.flatnonzero(is_meant)]
    shown = ", ".join(names[:_NAMED]) + (", …" if len(names) > _NAMED else "")
    return f"the class {shown}" if len(names) == 1 else f"{len(names):,} classes ({shown})"


def _scored_rows(is_scored: Array, metric: Metric) -> int:
    if not is_scored.any():
        raise InputError(f"No row has a true label that `{metric}` can be measured on.")
    return int(is_scored.sum())
