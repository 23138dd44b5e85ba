"""Which sections an audit's report has, and in what order.

A topic is a function from `Findings` to sections, and gives none where it does not apply. To add
one, write it in a file of its own and list it here: it then shows in text, JSON and HTML alike.
"""

from collections.abc import Callable, Iterable
from typing import TypeAlias

from neurometa.auditing.findings import Findings
from neurometa.auditing.report import by_class, data, on_correction, on_errors, on_scenes, overview
from neurometa.auditing.report.page import Report, Section

Topic: TypeAlias = Callable[[Findings], Iterable[Section | None]]

_CORRECTING: list[Topic] = [on_scenes.sections, on_correction.sections]
_ABSTAINING: list[Topic] = [on_errors.sections]
_BY_CLASS: list[Topic] = [by_class.sections]
_TO_LOOK_AT: list[Topic] = [on_errors.mistakes]


def report_of(audit: Findings) -> Report:
    if not audit.rows:
        return Report(overview.headline(audit), audit.verdict, data=data.figures(audit))
    topics = _CORRECTING + _ABSTAINING + _BY_CLASS + _TO_LOOK_AT
    if audit.selection and audit.verdict == "unproven":
        # With no correction to speak of, what the user can act on comes first.
        topics = _ABSTAINING + _TO_LOOK_AT + _CORRECTING + _BY_CLASS
    return Report(
        overview.headline(audit),
        audit.verdict,
        overview.notes(audit),
        overview.figures(audit),
        [section for topic in topics for section in topic(audit) if section],
        overview.warnings(audit),
        data=data.figures(audit),
    )
