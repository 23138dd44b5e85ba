"""Controller: runs, on each row, only the modes whose predicted gain is worth their cost."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, cast

import numpy as np

from neurometa.control.cascade import saving
from neurometa.control.cascade.answers import Recording, Replies
from neurometa.control.cascade.baselines import Baselines, measure
from neurometa.control.cascade.frontier import Frontier
from neurometa.control.cascade.fusion import Reliability
from neurometa.control.cascade.planning import Plan, Planner
from neurometa.control.cascade.regression import Curves
from neurometa.control.cascade.router import Routed, Router
from neurometa.control.cascade.stream import Stream
from neurometa.control.cascade.timing import mode_seconds, overhead_seconds
from neurometa.control.shared.modes import Mode, checked_modes, take
from neurometa.core.fingerprint import Fingerprint
from neurometa.core.outcome import Outcome
from neurometa.errors import InputError, NeurometaWarning, NotFittedError
from neurometa.files import archive
from neurometa.proof.certificate import Certificate, certified_rows
from neurometa.proof.metrics import RowMetric, parse_metric
from neurometa.proof.trial import Answers, Terms, Trial
from neurometa.support.atomic import PathLike
from neurometa.support.options import require_amount

_MOST_MODES = range(1, 9)


@dataclass(frozen=True, eq=False)
class Fit:
    router: Router
    level: int
    baselines: Baselines
    report: Frontier
    certificate: Certificate | None = None
    routes: bool | None = None
    """Whether the certificate is of routed answers, or of the best fixed mode's."""
    seen: Fingerprint | None = None
    """Of the rows that the plan was made on."""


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
        min_precision: Also abstain, from the least confident up, until this is certified.
        require_proof: If it is not shown to pay, give every row to the best fixed mode.
        held_out: The share of the labelled rows, or of their groups, kept for the report.
        seed: Decides which those are.

    Examples:
        >>> cheap, _ = nm.testing.example(seed=1)
        >>> modes = {
        ...     "small": nm.control.Mode(lambda rows: cheap[rows], cost=1),
        ...     "large": nm.control.Mode(lambda rows: predictions[rows], cost=10),
        ... }
        >>> controller = nm.control.Controller(modes, price=0.01).fit(np.arange(400), labels)
        >>> chosen = controller(np.arange(5)).mode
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
    min_precision: float | None = None
    require_proof: bool = True
    held_out: float = 0.5
    seed: int = 0
    fit_: Fit | None = field(default=None, init=False, repr=False)

    def fit(self, inputs: Any, labels: Any) -> "Controller":
        """Run every mode on every row, plan on one part of them, and report on the other."""
        modes, metric = self._checked()
        terms = Terms(
            metric, self.delta, self.min_precision, self.require_proof, self.held_out, self.seed
        )
        recording = Recording.of(modes, self.features, inputs, labels)
        trial = Trial(recording.grouped, recording.truth, terms)
        tuning = trial.tuning_rows[recording[trial.tuning_rows].scored(metric)]
        replies = recording[tuning].replies(modes, metric, self.seed)
        modes = recording[tuning].fitted(modes)

        batch = tuning[: self.batch_size]
        read = recording[batch].predictions
        costs = {
            name: mode_seconds(mode, inputs, batch, read[mode.reads or name])
            if mode.cost is None
            else float(mode.cost)
            for name, mode in modes.items()
        }
        curves = Curves.fit(replies.features)
        reliability, planner = _learn(replies, metric, curves, modes, costs)
        overhead = self.overhead or 0.0
        plan, level = self._plan(planner, metric, overhead)
        router = Router(
            modes, recording.blank, self.features, curves, reliability, costs, overhead, plan
        )
        if self.overhead is None and any(mode.cost is None for mode in modes.values()):
            overhead = overhead_seconds(router, level, take(inputs, batch), replies)
            if self.budget is not None:
                plan, level = self._plan(planner, metric, overhead)
            router = replace(router, overhead=overhead, plan=plan)

        baselines = Baselines.choose(router, replies, plan.prices[level] * metric.span, self.budget)
        tested = recording[trial.held_out_rows].tested(modes, metric)
        report = self._measure(router, level, baselines, tested)
        fit = Fit(router, level, baselines, report, seen=Fingerprint.of(trial.tuning.predictions))
        if self.min_precision is not None:
            fit = replace(
                fit, router=replace(router, fuses_confidence=True), routes=self._routes(fit)
            )
            # Unlabelled rows are answered too: they show whether the others are a fair sample.
            used = Answers._make(
                _answers(fit, take(inputs, rows), recording[rows].replies(modes, metric))
                for rows in (trial.tuning_rows, trial.held_out_rows)
            )
            fit = replace(
                fit, certificate=trial.conclude(fit.report.comparison, used, used).certificate
            )
        self.fit_ = fit
        self._warn_if_withheld()
        return self

    def __call__(self, inputs: Any) -> Routed:
        """Answer new rows, each by itself. Keeps no state, so a budget is met only on average."""
        fit = self._fitted
        if self.adopted:
            outcome = fit.router.run(inputs, fit.level)
        else:
            outcome = fit.router.run_fixed(inputs, fit.baselines.rivals[0])
        return (
            cast(Routed, certified_rows(outcome, fit.certificate)) if fit.certificate else outcome
        )

    def stream(self) -> Stream:
        """A new account that answers batch after batch, and never overdraws the budget."""
        if self.budget is None:
            raise InputError("A stream tracks a budget, and this controller has a price.")
        fit = self._fitted
        if fit.certificate:
            raise InputError(
                "A stream changes its price as it goes, and a certificate holds at one price: "
                "call the controller itself, or fit it without `min_precision`."
            )
        return Stream(fit.router, self.budget, None if self.adopted else fit.baselines.rivals[0])

    def audit(self, inputs: Any, labels: Any) -> Frontier:
        """The report again, on other labelled rows. Runs every mode on all of them."""
        fit = self._fitted
        modes, metric = fit.router.modes, self._checked()[1]
        recording = Recording.of(modes, self.features, inputs, labels, fit.router.blank)
        replies = recording.tested(modes, metric, fit.seen)
        return self._measure(fit.router, fit.level, fit.baselines, replies)

    def save(self, path: PathLike) -> None:
        """Write all that `fit` learned, as a zip of JSON and arrays. The models stay out of it."""
        hollow = replace(self, modes={}, features=None)
        hollow.fit_ = replace(self._fitted, router=saving.hollowed(self._fitted.router))
        archive.save(path, hollow)

    @classmethod
    def load(
        cls,
        path: PathLike,
        modes: Mapping[str, Mode],
        *,
        features: Callable[[Any], Any] | None = None,
        trusted: bool = False,
    ) -> "Controller":
        """Read a saved controller: `Controller.load("cascade.nm", modes)`.

        Args:
            path: The file that `save` wrote.
            modes: The modes that it was fitted with. Cues and reasoners that learn come fitted
                from the file, so these need not be.
            features: The function that it was fitted with, if any.
            trusted: Allow pickled code, which a cue or reasoner of your own that learns needs.

        Returns:
            A controller that answers as the saved one did.
        """
        controller = archive.load(path, cls, trusted=trusted)
        router = saving.filled(controller._fitted.router, modes, features)
        controller.modes, controller.features = modes, features
        controller.fit_ = replace(controller._fitted, router=router)
        controller._warn_if_withheld()
        return controller

    @property
    def report(self) -> Frontier:
        """The frontier and the verdict, on the rows that `fit` held out."""
        return self._fitted.report

    @property
    def adopted(self) -> bool:
        """Whether calls are routed. If not, they all go to the best fixed mode."""
        fit = self._fitted
        return self._routes(fit) if fit.routes is None else fit.routes

    @property
    def certificate(self) -> Certificate | None:
        """What became of `min_precision`, if it was asked for."""
        return self._fitted.certificate

    def __str__(self) -> str:
        if self.fit_ is None:
            return repr(self)
        fallback = f" Every row will go to `{self.fit_.baselines.rivals[0]}`."
        certificate = f" {self.certificate}" if self.certificate else ""
        return self.report.summary + ("" if self.adopted else fallback) + certificate

    def _routes(self, fit: Fit) -> bool:
        can_afford = self.budget is None or fit.router.least_cost <= self.budget
        return can_afford and (fit.report.pays or not self.require_proof)

    def _warn_if_withheld(self) -> None:
        if not self.adopted or (self.certificate and not self.certificate.certified):
            warnings.warn(str(self), NeurometaWarning, stacklevel=3)

    @property
    def _fitted(self) -> Fit:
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

    def _measure(self, router: Router, level: int, plain: Baselines, replies: Replies) -> Frontier:
        metric = self._checked()[1]
        return measure(router, level, plain, replies, metric, self.price, self.budget, self.delta)

    def _checked(self) -> tuple[dict[str, Mode], RowMetric]:
        if (self.price is None) == (self.budget is None):
            raise InputError("Give a controller either a `price` or a `budget`.")
        for name in ("price", "budget", "overhead"):
            if (amount := getattr(self, name)) is not None:
                require_amount(f"The {name}", amount)
        if self.most_modes not in _MOST_MODES or self.batch_size < 1:
            raise InputError("`most_modes` must be from 1 to 8, and `batch_size` at least 1.")
        metric = parse_metric(self.metric)
        if not isinstance(metric, RowMetric):
            raise InputError(
                f"A controller needs a metric that scores each row, unlike `{metric}`."
            )
        return checked_modes(self.modes), metric


def _answers(fit: Fit, inputs: Any, replies: Replies) -> Outcome:
    """What calls would answer, replayed."""
    if fit.routes:
        return fit.router.run(inputs, fit.level, replay=replies.replay)
    return replies.outcomes[fit.baselines.rivals[0]]


def _learn(
    replies: Replies,
    metric: RowMetric,
    curves: Curves,
    modes: Mapping[str, Mode],
    costs: Mapping[str, float],
) -> tuple[dict[str, Reliability], Planner]:
    """Each mode's reliability, and a planner, both on scores scaled to run from 0 to 1."""
    worst = min(0.0, *(scores.min() for scores in replies.scores.values()))
    scores = {name: (each - worst) / metric.span for name, each in replies.scores.items()}
    features = curves(replies.features)
    reliability, readings = {}, {}
    for name, outcome in replies.outcomes.items():
        reliability[name] = Reliability.fit(outcome, replies.signals[name], features, scores[name])
        readings[name] = reliability[name].read(outcome, replies.signals[name], features)
    reads = {name: mode.reads for name, mode in modes.items()}
    return reliability, Planner(readings, scores, features, costs, reads)
