"""Audit: the paired before/after comparison on labelled rows."""

import warnings
from dataclasses import replace
from functools import cached_property
from typing import Any

from neurometa.analysis.shared.inputs import require_same_model, require_same_rows
from neurometa.auditing.diagnosis import Diagnosis
from neurometa.auditing.findings import Findings
from neurometa.auditing.report import order, overview
from neurometa.auditing.report.page import Report
from neurometa.auditing.rule_use import broken_by_truth
from neurometa.auditing.selection import Selection
from neurometa.core.fingerprint import Fingerprint
from neurometa.core.outcome import Outcome
from neurometa.core.predictions import Predictions, labelled
from neurometa.errors import NeurometaWarning
from neurometa.knowledge import Knowledge
from neurometa.proof.comparison import compare
from neurometa.proof.metrics import Metric, parse_metric
from neurometa.proof.sample import Sample
from neurometa.proof.sign_test import Per
from neurometa.support.atomic import PathLike


class Audit(Findings):
    """Whether a correction helped, and why, on labelled rows. `neurometa.audit` makes it.

    Print it for the report, or read its figures: `verdict`, `interval`, `certificate` and the rest.
    """

    @classmethod
    def of(
        cls,
        predictions: Predictions,
        labels: Any,
        outcome: Outcome,
        metric: str | Metric,
        delta: float,
        *,
        knowledge: Knowledge | None = None,
        selection: Selection | None = None,
        per: Per = "row",
        **options: Any,
    ) -> "Audit":
        seen, metric = outcome.predictions, parse_metric(metric)
        require_same_rows(predictions, seen)
        if predictions.groups is None and seen.groups is not None:
            predictions = replace(predictions, groups=seen.groups)
        if predictions.scenes is None and seen.scenes is not None:
            predictions = replace(predictions, scenes=seen.scenes, order=seen.order)
        predictions = predictions.with_knowledge(seen.knowledge).with_heads(seen.heads)
        predictions, truth = labelled(
            predictions.with_knowledge(knowledge), labels, outcome.hierarchy
        )
        require_same_model(predictions, seen)
        model, outcome = Outcome.unchanged(predictions), outcome.with_heads_of(predictions)
        all_rows = (selection.predictions, selection.truth) if selection else (predictions, truth)
        detectors = selection.detectors if selection else None
        sample = selection.sample if selection else Sample.of(predictions, truth, _seen_by(outcome))
        audit = cls(
            outcome,
            truth,
            metric,
            compare(metric, model, outcome, truth, delta, sample, per),
            Diagnosis(model, outcome, truth, metric, seen, detectors, per),
            all_rows,
            broken_by_truth(*all_rows),
            selection,
            sample=sample,
            **options,
        )
        for warning in filter(None, [overview.rule_warning(audit), *audit.caveats]):
            warnings.warn(warning, NeurometaWarning, stacklevel=3)
        return audit

    @property
    def summary(self) -> str:
        """The verdict in a sentence."""
        return overview.headline(self)

    @cached_property
    def report(self) -> Report:
        """The report as plain data, which renders as text, JSON or HTML."""
        return order.report_of(self)

    def to_dict(self) -> dict[str, Any]:
        """Every figure, JSON-safe. An undefined one is None, with its reason under "undefined"."""
        return self.report.to_dict()

    def to_json(self, path: PathLike) -> None:
        """Write `to_dict()` to a file."""
        self.report.to_json(path)

    def to_html(self, path: PathLike) -> None:
        """Write the report: one file that needs no other, no network and no scripts."""
        self.report.to_html(path)

    def __str__(self) -> str:
        return str(self.report)

    def __repr__(self) -> str:
        return f"Audit({self.verdict}: {self.comparison})"

    def _repr_html_(self) -> str:
        return self.report.html(inline=True)


def _seen_by(outcome: Outcome) -> list[Fingerprint]:
    of_source = outcome.source.fitted.seen if outcome.source else ()
    return [each for each in (outcome.fitted_on, *of_source) if each]
