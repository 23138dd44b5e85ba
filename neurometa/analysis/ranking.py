"""How well a score ranks the wrong rows above the right ones. Higher scores are more suspect.

Only the order of the scores matters, and tied scores always move together.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from neurometa.analysis.shared.inputs import flags, numbers
from neurometa.support.arrays import Array
from neurometa.support.results import Result, Undefined

NO_ROWS = "there are no rows"


@dataclass(frozen=True, eq=False)
class RiskCoverage(Result):
    """The share of rows that score at most `threshold`, and the error rate among them."""

    threshold: Array
    coverage: Array
    risk: Array


@dataclass(frozen=True)
class CueQuality(Result):
    rows: int
    errors: int
    auroc: float
    """The chance that a wrong row scores above a right one, ties counting half."""
    aurc: float
    """The error rate among accepted rows, averaged over every coverage. Lower is better."""
    augrc: float
    """The same for the share of all rows that are both accepted and wrong."""


@dataclass(frozen=True)
class OodQuality(Result):
    familiar: int
    unfamiliar: int
    auroc: float
    fpr_at_95_tpr: float
    """The share of familiar rows that fire at the threshold that catches 95% of the others."""


def auroc(scores: Any, wrong: Any) -> float:
    """The chance that a wrong row scores above a right one, ties counting half.

    Examples:
        >>> nm.analysis.auroc([0.1, 0.4, 0.9], wrong=[False, False, True])
        1.0
    """
    _, right, errors = _ties(scores, wrong, "`wrong`")
    return _auroc(right, errors, ("right", "wrong"))


def risk_coverage(scores: Any, wrong: Any) -> RiskCoverage:
    """The error rate among accepted rows, against the share that is accepted.

    Returns:
        A record of arrays, with one point for each distinct score, from the least suspect up.

    Examples:
        >>> curve = nm.analysis.risk_coverage([0.1, 0.9], wrong=[False, True])
        >>> curve.coverage.tolist(), curve.risk.tolist()
        ([0.5, 1.0], [0.0, 0.5])
    """
    levels, right, errors = _ties(scores, wrong, "`wrong`")
    accepted = np.cumsum(right + errors)
    return RiskCoverage(levels, accepted / accepted.max(initial=1), np.cumsum(errors) / accepted)


def cue_quality(scores: Any, wrong: Any) -> CueQuality:
    """AUROC, AURC and AUGRC of a cue's scores against the rows that the model got wrong.

    Returns:
        A record of those figures.

    Examples:
        >>> nm.analysis.cue_quality([0.1, 0.4, 0.9], wrong=[False, False, True]).auroc
        1.0
    """
    _, right, errors = _ties(scores, wrong, "`wrong`")
    sizes, missed = right + errors, np.cumsum(errors)
    rows = int(sizes.sum())
    if not rows:
        return CueQuality(0, 0, *[Undefined(NO_ROWS)] * 3)
    return CueQuality(
        rows,
        int(errors.sum()),
        _auroc(right, errors, ("right", "wrong")),
        aurc=float(sizes @ (missed / np.cumsum(sizes)) / rows),
        augrc=float(sizes @ (missed - errors / 2) / rows**2),
    )


def ood_quality(scores: Any, unfamiliar: Any) -> OodQuality:
    """How well scores find the rows marked `unfamiliar`, which are the positives.

    Returns:
        A record with the AUROC and the other usual figures.

    Examples:
        >>> nm.analysis.ood_quality([0.1, 0.4, 0.9], unfamiliar=[False, False, True]).auroc
        1.0
    """
    _, inside, outside = _ties(scores, unfamiliar, "`unfamiliar`")
    area = false_alarms = _auroc(inside, outside, ("familiar", "unfamiliar"))
    if not isinstance(area, Undefined):
        enough = np.argmax(100 * np.cumsum(outside[::-1]) >= 95 * outside.sum())
        false_alarms = float(np.cumsum(inside[::-1])[enough] / inside.sum())
    return OodQuality(int(inside.sum()), int(outside.sum()), area, false_alarms)


def _ties(scores: Any, positive: Any, what: str) -> tuple[Array, Array, Array]:
    """The distinct scores in rising order, with the negatives and the positives at each."""
    levels, level = np.unique(numbers(scores, "the scores"), return_inverse=True)
    marked = flags(positive, what, len(level))
    negatives, positives = (np.bincount(level[m], minlength=len(levels)) for m in (~marked, marked))
    return levels, negatives, positives


def _auroc(negatives: Array, positives: Array, kinds: tuple[str, str]) -> float:
    if not len(negatives):
        return Undefined(NO_ROWS)
    if not negatives.any() or not positives.any():
        return Undefined(f"every row is {kinds[0] if negatives.any() else kinds[1]}")
    wins = positives @ (np.cumsum(negatives) - negatives / 2)
    return float(wins / positives.sum() / negatives.sum())
