"""What more labels would buy: estimates, which no guarantee rests on."""

import math

import numpy as np

from neurometa.proof.bounds import log_tail
from neurometa.proof.ranking import Ranking
from neurometa.proof.sequence import cuts_for_groups, passed, starting_counts
from neurometa.support.arrays import Array

FACTORS = (2, 5, 10)
_DRAWS = 24


def outlook(tested: Ranking, tuning: Ranking | None, target: float, delta: float) -> Array:
    """The share of rows that would be accepted with each of `FACTORS` times the labels."""
    if np.isnan(tested.rank).all():
        return np.zeros(len(FACTORS))
    if tested.largest_group == 1:
        return _of_new_rows(tested, target, delta)
    cuts, starts = cuts_for_groups(tuning, target)
    bets, shares = [tested.bets(cut) for cut in cuts.tolist()], []
    for factor in FACTORS:
        p_values = np.exp([-max(each.log_wealth(target, factor), 0) for each in bets])
        accepted = tested.counts(cuts[passed(p_values, starts, delta)])[0]
        shares.append(accepted.max(initial=0) / len(tested.rank))
    return np.array(shares)


def fewest_labels(tested: Ranking, labelled: int, target: float, delta: float) -> int | None:
    """A floor: scale up the rows at hand, at their error rates, until some cut would pass."""
    accepted, errors = tested.counts(tested.cuts())
    scale = 1.0 if tested.groups is None else len(np.unique(tested.groups)) / max(labelled, 1)
    for factor in 1.1 ** np.arange(1, 100):
        expected = (accepted * scale * factor).astype(int), np.ceil(errors * scale * factor)
        if log_tail(*expected, target).min() <= math.log(delta):
            return int(round(labelled * factor, 1 - int(math.log10(labelled * factor))) + 0.5)
    return None


def _of_new_rows(tested: Ranking, target: float, delta: float) -> Array:
    """Draw the further rows from what these leave plausible, and run the tests on them all."""
    accepted, errors = tested.counts(tested.cuts()[::-2][::-1])
    seen = np.diff([accepted - errors, errors], prepend=0)
    # A clean run at the top does not show that no error could be there: allow half of one.
    prior = np.zeros(seen.shape)
    clean = max(int((errors == 0).sum()), 1)
    prior[1, :clean] = 0.5 / clean
    rng, shares = np.random.default_rng(0), []
    rates = rng.gamma(seen + prior, size=(_DRAWS, *seen.shape))
    for factor in FACTORS:
        right, wrong = np.cumsum(seen + rng.poisson((factor - 1) * rates), axis=2).swapaxes(0, 1)
        p_values = np.exp(log_tail(right + wrong, wrong, target))
        counts = starting_counts(factor * accepted[-1], target, delta)
        starts = np.searchsorted(factor * accepted, counts)
        widest = [accepted[passed(each, starts, delta)].max(initial=0) for each in p_values]
        shares.append(np.mean(widest) / len(tested.rank))
    return np.array(shares)
