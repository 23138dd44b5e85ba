"""A controller's report, laid out for the terminal and the browser."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from neurometa.auditing.report.charts import Chart, Series
from neurometa.auditing.report.page import Grid, Page, Section

if TYPE_CHECKING:
    from neurometa.control.cascade.frontier import Frontier, Point

# A mode far beyond the controller's dearest policy would squeeze the curves into a corner.
_REACH = 3


def page_of(report: "Frontier") -> Page:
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
    return Page(
        report.summary, report.verdict, [evidence], figures, [section], title="neurometa controller"
    )


def _against_thresholds(report: "Frontier") -> str:
    for name, points in report.thresholds.items():
        costs, scores = np.transpose(points)
        if costs[0] <= report.controller.cost:
            score = np.interp(report.controller.cost, costs, scores)
            return f"For the same cost, a confidence threshold ({name}) scores {score:.4f}."
    return "No confidence threshold in front of the best mode costs as little."


def _chart(report: "Frontier") -> Chart:
    best = max(report.fixed.values(), key=lambda point: point.score)
    reach = _REACH * max(best.cost, report.controller.cost)
    others = {n: p for n, p in report.fixed.items() if p.cost <= reach and n != report.rival}

    def series(name: str, points: Iterable["Point"], style: Any, labels: Any = ()) -> Series:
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


def _modes(report: "Frontier") -> Grid:
    names = sorted(report.fixed, key=lambda name: (-report.shares[name], report.fixed[name].cost))
    rows = [
        [name, f"{point.cost:.3g}", f"{point.score:.4f}", f"{report.shares[name]:.1%}"]
        for name in names
        for point in [report.fixed[name]]
    ]
    return Grid(["mode", "cost alone", f"{report.metric} alone", "rows it runs on"], rows, shown=20)
