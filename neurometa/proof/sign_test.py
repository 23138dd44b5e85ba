"""The claim about the typical group: whether a group is more likely to gain than to lose."""

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from neurometa.core.predictions import Predictions
from neurometa.errors import InputError
from neurometa.proof.metrics import ClassMetric
from neurometa.proof.tallies import Tally
from neurometa.support.arrays import Array, chunks

Per: TypeAlias = Literal["row", "group"]


@dataclass(frozen=True)
class SignTest:
    """How many groups' own scores rose, fell and stayed. The test is exact, and drops the ties."""

    gained: int
    lost: int
    tied: int
    p_helps: float
    """The chance of so many gains, if a group were as likely to lose as to gain."""
    p_harms: float

    @classmethod
    def of(cls, changes: Array, is_doubted: Array, seen: float) -> "SignTest":
        """From each group's change. One whose labels cannot be relied on counts against each claim.

        The share `seen` of the groups was fitted on, so as many gains count as losses.
        """
        gained, lost = int((changes > 0).sum()), int((changes < 0).sum())
        gains, losses = (int(((side * changes > 0) & ~is_doubted).sum()) for side in (1, -1))
        tosses = gains + losses + int(is_doubted.sum())
        gains = max(gains - math.ceil(seen * len(changes)), 0)
        p_values = _at_least(gains, tosses), _at_least(losses, tosses)
        return cls(gained, lost, len(changes) - gained - lost, *p_values)

    def __str__(self) -> str:
        groups = self.gained + self.lost + self.tied
        return f"{self.gained:,} of {groups:,} groups gained and {self.lost:,} lost"


def require_groups(predictions: Predictions) -> None:
    if predictions.groups is None:
        raise InputError('`per="group"` needs groups: pass `groups=` or `scenes=` with the rows.')


def ratio_changes(metric: ClassMetric, unit: Array, old: Tally, new: Tally) -> Array:
    """The change in the metric within each group. 0 where either side is undefined."""
    from scipy.sparse import csr_array

    members = csr_array((np.ones(len(unit)), (unit, np.arange(len(unit)))))
    changes = np.zeros(members.shape[0])
    for some in chunks(len(changes), len(old.classes)):
        before, after = (
            metric.of_counts(*((members[some] @ each).toarray() for each in counts))
            for counts in ((t.hits, t.answered, t.actual) for t in (old, new))
        )
        changes[some] = np.nan_to_num(after - before)
    return changes


def _at_least(heads: int, tosses: int) -> float:
    from scipy.special import bdtr

    return float(bdtr(tosses - heads, tosses, 0.5)) if heads else 1.0
