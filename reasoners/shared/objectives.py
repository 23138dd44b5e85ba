"""What relabelling a row is worth under the user's metric, for `CorrectionRules`."""

from typing import Any, Protocol

import numpy as np

from neurometa.core.outcome import Outcome
from neurometa.core.predictions import Predictions
from neurometa.core.truth import Truth
from neurometa.errors import InputError, suggest
from neurometa.knowledge import Head
from neurometa.rule_learning.proposals import Cases
from neurometa.support.arrays import Array, flat

# Each metric divides a class's hits by this mix of its answers and its true rows.
_DIVISORS = {"precision": (1.0, 0.0), "recall": (0.0, 1.0), "f1": (0.5, 0.5)}
_KINDS = ("exact", "accuracy", *_DIVISORS)
_ROUNDS = 4


class Objective(Protocol):
    head: str | None
    rounds: int
    """How often to learn the rules. More than once if a row's worth depends on the other rows."""

    def worth(self, cases: Cases, answer: int) -> Array:
        """For each of the cases, the gain from giving it the answer."""

    def review(self, outcome: Outcome) -> float:
        """The metric of one round's outcome, from which the next round takes its prices."""


def objective_for(metric: Any, predictions: Predictions, truth: Truth) -> Objective:
    """From a metric's name, or from a metric itself."""
    named, _, label = str("accuracy" if metric is None else metric).partition("=")
    kind, _, head = named.partition(":")
    if kind in _KINDS:
        return _PerClass(kind, head or None, label or None, truth)
    if not hasattr(metric, "rows"):
        raise InputError(f"Unknown metric {kind!r}. {suggest(kind, _KINDS)}")
    return _PerRow(metric, predictions, truth)


class _PerRow:
    """A metric that is a mean over rows, and so can be asked about each."""

    def __init__(self, metric: Any, predictions: Predictions, truth: Truth) -> None:
        self.metric, self.predictions, self.truth = metric, predictions.bare(), truth
        self.head: str | None = metric.head
        self.rounds = 1
        self.before = metric.rows(Outcome.from_codes(self.predictions, {}), truth)

    def worth(self, cases: Cases, answer: int) -> Array:
        codes = self.predictions.codes(cases.head.name).copy()
        flat(codes)[cases.rows, cases.slot] = answer
        outcome = Outcome.from_codes(self.predictions, {cases.head.name: codes})
        after = self.metric.rows(outcome, self.truth)
        return np.asarray((after.values - self.before.values) * after.weights)[cases.rows]

    def review(self, outcome: Outcome) -> float:
        return float(self.metric.value(outcome, self.truth))


class _PerClass:
    """A ratio of counts, taken as linear near the last outcome: a hit pays and an answer costs.

    The first round goes by accuracy, since a class that is never predicted has no slope to go by.
    """

    def __init__(self, kind: str, head: str | None, label: str | None, truth: Truth) -> None:
        self.kind, self.head, self.label, self.truth = kind, head, label, truth
        self.rounds = _ROUNDS if kind in _DIVISORS else 1
        self._prices: dict[str, tuple[Array, Array]] = {}

    def worth(self, cases: Cases, answer: int) -> Array:
        def earned(code: int) -> Array:
            if cases.head.name not in self._prices:
                return np.asarray(cases.true == code, dtype=float)
            pay, cost = self._prices[cases.head.name]
            at = _offsets(cases.head)[cases.slot] + code
            return np.asarray(pay[at] * (cases.true == code) - cost[at])

        return np.asarray(earned(answer) - earned(cases.code))

    def review(self, outcome: Outcome) -> float:
        if self.kind not in _DIVISORS:
            return 0.0
        total = 0.0
        for name, head in outcome.predictions.heads.items():
            if name in self.truth.codes and self.head in (None, name):
                hits, answered, actual = _counts(head, outcome.codes[name], self.truth.codes[name])
                on_answers, on_truth = _DIVISORS[self.kind]
                divisor = np.maximum(on_answers * answered + on_truth * actual, 0.5)
                pay = self._counted(head) / divisor
                self._prices[name] = pay, pay * on_answers * hits / divisor
                total += float(pay @ hits)
        return total

    def _counted(self, head: Head) -> Array:
        """Whether each class counts. Of an attribute, only being true does."""
        names = [str(name) for name in head.attributes or head.classes]
        if self.label is not None and self.label not in names:
            raise InputError(
                f"Head {head.name!r} has no class {self.label!r}. {suggest(self.label, names)}"
            )
        counts = [
            self.label in (None, name) and at != head.pad_code for at, name in enumerate(names)
        ]
        return np.outer(counts, [False, True]).ravel() if head.attributes else np.array(counts)


def _offsets(head: Head) -> Array:
    """Where each slot's classes start. Attributes have their own, and other slots share them."""
    return 2 * np.arange(head.size) * bool(head.attributes)


def _counts(head: Head, codes: Array, true: Array) -> list[Array]:
    """For each class, its right answers, all its answers, and its true rows."""
    codes, true, offsets = flat(codes), flat(true), _offsets(head)
    return [
        np.bincount((offsets + each)[used], minlength=offsets[-1] + len(head.classes))
        for each, used in ((codes, codes == true), (codes, true >= 0), (true, true >= 0))
    ]
