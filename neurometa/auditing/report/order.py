"""The order of the report."""

from typing import TYPE_CHECKING

from neurometa.auditing.report import by_class, on_correction, on_errors, overview
from neurometa.auditing.report.page import Page

if TYPE_CHECKING:
    from neurometa.auditing.audit import Audit


def page_of(audit: "Audit") -> Page:
    if not audit.rows:
        return Page(overview.headline(audit), audit.verdict)
    suffixes = {head: f": {head}" if len(audit.truth.heads) > 1 else "" for head in audit.heads}
    correcting = [
        on_correction.strategies(audit),
        on_correction.losses(audit),
        on_correction.rules(audit),
        on_correction.slices(audit),
        on_correction.examples(audit),
    ]
    erring = [
        on_errors.cues(audit),
        on_errors.abstention(audit),
        on_errors.cue_abstention(audit),
        on_errors.confidence(audit),
    ]
    on_classes = [by_class.classes(audit, *pair) for pair in suffixes.items()]
    to_look_at = [
        section(audit, head, suffix)
        for head, suffix in suffixes.items()
        if head in audit.outcome.predictions.heads
        for section in (on_errors.confusions, on_errors.label_errors)
    ]
    sections = [*correcting, *erring, *on_classes, *to_look_at]
    if audit.selection and audit.verdict == "unproven":
        # With no correction to speak of, what the user can act on comes first.
        sections = [*erring, *to_look_at, *correcting, *on_classes]
    return Page(
        overview.headline(audit),
        audit.verdict,
        overview.notes(audit),
        overview.figures(audit),
        [section for section in sections if section],
        overview.warnings(audit),
    )
