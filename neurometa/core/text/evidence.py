"""The mass that a tie's rules have under the scores of some rows.

A string weighs its probability times exp(−w) for each soft rule that it breaks. That factor is
exp(−w) + (1 − exp(−w)) × [it obeys the rule], so multiplied out, the total weight is a sum over
the sets of soft rules, each taken as hard. No term is negative, and none needs a new engine.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import combinations

import numpy as np

from neurometa.core.predictions import Predictions
from neurometa.core.scores.text import Mass
from neurometa.core.text.cases import Cases, asked
from neurometa.core.text.ties import Tie, text_scores
from neurometa.errors import LimitError
from neurometa.knowledge.text.conditions import Pattern
from neurometa.knowledge.text.frames import TOLERANCE
from neurometa.support.arrays import Array

MAX_SOFT_RULES = 6
FIRST_WIDTH = 4
"""How many strings of each further text head in a tie are tried at first."""


class Evidence:
    """`prices` are the weights of the soft rules."""

    def __init__(
        self,
        tie: Tie,
        predictions: Predictions,
        prices: Mapping[str, float],
        time_limit: float = np.inf,
        width: int = FIRST_WIDTH,
    ) -> None:
        if len(tie.soft) > MAX_SOFT_RULES:
            raise LimitError(
                f"The text head {tie.text!r} has more than the limit of {MAX_SOFT_RULES} soft "
                "rules. Join some with `and`."
            )
        scores = text_scores(predictions, tie.text)
        self.tie, self.scores, self.reader = tie, scores, scores.reader(time_limit)
        self.prices = np.array([prices[name] for name in tie.soft])
        self.cases = Cases.of_scores(tie, predictions, width, time_limit)
        self._require_spellable()

    @cached_property
    def subsets(self) -> list[tuple[str, ...]]:
        return subsets_of(self.tie.soft)

    @cached_property
    def masses(self) -> list[Mass]:
        """For each subset: by case, the text's mass under it and the hard rules."""
        valid = self.mass_by_case(self.tie.hard)
        enough = valid.known - self.prices.sum()
        return [valid, *(self.mass_by_case(self.tie.hard + s, enough) for s in self.subsets[1:])]

    @cached_property
    def log_readings(self) -> Array:
        """For each row, the log-probability of the model's own string."""
        return self.reader.log_probs(self.scores.strings)

    def error(self, subset: int) -> Array | float:
        """How far short one of `masses` may be, besides its relative error."""
        return self.masses[0].known - self.prices.sum() + np.log(TOLERANCE) if subset else -np.inf

    @cached_property
    def log_normaliser(self) -> Mass:
        """For each row, the total weight of the valid labellings."""
        shares = log_shares(self.prices)[:, None]
        sums = (np.logaddexp.reduce(shares + each) for each in zip(*self.masses, strict=True))
        return self.by_row(Mass(*sums))

    def mass_by_case(self, rules: Sequence[str], enough: Array | None = None) -> Mass:
        known, unknown = np.full((2, len(self.cases.rows)), -np.inf)
        enough = known.copy() if enough is None else enough
        for ways, cases in self.cases.groups.items():
            if ways:
                mass = self.reader.log_mass(
                    asked(ways, rules), self.cases.rows[cases], enough[cases]
                )
                known[cases], unknown[cases] = mass
        return Mass(known, unknown)

    def by_row(self, mass: Mass) -> Mass:
        """From the text's mass in each case, that of all the tie's heads in each row."""
        starts = np.flatnonzero(self.cases.is_own)
        known, unknown = (np.logaddexp.reduceat(m + self.cases.log_prior, starts) for m in mass)
        return Mass(known, np.logaddexp(unknown, self.cases.unlisted))

    def require_compiled(self, rules: Sequence[str]) -> None:
        for ways in self.cases.groups:
            self.reader.require_compiled(rules, asked(ways, rules))

    def _require_spellable(self) -> None:
        """What depends on a row's other values may be out of reach in that row alone."""
        tie = self.tie
        fixed = [rule for rule in tie.hard if not tie.rules[rule]]
        for way in (ways[0] for ways in self.cases.groups if len(ways) == 1):
            for rule, condition in way.conditions:
                if not tie.rules[rule] or isinstance(condition, Pattern):
                    self.reader.require_spellable(tie.knowledge, [rule], condition)
            if len(fixed) > 1:
                self.reader.require_spellable(tie.knowledge, fixed, way.condition(fixed))


def subsets_of(rules: Sequence[str]) -> list[tuple[str, ...]]:
    """From none of them to all."""
    return [each for size in range(len(rules) + 1) for each in combinations(rules, size)]


def membership(count: int) -> Array:
    """(subsets, rules): which of so many rules each of `subsets_of` holds."""
    names = list(map(str, range(count)))
    return np.array(
        [[name in subset for name in names] for subset in subsets_of(names)], dtype=bool
    )


def log_shares(prices: Array) -> Array:
    """The log of each subset's coefficient in the total weight."""
    with np.errstate(divide="ignore"):
        kept = np.log(-np.expm1(-prices))
    return np.asarray(np.where(membership(len(prices)), kept, -prices).sum(axis=1))
