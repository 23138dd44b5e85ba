"""One set of transitions that serves every row of every scene: a labelling is a path through it."""

from collections.abc import Mapping, Sequence
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from neurometa.support.arrays import Array


class Edges(NamedTuple):
    """In a row with this context, the symbol leads from the source state to the target."""

    context: Array
    source: Array
    symbol: Array
    target: Array


class Moves(NamedTuple):
    """Edges by the state at one end. Those of state `s` in context `c` start at `first[c, s]`."""

    first: Array
    other: Array
    symbol: Array
    log_weight: Array
    weight: Array


class Trellis:
    """Paths start in state 0.

    `breaks` (rules, edges) and `fails` (rules, states) say where each `soft` rule is charged: on
    the way, and at the end.
    """

    def __init__(
        self,
        edges: Edges,
        contexts: int,
        is_final: Array,
        soft: Sequence[str] = (),
        breaks: Array | None = None,
        fails: Array | None = None,
    ) -> None:
        self.edges, self.is_final, self.soft = edges, is_final, soft
        self.contexts, self.states = contexts, len(is_final)
        self._breaks = np.zeros((0, len(edges.source))) if breaks is None else breaks
        self._fails = np.zeros((0, self.states)) if fails is None else fails
        self._by_end = [self._sorted(end) for end in (edges.target, edges.source)]

    def weights(self, prices: Mapping[str, float] | None) -> tuple[Array, Array]:
        """The log-weight of each edge and of ending in each state. No prices make all free."""
        costs = np.array([prices[name] if prices else 0.0 for name in self.soft])
        return -costs @ self._breaks, np.where(self.is_final, -costs @ self._fails, -np.inf)

    def priced(self, prices: Mapping[str, float] | None = None) -> "Passes":
        along, ends = self.weights(prices)
        others = (self.edges.source, self.edges.target)
        into, out_of = (
            Moves(
                first,
                other[order].astype(np.uint32),
                self.edges.symbol[order].astype(np.uint32),
                along[order],
                np.exp(along[order]),
            )
            for (first, order), other in zip(self._by_end, others, strict=True)
        )
        return Passes(into, out_of, ends)

    def _sorted(self, end: Array) -> tuple[Array, Array]:
        keys = self.edges.context * (self.states + 1) + end
        order = np.argsort(keys, kind="stable")
        first = np.searchsorted(keys[order], np.arange(self.contexts * (self.states + 1)))
        return first.reshape(self.contexts, -1).astype(np.uint32), order


class Passes(NamedTuple):
    """Each pass takes (rows, symbols) log-weights, the rows' contexts, and the scenes' starts."""

    into: Moves
    out_of: Moves
    ends: Array

    def best(self, weights: Array, contexts: Array, starts: Array) -> tuple[Array, Array]:
        """Viterbi: each row's symbol in the best path, and whether each scene has a path."""
        symbols, totals = kernels().viterbi(self.into, self.ends, weights, contexts, starts, 0)
        return symbols, totals > -np.inf

    def log_totals(self, weights: Array, contexts: Array, starts: Array) -> Array:
        """The log of the total weight of each scene's paths."""
        totals: Array = kernels().forward_backward(*self, weights, contexts, starts, weights[:0])
        return totals

    def posterior(self, weights: Array, contexts: Array, starts: Array) -> tuple[Array, Array]:
        """`log_totals`, and the marginal of each symbol in each row: NaN where there is no path."""
        marginals = np.full(weights.shape, np.nan)
        return kernels().forward_backward(*self, weights, contexts, starts, marginals), marginals


@cache
def kernels(module: str = "kernels") -> Any:
    """numba is slow to import, so it waits until a pass is run."""
    return import_module(f"neurometa.knowledge.scenes.{module}")
