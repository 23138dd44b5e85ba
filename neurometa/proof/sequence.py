"""The widest cut that is precise enough, by a fixed sequence of tests with several starts.

Cuts are tested from the narrowest to the widest. Each start adds an even share of delta to the
level of the tests after it, and a failed test sets the level to 0. docs/guarantee.md shows why the
chance that any imprecise cut passes is at most delta, also where the tested rows place the cuts.
"""

import math

import numpy as np

from neurometa.proof.bounds import log_tail
from neurometa.proof.ranking import Ranking
from neurometa.support.arrays import Array

# A start among the least confident rows would seldom pass, so it gets no share.
_LAST_START = 0.8
# For groups. Log-odds of confidence above those of the target, and shares of the tuning rows.
_FIXED_STARTS = np.array([9.0, 5.0, 2.5, 0.0])
_TUNED_STARTS = np.array([0.25, 0.5, 0.75])
_FIXED_CUTS = np.concatenate([np.arange(37, 12, -1.0), np.arange(12, -6, -0.125)])


def widest_cut(
    tested: Ranking, tuning: Ranking | None, target: float, delta: float, seed: int
) -> float | None:
    """None if no cut passes. `tuning` may be other rows, ranked alike, that lay out the cuts."""
    if tested.largest_group == 1:
        return _among_rows(tested, target, delta, seed)
    cuts, starts = cuts_for_groups(tuning, target)
    p_values = np.array([tested.p_value(cut, target) for cut in cuts.tolist()])
    certified = cuts[passed(p_values, starts, delta)]
    return float(certified[-1]) if len(certified) else None


def passed(p_values: Array, starts: Array, delta: float) -> Array:
    """Which tests pass. The test at a start must also pass at the old level, to carry that on."""
    result, level = np.zeros(len(p_values), bool), 0.0
    for start, last in zip(starts, [*starts[1:], len(p_values) - 1], strict=True):
        level += delta / len(starts)
        run = np.logical_and.accumulate(p_values[start : last + 1] <= level)
        result[start : last + 1] |= run
        level *= run[-1]
    return result


def starting_counts(rows: int, target: float, delta: float) -> Array:
    """The fewest accepted rows at which a start's share allows 0, 1, 3, 7, … errors."""
    from scipy.special import bdtrin

    def counts(starts: int) -> Array:
        return np.asarray(np.ceil(bdtrin(2 ** np.arange(starts) - 1, delta / starts, 1 - target)))

    starts = 1
    while counts(starts + 1)[-1] <= _LAST_START * rows:
        starts += 1
    return np.minimum(counts(starts), rows).astype(int)


def cuts_for_groups(tuning: Ranking | None, target: float) -> tuple[Array, Array]:
    """Cuts that owe nothing to the tested rows, and the positions of the starts among them."""
    from scipy.special import expit, logit

    if tuning is None:
        cuts = np.append(np.unique(expit(_FIXED_CUTS))[::-1], -np.inf)
        starts = np.searchsorted(-cuts, -expit(logit(target) + _FIXED_STARTS))
    else:
        cuts = tuning.cuts()
        surest = len(cuts) - 1 - np.argmin(log_tail(*tuning.counts(cuts), target)[::-1])
        starts = np.append((_TUNED_STARTS * len(cuts)).astype(int), surest)
    return cuts, np.unique(np.append(starts, len(cuts) - 1))


def _among_rows(tested: Ranking, target: float, delta: float, seed: int) -> float | None:
    """Test the k most confident rows for every k, with ties in a random order."""
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(~np.isnan(tested.rank)))
    rows = rows[np.argsort(-tested.rank[rows], kind="stable")]
    rank, is_wrong = tested.rank[rows], ~tested.right[rows]
    errors, starts = np.append(0, np.cumsum(is_wrong)), starting_counts(len(rows), target, delta)
    # A right row only lowers the p-value, so a run of passes can only end at a wrong one.
    p_values, decisive = np.zeros(len(errors)), np.append(np.flatnonzero(is_wrong) + 1, starts)
    p_values[decisive] = np.exp(log_tail(decisive, errors[decisive], target))
    is_certified = passed(p_values, starts, delta)
    if is_certified[-1]:
        return -math.inf
    # A start vouches for one point, not for the gap above it; and no cut can part tied rows.
    is_certified[starts] = False
    is_certified[1:-1] &= rank[:-1] > rank[1:]
    if not is_certified.any():
        return None
    accepted = np.flatnonzero(is_certified)[-1]
    return _between(float(rank[accepted]), float(rank[accepted - 1]))


def _between(refused: float, accepted: float) -> float:
    """A number with few digits, above the one and at most the other."""
    middle = refused / 2 + accepted / 2
    rounded = (float(f"{middle:.{digits}g}") for digits in range(1, 18))
    return next((cut for cut in rounded if refused < cut < accepted), accepted)
