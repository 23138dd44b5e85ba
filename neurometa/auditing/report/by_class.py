"""The section on each class: precision and recall, and whether acting on a cue raises them."""

from collections.abc import Callable, Iterable
from typing import Any

from neurometa.analysis.classes import ClassChange
from neurometa.analysis.identities import Arrival, Withdrawal
from neurometa.auditing.findings import Findings
from neurometa.auditing.report.charts import Chart, Series
from neurometa.auditing.report.page import Cell, Grid, Section, Tag
from neurometa.auditing.report.wording import MOST_ROWS, count, percent, points, several, titled
from neurometa.support.results import Row, Table, Undefined

_NAMED = 5


def sections(audit: Findings) -> list[Section]:
    by_head = audit.by_head.items()
    return [_classes(audit, head, tables) for head, tables in by_head if "per_class" in tables]


def _classes(audit: Findings, head: str, tables: dict[str, Any]) -> Section:
    changes, withdrawn, arrived = tables["per_class"], tables["detection"], tables["reassignment"]
    detector, flagged = audit.diagnosis.flagged
    flagged_classes = {name: each for name, each in withdrawn.items() if each.flagged > 0}
    receiving = {name: each for name, each in arrived.items() if each.moved}
    sentences = [_absent(audit, head, changes)]
    is_unchanged = bool(audit.diagnosis.is_idle and audit.outcome.accepted.all())
    blocks: list[Grid | Chart] = [_standing(changes) if is_unchanged else _changes(changes)]
    if flagged_classes:
        action = f"Leaving unanswered the {several(flagged.sum(), 'row')} that {detector} flags"
        sentences.append(_tally(action, flagged_classes.values()))
        columns = ["class", "flagged", "wrong if flagged (c)", "wrong overall (1 − P)"]
        columns += ["precision change", "recall lost", "F1 rises", "on new rows"]
        caption = (
            "Detection raises precision exactly when flagged rows are wrong more often: c > 1 − P."
        )
        blocks.append(_grid(caption, columns, flagged_classes, _worst_first, _withdrawal_cells))
    if any(each.predicted for each in receiving.values()):
        sentences.append(_tally("Adding the rows moved in to those that stay", receiving.values()))
        columns = ["class", "moved in", "right among them (q)", "right among those that stay (P)"]
        columns += ["precision change", "on new rows"]
        caption = (
            "Reassignment raises precision exactly when the newcomers are right more often: q > P."
        )
        blocks.append(_grid(caption, columns, receiving, _worst_first, _arrival_cells))
    blocks += _scatter(
        ("Detection", "wrong overall (1 − P)", "wrong if flagged (c)"),
        {
            name: (1 - each.precision, each.wrong_if_flagged)
            for name, each in flagged_classes.items()
        },
    )
    blocks += _scatter(
        ("Reassignment", "right among those that stay (P)", "right among those moved in (q)"),
        {name: (each.precision, each.moved_precision) for name, each in receiving.items()},
    )
    return Section(
        titled("Class by class", audit, head),
        " ".join(filter(None, sentences)) or "No row was flagged, and none moved.",
        blocks,
        "Changes are in points. Classes above the diagonal gain precision. The verdicts are "
        "Fisher's tests, corrected over the classes.",
    )


def _standing(changes: Table[ClassChange]) -> Grid:
    return _grid(
        "The model's own precision and recall, with the lowest recall first.",
        ["class", "truly", "precision", "recall"],
        dict(changes),
        lambda each: (not each.actual, _or_zero(each.recall_before)),
        lambda each: [
            count(each.actual),
            *map(percent, (each.precision_before, each.recall_before)),
        ],
        in_text=True,
    )


def _changes(changes: Table[ClassChange]) -> Grid:
    return _grid(
        "Precision and recall, with the greatest loss of precision first.",
        ["class", "truly", "precision before", "after", "recall before", "after"],
        dict(changes),
        lambda each: (
            not each.actual and isinstance(each.precision_before, Undefined),
            _or_zero(each.precision_after - each.precision_before),
            _or_zero(each.recall_before),
        ),
        _change_cells,
        in_text=True,
    )


def _tally(action: str, effects: Iterable[Withdrawal | Arrival]) -> str:
    pairs = [(each.precision_change, each.verdict) for each in effects]
    rises, falls = sum(c > 1e-12 for c, _ in pairs), sum(c < -1e-12 for c, _ in pairs)
    helps, harms = (sum(v == verdict for _, v in pairs) for verdict in ("helps", "harms"))
    lowered = f"lowers it for {falls:,} ({harms:,} proven)" if falls else "lowers it for none"
    raised = f"{several(rises, 'class', 'classes')} ({helps:,} proven)" if rises else "no class"
    return f"{action} raises precision for {raised}, and {lowered}."


def _absent(audit: Findings, head: str, changes: Table[ClassChange]) -> str:
    sentences = []
    for lack, names in {
        "Never predicted": [
            n for n, c in changes.items() if isinstance(c.precision_before, Undefined)
        ],
        "Absent from these rows": [name for name, each in changes.items() if not each.actual],
        "Absent from the rows that the corrector was fitted on": audit.unfitted_classes(head),
    }.items():
        if names:
            more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
            sentences.append(f"{lack}: {', '.join(map(str, names[:_NAMED]))}{more}.")
    return " ".join(sentences)


def _grid(
    caption: str,
    columns: list[str],
    records: dict[Any, Row],
    order: Callable[[Row], Any],
    cells: Callable[[Row], list[Cell]],
    in_text: bool = False,
) -> Grid:
    names = sorted(records, key=lambda name: order(records[name]))[:MOST_ROWS]
    rows = [[str(name), *cells(records[name])] for name in names]
    return Grid(columns, rows, caption, total=len(records), in_text=in_text)


def _scatter(titles: tuple[str, str, str], places: dict[Any, tuple[float, float]]) -> list[Chart]:
    if not places:
        return []
    x, y = zip(*places.values(), strict=True)
    return [Chart(*titles, [Series("a class", x, y, "points", [*map(str, places)])], diagonal=True)]


def _change_cells(each: ClassChange) -> list[Cell]:
    shares = each.precision_before, each.precision_after, each.recall_before, each.recall_after
    return [count(each.actual), *map(percent, shares)]


def _withdrawal_cells(each: Withdrawal) -> list[Cell]:
    return [
        percent(each.flagged),
        percent(each.wrong_if_flagged),
        percent(1 - each.precision),
        points(each.precision_change),
        percent(each.recall_lost),
        "yes" if each.f1_rises else "no",
        Tag(each.verdict),
    ]


def _arrival_cells(each: Arrival) -> list[Cell]:
    shares = percent(each.moved_precision), percent(each.precision)
    return [count(each.moved), *shares, points(each.precision_change), Tag(each.verdict)]


def _worst_first(each: Withdrawal | Arrival) -> tuple[bool, bool, float]:
    change = each.precision_change
    return each.verdict != "harms", isinstance(change, Undefined), _or_zero(change)


def _or_zero(value: float) -> float:
    """For sorting, which a NaN would upset."""
    return value if value == value else 0
