"""What a report opens with: the answer to what was asked, which is not always a correction."""

from dataclasses import replace

from neurometa.auditing.findings import Findings
from neurometa.auditing.report import on_threshold, overview
from neurometa.auditing.report.page import Report
from neurometa.auditing.report.wording import count, level, percent, several
from neurometa.proof.certificate import Certificate


def is_about_correcting(audit: Findings) -> bool:
    """Whether the user brought a correction to judge: rules, a reasoner, or changed labels."""
    policy = audit.diagnosis.policy
    if audit.metric.sees_status and not audit.certificate:
        return True
    if not policy:
        return not (audit.certificate and audit.diagnosis.is_idle)
    if audit.selection and audit.selection.is_automatic:
        return audit.has_rules or (audit.verdict == "helps" and not audit.certificate)
    return policy.reasoner is not None


def opening(audit: Findings) -> Report:
    """The top of the report, as yet with no sections."""
    of_correction = Report(
        overview.headline(audit),
        audit.verdict,
        overview.notes(audit),
        overview.figures(audit),
        warnings=overview.warnings(audit),
    )
    if is_about_correcting(audit):
        return of_correction
    top = replace(of_correction, tone="unproven", notes=overview.asides(audit))
    if audit.certificate:
        return _on_certificate(top, audit, audit.certificate)
    is_automatic = audit.selection and audit.selection.is_automatic
    return _on_model(top, audit) if is_automatic else _on_accepted(top, audit)


def _on_certificate(top: Report, audit: Findings, certificate: Certificate) -> Report:
    return replace(
        top,
        headline=on_threshold.headline(audit, certificate),
        tone="certified" if certificate.certified else "unproven",
        blocks=on_threshold.blocks(audit, certificate),
        notes=[*on_threshold.notes(certificate), *top.notes],
        figures=on_threshold.figures(audit, certificate),
    )


def _on_accepted(top: Report, audit: Findings) -> Report:
    """For a corrector that only abstains, as when a certified one is checked on new rows."""
    accepted, right = percent(audit.coverage), percent(audit.precision)
    headline = (
        f"The corrector accepts {accepted} of {_rows(audit)}, and {right} of those are right."
    )
    earlier = audit.outcome.source.fitted.certificate
    return replace(
        top,
        headline=headline if audit.coverage else f"The corrector accepts none of {_rows(audit)}.",
        notes=[f"When it was fitted: {earlier}", *top.notes] if earlier else top.notes,
        figures=[*top.figures[-2:], ("the model alone, right", percent(audit.model_accuracy))],
    )


def _on_model(top: Report, audit: Findings) -> Report:
    certified = [target for target, option in audit.abstention.items() if option.certified]
    advice = "Pass `min_precision` to get a threshold above which rows can be accepted."
    if certified:
        share = percent(audit.abstention[certified[-1]].certified_coverage)
        advice = (
            f"About {share} of the rows can be accepted at {level(certified[-1])} precision. Pass "
            f"`min_precision={certified[-1]}`, or the precision that you need, for the threshold."
        )
    right = percent(audit.model_accuracy)
    return replace(
        top,
        headline=f"The model is right on {right} of {_rows(audit)}.",
        notes=[advice, *top.notes],
        figures=[("right", right), ("wrong rows", count(audit.diagnosis.wrong.sum()))],
    )


def _rows(audit: Findings) -> str:
    known = int(audit.diagnosis.before.known.sum())
    return several(known, "held-out row" if audit.selection else "row")
