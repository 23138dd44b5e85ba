"""The best labellings of one tie: of a text head, and of the heads that rules tie to it."""

import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from neurometa.core.predictions import Predictions
from neurometa.core.scores.text import Mass
from neurometa.core.text.broken import holds
from neurometa.core.text.cases import MAX_SETTINGS, Label, Way, asked
from neurometa.core.text.evidence import FIRST_WIDTH, Evidence, membership
from neurometa.core.text.ties import Tie
from neurometa.errors import NeurometaError
from neurometa.reasoners.engines.chunk import Solver
from neurometa.support.arrays import Array

# The model's own labels win ties. It is above the error of a mass.
_TIE_BREAK = 1e-8


class Labelling(NamedTuple):
    """`log_weight` is its log-probability, less the price of the soft rules that it breaks."""

    log_weight: float
    string: str
    others: tuple[Label, ...]
    ways: tuple[Way, ...]


@dataclass
class Ranking:
    """For each row, its best labellings in order. Masses are logarithms."""

    best: list[list[Labelling]]
    own: list[Labelling]
    """The model's own labels, which weigh −inf if they break a hard rule."""
    is_complete: Array
    """Whether no search was cut short."""
    rival: Array
    """The most that a labelling with a string that the model did not list can weigh."""
    normaliser: Mass
    valid: Mass

    def put(self, row: int, one: "Ranking") -> None:
        self.best[row], self.own[row] = one.best[0], one.own[0]
        columns = [[r.is_complete, r.rival, *r.normaliser, *r.valid] for r in (self, one)]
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
    search = _Search(evidence, k)
    if k:
        # Strings that obey the most are found first, and then few others can compete.
        for subset in reversed(range(len(evidence.subsets))):
            search.under(subset)
    cases, best = evidence.cases, search.best()
    least = np.array([row[-1].log_weight if len(row) == k > 0 else -np.inf for row in best])
    is_open = cases.has_more & (cases.rival > least) & (k > 0)
    return Ranking(
        best,
        [search.own[case] for case in np.flatnonzero(cases.is_own).tolist()],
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
        self._readings = np.array(evidence.scores.strings, dtype=object)[cases.rows]
        self._log_readings = evidence.log_readings[cases.rows]
        self._ways: list[tuple[Way, ...]] = [()] * len(cases.rows)
        self._obeys = np.zeros((len(evidence.subsets), len(cases.rows)), dtype=bool)
        for ways, group in cases.groups.items():
            for case in group.tolist():
                self._ways[case] = ways
            for at, subset in enumerate(evidence.subsets):
                condition = asked(ways, evidence.tie.hard + subset)
                self._obeys[at, group] = holds(condition, self._readings[group].tolist())
        costs = np.where(self._obeys, self._costs[:, None], np.inf).min(axis=0)
        weights = self._log_readings + cases.log_prior - costs
        self.own = [
            *map(Labelling, weights.tolist(), self._readings.tolist(), cases.labels, self._ways)
        ]
        """For each case, its labels with the model's own string."""
        self.is_complete = np.ones(len(evidence.scores.codes), dtype=bool)
        self._found: list[dict[tuple[int, str], float]] = [{} for _ in self.is_complete]
        self._floors = np.full(len(self._found), -np.inf)
        for case in np.flatnonzero(weights > -np.inf).tolist() if k else ():
            favour = _TIE_BREAK * (1 + cases.is_own[case]) / 2
            self._add(case, self.own[case].string, self.own[case].log_weight + favour)

    def under(self, subset: int) -> None:
        """Search each case in which a new string that obeys these soft rules could rank."""
        evidence, cases = self._evidence, self._evidence.cases
        known, unknown = evidence.masses[subset]
        offsets = cases.log_prior - self._costs[subset]
        # What the reading leaves of the mass bounds every other string.
        most = np.logaddexp(np.logaddexp(known, unknown), evidence.error(subset))
        taken = np.where(self._obeys[subset], self._log_readings, -np.inf)
        with np.errstate(divide="ignore", invalid="ignore"):
            bounds = offsets + most + np.log(np.maximum(-np.expm1(taken - most), 0) + _TIE_BREAK)
        promising = np.flatnonzero(bounds > self._floors[cases.rows])
        for case in promising[np.argsort(-bounds[promising], kind="stable")].tolist():
            row = int(cases.rows[case])
            if bounds[case] <= self._floors[row]:
                continue
            condition = asked(self._ways[case], evidence.tie.hard + evidence.subsets[subset])
            floor, mass = self._floors[row] - offsets[case], Mass(known[case], unknown[case])
            best = evidence.reader.best(condition, row, self._k, floor, mass)
            if best.strings and not condition.holds(best.strings).all():
                raise NeurometaError(f"A repair broke {list(evidence.tie.rules)}: {best.strings}.")
            self.is_complete[row] &= best.is_proven
            for string, log_prob in zip(best.strings, best.log_probs, strict=True):
                if string != self._readings[case]:
                    self._add(case, string, log_prob + offsets[case])

    def best(self) -> list[list[Labelling]]:
        def labelling(case: int, string: str, log_weight: float) -> Labelling:
            own = self.own[case]
            return own if string == own.string else Labelling(log_weight, string, *own[2:])

        return [
            [labelling(*key, row[key]) for key in sorted(row, key=row.__getitem__, reverse=True)]
            for row in self._found
        ]

    def _add(self, case: int, string: str, log_weight: float) -> None:
        row = self._evidence.cases.rows[case]
        found = self._found[row]
        found[case, string] = max(found.get((case, string), -np.inf), log_weight)
        if len(found) > self._k:
            del found[min(reversed(found), key=found.__getitem__)]
        if len(found) == self._k:
            self._floors[row] = min(found.values())
