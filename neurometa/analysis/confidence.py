"""Whether stated confidence can be believed: its sensitivity, apart from its bias.

Sensitivity is how well confidence separates right from wrong, and bias is its overall level.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from neurometa.analysis.ranking import NO_ROWS, auroc
from neurometa.analysis.shared.inputs import flags, probabilities
from neurometa.support.arrays import Array
from neurometa.support.options import require_count
from neurometa.support.results import Result, Undefined


@dataclass(frozen=True)
class ConfidenceQuality(Result):
    rows: int
    accuracy: float
    auroc: float
    """Type-2 AUROC: the chance that a right row is more confident than a wrong one."""
    meta_i: float
    """The bits that confidence, in bins of equal count, tells about being right."""
    bias: float
    """Mean confidence less accuracy. Above 0 is overconfident."""
    ece: float
    """The mean gap between confidence and accuracy, over bins of equal width."""
    brier: float


@dataclass(frozen=True, eq=False)
class Reliability(Result):
    """The bins that hold any rows. A bin includes its upper edge, and the first one 0 too."""

    upper_edge: Array
    rows: Array
    confidence: Array
    accuracy: Array


def reliability(confidence: Any, right: Any, bins: int = 10) -> Reliability:
    """Mean confidence against accuracy, in bins of equal width.

    Returns:
        The curve of a reliability diagram, as a record of arrays.

    Examples:
        >>> curve = nm.analysis.reliability([0.9, 0.8, 0.4], right=[True, True, False])
    """
    stated, is_right = _checked(confidence, right, bins)
    edges = np.arange(1, bins + 1) / bins
    used, place, rows = np.unique(
        np.searchsorted(edges, stated), return_inverse=True, return_counts=True
    )
    means = (np.bincount(place, values) / rows for values in (stated, is_right))
    return Reliability(edges[used], rows, *means)


def confidence_quality(confidence: Any, right: Any, bins: int = 10) -> ConfidenceQuality:
    """Sensitivity and bias of each row's stated probability of being right.

    Returns:
        A record of how well confidence ranks the rows, and of how well it is calibrated.

    Examples:
        >>> quality = nm.analysis.confidence_quality([0.9, 0.8, 0.4], right=[True, True, False])
    """
    stated, is_right = _checked(confidence, right, bins)
    if not len(stated):
        return ConfidenceQuality(0, *[Undefined(NO_ROWS)] * 6)
    binned, area = reliability(stated, is_right, bins), auroc(-stated, ~is_right)
    return ConfidenceQuality(
        len(stated),
        float(is_right.mean()),
        area,
        area if isinstance(area, Undefined) else _information(ratings(stated, bins), is_right),
        bias=float(stated.mean() - is_right.mean()),
        ece=float(binned.rows @ np.abs(binned.confidence - binned.accuracy) / len(stated)),
        brier=float(np.mean((stated - is_right) ** 2)),
    )


def ratings(confidence: Array, bins: int) -> Array:
    """Confidence on a scale from 0, in at most `bins` steps of about equal count.

    Equal confidences share a step. If there are no more of them than bins, each has its own.
    """
    _, level, counts = np.unique(confidence, return_inverse=True, return_counts=True)
    if len(counts) <= bins:
        return level
    middles = (np.cumsum(counts) - counts / 2) / len(level)
    return np.asarray(np.unique((middles * bins).astype(int), return_inverse=True)[1][level])


def _information(rating: Array, right: Array) -> float:
    def entropy(codes: Array) -> float:
        shares = np.unique(codes, return_counts=True)[1] / len(codes)
        return float(-shares @ np.log2(shares))

    return max(0.0, entropy(rating) + entropy(right) - entropy(2 * rating + right))


def _checked(confidence: Any, right: Any, bins: int) -> tuple[Array, Array]:
    require_count("The number of bins", bins)
    stated = probabilities(confidence, "the confidence")
    return stated, flags(right, "`right`", len(stated))
