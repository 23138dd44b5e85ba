"""The best labellings of one tie: of a text head, and of the heads that rules tie to it."""

import time
from collections import defaultdict
from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from neurometa.core.predictions import Predictions
from neurometa.core.scores.text import Mass
from neurometa.core.text.broken import holds
from neurometa.core.text.cases import MAX_SETTINGS, asked
from neurometa.core.text.evidence import FIRST_WIDTH, Evidence, membership
from neurometa.core.text.ties import Tie
from neurometa.errors import NeurometaError
from neurometa.knowledge.text.conditions import Condition
from neurometa.knowledge.text.frames import TOLERANCE
from neurometa.reasoners.engines.chunk import Solver
from neurometa.support.arrays import Array

# The model's own labels win ties. It is above the error of a string's probability.
_TIE_BREAK = 1e-8
_ROOM = np.log(2)


class Labellings(NamedTuple):
    """Arrays of one shape. `weight` is a log-probability, less the price of the rules broken."""

    weight: Array
    strings: Array
    settings: Array

    def at(self, index: Any) -> "Labellings":
        return Labellings(*(each[index] for each in self))


class Ranking(NamedTuple):
    """Masses are logarithms."""

    best: Labellings
    """(rows, k), in order. Places that nothing fills have the own labels, and weigh −inf."""
    own: Labellings
    """(rows, 1): the model's own labels, which weigh −inf if they break a hard rule."""
    is_complete: Array
    """Whether no search was cut short."""
    rival: Array
    """The most that a labelling with a string that the model did not list can weigh."""
    normaliser: Mass
    valid: Mass

    def put(self, row: int, one: "Ranking") -> None:
        columns = (
            [*r.best, *r.own, r.is_complete, r.rival, *r.normaliser, *r.valid] for r in (self, one)
        )
        for column, new in zip(*columns, strict=True):
            column[row] = new[0]


def ranked(settings: Solver, tie: Tie, predictions: Predictions, k: int) -> Ranking:
    """With k = 0, only the model's own labels are weighed."""
    prices, time_limit = {**tie.prices, **(settings.weights or {})}, settings.time_limit
    evidence = Evidence(tie, predictions, prices, time_limit)
    if settings.engine == "diagram":
        evidence.require_compiled(tie.hard + tie.soft)
    ranking = _ranked(evidence, k)
    texts = [name for name in tie.others if predictions.all_heads[name].is_text]
    # Further text heads are listed, so a row may need longer lists of them.
    for row in np.flatnonzero(~ranking.is_complete).tolist() if texts else ():
        width, took, deadline = FIRST_WIDTH, 0.0, time.monotonic() + time_limit
        while not ranking.is_complete[row] and ((width := 2 * width) + 1) ** len(texts) < (
            MAX_SETTINGS
        ):
            started = time.monotonic()
            if started + took * 2 ** len(texts) > deadline:
                break
            ranking.put(row, _ranked(Evidence(tie, predictions[row], prices, time_limit, width), k))
            took = time.monotonic() - started
    return ranking


def _ranked(evidence: Evidence, k: int) -> Ranking:
    search, cases = _Search(evidence, max(k, 1)), evidence.cases
    # Strings that obey the most are found first, and then few others can compete.
    for subset in reversed(range(len(evidence.subsets))) if k else ():
        search.under(subset)
    best = search.best()
    is_open = cases.has_more & (cases.rival > best.weight[:, -1]) & (k > 0)
    return Ranking(
        best,
        search.own.at(np.flatnonzero(cases.is_own)[:, None]),
        search.is_complete & ~is_open,
        np.maximum(cases.rival, evidence.scores.unlisted),
        evidence.log_normaliser,
        evidence.by_row(evidence.masses[0]),
    )


