"""Learning with knowledge: from results alone, with a learned mask, and of new concepts.

Each name is imported when first used, so that torch and Lightning load only then.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from neurometa.learning.abduction.black_box import BlackBox
    from neurometa.learning.abduction.learner import AbductiveLearner
    from neurometa.learning.abduction.loss import AbductiveLoss
    from neurometa.learning.concepts.discovery import ConceptLearner
    from neurometa.learning.concepts.space import Condition, Space
    from neurometa.learning.nasr.parts import MaskPredictor, NeuralSolver
    from neurometa.learning.nasr.reasoner import NASR
    from neurometa.learning.schedule import Schedule

__all__ = [
    "NASR",
    "AbductiveLearner",
    "AbductiveLoss",
    "BlackBox",
    "ConceptLearner",
    "Condition",
    "MaskPredictor",
    "NeuralSolver",
    "Schedule",
    "Space",
]

_MODULES = {
    "NASR": "nasr.reasoner",
    "AbductiveLearner": "abduction.learner",
    "AbductiveLoss": "abduction.loss",
    "BlackBox": "abduction.black_box",
    "ConceptLearner": "concepts.discovery",
    "Condition": "concepts.space",
    "MaskPredictor": "nasr.parts",
    "NeuralSolver": "nasr.parts",
    "Schedule": "schedule",
    "Space": "concepts.space",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
