"""Controller: runs, on each row, only the modes whose predicted gain is worth their cost."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np

from neurometa.control.cascade.answers import Recording, Trial
from neurometa.control.cascade.baselines import Baselines, measure
from neurometa.control.cascade.frontier import Frontier
from neurometa.control.cascade.fusion import Reliability
from neurometa.control.cascade.planning import Plan, Planner
from neurometa.control.cascade.regression import Curves
from neurometa.control.cascade.router import Routed, Router
from neurometa.control.cascade.stream import Stream
from neurometa.control.cascade.timing import mode_seconds, overhead_seconds
from neurometa.control.shared.modes import Mode, checked_modes, require_amount, take
from neurometa.errors import InputError, NeurometaWarning, NotFittedError, require_probability
from neurometa.proof.metrics import RowMetric, parse_metric
from neurometa.proof.splits import split

_MOST_MODES = range(1, 9)


@dataclass(frozen=True, eq=False)
class _Fit:
    router: Router
    level: int
    baselines: Baselines
    report: Frontier


@dataclass(eq=False)
class Controller:
    """Picks each row's first mode, then runs others for as long as they are predicted to pay.

    Args:
        modes: The modes on offer, by name.
        price: How much of the metric one unit of cost is worth. Give this or `budget`.
        budget: The most that a row may cost on average, overhead included.
        features: A cheap function from inputs to (rows, features) numbers. With it, rows can be
            routed before any model has run.
        overhead: The controller's own cost for a row. It is measured if any mode's cost is.
        metric: "exact", "accuracy", either with ":HEAD", or `Costs`.
        most_modes: The most modes to use, chosen on the tuning rows. Each doubles the time to fit.
        batch_size: The rows in a typical call, for measuring seconds.
        delta: The chance, at most, of reporting that it pays when it does not.
        require_proof: If it is not shown to pay, give every row to the best fixed mode.
        held_out: The share of the labelled rows, or of their groups, kept for the report.
        seed: Decides which those are.
    """

    modes: Mapping[str, Mode]
    _: KW_ONLY
    price: float | None = None
    budget: float | None = None
    features: Callable[[Any], Any] | None = None
    overhead: float | None = None
    metric: str | RowMetric = "exact"
    most_modes: int = 5
    batch_size: int = 256
    delta: float = 0.05
    require_proof: bool = True
    held_out: float = 0.5
    seed: int = 0
    fit_: _Fit | None = field(default=None, init=False, repr=False)

    def fit(self, inputs: Any, labels: Any) -> "Controller":
        """Run every mode on every row, plan on one part of them, and report on the other."""
        modes, metric = self._checked()
        recording = Recording.of(modes, self.features, inputs, labels)
        tuning, testing = split(len(inputs), recording.groups, self.held_out, self.seed)
        tuning = tuning[recording[tuning].is_scored(metric)]
        trial = recording[tuning].trial(modes, metric, self.seed)
        modes = recording[tuning].fitted(modes)

        batch = tuning[: self.batch_size]
        read = recording[batch].predictions
        costs = {
            name: mode_seconds(mode, inputs, batch, read[mode.reads or name])
            if mode.cost is None
            else float(mode.cost)
            for name, mode in modes.items()
        }
        curves = Curves.fit(trial.features)
        reliability, planner = _learn(trial, metric, curves, modes, costs)
        overhead = self.overhead or 0.0
        plan, level = self._plan(planner, metric, overhead)
        router = Router(
            modes, recording.blank, self.features, curves, reliability, costs, overhead, plan
        )
        if self.overhead is None and any(mode.cost is None for mode in modes.values()):
            overhead = overhead_seconds(router, level, take(inputs, batch), trial)
            if self.budget is not None:
                plan, level = self._plan(planner, metric, overhead)
            router = replace(router, overhead=overhead, plan=plan)

        baselines = Baselines.choose(router, trial, plan.prices[level] * metric.span, self.budget)
        report = self._measure(router, level, baselines, recording[testing])
        self.fit_ = _Fit(router, level, baselines, report)
        if not self.adopted:
            warnings.warn(str(self), NeurometaWarning, stacklevel=2)
        return self

    def __call__(self, inputs: Any) -> Routed:
        """Answer new rows, each by itself. Keeps no state, so a budget is met only on average."""
        fit = self._fitted
        if not self.adopted:
            return fit.router.run_fixed(inputs, fit.baselines.rivals[0])
        return fit.router.run(inputs, fit.level)

    def stream(self) -> Stream:
        """A new account that answers batch after batch, and never overdraws the budget."""
        if self.budget is None:
            raise InputError("A stream tracks a budget, and this controller has a price.")
        fit = self._fitted
        return Stream(fit.router, self.budget, None if self.adopted else fit.baselines.rivals[0])

    def audit(self, inputs: Any, labels: Any) -> Frontier:
        """The report again, on other labelled rows. Runs every mode on all of them."""
        fit = self._fitted
        recording = Recording.of(fit.router.modes, self.features, inputs, labels, fit.router.blank)
        return self._measure(fit.router, fit.level, fit.baselines, recording)

    @property
    def report(self) -> Frontier:
        """The frontier and the verdict, on the rows that `fit` held out."""
        return self._fitted.report

    @property
    def adopted(self) -> bool:
        """Whether calls are routed. If not, they all go to the best fixed mode."""
        can_afford = self.budget is None or self._fitted.router.least_cost <= self.budget
        return can_afford and (self.report.pays or not self.require_proof)

    def __str__(self) -> str:
        if self.fit_ is None:
            return repr(self)
        fallback = f" Every row will go to `{self.fit_.baselines.rivals[0]}`."
        return self.report.summary + ("" if self.adopted else fallback)

    @property
    def _fitted(self) -> _Fit:
        if self.fit_ is None:
            raise NotFittedError("This Controller is not fitted: call `fit(inputs, labels)`.")
        return self.fit_

    def _plan(self, planner: Planner, metric: RowMetric, overhead: float) -> tuple[Plan, int]:
        if self.budget is None:
            price = (self.price or 0) / metric.span
            plan = planner.plan(self.most_modes, price, None)
            return plan, int(np.searchsorted(plan.prices, price))
        cheapest = min(cost for name, cost in planner.costs.items() if not planner.reads[name])
        if cheapest > self.budget:
            raise InputError(
                f"The budget, {self.budget:g}, is below the cheapest model's cost, {cheapest:g}."
            )
        plan = planner.plan(self.most_modes, None, self.budget - overhead)
        return plan, plan.level_within(self.budget - overhead)

    def _measure(self, router: Router, level: int, plain: Baselines, rows: Recording) -> Frontier:
        metric = self._checked()[1]
        trial = rows[np.flatnonzero(rows.is_scored(metric))].trial(router.modes, metric)
        return measure(router, level, plain, trial, metric, self.price, self.budget, self.delta)

    def _checked(self) -> tuple[dict[str, Mode], RowMetric]:
        if (self.price is None) == (self.budget is None):
            raise InputError("Give a controller either a `price` or a `budget`.")
        for name in ("price", "budget", "overhead"):
            if (amount := getattr(self, name)) is not None:
                require_amount(f"The {name}", amount)
        require_probability("delta", self.delta)
        require_probability("held_out", self.held_out)
        if self.most_modes not in _MOST_MODES or self.batch_size < 1:
            raise InputError("`most_modes` must be from 1 to 8, and `batch_size` at least 1.")
        metric = parse_metric(self.metric)
        if not isinstance(metric, RowMetric):
            raise InputError(
                f"A controller needs a metric that scores each row, unlike `{metric}`."
            )
        return checked_modes(self.modes), metric


def _learn(
    trial: Trial,
    metric: RowMetric,
    curves: Curves,
    modes: Mapping[str, Mode],
    costs: Mapping[str, float],
) -> tuple[dict[str, Reliability], Planner]:
    """Each mode's reliability, and a planner, both on scores scaled to run from 0 to 1."""
    worst = min(0.0, *(scores.min() for scores in trial.scores.values()))
    scores = {name: (each - worst) / metric.span for name, each in trial.scores.items()}
    features = curves(trial.features)
    reliability, readings = {}, {}
    for name, outcome in trial.outcomes.items():
        reliability[name] = Reliability.fit(outcome, trial.signals[name], features, scores[name])
        readings[name] = reliability[name].read(outcome, trial.signals[name], features)
    reads = {name: mode.reads for name, mode in modes.items()}
    return reliability, Planner(readings, scores, features, costs, reads)
