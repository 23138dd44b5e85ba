"""Cues: each gives a row one float, and higher is more suspect."""

from neurometa.cues.combined import Combined
from neurometa.cues.detection_rules import F1Rules, RecallBudgetRules
from neurometa.cues.disagreement import Disagreement
from neurometa.cues.energy import Energy
from neurometa.cues.entropy import Entropy
from neurometa.cues.error_predictor import ErrorPredictor
from neurometa.cues.function import Function
from neurometa.cues.gain_predictor import GainPredictor
from neurometa.cues.hd_margin import HDMargin
from neurometa.cues.invalid_mass import InvalidMass
from neurometa.cues.low_confidence import LowConfidence
from neurometa.cues.mahalanobis import Mahalanobis, RelativeMahalanobis
from neurometa.cues.margin import Margin
from neurometa.cues.max_logit import MaxLogit
from neurometa.cues.nearest_neighbours import NearestNeighbours
from neurometa.cues.pyod_adapter import PyOD
from neurometa.cues.pytorch_ood_adapter import PytorchOOD
from neurometa.cues.trust_score import TrustScore
from neurometa.cues.violation import Violation

__all__ = [
    "Combined",
    "Disagreement",
    "Energy",
    "Entropy",
    "ErrorPredictor",
    "F1Rules",
    "Function",
    "GainPredictor",
    "HDMargin",
    "InvalidMass",
    "LowConfidence",
    "Mahalanobis",
    "Margin",
    "MaxLogit",
    "NearestNeighbours",
    "PyOD",
    "PytorchOOD",
    "RecallBudgetRules",
    "RelativeMahalanobis",
    "TrustScore",
    "Violation",
]
