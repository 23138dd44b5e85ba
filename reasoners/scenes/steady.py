"""`head == previous(head)` alone, over too many classes to list each pair of them."""

from itertools import pairwise

import numpy as np

from neurometa.knowledge.scenes.links import Link
from neurometa.knowledge.scenes.trellis import kernels
from neurometa.reasoners.scenes.decoder import Decoded, Decoder, Prices
from neurometa.support.arrays import Array

FEW = 24
"""Up to this many classes, the trellis is as quick."""


class BySteadiness(Decoder):
    """A row either keeps the class before it, or pays one price whichever class that was."""

    @staticmethod
    def suits(link: Link) -> bool:
        first, *others = link.clauses
        return not others and first.is_steady and len(link.slots) == 1 and link.sizes[0] > FEW

    def best(self, weights: Array, prices: Prices) -> Decoded:
        symbols, best_path = np.zeros(len(weights), np.intp), kernels("steady_kernels").best_path
        price = self._sole_price(prices)
        is_solved = [best_path(weights[a:b], price, symbols[a:b]) for a, b in pairwise(self.starts)]
        return Decoded.exact(symbols, np.array(is_solved))

    def log_totals(self, weights: Array, prices: Prices) -> Array:
        return self._arriving(weights, self.starts, prices)[0]

    def posterior(self, weights: Array, prices: Prices) -> tuple[Array, Array]:
        from scipy.special import softmax

        totals, ahead = self._arriving(weights, self.starts, prices)
        behind = self._arriving(weights[::-1].copy(), len(weights) - self.starts[::-1], prices)[1]
        logs = weights + ahead + behind[::-1]
        logs[np.isneginf(totals)[self.pairs.scene]] = np.nan
        return totals, softmax(logs, axis=1)

    def _arriving(self, weights: Array, starts: Array, prices: Prices) -> tuple[Array, Array]:
        masses, arriving = np.zeros_like(weights), kernels("steady_kernels").arriving
        price = self._sole_price(prices)
        totals = [arriving(weights[a:b], price, masses[a:b]) for a, b in pairwise(starts)]
        return np.array(totals), masses
