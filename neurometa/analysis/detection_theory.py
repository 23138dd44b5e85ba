"""meta-d′: sensitivity of confidence, on the scale of the two-class task's own d′.

It is the d′ that an ideal observer would need to give the confidence ratings seen. The model is
two unit normals at ±meta-d′/2, with the decision boundary where the task's own bias puts it and
ordered confidence boundaries on each side. It is fitted by maximum likelihood.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from neurometa.analysis.confidence import ratings
from neurometa.analysis.shared.inputs import column, flags, numbers
from neurometa.errors import InputError
from neurometa.support.arrays import Array
from neurometa.support.options import require_count
from neurometa.support.results import Result, Undefined

# Beyond this the normals no longer overlap, so the likelihood is flat.
_LARGEST = 10.0


@dataclass(frozen=True)
class MetaD(Result):
    d_prime: float
    meta_d_prime: float
    m_ratio: float
    """meta-d′ / d′. At 1, confidence uses all the evidence that the decision had."""


def meta_d(confidence: Any, right: Any, true: Any, bins: int = 4) -> MetaD:
    """Meta-d′: how well confidence tells right from wrong, in the units of the task's own d′.

    It takes each row's confidence, whether it is right, and its true class, one of two.

    Returns:
        A record with d′, meta-d′ and their ratio.

    Examples:
        >>> evidence = np.random.default_rng(0).normal(1, 1, 500)
        >>> fit = nm.analysis.meta_d(abs(evidence), evidence > 0, true=np.arange(500) % 2)
    """
    require_count("The number of bins", bins)
    stated = numbers(confidence, "the confidence")
    is_right = flags(right, "`right`", len(stated))
    classes, actual = np.unique(column(true, "`true`", len(stated)), return_inverse=True)
    if len(classes) != 2:
        return _undefined(f"meta-d′ takes two classes, and these rows have {len(classes):,}")
    rating = ratings(stated, bins)
    steps = rating.max() + 1
    cell = np.where((actual == 1) == is_right, steps + rating, steps - 1 - rating)
    return meta_d_from_counts(*(np.bincount(cell[actual == c], None, 2 * steps) for c in (0, 1)))


def meta_d_from_counts(first: Any, second: Any) -> MetaD:
    """`meta_d`, from each true class's counts of answers, from surest "first" to surest "second".

    Examples:
        >>> fit = nm.analysis.meta_d_from_counts([100, 50, 20, 5], [4, 25, 55, 90])
    """
    from scipy.special import ndtri

    counts = numbers(first, "the first class's counts")
    counts = np.stack([counts, numbers(second, "the second class's counts", len(counts))])
    steps, is_odd = divmod(counts.shape[1], 2)
    if is_odd or not steps or (counts < 0).any() or np.isinf(counts).any():
        raise InputError("Each class needs an even number of counts, finite and not negative.")
    if not counts.any(axis=1).all():
        return _undefined("one of the two classes has no rows")
    padded = counts + 1 / (2 * steps)
    below = ndtri(np.cumsum(padded, axis=1)[:, :-1] / padded.sum(axis=1, keepdims=True))
    d_prime = float(below[0, steps - 1] - below[1, steps - 1])
    if reason := _obstacle(counts, d_prime):
        return MetaD(d_prime, Undefined(reason), Undefined(reason))
    fitted = _fit(padded, d_prime, below.mean(axis=0))
    return MetaD(d_prime, fitted, fitted if isinstance(fitted, Undefined) else fitted / d_prime)


def _obstacle(counts: Array, d_prime: float) -> str | None:
    said_first, said_second = np.hsplit(counts, 2)
    if not (said_first[1].any() or said_second[0].any()):
        return "every row is right"
    if not (said_first[0].any() or said_second[1].any()):
        return "every row is wrong"
    if np.count_nonzero(said_first.sum(axis=0)[::-1] + said_second.sum(axis=0)) < 2:
        return "confidence does not vary"
    return "the answers are at chance, so d′ is 0" if abs(d_prime) < 1e-9 else None


def _fit(counts: Array, d_prime: float, boundaries: Array) -> float:
    from scipy.optimize import minimize
    from scipy.special import log_ndtr

    steps = counts.shape[1] // 2
    relative_bias = boundaries[steps - 1] / d_prime
    # Each side's counts, from the decision boundary outwards.
    sides = {-1: counts[:, steps - 1 :: -1], 1: counts[:, steps:]}

    def loss(parameters: Array) -> float:
        sensitivity, total = parameters[0], 0.0
        offsets = sensitivity * (np.array([[-0.5], [0.5]]) - relative_bias)
        for (sign, seen), gaps in zip(sides.items(), np.split(parameters[1:], 2), strict=True):
            beyond = log_ndtr(sign * offsets - np.cumsum([0, *np.exp(gaps)]))
            cells = beyond - beyond[:, :1]
            cells[:, :-1] += np.log(np.maximum(-np.expm1(np.diff(beyond)), 1e-300))
            total -= (seen * cells).sum()
        return float(total / counts.sum())

    gaps = np.log(np.diff(boundaries))
    start = [d_prime, *gaps[: steps - 1][::-1], *gaps[steps - 1 :]]
    limits = [(-_LARGEST, _LARGEST), *[(-20, 5)] * len(gaps)]
    best = minimize(loss, start, bounds=limits, options={"ftol": 1e-14, "gtol": 1e-8}).x[0]
    return float(best) if abs(best) < _LARGEST else Undefined("the likelihood has no maximum")


def _undefined(reason: str) -> MetaD:
    return MetaD(*[Undefined(reason)] * 3)
