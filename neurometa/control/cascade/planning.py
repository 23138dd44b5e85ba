"""What to run next on a row, at each price, by backward induction over the sets of modes run.

Going on is worth what a regression predicts of the later decisions' value (in the manner of
Longstaff and Schwartz). That value is the fused answer's expected score, not its actual one, which
has the same mean and far less noise.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from neurometa.control.cascade.fusion import Fusion, Reading, State
from neurometa.control.cascade.regression import LeastSquares
from neurometa.support.arrays import Array, chunks

_PRICES_PER_DECADE = 5
_DECADES = 6
_ZOOMS = 2
_WIDEST_STEP = 1.25
_SHORTLIST_ROWS = 10_000
_LEAST_GAIN = 1e-4


@dataclass(frozen=True, eq=False)
class Step:
    """In one state: the fusion, the modes that may run next, and their predicted gains."""

    fusion: Fusion
    options: tuple[str, ...]
    gains: Array
    """(prices, 1 + basis, options) weights. A gain is net of later costs, but not of its own."""


@dataclass(frozen=True, eq=False)
class Plan:
    """One policy for each price, with its expected score and mean cost on the tuning rows."""

    modes: State
    prices: Array
    steps: Mapping[State, Step]
    expected: Array
    spending: Array

    def level_within(self, budget: float) -> int:
        """The price that promises the most within the budget; failing that, the thriftiest."""
        fits = self.spending <= max(budget, self.spending.min()) * (1 + 1e-6)
        return int(np.argmax(np.where(fits, self.expected, -np.inf)))


@dataclass(eq=False)
class Planner:
    """Plans on tuning rows that every mode has answered. Scores run from 0 to 1."""

    readings: Mapping[str, Reading]
    scores: Mapping[str, Array]
    features: Array
    costs: Mapping[str, float]
    reads: Mapping[str, str | None]
    _fitted: dict[State, tuple[Fusion, Array, LeastSquares]] = field(default_factory=dict)

    def plan(self, most_modes: int, price: float | None, budget: float | None) -> Plan:
        """Policies over a range of prices that holds `price`, or that closes in on `budget`."""
        prices = self._price_range()
        aim = prices if price is None else np.array([price])
        modes = self._shortlist(most_modes, aim, budget)
        plan = self._solve(modes, np.union1d(prices, aim))
        for _ in range(_ZOOMS):
            plan = self._solve(modes, _finer_prices(plan, budget))
        return plan

    def _price_range(self) -> Array:
        """From a price at which cost is no object, to one at which only the cheapest mode runs."""
        costs = np.unique([0.0, *self.costs.values()])
        if len(costs) == 1:
            return np.zeros(1)
        low, high = 1e-3 / costs[-1], 2 / np.diff(costs).min()
        decades = min(np.log10(high / low), _DECADES)
        steps = np.arange(0, decades, 1 / _PRICES_PER_DECADE)
        return np.array([0, *(low * 10**steps), high])

    def _shortlist(self, most: int, prices: Array, budget: float | None) -> State:
        """Add the mode that helps most, while one does. The states double with each."""
        if len(self.costs) <= most:
            return tuple(sorted(self.costs))
        planner = self._sample()
        chosen: State = ()
        merit = -np.inf
        while True:
            wider = {joined(chosen, name, self.reads[name] or name) for name in self.costs}
            merits = {
                modes: _merit(planner._solve(modes, prices), budget)
                for modes in sorted(wider - {chosen})
                if len(modes) <= most
            }
            if not merits or max(merits.values()) < merit + _LEAST_GAIN:
                return chosen
            chosen, merit = max(merits.items(), key=lambda item: item[1])
            planner._fitted = {s: f for s, f in planner._fitted.items() if set(s) <= set(chosen)}

    def _sample(self) -> "Planner":
        rows = np.random.default_rng(0).permutation(len(self.features))[:_SHORTLIST_ROWS]
        return Planner(
            {name: reading.take(rows) for name, reading in self.readings.items()},
            {name: scores[rows] for name, scores in self.scores.items()},
            self.features[rows],
            self.costs,
            self.reads,
        )

    def _solve(self, modes: State, prices: Array) -> Plan:
        options = {state: self._options(state, modes) for state in self._states(modes)}
        parts = [
            self._induct(options, prices[some].astype(np.float32)[:, None])
            for some in chunks(len(prices), len(self.features), cells=1 << 17)
        ]
        steps = {
            state: Step(self._fit(state)[0], names, np.concatenate([p[0][state] for p in parts]))
            for state, names in options.items()
        }
        expected, spending = np.hstack([part[1] for part in parts])
        return Plan(modes, prices, steps, expected, spending)

    def _induct(
        self, options: Mapping[State, tuple[str, ...]], prices: Array
    ) -> tuple[dict[State, Array], Array]:
        """The gains' weights in each state, and the (2, prices) mean score and cost."""
        gains: dict[State, Array] = {}
        # By state, (2, prices, rows): the score that a row ends with, and what it goes on to cost.
        ahead: dict[State, Array] = {}
        for state, names in options.items():
            _, chance, regress = self._fit(state)
            ahead[state] = np.zeros((2, len(prices), len(chance)), np.float32)
            ahead[state][0] = chance
            best = np.full(ahead[state].shape[1:], 0 if state else -np.inf, np.float32)
            weights = []
            for name in names:
                (score, cost), own_cost = ahead[joined(state, name)], self.costs[name]
                fitted, gain = regress(score - prices * cost - chance)
                gain -= prices * own_cost
                is_better = gain > best
                best = np.maximum(best, gain)
                ahead[state][0] += is_better * (score - ahead[state][0])
                ahead[state][1] += is_better * (cost + own_cost - ahead[state][1])
                weights.append(fitted)
            gains[state] = np.stack(weights, axis=-1) if names else np.empty((len(prices), 1, 0))
        return gains, ahead[()].mean(axis=-1, dtype=np.float64)

    def _states(self, modes: State) -> Iterable[State]:
        """Every set of modes that can have run, the largest first."""
        for size in range(len(modes), -1, -1):
            for state in combinations(modes, size):
                if all(self.reads[name] in (None, *state) for name in state):
                    yield state

    def _options(self, state: State, modes: State) -> tuple[str, ...]:
        """The modes that may run next, the cheapest first so that it wins ties."""
        ready = (n for n in modes if n not in state and self.reads[n] in (None, *state))
        return tuple(sorted(ready, key=self.costs.__getitem__))

    def _fit(self, state: State) -> tuple[Fusion, Array, LeastSquares]:
        if state not in self._fitted:
            fusion = Fusion.fit(state, self.readings, self.scores)
            belief = fusion(self.readings, self.features)
            chance = belief.chance.astype(np.float32)
            self._fitted[state] = fusion, chance, LeastSquares(belief.basis)
        return self._fitted[state]


def joined(state: State, *names: str) -> State:
    return tuple(sorted({*state, *names}))


def _finer_prices(plan: Plan, budget: float | None) -> Array:
    """The plan's prices, and more wherever its spending drops steeply or crosses the budget."""
    more, less = plan.spending[:-1], plan.spending[1:]
    is_coarse = (more > _WIDEST_STEP * less) & (more - less > plan.spending.max() / 100)
    if budget is not None:
        is_coarse |= (more > budget) & (budget >= less)
    between = np.linspace(plan.prices[:-1][is_coarse], plan.prices[1:][is_coarse], 6)
    return np.union1d(plan.prices, between)


def _merit(plan: Plan, budget: float | None) -> float:
    """The expected score less the price of its cost, or the score to be had within the budget."""
    if budget is None:
        return float(plan.expected[0] - plan.prices[0] * plan.spending[0])
    if plan.spending.min() > budget * (1 + 1e-6):
        return -1 - float(plan.spending.min())
    order = np.argsort(plan.spending)
    return float(np.interp(budget, plan.spending[order], plan.expected[order]))
