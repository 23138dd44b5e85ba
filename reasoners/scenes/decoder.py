"""What every engine for a link offers, and the engine that walks a trellis."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from neurometa.core.outcome import INFEASIBLE, KEPT
from neurometa.knowledge.scenes.clauses import Pairs
from neurometa.knowledge.scenes.links import Link
from neurometa.support.arrays import Array

Prices: TypeAlias = Mapping[str, float] | None
"""The weight of each soft rule. None sets them all aside."""


class Decoded(NamedTuple):
    """A symbol for each row, and for each scene a status and whether it is proven the best."""

    symbols: Array
    status: Array
    proven: Array

    @classmethod
    def exact(cls, symbols: Array, is_solved: Array) -> "Decoded":
        return cls(symbols, np.where(is_solved, KEPT, INFEASIBLE), is_solved)


class Decoder(ABC):
    """Solves one link on some scenes, from a (rows, symbols) array of log-weights."""

    def __init__(self, link: Link, pairs: Pairs) -> None:
        self.link, self.pairs, self.starts = link, pairs, pairs.starts

    @abstractmethod
    def best(self, weights: Array, prices: Prices) -> Decoded: ...

    def posterior(self, weights: Array, prices: Prices) -> tuple[Array, Array]:
        """Each scene's log total weight, and each symbol's marginal. NaN where not known."""
        return np.full(len(self.starts) - 1, np.nan), np.full(weights.shape, np.nan)

    def log_totals(self, weights: Array, prices: Prices) -> Array:
        return self.posterior(weights, prices)[0]

    def least_shares(self, weights: Array, symbols: Array) -> Array:
        """A lower bound on the marginal of each row's symbol, for where `posterior` has none."""
        return np.zeros(len(symbols))

    def _sole_price(self, prices: Prices) -> float:
        """What it costs to break a link of one clause."""
        [clause] = self.link.clauses
        return np.inf if not clause.is_soft else float(prices[clause.rule]) if prices else 0.0


class ByTrellis(Decoder):
    """Viterbi and forward–backward, in time proportional to rows × transitions."""

    def __init__(self, link: Link, pairs: Pairs) -> None:
        super().__init__(link, pairs)
        self._trellis, contexts = link.trellis(pairs)
        self._rows = contexts, pairs.starts

    def best(self, weights: Array, prices: Prices) -> Decoded:
        return Decoded.exact(*self._trellis.priced(prices).best(weights, *self._rows))

    def posterior(self, weights: Array, prices: Prices) -> tuple[Array, Array]:
        return self._trellis.priced(prices).posterior(weights, *self._rows)

    def log_totals(self, weights: Array, prices: Prices) -> Array:
        return self._trellis.priced(prices).log_totals(weights, *self._rows)
