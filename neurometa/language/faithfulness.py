"""cMFG*: how near stated confidence c is to agreement g, evenly over the range of g."""

from typing import Any

import numpy as np

from neurometa.analysis.shared.inputs import probabilities
from neurometa.errors import InputError
from neurometa.support.arrays import Array, to_numpy
from neurometa.support.options import require_count
from neurometa.support.results import Undefined


def cmfg(confidence: Any, agreement: Any, bins: int = 10) -> float:
    """cMFG*: how faithfully the stated confidence c follows the samples' agreement g, from 0 to 1.

    The mean of 1 − |c − g| in equal-count bins of g, weighted by their widths. A confidence that is
    NaN or out of range scores 0, and together those weigh at least their share of the statements.
    From Liu et al., arXiv 2606.32032.

    Examples:
        >>> nm.language.cmfg([0.2, 0.9], agreement=[0.2, 0.9])
        1.0
    """
    require_count("The number of bins", bins)
    shares = probabilities(agreement, "the agreement")
    stated = to_numpy(confidence, "the confidence").astype(np.float64)
    if stated.shape != shares.shape:
        raise InputError(f"Expected shape {shares.shape} for the confidence, not {stated.shape}.")
    if not len(shares):
        return Undefined("there are no responses with samples")
    is_usable = (stated >= 0) & (stated <= 1)
    weights = _weights(shares, bins)[is_usable]
    score = weights @ (1 - np.abs(stated - shares)[is_usable])
    # Ties fill bins of no width, where unusable confidences would otherwise cost nothing.
    return float(score * is_usable.mean() / max(weights.sum(), is_usable.mean(), 1e-12))


def cautious_cmfg(confidence: Array, agreement: Array, bins: int) -> float:
    """cMFG* where g may be NaN. Such statements score 0, at the tenth of g that costs the most.

    Any fixed place for them would reweight the other statements, sometimes for the better.
    """
    is_unknown = np.isnan(agreement)
    stated = np.where(is_unknown, np.nan, confidence)
    places = np.arange(11 if is_unknown.any() else 1) / 10
    return min(cmfg(stated, np.where(is_unknown, place, agreement), bins) for place in places)


def best_constant(agreement: Array, bins: int = 10) -> float:
    """The one confidence with the highest cMFG*: the median of g under its weights."""
    ordered = np.sort(agreement)
    return float(ordered[np.searchsorted(np.cumsum(_weights(ordered, bins)), 0.5)])


def _weights(agreement: Array, bins: int) -> Array:
    """Each statement's share of the score. Ties share theirs equally, so order cannot matter."""
    levels, level, counts = np.unique(agreement, return_inverse=True, return_counts=True)
    if len(levels) == 1:
        return np.full(len(agreement), 1 / len(agreement))
    ordered = np.repeat(levels, counts)
    parts = np.array_split(ordered, min(bins, len(ordered)))
    sizes = np.array([len(part) for part in parts])
    starts = np.cumsum(sizes)[:-1]
    edges = np.r_[ordered[0], (ordered[starts - 1] + ordered[starts]) / 2, ordered[-1]]
    by_rank = np.repeat(np.diff(edges) / sizes, sizes) / (ordered[-1] - ordered[0])
    return np.asarray((np.add.reduceat(by_rank, np.cumsum(counts) - counts) / counts)[level])
