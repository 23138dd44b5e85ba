"""A metric that is a weighted mean of scores, one for each row."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from neurometa.core.outcome import Outcome
from neurometa.core.truth import Truth
from neurometa.support.arrays import Array


class RowScores(NamedTuple):
    """A score and a weight for each row. The weights depend on the truth alone."""

    values: Array
    weights: Array

    @property
    def mean(self) -> float:
        total = self.weights.sum()
        return float(self.values @ self.weights / total) if total else float("nan")


class RowMetric(ABC):
    head: str | None
    sees_status: ClassVar[bool] = False
    """Whether abstaining or backing off can change the score."""
    needs_every_slot: ClassVar[bool] = False
    """Whether a row is scored as a whole, so that a partly labelled one cannot be."""
    unit: ClassVar[str] = "row"
    """What has a score of its own, and so can be fixed or broken."""

    @property
    def span(self) -> float:
        """The most that one row's score can differ between two outcomes."""
        return 1.0

    def is_all_or_nothing(self, weights: Array) -> bool:
        """Whether rows of these weights count alike, and can only score 0 or 1."""
        return False

    @abstractmethod
    def rows(self, outcome: Outcome, truth: Truth) -> RowScores: ...

    def value(self, outcome: Outcome, truth: Truth) -> float:
        return self.rows(outcome, truth).mean


def spelt(name: str, head: str | None, label: str | None = None) -> str:
    return name + (f":{head}" if head else "") + (f"={label}" if label else "")
