"""The figures that every audit's JSON has. Within one `FORMAT`, keys are only ever added."""

from dataclasses import asdict
from typing import Any

from neurometa.auditing.findings import Findings
from neurometa.auditing.report import on_threshold, overview
from neurometa.core.contracts import name_of
from neurometa.proof.certificate import Certificate
from neurometa.support.results import Undefined

FORMAT = 1

_PARTS = (
    "coverage",
    "precision",
    "strategies",
    "breakdown",
    "break_even",
    "gain_curve",
    "rules",
    "cues",
    "abstention",
    "cue_abstention",
    "confidence",
    "meta_d",
    "weak_spots",
)


def figures(audit: Findings) -> dict[str, Any]:
    certificate, detectors = audit.certificate, audit.diagnosis.detectors
    return {
        "format": FORMAT,
        "summary": overview.headline(audit),
        "verdict": audit.verdict,
        **asdict(audit.comparison),
        "per": audit.comparison.per,
        "before": audit.before,
        "after": audit.after,
        "warnings": overview.warnings(audit),
        "corrector": _corrector(audit),
        "certificate": certificate and _certificate(certificate),
        "code": "\n".join(on_threshold.code(audit)) or None,
        "best_cue": detectors and detectors.best,
        **{name: getattr(audit, name) for name in _PARTS},
        "slices": [{"name": name, "slices": each} for name, each in audit.slices.items()],
        "heads": [{"head": head, **tables} for head, tables in audit.by_head.items()],
    }


def _certificate(certificate: Certificate) -> dict[str, Any]:
    facts = {"certified": certificate.certified, "message": str(certificate), **asdict(certificate)}
    # The cut is −inf if every row is accepted, which JSON cannot tell from there being none.
    del facts["cut"]
    by_class = certificate.by_class or {}
    facts["by_class"] = [{"class": label, **_certificate(c)} for label, c in by_class.items()]
    facts["outlook"] = [{"times": n, "coverage": c} for n, c in (certificate.outlook or {}).items()]
    return (
        facts if certificate.certified else facts | {"precision": Undefined("no row is accepted")}
    )


def _corrector(audit: Findings) -> dict[str, Any] | None:
    policy = audit.diagnosis.policy
    if not policy:
        return None
    return {
        "cue": audit.diagnosis.cue_name,
        "reasoner": None if policy.reasoner is None else name_of(policy.reasoner),
        "adopted": audit.outcome.source.adopted,
        "candidates": audit.outcome.source.fitted.candidates,
    }
