"""`neurometa.audit`."""

from typing import Any

from neurometa.analysis.audit import Audit
from neurometa.analysis.metrics import Metric
from neurometa.outcome import Outcome
from neurometa.predictions import Predictions


def audit(
    predictions: Predictions,
    labels: Any,
    outcome: Outcome,
    *,
    metric: str | Metric = "exact",
    delta: float = 0.05,
) -> Audit:
    """Compare an outcome with the model's own labels."""
    return Audit.of(predictions, labels, outcome, metric, delta)