class _Search:
    """A labelling weighs the most that it does under any set of soft rules that it obeys."""

    def __init__(self, evidence: Evidence, k: int) -> None:
        self._evidence, self._k, cases = evidence, k, evidence.cases
        self._costs = ~membership(len(evidence.prices)) @ evidence.prices
        readings = np.array(evidence.scores.strings, dtype=object)[cases.rows]
        self._log_readings = evidence.log_readings[cases.rows]
        self._obeys = np.zeros((len(evidence.subsets), len(cases.rows)), dtype=bool)
        for (ways, group), (at, subset) in product(
            cases.groups.items(), enumerate(evidence.subsets)
        ):
            condition = asked(ways, evidence.tie.hard + subset)
            self._obeys[at, group] = holds(condition, readings[group].tolist())
        costs = np.where(self._obeys, self._costs[:, None], np.inf).min(axis=0)
        self.own = Labellings(
            self._log_readings + cases.log_prior - costs, readings, cases.settings
        )
        """For each case, its labels with the model's own string."""
        self.is_complete = np.ones(len(evidence.scores.codes), dtype=bool)

        # Each row's k best so far: their cases, their strings, and their weights with ties broken.
        favoured = self.own.weight + _TIE_BREAK * (1 + cases.is_own) / 2
        firsts, order = np.flatnonzero(cases.is_own), np.lexsort((-favoured, cases.rows))
        places = firsts[:, None] + np.arange(k)
        is_held = places < np.append(firsts[1:], len(order))[:, None]
        self._cases = order[np.where(is_held, places, 0)]
        self._weights = np.where(is_held, favoured[self._cases], -np.inf)
        self._strings = readings[self._cases]

    def under(self, subset: int) -> None:
        """Search each case in which a new string that obeys these soft rules could rank."""
        evidence, cases = self._evidence, self._evidence.cases
        known, unknown = evidence.masses[subset]
        offsets = cases.log_prior - self._costs[subset]
        # What the reading leaves of the mass bounds every other string.
        most = np.logaddexp(np.logaddexp(known, unknown), evidence.error(subset))
        taken = np.where(self._obeys[subset], self._log_readings, -np.inf)
        with np.errstate(divide="ignore", invalid="ignore"):
            bounds = offsets + most + np.log(np.maximum(-np.expm1(taken - most), 0) + TOLERANCE)
        promising = np.flatnonzero(bounds > self._weights[cases.rows, -1])
        found: dict[Condition, list[str]] = defaultdict(list)
        asking = cache(partial(asked, rules=evidence.tie.hard + evidence.subsets[subset]))
        for case in promising[np.argsort(-bounds[promising], kind="stable")].tolist():
            row = int(cases.rows[case])
            if bounds[case] <= (floor := self._weights[row, -1]):
                continue
            condition, mass = asking(cases.settings[case].ways), Mass(known[case], unknown[case])
            # Left just under the floor, the reading would look like a near tie, which is slow.
            floor -= offsets[case] + _ROOM * self._obeys[subset, case]
            best = evidence.reader.best(condition, row, self._k, floor, mass)
            self.is_complete[row] &= best.is_proven
            found[condition] += best.strings
            self._add(row, case, best.strings, np.add(best.log_probs, offsets[case]).tolist())
        for condition, strings in found.items():
            if not condition.holds(strings).all():
                raise NeurometaError(
                    f"A repair broke {list(evidence.tie.rules)}: please report it."
                )

    def best(self) -> Labellings:
        is_held, firsts = self._weights > -np.inf, np.flatnonzero(self._evidence.cases.is_own)
        own = self.own.at(np.where(is_held, self._cases, firsts[:, None]))
        strings = np.where(is_held, self._strings, own.strings)
        weight = np.where(is_held & (strings == own.strings), own.weight, self._weights)
        return Labellings(weight, strings, own.settings)

    def _add(self, row: int, case: int, strings: list[str], weights: list[float]) -> None:
        """Rank a case's strings among the row's best. One that is held keeps its greater weight."""
        columns = self._cases[row], self._strings[row], self._weights[row]
        held = zip(*(each.tolist() for each in columns), strict=True)
        merged = {(at, string): weight for at, string, weight in held if weight > -np.inf}
        for string, weight in zip(strings, weights, strict=True):
            if string != self.own.strings[case]:
                merged[case, string] = max(weight, merged.get((case, string), weight))
        for place, key in enumerate(sorted(merged, key=lambda key: -merged[key])[: self._k]):
            for column, value in zip(columns, (*key, merged[key]), strict=True):
                column[place] = value
