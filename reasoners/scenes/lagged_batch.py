"""Some scenes under all the rules, with each row answered from only so many rows after it."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from neurometa.core.outcome import INFEASIBLE, KEPT
from neurometa.core.predictions import Predictions
from neurometa.errors import InputError, LimitError, RuleError
from neurometa.knowledge.scenes.automata import TooManyStatesError, require_small
from neurometa.knowledge.scenes.clauses import Pairs
from neurometa.knowledge.scenes.lag import Bookmark, Walk, lagged_link
from neurometa.knowledge.scenes.links import MAX_CELLS, Link
from neurometa.reasoners.engines.chunk import Solver
from neurometa.reasoners.scenes.decoder import Decoded, Decoder, Prices
from neurometa.reasoners.scenes.scene_batch import Rows, SceneBatch
from neurometa.reasoners.scenes.ties import Chained, Tie
from neurometa.support.arrays import Array


class Resumption(NamedTuple):
    """Where a scene stands after a row that has been answered: its labels, and each link's mark."""

    assignment: Array
    bookmarks: Sequence[Bookmark]


class ByLag(Decoder):
    """A scene with a bookmark goes on from it, at its second row. A symbol of −1 is no answer."""

    def __init__(
        self, link: Link, pairs: Pairs, lag: int, marks: Sequence[Bookmark | None]
    ) -> None:
        super().__init__(link, pairs)
        self._lagged, self._lag, self._marks = lagged_link(link), lag, marks
        require_small(self._lagged.trellis.states * np.diff(pairs.starts).max(), MAX_CELLS)
        self._last: tuple[Array, list[Walk]] | None = None

    def best(self, weights: Array, prices: Prices) -> Decoded:
        symbols = self._by_row([each.symbols for each in self.walks(weights, prices)], -1)
        return Decoded(symbols, np.full(len(self._marks), KEPT), np.zeros(len(self._marks), bool))

    def posterior(self, weights: Array, prices: Prices) -> tuple[Array, Array]:
        marginals = self._by_row([each.marginals for each in self.walks(weights, prices)], np.nan)
        return np.full(len(self._marks), np.nan), marginals

    def walks(self, weights: Array, prices: Prices) -> list[Walk]:
        """One for each scene. The labels and the posterior mostly come from the same weights."""
        if self._last is None or self._last[0] is not weights:
            lagged, walks = self._lagged, []
            passes, contexts = lagged.trellis.priced(prices), lagged.contexts(self.pairs)
            for (start, stop), mark in zip(pairwise(self.starts), self._marks, strict=True):
                rows = slice(start + (mark is not None), stop)
                mark = mark or lagged.start
                walks.append(lagged.walk(passes, weights[rows], contexts[:, rows], self._lag, mark))
            self._last = weights, walks
        return self._last[1]

    def _by_row(self, parts: list[Array], blank: float) -> Array:
        values = np.full((self.starts[-1], *parts[0].shape[1:]), blank)
        for stop, part in zip(self.starts[1:], parts, strict=True):
            values[stop - len(part) : stop] = part
        return values


class Lagging(Chained):
    _decoder: ByLag

    @cached_property
    def symbols(self) -> Array:
        """Each row's symbol, or −1 where none can follow those before it."""
        return self._decoder.best(self._evidence, self.prices).symbols

    def bookmark(self, scene: int, row: int) -> Bookmark:
        """Before a row, counted among those of the scene that are new."""
        return self._decoder.walks(self._evidence, self.prices)[scene].before(row)

    def least_belief(self, codes: Array, log_charges: Array) -> Array:
        return self.belief(codes)

    @cached_property
    def _evidence(self) -> Array:
        return self._summed if self._is_exact else self._weights.at_best()

    @cached_property
    def _is_exact(self) -> bool:
        return not np.isnan(self._summed).any()

    @cached_property
    def _posterior(self) -> tuple[Array, Array]:
        totals, shares = self._decoder.posterior(self._evidence, self.prices)
        return totals, shares if self._is_exact else shares * np.nan


class LaggedBatch(SceneBatch):
    """A row with no answer fails alone, since the rows before it may already have gone out.

    The first row of a scene with a resumption has been answered, and is only there to be read.
    """

    def __init__(
        self,
        predictions: Predictions,
        starts: Array,
        solver: Solver,
        lag: int,
        resumptions: Sequence[Resumption | None] = (),
    ) -> None:
        super().__init__(predictions, starts, solver)
        self._lag, self._resumptions = lag, resumptions or [None] * (len(starts) - 1)
        for clause in (each for each in self.rules.clauses(self.rules.flags) if each.aggregates):
            raise RuleError(
                f"Rule {clause.rule!r} flags rows by their whole scene, which a lag does not "
                "wait for. Make it hard or soft."
            )

    @cached_property
    def ties(self) -> list[Tie]:
        return list(self._lagging)

    def repair(self, suspect: Mapping[str, Array] | None = None) -> Rows:
        if suspect is not None:
            raise InputError("With a lag, every slot may change: leave out `suspect` and `slots`.")
        pinned = self.fixed(self._chosen)
        answers = pinned.best()
        is_found = np.all([answers.status == KEPT, *(t.symbols >= 0 for t in self._lagging)], 0)
        rows = self._rows(pinned, answers, self._paired(self._chosen), is_found)
        is_stuck = (answers.status == KEPT) & ~is_found
        status = np.where(is_stuck, INFEASIBLE, self.screened(answers))
        is_found = status == KEPT
        return Rows(
            np.where(is_found[:, None], rows.assignment, self.batch.own),
            status,
            np.zeros_like(is_found),
            np.where(is_found, rows.confidence, np.nan),
            np.where(is_found, rows.least_confidence, np.nan),
            rows.log_valid_mass,
        )

    def log_totals(self, only_hard: bool) -> Array:
        return np.full(len(self._resumptions), np.nan)

    def resumption(self, scene: int, answered: int) -> Resumption:
        """After so many more of the scene's rows."""
        row = self.pairs.starts[scene] + answered - (self._resumptions[scene] is None)
        return Resumption(self._chosen[row], [t.bookmark(scene, answered) for t in self._lagging])

    @cached_property
    def _chosen(self) -> Array:
        chosen = self.batch.own.copy()
        for tie in self._lagging:
            is_found = tie.symbols >= 0
            chosen[np.argwhere(is_found), tie.link.slots] = tie.link.symbols[tie.symbols[is_found]]
        for first, resumption in zip(self.pairs.starts[:-1], self._resumptions, strict=True):
            if resumption:
                chosen[first] = resumption.assignment
        return chosen

    @cached_property
    def _lagging(self) -> list[Lagging]:
        ties = []
        for at, link in enumerate(self.grounding.links):
            marks = [each and each.bookmarks[at] for each in self._resumptions]
            try:
                decoder = ByLag(link, self.pairs, self._lag, marks)
            except TooManyStatesError:
                raise LimitError(
                    f"The rules {link.rules} need too many states to be solved with a lag. "
                    "Bound their counts, or list fewer classes."
                ) from None
            ties.append(Lagging(link, self.batch, self.pairs, self.prices, decoder))
        return ties
