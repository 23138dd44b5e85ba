"""Which sections an audit's report has, and in what order.

A topic is a function from `Findings` to sections, and gives none where it does not apply. To add
one, write it in a file of its own and list it here: it then shows in text, JSON and HTML alike.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeAlias

from neurometa.auditing.findings import Findings
from neurometa.auditing.report import (
    by_class,
    data,
    on_correction,
    on_errors,
    on_scenes,
    on_suggestions,
    on_text,
    on_threshold,
    on_weak_spots,
    opening,
    overview,
)
from neurometa.auditing.report.page import Report, Section

Topic: TypeAlias = Callable[[Findings], Iterable[Section | None]]

_CORRECTING: list[Topic] = [on_scenes.sections, on_text.sections, on_correction.sections]
_ABSTAINING: list[Topic] = [on_errors.sections]
_BY_CLASS: list[Topic] = [by_class.sections]
_TO_LOOK_AT: list[Topic] = [on_weak_spots.sections, on_errors.mistakes]


def report_of(audit: Findings) -> Report:
    top, sections = Report(overview.headline(audit), audit.verdict), []
    if audit.rows:
        top = opening.opening(audit)
        sections = [section for topic in _topics(audit) for section in topic(audit) if section]
    return replace(top, sections=sections, data=data.figures(audit) | {"headline": top.headline})


def _topics(audit: Findings) -> list[Topic]:
    if not opening.is_about_correcting(audit):
        correcting = [] if audit.verdict == "unproven" else _CORRECTING
        return _TO_LOOK_AT + _ABSTAINING + [on_suggestions.sections] + correcting + _BY_CLASS
    if audit.selection and audit.verdict == "unproven":
        # With no correction to speak of, what the user can act on comes first.
        return [on_threshold.sections, *_ABSTAINING, *_TO_LOOK_AT, *_CORRECTING, *_BY_CLASS]
    first: list[Topic] = [on_threshold.sections, on_suggestions.sections]
    return first + _CORRECTING + _ABSTAINING + _BY_CLASS + _TO_LOOK_AT
