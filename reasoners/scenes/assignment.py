"""`distinct` over many classes, as an assignment of rows to classes."""

from functools import cache
from itertools import pairwise

import numpy as np

from neurometa.knowledge.scenes.clauses import Pairs
from neurometa.knowledge.scenes.links import Link
from neurometa.knowledge.scenes.trellis import Edges, Passes, Trellis
from neurometa.reasoners.scenes.decoder import Decoded, Decoder, Prices
from neurometa.support.arrays import Array

FEW = 12
"""Marginals take a state for each subset, of the classes or of the rows: one must be this few."""
_MOST_BOUNDED = 512


class ByAssignment(Decoder):
    """The labels are exact at any size. The posterior is a permanent, and so only for few rows."""

    def __init__(self, link: Link, pairs: Pairs) -> None:
        super().__init__(link, pairs)
        [self._clause] = link.clauses
        # Term 0 stands for the symbols that any number of rows may share.
        self._terms = link.terms(self._clause)
        self._members = [np.flatnonzero(self._terms == t) for t in range(self._terms.max() + 1)]

    @staticmethod
    def suits(link: Link) -> bool:
        first, *others = link.clauses
        return not others and first.is_plain_distinct and first.aggregates[0].size > FEW

    def best(self, weights: Array, prices: Prices) -> Decoded:
        from scipy.optimize import linear_sum_assignment

        by_term, price = self._by_term(weights, np.maximum), self._sole_price(prices)
        terms, is_solved = by_term.argmax(axis=1), np.ones(len(self.starts) - 1, dtype=bool)
        for scene, (start, stop) in enumerate(pairwise(self.starts)):
            table = _with_private_columns(by_term[start:stop])
            try:
                rows, columns = linear_sum_assignment(table, maximize=True)
                total = table[rows, columns].sum()
            except ValueError:  # there is no assignment
                total = -np.inf
            unruly = table.max(axis=1).sum() - price
            is_solved[scene] = max(total, unruly) > -np.inf
            if is_solved[scene] and total >= unruly:
                terms[start:stop] = np.where(columns < len(self._members) - 1, columns + 1, 0)
        symbols = np.where(self._terms == terms[:, None], weights, -np.inf).argmax(axis=1)
        return Decoded.exact(symbols, is_solved)

    def posterior(self, weights: Array, prices: Prices) -> tuple[Array, Array]:
        by_term, sizes = self._by_term(weights, np.logaddexp), np.diff(self.starts)
        totals, shares = np.full(len(sizes), np.nan), np.full(by_term.shape, np.nan)
        for scene in np.flatnonzero(sizes <= FEW):
            rows = slice(*self.starts[scene : scene + 2])
            totals[scene], shares[rows] = _posterior(by_term[rows], self._sole_price(prices))
        within = weights - np.nan_to_num(by_term, neginf=0)[:, self._terms]
        return totals, shares[:, self._terms] * np.exp(within)

    def least_shares(self, weights: Array, symbols: Array) -> Array:
        by_term, terms = self._by_term(weights, np.logaddexp), self._terms[symbols]
        least = np.zeros(len(symbols))
        for start, stop in () if self._clause.is_soft else pairwise(self.starts):
            least[start:stop] = _least_shares(by_term[start:stop], terms[start:stop])
        rows = np.arange(len(symbols))
        within = weights[rows, symbols] - np.nan_to_num(by_term[rows, terms], neginf=0)
        return np.asarray(least * np.exp(within))

    def _by_term(self, weights: Array, join: np.ufunc) -> Array:
        columns = [join.reduce(weights[:, each], 1, initial=-np.inf) for each in self._members]
        return np.column_stack(columns)


def _with_private_columns(by_term: Array) -> Array:
    """A column for each listed class, then one for each row's way out of the list."""
    private = np.where(np.eye(len(by_term), dtype=bool), by_term[:, 0], -np.inf)
    return np.hstack([by_term[:, 1:], private])


def _least_shares(by_term: Array, terms: Array) -> Array | float:
    """A lower bound on the marginals of one scene's assignment, or 0.

    In any other assignment, a row that moved is on one chain of rows that each take the next one's
    class. The chain is a cycle, or ends at a free class, and undoing it puts the row back. So the
    odds that the row moved are at most the total weight of such chains, and so of all walks that
    are no longer than the scene, which a few matrix products give.
    """
    rows = np.arange(len(terms))
    own, is_listed = by_term[rows, terms], terms > 0
    is_valid = np.isfinite(own).all() and len(set(terms[is_listed])) == is_listed.sum()
    if not is_valid or len(rows) > _MOST_BOUNDED:
        return 0.0
    with np.errstate(over="ignore", invalid="ignore"):
        odds = np.exp(by_term - own[:, None])
        odds[rows, terms] = 0
        steps, walks = odds[:, terms] * is_listed, np.eye(len(rows))
        odds[:, terms[is_listed]] = 0
        for _ in range(len(rows).bit_length()):
            walks, steps = walks + walks @ steps, steps @ steps
        least: Array = np.nan_to_num(
            1 / (walks.diagonal() + walks.sum(axis=0) * (walks @ odds.sum(axis=1)))
        )
    return least


def _posterior(by_term: Array, price: float) -> tuple[float, Array]:
    """One scene's log total weight and marginals, by a pass over the classes."""
    rows, listed = len(by_term), by_term.shape[1] - 1
    steps = np.column_stack([_with_private_columns(by_term).T, np.zeros(listed + rows)])
    [total], taken = _subsets(rows).posterior(
        np.ascontiguousarray(steps), np.zeros(len(steps), np.intp), np.array([0, len(steps)])
    )
    shares = np.column_stack([taken[listed:, :rows].diagonal(), taken[:listed, :rows].T])
    each = np.logaddexp.reduce(by_term, axis=1)
    if price == np.inf or np.isneginf(each).any():
        return total, shares
    # Under a soft rule all labellings weigh exp(−price), and the obedient ones the rest as well.
    with np.errstate(divide="ignore"):
        parts = np.array([each.sum() - price, total + np.log1p(-np.exp(-price))])
    total = np.logaddexp(*parts)
    free, bound = np.exp(parts - total)
    return total, free * np.exp(by_term - each[:, None]) + bound * np.nan_to_num(shares)


@cache
def _subsets(rows: int) -> Passes:
    """A step gives its class to a row that has none yet, or, as the last symbol, to no row."""
    bits = np.r_[1 << np.arange(rows), 0]
    served, symbol = np.nonzero(np.arange(1 << rows)[:, None] & bits == 0)
    edges = Edges(np.zeros_like(served), served, symbol, served | bits[symbol])
    return Trellis(edges, 1, np.arange(1 << rows) == (1 << rows) - 1).priced()
