"""Make a model notice its own mistakes, repair them, and prove that it helped.

Each name is imported when it is first used, so that a program pays only for what it needs.
"""

from typing import TYPE_CHECKING

from neurometa.support.lazy import lazy_names

__version__ = "0.1.0"

if TYPE_CHECKING:
    from neurometa import analysis as analysis
    from neurometa import control as control
    from neurometa import cues as cues
    from neurometa import errors as errors
    from neurometa import integrations as integrations
    from neurometa import language as language
    from neurometa import learning as learning
    from neurometa import reasoners as reasoners
    from neurometa import rules as rules
    from neurometa import testing as testing
    from neurometa.analysis.audit import Audit as Audit
    from neurometa.analysis.metrics import Costs as Costs
    from neurometa.auto import audit as audit
    from neurometa.calibration import Calibration as Calibration
    from neurometa.contracts import Frozen as Frozen
    from neurometa.corrector import Corrector as Corrector
    from neurometa.files import from_frame as from_frame
    from neurometa.files import read as read
    from neurometa.files import to_frame as to_frame
    from neurometa.files import write as write
    from neurometa.integrations import collect as collect
    from neurometa.knowledge import Hierarchy as Hierarchy
    from neurometa.knowledge import Knowledge as Knowledge
    from neurometa.outcome import Outcome as Outcome
    from neurometa.predictions import Predictions as Predictions
    from neurometa.tuning import thresholds as thresholds
else:
    _HOMES = {
        "Audit": "analysis.audit",
        "Calibration": "calibration",
        "Corrector": "corrector",
        "Costs": "analysis.metrics",
        "Frozen": "contracts",
        "Hierarchy": "knowledge",
        "Knowledge": "knowledge",
        "Outcome": "outcome",
        "Predictions": "predictions",
        "analysis": "analysis",
        "audit": "auto",
        "collect": "integrations",
        "control": "control",
        "cues": "cues",
        "errors": "errors",
        "from_frame": "files",
        "integrations": "integrations",
        "language": "language",
        "learning": "learning",
        "read": "files",
        "reasoners": "reasoners",
        "rules": "rules",
        "testing": "testing",
        "thresholds": "tuning.thresholds",
        "to_frame": "files",
        "write": "files",
    }
    __all__ = list(_HOMES)
    __getattr__ = lazy_names(__name__, _HOMES)

    def __dir__() -> list[str]:
        return __all__
