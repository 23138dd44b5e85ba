"""Reasoners: each gives rows new labels."""

from neurometa.reasoners.back_off import BackOff
from neurometa.reasoners.calibrated import Calibrated
from neurometa.reasoners.chain import Chain
from neurometa.reasoners.correction_rules import CorrectionRules
from neurometa.reasoners.hd_glue import HDGlue
from neurometa.reasoners.most_probable import MostProbable
from neurometa.reasoners.reconcile import Reconcile

__all__ = [
    "BackOff",
    "Calibrated",
    "Chain",
    "CorrectionRules",
    "HDGlue",
    "MostProbable",
    "Reconcile",
]
