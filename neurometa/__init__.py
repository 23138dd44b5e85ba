"""Make a model notice its own mistakes, repair them, and prove that it helped."""

from importlib import import_module
from typing import TYPE_CHECKING

from neurometa import analysis, cues, errors, integrations, reasoners, rules
from neurometa.analysis.audit import Audit
from neurometa.analysis.metrics import Costs
from neurometa.auto import audit
from neurometa.calibration import Calibration
from neurometa.contracts import Frozen
from neurometa.corrector import Corrector
from neurometa.files import from_frame, read, to_frame, write
from neurometa.integrations import collect
from neurometa.knowledge import Hierarchy, Knowledge
from neurometa.outcome import Outcome
from neurometa.predictions import Predictions
from neurometa.tuning import thresholds

__version__ = "0.1.0"

__all__ = [
    "Audit",
    "Calibration",
    "Corrector",
    "Costs",
    "Frozen",
    "Hierarchy",
    "Knowledge",
    "Outcome",
    "Predictions",
    "analysis",
    "audit",
    "collect",
    "cues",
    "errors",
    "from_frame",
    "integrations",
    "read",
    "reasoners",
    "rules",
    "thresholds",
    "to_frame",
    "write",
]

if TYPE_CHECKING:
    from neurometa import control as control
    from neurometa import language as language
    from neurometa import learning as learning
    from neurometa import testing as testing
else:

    def __getattr__(name: str) -> object:
        """The subpackages that most programs never use are imported when first asked for."""
        if name not in ("control", "language", "learning", "testing"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_module(f"{__name__}.{name}")
