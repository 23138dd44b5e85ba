"""The dataclasses that a saved file may name.

The names on the left are part of the file format, and never change. When a class moves or is
renamed, only its place on the right does. Places are text, so that nothing is imported until a
file asks for it.
"""

from importlib import import_module

from neurometa.errors import FormatError

BUILT_INS = {
    "Calibration": "calibration:Calibration",
    "Candidate": "tuning.search:Candidate",
    "Certificate": "analysis.certificate:Certificate",
    "Comparison": "analysis.comparison:Comparison",
    "Corrector": "corrector:Corrector",
    "Cutoff": "tuning.thresholds:Cutoff",
    "Fit": "corrector:Fit",
    "Frozen": "contracts:Frozen",
    "Head": "knowledge.heads:Head",
    "Policy": "tuning.policy:Policy",
    "Schema": "tuning.schema:Schema",
    "Trigger": "tuning.policy:Trigger",
    "conditions.LearnedRule": "conditions.rules:LearnedRule",
    "conditions.Term": "conditions.rules:Term",
    "cues.Combined": "cues.combined:Combined",
    "cues.Disagreement": "cues.disagreement:Disagreement",
    "cues.Energy": "cues.energy:Energy",
    "cues.Entropy": "cues.entropy:Entropy",
    "cues.ErrorPredictor": "cues.error_predictor:ErrorPredictor",
    "cues.F1Rules": "cues.detection_rules:F1Rules",
    "cues.Features": "cues.learned:Features",
    "cues.Function": "cues.function:Function",
    "cues.GainPredictor": "cues.gain_predictor:GainPredictor",
    "cues.Gaussians": "cues.mahalanobis:Gaussians",
    "cues.HDMargin": "cues.hd_margin:HDMargin",
    "cues.HeadConflict": "cues.head_conflict:HeadConflict",
    "cues.Index": "cues.index:Index",
    "cues.InvalidMass": "cues.invalid_mass:InvalidMass",
    "cues.Logistic": "cues.learned:Logistic",
    "cues.LowConfidence": "cues.low_confidence:LowConfidence",
    "cues.Mahalanobis": "cues.mahalanobis:Mahalanobis",
    "cues.Margin": "cues.margin:Margin",
    "cues.MaxLogit": "cues.max_logit:MaxLogit",
    "cues.NearestNeighbours": "cues.nearest_neighbours:NearestNeighbours",
    "cues.Panel": "cues.panel:Panel",
    "cues.PyOD": "cues.pyod_adapter:PyOD",
    "cues.PytorchOOD": "cues.pytorch_ood_adapter:PytorchOOD",
    "cues.RecallBudgetRules": "cues.detection_rules:RecallBudgetRules",
    "cues.RelativeMahalanobis": "cues.mahalanobis:RelativeMahalanobis",
    "cues.Scale": "cues.panel:Scale",
    "cues.TrustScore": "cues.trust_score:TrustScore",
    "cues.Violation": "cues.violation:Violation",
    "hypervectors.Encoder": "support.hypervectors:Encoder",
    "language.ArithmeticSolver": "language.correction:ArithmeticSolver",
    "learning.MaskPredictor": "learning.nasr.parts:MaskPredictor",
    "learning.NASR": "learning.nasr.reasoner:NASR",
    "learning.NeuralSolver": "learning.nasr.parts:NeuralSolver",
    "learning.Schedule": "learning.schedule:Schedule",
    "metrics.Accuracy": "analysis.metrics:Accuracy",
    "metrics.ClassMetric": "analysis.metrics:ClassMetric",
    "metrics.Costs": "analysis.metrics:Costs",
    "metrics.Exact": "analysis.metrics:Exact",
    "metrics.HierarchicalScore": "analysis.hierarchical:HierarchicalScore",
    "metrics.InformationGain": "analysis.hierarchical:InformationGain",
    "metrics.Recall": "analysis.metrics:Recall",
    "metrics.TreeDistance": "analysis.hierarchical:TreeDistance",
    "reasoners.BackOff": "reasoners.back_off:BackOff",
    "reasoners.Calibrated": "reasoners.calibrated:Calibrated",
    "reasoners.Chain": "reasoners.chain:Chain",
    "reasoners.CorrectionRules": "reasoners.correction_rules:CorrectionRules",
    "reasoners.HDGlue": "reasoners.hd_glue:HDGlue",
    "reasoners.Memory": "reasoners.hd_glue:Memory",
    "reasoners.MostProbable": "reasoners.most_probable:MostProbable",
    "reasoners.Reconcile": "reasoners.reconcile:Reconcile",
    "thresholds.Budget": "tuning.thresholds:Budget",
    "thresholds.FalseAlarms": "tuning.thresholds:FalseAlarms",
    "thresholds.Gain": "tuning.thresholds:Gain",
    "thresholds.Precision": "tuning.thresholds:Precision",
}

_NAMES = {f"neurometa.{place}": name for name, place in BUILT_INS.items()}


def name_of(kind: type) -> str | None:
    """The stable name of a class, if it is built in."""
    return _NAMES.get(f"{kind.__module__}:{kind.__qualname__}")


def class_named(name: str) -> type:
    if name not in BUILT_INS:
        raise FormatError(
            f"{name!r} is not built into this release. If a later one saved it, upgrade neurometa."
        )
    module, _, attribute = BUILT_INS[name].partition(":")
    kind: type = getattr(import_module(f"neurometa.{module}"), attribute)
    return kind
