"""The report as JSON. Within one `FORMAT`, keys are only ever added."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from neurometa.analysis.slices import metadata
from neurometa.auditing.report import overview
from neurometa.core.contracts import name_of
from neurometa.proof.certificate import Certificate
from neurometa.support.results import Undefined, plain

if TYPE_CHECKING:
    from neurometa.auditing.audit import Audit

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
)


def as_dict(audit: "Audit") -> dict[str, Any]:
    certificate, detectors = audit.certificate, audit.diagnosis.detectors
    document = {
        "format": FORMAT,
        "summary": audit.summary,
        "verdict": audit.verdict,
        **asdict(audit.comparison),
        "before": audit.before,
        "after": audit.after,
        "warnings": overview.warnings(audit),
        "corrector": _corrector(audit),
        "certificate": certificate and _certificate(certificate),
        "best_cue": detectors and detectors.best,
        **{name: getattr(audit, name) for name in _PARTS},
        "slices": [
            {"name": name, "slices": audit.by_slice(values)}
            for name, values in metadata(audit.all_rows[0]).items()
        ],
        "heads": [_head(audit, head) for head in audit.heads],
    }
    return dict(plain(document))


def _certificate(certificate: Certificate) -> dict[str, Any]:
    facts = {"certified": certificate.certified, "message": str(certificate), **asdict(certificate)}
    # The cut is −inf if every row is accepted, which JSON cannot tell from there being none.
    del facts["cut"]
    return (
        facts if certificate.certified else facts | {"precision": Undefined("no row is accepted")}
    )


def _corrector(audit: "Audit") -> dict[str, Any] | None:
    policy = audit.diagnosis.policy
    if not policy:
        return None
    return {
        "cue": audit.diagnosis.cue_name,
        "reasoner": None if policy.reasoner is None else name_of(policy.reasoner),
        "adopted": audit.outcome.source.adopted,
        "candidates": audit.outcome.source.fitted.candidates,
    }


def _head(audit: "Audit", head: str) -> dict[str, Any]:
    analyses = ["per_class", "detection", "reassignment", "unfitted_classes"]
    if head in audit.outcome.predictions.heads:
        analyses += ["confusions", "label_errors"]
    return {"head": head, **{name: getattr(audit, name)(head) for name in analyses}}
