"""Frontier: what a controller scores and spends on held-out rows, beside the plain alternatives."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from neurometa.auditing.report.charts import Chart, Series
from neurometa.auditing.report.page import Grid, Report, Section
from neurometa.proof.comparison import Comparison, Verdict
from neurometa.support.atomic import PathLike

# A mode far beyond the controller's dearest policy would squeeze the curves into a corner.
_REACH = 3


class Point(NamedTuple):
    """The mean cost of a row, and the metric."""

    cost: float
    score: float


@dataclass(frozen=True)
class Frontier:
    """The controller's points count its overhead. The alternatives are charged none.

    With a price, `comparison` is of the metric less the price of the cost. With a budget it is of
    the metric alone, and the rivals are the fixed modes that the budget can afford.
    """

    metric: str
    price: float | None
    budget: float | None
    overhead: float
    controller: Point
    shares: Mapping[str, float]
    """The share of the rows that each mode runs on."""
    curve: tuple[Point, ...]
    """The controller at other prices, the cheapest first."""
    fixed: Mapping[str, Point]
    thresholds: Mapping[str, tuple[Point, ...]]
    """A cheaper model that hands its least confident rows to the best mode, if there is one."""
    rival: str
    comparison: Comparison
    """Against the best fixed mode, `rival`. Its interval allows for having picked the best."""
    over_budget: bool
    """Whether the cost is shown to be clearly above the budget. A lead then proves nothing."""

    @property
    def verdict(self) -> Verdict:
        verdict = self.comparison.verdict
        return "unproven" if self.over_budget and verdict == "helps" else verdict

    @property
    def pays(self) -> bool:
        """Whether it is shown to beat every fixed mode, after its own overhead."""
        return self.verdict == "helps"

    @property
    def summary(self) -> str:
        """The finding in one sentence, and then any caveats."""
        is_ahead = self.comparison.after > self.comparison.before
        finding = "pays" if self.pays else "is not shown to pay" if is_ahead else "does not pay"
        excess = f", and is over its budget of {self.budget:.3g}" if self.over_budget else ""
        own, rival = self.controller, self.fixed[self.rival]
        return (
            f"The controller {finding} for its overhead{excess}: {self.metric} {own.score:.4f} "
            f"at a cost of {own.cost:.3g} a row ({self.overhead:.3g} of it overhead), against "
            f"{rival.score:.4f} at {rival.cost:.3g} for always running {self.rival!r}."
        ) + "".join(f" {caveat}" for caveat in self.comparison.caveats)

    def to_html(self, path: PathLike) -> None:
        """Write the report, with the frontier drawn, as one page that needs no network."""
        _report_of(self).to_html(path)

    def __str__(self) -> str:
        return str(_report_of(self))


def _report_of(report: Frontier) -> Report:
    own, rival, (low, high) = (
        report.controller,
        report.fixed[report.rival],
        report.comparison.interval,
    )
    among = "" if report.budget is None else f" within the budget of {report.budget:.3g}"
    evidence = (
        f"On {report.comparison.rows:,} rows that chose nothing, its lead in "
        f"{report.comparison.metric} over the best fixed mode{among} is between {low:+.4f} and "
        f"{high:+.4f}. Each bound holds with {100 * (1 - report.comparison.delta):g}% confidence."
    )
    figures = [
        (f"controller: {report.metric}", f"{own.score:.4f}"),
        ("controller: cost of a row", f"{own.cost:.3g}"),
        (f"always {report.rival}: {report.metric}", f"{rival.score:.4f}"),
        (f"always {report.rival}: cost of a row", f"{rival.cost:.3g}"),
    ]
    section = Section(
        "The frontier",
        _against_thresholds(report),
        [_chart(report), _modes(report)],
        "Up and to the left is better. Only the controller is charged for its overhead.",
    )
    return Report(
        report.summary, report.verdict, [evidence], figures, [section], title="neurometa controller"
    )


def _against_thresholds(report: Frontier) -> str:
    for name, points in report.thresholds.items():
        costs, scores = np.transpose(points)
        if costs[0] <= report.controller.cost:
            score = np.interp(report.controller.cost, costs, scores)
            return f"For the same cost, a confidence threshold ({name}) scores {score:.4f}."
    return "No confidence threshold in front of the best mode costs as little."


def _chart(report: Frontier) -> Chart:
    best = max(report.fixed.values(), key=lambda point: point.score)
    reach = _REACH * max(best.cost, report.controller.cost)
    others = {n: p for n, p in report.fixed.items() if p.cost <= reach and n != report.rival}

    def series(name: str, points: Iterable[Point], style: Any, labels: Any = ()) -> Series:
        shown = [point for point in points if point.cost <= reach]
        return Series(name, [p.cost for p in shown], [p.score for p in shown], style, labels)

    lines = [
        series("controller, at each price", report.curve, "line"),
        *(series(f"threshold, {name}", each, "dashed") for name, each in report.thresholds.items()),
        series("controller, as set", [report.controller], "points"),
        series(f"always {report.rival}", [report.fixed[report.rival]], "points"),
    ]
    if others:
        title = "other fixed modes" if len(others) > 1 else f"always {next(iter(others))}"
        lines.append(series(title, others.values(), "points", list(others)))
    title = f"Cost against {report.metric}"
    return Chart(title, "cost of a row", report.metric, lines, percent=(False, False))


def _modes(report: Frontier) -> Grid:
    names = sorted(report.fixed, key=lambda name: (-report.shares[name], report.fixed[name].cost))
    rows = [
        [name, f"{point.cost:.3g}", f"{point.score:.4f}", f"{report.shares[name]:.1%}"]
        for name in names
        for point in [report.fixed[name]]
    ]
    return Grid(["mode", "cost alone", f"{report.metric} alone", "rows it runs on"], rows, shown=20)
