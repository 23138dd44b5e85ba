"""Audit: the paired before/after comparison on labelled rows."""

from dataclasses import dataclass
from typing import Any

from neurometa.analysis.comparison import Comparison, Verdict, compare
from neurometa.analysis.correctness import answer_marks
from neurometa.analysis.metrics import Metric, parse_metric
from neurometa.errors import InputError
from neurometa.outcome import Outcome
from neurometa.predictions import Predictions
from neurometa.truth import Truth, labelled


@dataclass(frozen=True, eq=False)
class Audit:
    """The model's own labels against an outcome, on the same rows."""

    outcome: Outcome
    truth: Truth
    metric: Metric
    comparison: Comparison

    @classmethod
    def of(
        cls,
        predictions: Predictions,
        labels: Any,
        outcome: Outcome,
        metric: str | Metric,
        delta: float,
    ) -> "Audit":
        if len(outcome) != len(predictions):
            raise InputError(
                f"The outcome has {len(outcome)} rows, the predictions {len(predictions)}."
            )
        predictions = predictions.with_knowledge(outcome.predictions.knowledge)
        predictions = predictions.with_heads(outcome.predictions.heads)
        predictions, truth = labelled(predictions, labels, outcome.hierarchy)
        outcome, parsed = outcome.with_heads_of(predictions), parse_metric(metric)
        return cls(
            outcome,
            truth,
            parsed,
            compare(parsed, Outcome.unchanged(predictions), outcome, truth, delta),
        )

    @property
    def before(self) -> float:
        return self.comparison.before

    @property
    def after(self) -> float:
        return self.comparison.after

    @property
    def fixed(self) -> int:
        return self.comparison.fixed

    @property
    def broken(self) -> int:
        return self.comparison.broken

    @property
    def interval(self) -> tuple[float, float]:
        return self.comparison.interval

    @property
    def verdict(self) -> Verdict:
        return self.comparison.verdict

    @property
    def coverage(self) -> float:
        """The share of rows that are accepted."""
        return float(self.outcome.accepted.mean())

    @property
    def precision(self) -> float:
        """The share of accepted rows that are right. NaN if none is accepted."""
        right, known = answer_marks(self.outcome, self.truth, self.metric.head)
        counted = known & self.outcome.accepted
        return float(right[counted].mean()) if counted.any() else float("nan")
