"""Metrics. Higher is always better.

A `RowMetric` is a weighted mean of per-row scores, and so has a finite-sample bound. A
`ClassMetric` is a ratio of counts per class.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias

import numpy as np

from neurometa.core.outcome import GENERALISED, Outcome
from neurometa.core.truth import Truth
from neurometa.errors import InputError, suggest
from neurometa.proof.correctness import answer_marks, label_marks, scored_heads
from neurometa.proof.row_metric import RowMetric as RowMetric
from neurometa.proof.row_metric import RowScores as RowScores
from neurometa.proof.row_metric import spelt
from neurometa.proof.scene_metrics import SCENE_METRICS
from neurometa.proof.tallies import Tally, class_scores, mean_of_defined
from neurometa.support.arrays import Array, flat
from neurometa.support.edits import edit_distance


@dataclass(frozen=True)
class Exact(RowMetric):
    """The share of rows with every slot right."""

    head: str | None = None
    needs_every_slot: ClassVar[bool] = True

    def is_all_or_nothing(self, weights: Array) -> bool:
        return True

    def rows(self, outcome: Outcome, truth: Truth) -> RowScores:
        right, known = label_marks(outcome, truth, self.head).by_row()
        return RowScores(right.astype(float), known.astype(float))

    def __str__(self) -> str:
        return spelt("exact", self.head)


@dataclass(frozen=True)
class Accuracy(RowMetric):
    """The share of slots that are right, leaving out those whose truth is the pad."""

    head: str | None = None

    def is_all_or_nothing(self, weights: Array) -> bool:
        return bool(weights.max() == 1)

    def rows(self, outcome: Outcome, truth: Truth) -> RowScores:
        right, known = label_marks(outcome, truth, self.head, skip_pad=True)
        slots = known.sum(axis=1).astype(float)
        return RowScores(right.sum(axis=1) / np.maximum(slots, 1), slots)

    def __str__(self) -> str:
        return spelt("accuracy", self.head)


@dataclass(frozen=True)
class Characters(RowMetric):
    """1 − the edit distance to the true string ÷ the longer length, averaged over rows."""

    head: str | None = None

    def rows(self, outcome: Outcome, truth: Truth) -> RowScores:
        name, *others = scored_heads(outcome, truth, self.head)
        if others or not truth.heads[name].is_text:
            raise InputError("The metric `characters` needs one text head: `characters:HEAD`.")
        right, known = label_marks(outcome, truth, name).by_row()
        values, said, true = right.astype(float), outcome.text(name), truth.heads[name].values
        for row in np.flatnonzero(known & ~right).tolist():
            pair = str(said[row]), str(true[truth.codes[name][row]])
            values[row] = 1 - edit_distance(*pair) / max(1, *map(len, pair))
        return RowScores(values, known.astype(float))

    def __str__(self) -> str:
        return spelt("characters", self.head)


@dataclass(frozen=True)
class Recall(RowMetric):
    """Recall of one class, or its mean over classes. Rows not accepted are unanswered."""

    head: str | None = None
    label: str | None = None
    sees_status: ClassVar[bool] = True

    def rows(self, outcome: Outcome, truth: Truth) -> RowScores:
        tally = Tally.of(outcome, truth, self.head).only(self.label)
        worth = 1 / np.maximum(tally.actual.sum(axis=0), 1)
        weights = tally.actual @ worth
        return RowScores(tally.hits @ worth / np.where(weights > 0, weights, 1), weights)

    def __str__(self) -> str:
        return spelt("recall", self.head, self.label)


@dataclass(frozen=True)
class Costs(RowMetric):
    """What each kind of answer costs. The metric is minus the mean cost of a row.

    `confusions` prices (true class, answer) pairs of one scalar head; any other wrong answer costs
    `wrong`. `back_off` prices a right answer at an ancestor: one number, or one for each node.
    """

    wrong: float = 1.0
    abstain: float = 0.5
    back_off: float | Mapping[Any, float] = 0.25
    confusions: Mapping[tuple[Any, Any], float] = field(default_factory=dict)
    head: str | None = None
    sees_status: ClassVar[bool] = True
    needs_every_slot: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not all(0 <= price < np.inf for price in self._prices) or not self.span:
            raise InputError("Costs must be finite and not negative, and one must be above 0.")

    @property
    def span(self) -> float:
        return float(max(self._prices))

    def rows(self, outcome: Outcome, truth: Truth) -> RowScores:
        right = answer_marks(outcome, truth, self.head).right
        is_general = outcome.status_codes == GENERALISED
        cost = np.where(right, self._back_off_prices(outcome) * is_general, self.wrong)
        if self.confusions:
            priced = self._confusion_prices(outcome, truth)
            cost = np.where(np.isnan(priced) | is_general, cost, priced)
        known = label_marks(outcome, truth, self.head).by_row().known
        return RowScores(-np.where(outcome.accepted, cost, self.abstain), known.astype(float))

    def __str__(self) -> str:
        return spelt("−cost", self.head)

    @property
    def _prices(self) -> list[float]:
        back_off = self.back_off.values() if isinstance(self.back_off, Mapping) else [self.back_off]
        return [self.wrong, self.abstain, *back_off, *self.confusions.values()]

    def _back_off_prices(self, outcome: Outcome) -> Array:
        if not isinstance(self.back_off, Mapping):
            return np.full(len(outcome), self.back_off)
        prices = np.zeros(len(outcome))
        for nodes in outcome.nodes.values():
            for (row, _), node in np.ndenumerate(flat(nodes)):
                if node is not None and node not in self.back_off:
                    raise InputError(f"`back_off` has no price for the node {node!r}.")
                prices[row] = np.maximum(prices[row], self.back_off.get(node, 0))
        return prices

    def _confusion_prices(self, outcome: Outcome, truth: Truth) -> Array:
        name, *others = scored_heads(outcome, truth, self.head)
        head = truth.heads[name]
        if others or head.shape:
            raise InputError("`confusions` are priced on one head with one slot: pass `head=`.")
        pairs = head.encode([value for pair in self.confusions for value in pair], "`confusions`")
        prices = dict(
            zip(map(tuple, pairs.reshape(-1, 2).tolist()), self.confusions.values(), strict=True)
        )
        seen = np.column_stack([np.maximum(truth.codes[name], 0), outcome.codes_of(name)])
        keys = seen.astype(np.int64) @ [len(head.classes), 1]
        _, first, kinds = np.unique(keys, return_index=True, return_inverse=True)
        return np.array([prices.get(tuple(pair), np.nan) for pair in seen[first].tolist()])[kinds]


@dataclass(frozen=True)
class ClassMetric:
    """Precision or F1 of one class, or their mean over the classes that occur."""

    kind: str
    head: str | None = None
    label: str | None = None
    sees_status: ClassVar[bool] = True
    unit: ClassVar[str] = "row"

    def tally(self, outcome: Outcome, truth: Truth) -> Tally:
        return Tally.of(outcome, truth, self.head).only(self.label)

    def of_counts(self, hits: Array, answered: Array, actual: Array) -> Array:
        """The metric from counts whose last axis is the class."""
        scores = class_scores(self.kind, hits, answered, actual)
        if self.label is None:
            # As in scikit-learn. Leaving such a class out would reward never answering it.
            scores = np.where(np.isnan(scores) & (actual > 0), 0, scores)
        return mean_of_defined(scores)

    def value(self, outcome: Outcome, truth: Truth) -> float:
        return float(self.of_counts(*self.tally(outcome, truth).totals()))

    def __str__(self) -> str:
        return spelt(self.kind, self.head, self.label)


Metric: TypeAlias = RowMetric | ClassMetric

_OF_HEADS: dict[str, Callable[[str | None], RowMetric]] = {
    "exact": Exact,
    "accuracy": Accuracy,
    "characters": Characters,
    **SCENE_METRICS,
}
_NAMES = (*_OF_HEADS, "precision", "recall", "f1")


def parse_metric(metric: str | Metric) -> Metric:
    """A metric from `NAME`, `NAME:HEAD` or `NAME:HEAD=CLASS`."""
    if isinstance(metric, RowMetric | ClassMetric):
        return metric
    parts = re.fullmatch(r"([^:=]*)(?::([^=]*))?(?:=(.+))?", str(metric))
    name, head, label = parts.groups() if parts else (metric, None, None)
    head = head or None
    if name not in _NAMES:
        raise InputError(f"Unknown metric {name!r}. {suggest(name, _NAMES)}")
    if name in _OF_HEADS:
        if label is not None:
            raise InputError(f"The metric `{name}` takes no class: use precision, recall or f1.")
        return _OF_HEADS[name](head)
    return Recall(head, label) if name == "recall" else ClassMetric(name, head, label)
