"""Make a model notice its own mistakes, repair them, and prove that it helped."""

from neurometa import analysis, cues, errors, reasoners
from neurometa.analysis.audit import Audit
from neurometa.analysis.metrics import Costs
from neurometa.auto import audit
from neurometa.contracts import Frozen
from neurometa.corrector import Corrector
from neurometa.files import read, write
from neurometa.knowledge import Hierarchy, Knowledge
from neurometa.outcome import Outcome
from neurometa.predictions import Predictions
from neurometa.tuning import thresholds

__version__ = "0.1.0"

__all__ = [
    "Audit",
    "Corrector",
    "Costs",
    "Frozen",
    "Hierarchy",
    "Knowledge",
    "Outcome",
    "Predictions",
    "analysis",
    "audit",
    "cues",
    "errors",
    "read",
    "reasoners",
    "thresholds",
    "write",
]
