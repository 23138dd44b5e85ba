"""Learning with knowledge: from results alone, with a learned mask, and of new concepts.

Each name is imported when first used, so that torch and Lightning load only then.
"""

from typing import TYPE_CHECKING

from neurometa.support.lazy import lazy_names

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

_HOMES = {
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

__getattr__ = lazy_names(__name__, _HOMES)
