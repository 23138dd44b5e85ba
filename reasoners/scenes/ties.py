"""One link on some scenes, joined to the rules of one row that bind its slots.

Each symbol's weight in a row is its own evidence times what the row's other slots can make of it.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from neurometa.core.outcome import ABSTAINED, INFEASIBLE, KEPT, TIMEOUT
from neurometa.errors import LimitError
from neurometa.knowledge.components import Component
from neurometa.knowledge.scenes.aggregates import Same
from neurometa.knowledge.scenes.automata import TooManyStatesError
from neurometa.knowledge.scenes.clauses import Pairs
from neurometa.knowledge.scenes.links import Link
from neurometa.reasoners.engines.batch import Batch
from neurometa.reasoners.scenes.assignment import ByAssignment
from neurometa.reasoners.scenes.decoder import ByTrellis, Decoded, Decoder, Prices
from neurometa.reasoners.scenes.flows import ByFlows
from neurometa.reasoners.scenes.steady import BySteadiness
from neurometa.support.arrays import Array

MAX_BOUND_SYMBOLS = 4096
"""The rules of one row are solved once for each symbol that they bind."""
# Added to the model's own labels, so that they win ties.
_TIE_BREAK = 1e-10


class Tie(ABC):
    def __init__(self, link: Link, batch: Batch, pairs: Pairs, prices: Prices) -> None:
        self.link, self.batch, self.pairs, self.prices = link, batch, pairs, prices
        self.columns = batch.layout.columns_of(link.slots)

    @abstractmethod
    def best(self, holds: Array | None) -> Decoded:
        """With (rows, slots) codes for symbols. `holds` are log-weights that pin trusted slots."""

    @abstractmethod
    def log_totals(self, only_hard: bool) -> Array:
        """For each scene, the total weight of the labellings of its slots and their neighbours."""

    @abstractmethod
    def belief(self, codes: Array) -> Array:
        """The posterior of each row's codes for the link's slots. NaN where it is not known."""

    def least_belief(self, codes: Array, log_charges: Array) -> Array:
        """A lower bound on `belief`, given what each scene pays for the soft rules it breaks."""
        return self.belief(codes)

    @abstractmethod
    def write_marginals(self, marginals: Array) -> None:
        """Fill in the layout's columns for its slots and their neighbours."""

    def components(self, only_hard: bool) -> list[Component]:
        grounding, near = self.batch.grounding, set(self.link.neighbourhood)
        every = grounding.components(grounding.hard) if only_hard else grounding.repair_components
        return [each for each in every if not near.isdisjoint(each.slots.tolist())]


def tie_of(link: Link, batch: Batch, pairs: Pairs, prices: Prices, time_limit: float) -> Tie:
    if Pooled.suits(link, pairs):
        return Pooled(link, batch, pairs, prices)
    try:
        return Chained(link, batch, pairs, prices, _decoder(link, pairs, time_limit))
    except TooManyStatesError:
        raise too_many_states(link, pairs) from None


def too_many_states(link: Link, pairs: Pairs) -> LimitError:
    return LimitError(
        f"The rules {link.rules} need too many states to be solved together, on a scene of "
        f"{np.diff(pairs.starts).max():,} rows. Lower their counts, list fewer classes, or cut "
        "the scene into shorter ones."
    )


def _decoder(link: Link, pairs: Pairs, time_limit: float) -> Decoder:
    if ByAssignment.suits(link):
        return ByAssignment(link, pairs)
    if BySteadiness.suits(link):
        return BySteadiness(link, pairs)
    try:
        return ByTrellis(link, pairs)
    except TooManyStatesError:
        return ByFlows(link, pairs, time_limit)


