"""Fixed-lag decoding of one link: each row's symbol is settled a fixed number of rows later."""

import math
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from neurometa.errors import RuleError
from neurometa.knowledge.scenes.aggregates import MOST_ROWS, Same
from neurometa.knowledge.scenes.automata import require_small
from neurometa.knowledge.scenes.clauses import Pairs
from neurometa.knowledge.scenes.links import Link
from neurometa.knowledge.scenes.trellis import Edges, Passes, kernels
from neurometa.support.arrays import Array

# The rows that it costs to rule out for good the symbol that is true at the end of the lag. So a
# step that cannot be taken back needs odds of about this to one.
_FOR_EVER = 20
_LONGEST_WAIT = 100
_MOST_CONTEXTS = 1 << 16


class Bookmark(NamedTuple):
    """All that later rows need to know of a scene's rows so far."""

    masses: Array
    state: int
    """Where the symbols that were given have led."""
    has_begun: bool


class Walk(NamedTuple):
    """Some rows of a scene. `masses` and `states` are those before each row, and after the last."""

    symbols: Array
    """−1 for a row that is passed over."""
    marginals: Array
    masses: Array
    states: Array
    has_begun: Array

    def before(self, row: int) -> Bookmark:
        return Bookmark(self.masses[row].copy(), int(self.states[row]), bool(self.has_begun[row]))


class LaggedLink:
    """A link's trellis for every context that may come, so that its states keep their numbers."""

    def __init__(self, link: Link) -> None:
        for clause in link.clauses:
            if any(isinstance(each, Same) for each in clause.aggregates):
                raise RuleError(
                    f"Rule {clause.rule!r} uses `same`, which needs the whole scene. "
                    "With a lag, use `head == previous(head)`."
                )
        self._given, layout = link.given, link.layout
        # Each given value is a class, or missing.
        self._sizes = [2, *(int(layout.sizes[c % len(layout.owners)]) + 1 for c in link.given)]
        require_small(math.prod(self._sizes), _MOST_CONTEXTS)
        contexts = product(range(2), *(range(-1, size - 1) for size in self._sizes[1:]))
        self.trellis, self._merged = link.compiled(link.clauses, tuple(contexts), MOST_ROWS)
        if not self.trellis.is_final.all():
            hard = [name for name in link.rules if name not in self.trellis.soft]
            raise RuleError(
                f"With a lag, a scene may end at any row, and the rules {hard} could then be left "
                "unmet. Give a rule that asks for rows to come a weight."
            )
        following = np.isin(self.trellis.edges.context, np.split(self._merged, 2)[0])
        edges = Edges(*(each[following] for each in self.trellis.edges))
        waits = _waits(edges, self.trellis.states, len(link.symbols))
        self._costs = np.maximum(waits, 1), _FOR_EVER * (waits == 0)
        self.start = Bookmark(np.where(np.arange(self.trellis.states), -np.inf, 1.0), 0, False)

    def contexts(self, pairs: Pairs) -> Array:
        """Each row's context if it follows another, and if it opens its scene."""
        given = np.maximum(pairs.codes[:, self._given], -1).T + 1
        places = [np.full(len(pairs.codes), is_first) for is_first in (0, 1)]
        return np.array(
            [self._merged[np.ravel_multi_index((p, *given), self._sizes)] for p in places]
        )

    def walk(self, passes: Passes, logs: Array, contexts: Array, lag: int, mark: Bookmark) -> Walk:
        """The last `lag` rows are answered as if the scene ended with them."""
        rows, within = len(logs), contexts[0].copy()
        masses = np.tile(mark.masses, (rows + 1, 1))
        openings = contexts[int(not mark.has_begun)].copy()
        has_path = kernels("lag_kernels").filtered(passes.into, logs, openings, within, masses)
        kept, done = np.flatnonzero(has_path), np.r_[0, np.cumsum(has_path)]
        logs, within, stops = logs[kept], within[kept], np.searchsorted(kept, kept + lag, "right")
        states, shares = np.full(len(kept) + 1, mark.state), np.empty_like(logs)
        chosen = kernels("lag_kernels").lagged(
            *passes, *self._costs, logs, within, stops, masses[kept], states, shares
        )
        last = done[max(rows - lag, 0)]
        ending, [total] = kernels().viterbi(
            *(passes.into, passes.ends, logs[last:], within[last:]),
            *(np.array([0, len(kept) - last]), int(states[last])),
        )
        if total > -np.inf:
            chosen[last:] = ending
        symbols, marginals = np.full(rows, -1), np.full((rows, logs.shape[1]), np.nan)
        symbols[kept], marginals[kept] = chosen, shares
        return Walk(symbols, marginals, masses, states[done], mark.has_begun | (done > 0))


@lru_cache(maxsize=32)
def lagged_link(link: Link) -> LaggedLink:
    """Raises TooManyStatesError, quickly, if it is over a limit."""
    return LaggedLink(link)


def _waits(edges: Edges, states: int, symbols: int) -> Array:
    """From each state, the fewest rows up to and including one with each symbol. 0 is never."""
    from scipy.sparse import csr_array

    moves = csr_array((np.ones(len(edges.source)), (edges.source, edges.target)), (states, states))
    waits = np.zeros((states, symbols), dtype=int)
    waits[edges.source, edges.symbol] = 1
    for rows in range(1, _LONGEST_WAIT):
        is_open = waits == 0
        if not is_open.any() or not (waits == rows).any():
            break
        waits[is_open & (moves @ (waits == rows) > 0)] = rows + 1
    return waits
