"""A test that a stream stays exchangeable, whose false-alarm rate holds however long it runs.

Each value is ranked among all those before it, with ties broken at random. While the values are
exchangeable those ranks are independent and uniform, however few came first (Vovk's conformal test
martingale). A gambler with one unit of wealth puts a little of it, at each row, on the ranks being
too high or too low from that row on. The bets are fair, so the wealth ever reaches 1 / rate with
probability at most that rate (Ville's inequality). What is never staked is left out of the count.
"""

from dataclasses import dataclass

import numpy as np

from neurometa.support.arrays import Array

_QUANTILES = np.unique([*np.linspace(0, 1, 33), 0.002, 0.005, 0.01, 0.99, 0.995, 0.998])
# A bet multiplies the wealth by ε u^(ε − 1), where u is the distance to one end of the ranks. Below
# 1 it wins when that end is crowded, and above 1 when it is deserted.
_POWERS = np.array([0.2, 0.5, 0.8, 1.25, 2.0])
_PATIENCE = 1000


@dataclass(eq=False)
class Ranks:
    """Ranks values among all that came before, in fixed memory, by counting them in bins."""

    edges: Array
    counts: Array

    @classmethod
    def of(cls, typical: Array, earlier: Array) -> "Ranks":
        """`typical` values place the bins. `earlier` ones, from other rows, start the counts."""
        ranks = cls(np.unique(np.quantile(typical, _QUANTILES, method="nearest")), np.empty(0))
        ranks.counts = np.bincount(ranks._bins(earlier), minlength=2 * len(ranks.edges) + 1)
        return ranks

    def __call__(self, values: Array, ties: Array) -> Array:
        """Each value's rank from 0 to 1. `ties` are uniform random numbers."""
        bins, rows = self._bins(values), np.arange(len(values))
        so_far = self.counts + np.cumsum(bins[:, None] == np.arange(len(self.counts)), axis=0)
        self.counts = so_far[-1]
        at_most = np.cumsum(so_far, axis=1)
        return np.asarray((at_most[rows, bins] - ties * so_far[rows, bins]) / at_most[:, -1])

    def _bins(self, values: Array) -> Array:
        # An edge is a bin by itself, so that a common value keeps apart from its neighbours.
        left, right = (np.searchsorted(self.edges, values, side) for side in ("left", "right"))
        return np.asarray(left + right)


@dataclass(eq=False)
class Gambler:
    """Bets on several signals at once. `shares` of the stake go to each, and sum to 1."""

    shares: Array
    rows: int = 0
    log_wealth: Array | None = None
    """(signals, 2, powers), for bets on a rise and then on a fall."""

    def __call__(self, ranks: Array) -> Array:
        """From (rows, signals) ranks, the (rows, signals, 2) log wealth after each row."""
        ends = np.log(np.maximum(np.stack([1 - ranks, ranks], axis=-1), 1e-300))[..., None]
        gains = np.log(_POWERS) + (_POWERS - 1) * np.where(_POWERS < 1, ends, ends[:, :, ::-1])
        growth = np.cumsum(gains, axis=0)
        # (1 + n / patience)^−½ is still in hand after n rows, so a late change costs little more.
        later = 1 + (self.rows + 1 + np.arange(len(ranks))) / _PATIENCE
        stakes = np.outer(later**-1.5 / (2 * _PATIENCE), self.shares / (2 * len(_POWERS)))
        entries = np.log(stakes)[..., None, None] - (growth - gains)
        if self.log_wealth is not None:
            entries[0] = np.logaddexp(entries[0], self.log_wealth)
        wealth = growth + np.logaddexp.accumulate(entries, axis=0)
        self.rows, self.log_wealth = self.rows + len(ranks), wealth[-1]
        return np.asarray(np.logaddexp.reduce(wealth, axis=-1))