class SymbolWeights:
    """The (rows, symbols) log-weights of a link, with each row's other slots taken out."""

    def __init__(self, link: Link, batch: Batch) -> None:
        self.link, self.batch = link, batch
        self.ran_out = np.zeros(len(batch.own), dtype=bool)
        """The rows in which some symbol could not be tried in time."""
        if link.neighbourhood and len(link.symbols) > MAX_BOUND_SYMBOLS:
            raise LimitError(
                f"The rules {link.rules} tie slots across rows that other rules bind within a row, "
                f"and those slots have over {MAX_BOUND_SYMBOLS:,} labellings together."
            )

    def pinned(self, batch: Batch) -> Iterator[tuple[int, Batch]]:
        """The batch with the link's slots held at each symbol, if a rule of one row binds them."""
        for symbol, codes in enumerate(self.link.symbols if self.link.neighbourhood else ()):
            yield symbol, batch.fixing(self.link.slots, codes)

    def at_best(self, holds: Array | None = None) -> Array:
        """With the other slots at their best."""
        batch = self.batch if holds is None else self.batch.weighing(self.batch.weights + holds)
        weights = self.link.evidence(batch.weights)
        for symbol, pinned in self.pinned(batch):
            found = pinned.best()
            is_found = (found.status == KEPT) | (found.status == ABSTAINED)
            weights[:, symbol] += np.where(is_found, found.log_weight, -np.inf)
            self.ran_out |= (found.status == TIMEOUT) | ((found.status == KEPT) & ~found.optimal)
        own = self.link.symbol_of(batch.own[:, self.link.slots])
        weights[np.arange(len(own)), own] += _TIE_BREAK
        return weights

    def summed(self, components: list[Component]) -> Array:
        """With the other slots of the components summed out. NaN where that cannot be done."""
        weights = self.link.evidence(self.batch.weights)
        for symbol, pinned in self.pinned(self.batch):
            weights[:, symbol] += pinned.log_mass(components)
        return weights


class Chained(Tie):
    """The general case: a decoder runs over the symbols' weights."""

    def __init__(
        self, link: Link, batch: Batch, pairs: Pairs, prices: Prices, decoder: Decoder
    ) -> None:
        super().__init__(link, batch, pairs, prices)
        self._decoder, self._weights = decoder, SymbolWeights(link, batch)

    def best(self, holds: Array | None) -> Decoded:
        symbols, status, proven = self._decoder.best(self._weights.at_best(holds), self.prices)
        ran_out = np.logical_or.reduceat(self._weights.ran_out, self.pairs.starts[:-1])
        status = np.where(ran_out & (status == INFEASIBLE), TIMEOUT, status)
        return Decoded(self.link.symbols[symbols], status, proven & ~ran_out)

    def log_totals(self, only_hard: bool) -> Array:
        has_soft = self.batch.grounding.soft or any(each.is_soft for each in self.link.clauses)
        if only_hard and not has_soft:
            return self._posterior[0]
        weights = self._weights.summed(self.components(only_hard))
        weights, is_unknown = self._known(weights)
        totals = self._decoder.log_totals(weights, None if only_hard else self.prices)
        return np.where(is_unknown, np.nan, totals)

    def belief(self, codes: Array) -> Array:
        return np.asarray(self._posterior[1][np.arange(len(codes)), self.link.symbol_of(codes)])

    def least_belief(self, codes: Array, log_charges: Array) -> Array:
        """The decoder's bound, or the scene's whole labelling against all, obedient or not."""
        belief, weights = self.belief(codes), self._summed
        if not np.isnan(belief).any():
            return belief
        chosen = weights[np.arange(len(codes)), self.link.symbol_of(codes)]
        with np.errstate(invalid="ignore"):
            shares = chosen - np.logaddexp.reduce(weights, axis=1)
        whole = np.add.reduceat(shares, self.pairs.starts[:-1]) + log_charges
        alone = self._decoder.least_shares(self._known(weights)[0], self.link.symbol_of(codes))
        return np.where(
            np.isnan(belief), np.maximum(np.exp(whole)[self.pairs.scene], alone), belief
        )

    def write_marginals(self, marginals: Array) -> None:
        shares, layout = self._posterior[1], self.batch.layout
        if self.link.neighbourhood:
            near = layout.columns_of(self.link.neighbourhood)
            marginals[:, near] = 0
            for symbol, pinned in self._weights.pinned(self.batch):
                share = shares[:, [symbol]]
                marginals[:, near] += np.where(share == 0, 0, share * pinned.marginals()[:, near])
        grid = shares.reshape(len(shares), *self.link.sizes)
        for axis, slot in enumerate(self.link.slots, start=1):
            others = tuple(other for other in range(1, grid.ndim) if other != axis)
            columns = slice(*layout.offsets[slot : slot + 2])
            marginals[:, columns] = grid.sum(axis=others) if others else grid

    @cached_property
    def _summed(self) -> Array:
        return self._weights.summed(self.components(only_hard=False))

    @cached_property
    def _posterior(self) -> tuple[Array, Array]:
        weights, is_unknown = self._known(self._summed)
        totals, shares = self._decoder.posterior(weights, self.prices)
        if is_unknown.any():
            totals[is_unknown], shares[is_unknown[self.pairs.scene]] = np.nan, np.nan
        return totals, shares

    def _known(self, weights: Array) -> tuple[Array, Array]:
        """Weights without NaN, and the scenes that had some."""
        if not self.link.neighbourhood:
            return weights, np.zeros(len(self.pairs.starts) - 1, dtype=bool)
        is_nan = np.isnan(weights)
        scenes = np.logical_or.reduceat(is_nan.any(axis=1), self.pairs.starts[:-1])
        return np.where(is_nan, -np.inf, weights), scenes


