"""Which of the answers so far to believe, and how likely it is to be right."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from neurometa.control.cascade.regression import Curves, fit_logistic, hats, linear, sigmoid
from neurometa.core.outcome import Outcome
from neurometa.support.arrays import Array, Rows, flat

State: TypeAlias = tuple[str, ...]
"""The modes that have run on a row, in alphabetical order."""

_MOST_CLASSES = 32
_CHANCE_KNOTS = 7
_ROUNDING = 1e-6


class Reading(NamedTuple):
    """One mode's answers, boiled down."""

    codes: Array
    odds: Array
    """The log-odds that each answer is right, judged alone."""
    traits: Array
    """Indicators of the class answered, where classes are few, and the ranks of the cues."""

    def take(self, rows: Rows) -> "Reading":
        return Reading(self.codes[rows], self.odds[rows], self.traits[rows])


@dataclass(frozen=True, eq=False)
class Reliability:
    """How often one mode is right, given its signals, its class and the input's features."""

    own: Curves
    cues: Curves
    classes: int
    weights: Array

    @classmethod
    def fit(cls, outcome: Outcome, signals: Array, features: Array, scores: Array) -> "Reliability":
        head, *others = outcome.predictions.heads.values()
        has_few = not others and not head.shape and len(head.classes) <= _MOST_CLASSES
        cues = Curves(Curves.fit(signals[:, 1:]).ranks, knots=3)
        blank = cls(Curves.fit(signals[:, :1]), cues, len(head.classes) * has_few, np.empty(0))
        basis = blank._parts(outcome, signals, features)[2]
        return cls(blank.own, cues, blank.classes, fit_logistic(basis, scores))

    def read(self, outcome: Outcome, signals: Array, features: Array) -> Reading:
        codes, traits, basis = self._parts(outcome, signals, features)
        return Reading(codes, linear(basis, self.weights), traits)

    def _parts(
        self, outcome: Outcome, signals: Array, features: Array
    ) -> tuple[Array, Array, Array]:
        heads = sorted(outcome.predictions.heads)
        codes = np.hstack([flat(outcome.codes[name]) for name in heads], dtype=np.int32)
        traits = np.hstack([codes[:, :1] == np.arange(self.classes), self.cues(signals[:, 1:])])
        # Ranks bend the curve, but only the stated odds tell 99% from 99.99% on few errors.
        stated = np.clip(np.where(signals[:, 0] < 0, 0.5, signals[:, 0]), _ROUNDING, 1 - _ROUNDING)
        odds = np.log(stated) - np.log1p(-stated)
        return codes, traits, np.column_stack([odds, self.own(signals[:, :1]), traits, features])


class Belief(NamedTuple):
    """Where rows stand once some modes have run."""

    best: Array
    """The position, in the state, of the mode to believe."""
    chance: Array
    """The score to expect from stopping here, from 0 to 1."""
    basis: Array
    """What the gain from running another mode is predicted from."""


@dataclass(frozen=True, eq=False)
class Fusion:
    """For each mode of a state, a logistic model of its being right, given all of their answers."""

    state: State
    weights: tuple[Array, ...]

    @classmethod
    def fit(
        cls, state: State, readings: Mapping[str, Reading], scores: Mapping[str, Array]
    ) -> "Fusion":
        own = [readings[name] for name in state]
        rivals = enumerate(state if len(state) > 1 else ())
        return cls(state, tuple(fit_logistic(_support(own, i), scores[name]) for i, name in rivals))

    def __call__(self, readings: Mapping[str, Reading], features: Array) -> Belief:
        if not self.state:
            return Belief(np.full(len(features), -1), np.zeros(len(features)), features)
        own = [readings[name] for name in self.state]
        fused = [linear(_support(own, i), weights) for i, weights in enumerate(self.weights)]
        odds = np.array(fused or [own[0].odds])
        best, chance = odds.argmax(axis=0), sigmoid(odds.max(axis=0))
        believed = np.array([each.codes for each in own])[best, np.arange(len(best))]
        agreement = [(each.codes == believed).all(axis=1) for each in own]
        hints = np.column_stack(
            [*agreement, *(each.odds for each in own), *(each.traits for each in own), features]
        )
        # No hint can promise a gain on a row that is surely right already.
        basis = np.hstack([hats(chance, _CHANCE_KNOTS), hints * (1 - chance)[:, None]])
        return Belief(best, chance, basis)


def _support(readings: list[Reading], candidate: int) -> Array:
    """What speaks for and against one mode's answer."""
    own = readings[candidate]
    columns = [own.odds, own.traits]
    for other in readings[:candidate] + readings[candidate + 1 :]:
        agrees = (other.codes == own.codes).all(axis=1)
        columns += [agrees, agrees * own.odds, agrees * other.odds, ~agrees * other.odds]
        columns.append(other.traits * ~agrees[:, None])
    return np.column_stack(columns)
