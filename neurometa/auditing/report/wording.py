"""Figures as the report writes them. One that is undefined stays so, and prints its reason."""

import math

from neurometa.auditing.findings import Findings
from neurometa.auditing.report.page import Cell
from neurometa.proof.metrics import Costs, Metric
from neurometa.support.results import Undefined, explained

MOST_ROWS = 2000
"""The longest table in the HTML report. The JSON has every row."""


def figure(value: float, spec: str) -> Cell:
    if isinstance(value := explained(value, "no answer counts towards it"), Undefined):
        return value
    return format(value, spec).replace("-", "−")


def count(value: float) -> Cell:
    return figure(value, ",.0f")


def percent(share: float) -> Cell:
    """With more digits near 0 and 100%, so that neither is shown unless it is so."""
    margin = min(share, 1 - share)
    return figure(share, f".{_digits(margin)}%" if 0 < margin < 0.01 else ".1%")


def points(change: float) -> Cell:
    """A difference of shares, in percentage points."""
    if math.isnan(change):
        return figure(change, "")
    return figure(100 * change, f"+.{_digits(abs(change))}f") if change else "0"


def level(share: float) -> str:
    """A target or a confidence level, as it was asked for."""
    return f"{100 * share:g}%"


def is_share(metric: Metric) -> bool:
    return not isinstance(metric, Costs)


def metric_value(metric: Metric, value: float) -> Cell:
    return percent(value) if is_share(metric) else figure(value, ".4g")


def metric_change(metric: Metric, change: float) -> Cell:
    return points(change) if is_share(metric) else figure(change, "+.3g")


def interval(metric: Metric, bounds: tuple[float, float]) -> str:
    return " to ".join(f"{metric_change(metric, bound)}" for bound in bounds)


def several(number: float, noun: str, plural: str = "") -> str:
    return f"{count(number)} {noun if number == 1 else plural or noun + 's'}"


def undefined(reason: str | None) -> str:
    return f"Undefined: {reason}."


def row_name(audit: Findings, position: int) -> str:
    """What to call one of the rows that were passed in."""
    ids = audit.all_rows[0].ids
    return f"row {position}" if ids is None else f"row {position} ({ids[position]})"


def titled(title: str, audit: Findings, head: str) -> str:
    """The title of a section on one head, which names it if there are others."""
    return f"{title}: {head}" if len(audit.truth.heads) > 1 else title


def _digits(share: float) -> int:
    return min(max(2, -math.floor(math.log10(share)) - 2), 4)
