"""Whether a correction helped, and why. Every result has `to_frame()`."""

from neurometa.analysis.classes import detection, moves, per_class, reassignment
from neurometa.analysis.confidence import confidence_quality, reliability
from neurometa.analysis.detection_theory import meta_d, meta_d_from_counts
from neurometa.analysis.gains import break_even, breakdown
from neurometa.analysis.hierarchical import HierarchicalScore, InformationGain, TreeDistance
from neurometa.analysis.identities import arrival, withdrawal
from neurometa.analysis.mistakes import confusions, label_errors
from neurometa.analysis.ranking import auroc, cue_quality, ood_quality, risk_coverage
from neurometa.analysis.results import Undefined
from neurometa.analysis.slices import by_slice

__all__ = [
    "HierarchicalScore",
    "InformationGain",
    "TreeDistance",
    "Undefined",
    "arrival",
    "auroc",
    "break_even",
    "breakdown",
    "by_slice",
    "confidence_quality",
    "confusions",
    "cue_quality",
    "detection",
    "label_errors",
    "meta_d",
    "meta_d_from_counts",
    "moves",
    "ood_quality",
    "per_class",
    "reassignment",
    "reliability",
    "risk_coverage",
    "withdrawal",
]
