"""The order of the report."""

from typing import TYPE_CHECKING

from neurometa.analysis.report import by_class, correction, model, overview
from neurometa.analysis.report.page import Page

if TYPE_CHECKING:
    from neurometa.analysis.audit import Audit


def page_of(audit: "Audit") -> Page:
    if not audit.rows:
        return Page(overview.headline(audit), audit.verdict)
    suffixes = {head: f": {head}" if len(audit.truth.heads) > 1 else "" for head in audit.heads}
    on_correction = [
        correction.strategies(audit),
        correction.losses(audit),
        correction.rules(audit),
        correction.slices(audit),
        correction.examples(audit),
    ]
    on_errors = [
        model.cues(audit),
        model.abstention(audit),
        model.cue_abstention(audit),
        model.confidence(audit),
    ]
    on_classes = [by_class.classes(audit, *pair) for pair in suffixes.items()]
    to_look_at = [
        section(audit, head, suffix)
        for head, suffix in suffixes.items()
        if head in audit.outcome.predictions.heads
        for section in (model.confusions, model.label_errors)
    ]
    sections = [*on_correction, *on_errors, *on_classes, *to_look_at]
    if audit.selection and audit.verdict == "unproven":
        # With no correction to speak of, what the user can act on comes first.
        sections = [*on_errors, *to_look_at, *on_correction, *on_classes]
    return Page(
        overview.headline(audit),
        audit.verdict,
        overview.notes(audit),
        overview.figures(audit),
        [section for section in sections if section],
        overview.warnings(audit),
    )
