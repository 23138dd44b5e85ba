"""The plain alternatives to a controller, and its comparison with them on held-out rows."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from neurometa.control.cascade.answers import Replies
from neurometa.control.cascade.frontier import Frontier, Point
from neurometa.control.cascade.router import Router, path_to
from neurometa.control.cascade.routing import follow
from neurometa.proof.bounds import mean_interval
from neurometa.proof.comparison import Comparison
from neurometa.proof.metrics import RowMetric, RowScores
from neurometa.support.arrays import Array

_THRESHOLDS = np.linspace(0, 1, 41)
# The price is set on a sample, so even rows like it cost a little more or less than the budget.
_BUDGET_SLACK = 1.05


@dataclass(frozen=True, eq=False)
class Baselines:
    """The plain alternatives to a controller, as far as they must be chosen on the tuning rows."""

    fixed_costs: Mapping[str, float]
    rivals: tuple[str, ...]
    """The fixed modes that are within any budget, the best first."""
    cascade: tuple[str, str, Array] | None
    """A cheaper model, the best mode, and the confidences below which to pass a row on."""

    @classmethod
    def choose(
        cls, router: Router, tuning: Replies, price: float, budget: float | None
    ) -> "Baselines":
        """With a budget, `price` is the one at which the controller meets it."""
        modes, costs = router.modes, router.costs
        fixed = {name: sum(costs[each] for each in path_to(modes, name)) for name in modes}
        means = {name: _mean(tuning, scores) for name, scores in tuning.scores.items()}
        rivals = sorted(
            (name for name in modes if budget is None or fixed[name] <= budget),
            key=lambda name: (price * fixed[name] * (budget is None) - means[name], fixed[name]),
        )
        best = max(means, key=means.__getitem__)
        cascades = [
            (name, best, np.array([*np.quantile(outcome.confidence, _THRESHOLDS), np.inf]))
            for name, outcome in tuning.outcomes.items()
            if not modes[name].is_reasoner
            and name != best
            and (modes[best].reads == name if modes[best].reads else fixed[name] < fixed[best])
            and not np.isnan(outcome.confidence).any()
        ]

        def worth(cascade: tuple[str, str, Array]) -> float:
            points = _threshold_curve(tuning, costs, *cascade)
            return max(score - price * cost for cost, score in points)

        return cls(fixed, tuple(rivals), max(cascades, key=worth, default=None))


def measure(
    router: Router,
    level: int,
    baselines: Baselines,
    replies: Replies,
    metric: RowMetric,
    price: float | None,
    budget: float | None,
    delta: float,
) -> Frontier:
    """Replay every policy of the plan on rows that chose nothing."""
    plan, features = router.plan, router.curves(replies.features)
    readings = {
        name: router.reliability[name].read(replies.outcomes[name], replies.signals[name], features)
        for name in plan.modes
    }
    table, rows = np.array([replies.scores[name] for name in plan.modes]), np.arange(len(features))
    # Prices that led to the same policy on the tuning rows need only one replay.
    levels = {level, *np.unique(plan.spending, return_index=True)[1].tolist()}
    points = {}
    for each in levels:
        route = follow(plan, each, router.costs, features, lambda n, r: readings[n].take(r))
        scores, costs = table[route.believed, rows], route.cost + router.overhead
        points[each] = Point(float(costs.mean()), _mean(replies, scores))
        if each == level:
            worth = scores - (price or 0) * costs
            spent = costs
            ran = dict(zip(plan.modes, (route.order > 0).mean(axis=0).tolist(), strict=True))

    fixed = baselines.fixed_costs
    rivals = {name: replies.scores[name] - (price or 0) * fixed[name] for name in baselines.rivals}
    dearest = sum(router.costs[name] for name in plan.modes) + router.overhead
    span = metric.span + (price or 0) * max(dearest, *fixed.values())
    rival, comparison = _against_all(worth, rivals, replies, span, delta, _objective(metric, price))
    thresholds = {}
    if cascade := baselines.cascade:
        thresholds[f"{cascade[0]} → {cascade[1]}"] = _threshold_curve(
            replies, router.costs, *cascade
        )
    return Frontier(
        str(metric),
        price,
        budget,
        router.overhead,
        points[level],
        {name: ran.get(name, 0.0) for name in fixed},
        tuple(sorted(set(points.values()))),
        {name: Point(cost, _mean(replies, replies.scores[name])) for name, cost in fixed.items()},
        thresholds,
        rival,
        comparison,
        budget is not None and _exceeds(spent, _BUDGET_SLACK * budget, dearest, replies, delta),
    )


def _exceeds(costs: Array, limit: float, dearest: float, replies: Replies, delta: float) -> bool:
    """Whether the mean cost is shown to be above the limit."""
    if costs.mean() <= limit:
        return False
    return bool(
        mean_interval(costs - limit, np.ones(len(costs)), replies.groups, dearest, delta)[0] > 0
    )


def _against_all(
    worth: Array,
    rivals: Mapping[str, Array],
    replies: Replies,
    span: float,
    delta: float,
    title: str,
) -> tuple[str, Comparison]:
    """To beat the best rival is to beat each, so the lower bound needs no correction for picking.

    To lose to it is to lose to any, so the upper bound does.
    """
    # Rounding lets the bound pool the rows that are alike.
    gains = {name: (worth - own).round(12) for name, own in rivals.items()}
    low, high = (
        min(
            mean_interval(g, replies.weights, replies.groups, span, risk)[side]
            for g in gains.values()
        )
        for side, risk in enumerate([delta, delta / len(rivals)])
    )
    best = max(rivals, key=lambda name: _mean(replies, rivals[name]))
    return best, Comparison(
        title,
        len(worth),
        _mean(replies, rivals[best]),
        _mean(replies, worth),
        int((gains[best] > 0).sum()),
        int((gains[best] < 0).sum()),
        (-span, span) if replies.flaw else (low, high),
        delta,
        caveats=(replies.flaw,) if replies.flaw else (),
    )


def _threshold_curve(
    replies: Replies, costs: Mapping[str, float], first: str, second: str, cuts: Array
) -> tuple[Point, ...]:
    passed_on = (replies.outcomes[first].confidence < cut for cut in cuts)
    points = {
        Point(
            costs[first] + float(rows.mean()) * costs[second],
            _mean(replies, np.where(rows, replies.scores[second], replies.scores[first])),
        )
        for rows in passed_on
    }
    return tuple(sorted(points))


def _objective(metric: RowMetric, price: float | None) -> str:
    return f"{metric} − {price:.3g} × cost" if price else str(metric)


def _mean(replies: Replies, scores: Array) -> float:
    return RowScores(scores, replies.weights).mean