class Pooled(Tie):
    """`same` alone: a scene is one row with the mean of the log scores, of however many slots."""

    @staticmethod
    def suits(link: Link, pairs: Pairs) -> bool:
        if not all(isinstance(each.condition, Same) and each.slots for each in link.clauses):
            return False
        others = np.setdiff1d(link.neighbourhood, link.slots).astype(np.intp)
        codes = pairs.codes[:, others]
        is_constant = (codes == codes[pairs.starts[pairs.scene]]).all()
        return bool(is_constant and not link.layout.is_scored[others].any())

    def best(self, holds: Array | None) -> Decoded:
        pooled, log_scale = self._pooled if holds is None else self._pool(holds)
        found, layout = pooled.best(), self.batch.layout
        codes = found.assignment[:, self.link.slots]
        for at, slot in enumerate(self.link.slots):
            if slot not in self.link.neighbourhood:
                codes[:, at] = pooled.weights[:, layout.columns_of([slot])].argmax(axis=1)
        status = np.where(found.status == ABSTAINED, KEPT, found.status)
        status[np.isneginf(log_scale)] = INFEASIBLE
        return Decoded(codes[self.pairs.scene], status, found.optimal)

    def log_totals(self, only_hard: bool) -> Array:
        pooled, log_scale = self._pooled
        return np.asarray(log_scale + pooled.log_mass(self.components(only_hard)))

    def belief(self, codes: Array) -> Array:
        (pooled, _), scene = self._pooled, self.pairs.scene
        components, offsets = self.components(False), self.batch.layout.offsets[self.link.slots]
        evidence = pooled.weights[scene[:, None], offsets + codes].sum(axis=1)
        is_valid = self.batch.fixing(self.link.slots, codes).log_mass(components)
        total = np.where(self._is_possible, pooled.log_mass(components), np.nan)
        return np.asarray(np.exp(evidence + is_valid - total[scene]))

    def write_marginals(self, marginals: Array) -> None:
        shares = self._pooled[0].marginals()[:, self.columns]
        shares[~self._is_possible] = np.nan
        marginals[:, self.columns] = shares[self.pairs.scene]

    @cached_property
    def _is_possible(self) -> Array:
        return np.isfinite(self.log_totals(only_hard=False))

    @cached_property
    def _pooled(self) -> tuple[Batch, Array]:
        return self._pool(0)

    def _pool(self, holds: Array | int) -> tuple[Batch, Array]:
        """A row for each scene, normalised, and the log of what it was divided by."""
        first, layout = self.pairs.starts[:-1], self.batch.layout
        sums = np.add.reduceat(self.batch.weights + holds, first)
        weights, log_scale = self.batch.weights[first], np.zeros(len(first))
        for slot in self.link.slots:
            columns = slice(*layout.offsets[slot : slot + 2])
            total = np.logaddexp.reduce(sums[:, columns], axis=1, keepdims=True)
            weights[:, columns] = sums[:, columns] - np.nan_to_num(total, neginf=0)
            log_scale += total[:, 0]
        return self.batch.weighing(weights, first), log_scale
