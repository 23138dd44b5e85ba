"""The dataclasses and named tuples that a saved file may name.

The names on the left are part of the file format, and never change. When a class moves or is
renamed, only its place on the right does. Places are text, so that nothing is imported until a
file asks for it.
"""

from importlib import import_module

from neurometa.errors import FormatError

BUILT_INS = {
    "Calibration": "core.calibration:Calibration",
    "Candidate": "correction.search:Candidate",
    "Certificate": "proof.certificate:Certificate",
    "Comparison": "proof.comparison:Comparison",
    "Corrector": "correction.corrector:Corrector",
    "Cutoff": "thresholds:Cutoff",
    "Fingerprint": "core.fingerprint:Fingerprint",
    "Fit": "correction.corrector:Fit",
    "Frozen": "core.contracts:Frozen",
    "Head": "knowledge.heads:Head",
    "Policy": "correction.policy:Policy",
    "Schema": "correction.schema:Schema",
    "SignTest": "proof.sign_test:SignTest",
    "Terms": "proof.trial:Terms",
    "Trigger": "correction.policy:Trigger",
    "conditions.LearnedRule": "rule_learning.conditions:LearnedRule",
    "conditions.Term": "rule_learning.conditions:Term",
    "control.Baselines": "control.cascade.baselines:Baselines",
    "control.Controller": "control.cascade.controller:Controller",
    "control.Curves": "control.cascade.regression:Curves",
    "control.Fit": "control.cascade.controller:Fit",
    "control.Frontier": "control.cascade.frontier:Frontier",
    "control.Fusion": "control.cascade.fusion:Fusion",
    "control.Outline": "control.cascade.saving:Outline",
    "control.Plan": "control.cascade.planning:Plan",
    "control.Point": "control.cascade.frontier:Point",
    "control.Reliability": "control.cascade.fusion:Reliability",
    "control.Router": "control.cascade.router:Router",
    "control.Step": "control.cascade.planning:Step",
    "cues.Combined": "cues.combined:Combined",
    "cues.Disagreement": "cues.disagreement:Disagreement",
    "cues.Energy": "cues.energy:Energy",
    "cues.Entropy": "cues.entropy:Entropy",
    "cues.ErrorPredictor": "cues.predictors.error_predictor:ErrorPredictor",
    "cues.F1Rules": "cues.detection_rules:F1Rules",
    "cues.Features": "cues.predictors.slot_model:Features",
    "cues.Function": "cues.function:Function",
    "cues.GainPredictor": "cues.predictors.gain_predictor:GainPredictor",
    "cues.Gaussians": "cues.mahalanobis:Gaussians",
    "cues.HDMargin": "cues.hd_margin:HDMargin",
    "cues.HeadConflict": "cues.predictors.head_conflict:HeadConflict",
    "cues.Index": "cues.shared.index:Index",
    "cues.InvalidMass": "cues.invalid_mass:InvalidMass",
    "cues.Logistic": "cues.predictors.slot_model:Logistic",
    "cues.LowConfidence": "cues.low_confidence:LowConfidence",
    "cues.Mahalanobis": "cues.mahalanobis:Mahalanobis",
    "cues.Margin": "cues.margin:Margin",
    "cues.MaxLogit": "cues.max_logit:MaxLogit",
    "cues.NearestNeighbours": "cues.nearest_neighbours:NearestNeighbours",
    "cues.Panel": "cues.shared.panel:Panel",
    "cues.PyOD": "cues.pyod_adapter:PyOD",
    "cues.PytorchOOD": "cues.pytorch_ood_adapter:PytorchOOD",
    "cues.RecallBudgetRules": "cues.detection_rules:RecallBudgetRules",
    "cues.RelativeMahalanobis": "cues.mahalanobis:RelativeMahalanobis",
    "cues.Scale": "cues.shared.panel:Scale",
    "cues.TrustScore": "cues.trust_score:TrustScore",
    "cues.Violation": "cues.violation:Violation",
    "hypervectors.Encoder": "support.hypervectors:Encoder",
    "language.ArithmeticSolver": "language.correction:ArithmeticSolver",
    "learning.Feature": "learning.nasr.features:Feature",
    "learning.MaskPredictor": "learning.nasr.mask_and_solver:MaskPredictor",
    "learning.NASR": "learning.nasr.reasoner:NASR",
    "learning.NeuralSolver": "learning.nasr.mask_and_solver:NeuralSolver",
    "learning.Schedule": "learning.schedule:Schedule",
    "learning.SoftNASR": "learning.nasr.soft:SoftNASR",
    "metrics.Accuracy": "proof.metrics:Accuracy",
    "metrics.Characters": "proof.metrics:Characters",
    "metrics.ClassMetric": "proof.metrics:ClassMetric",
    "metrics.Costs": "proof.metrics:Costs",
    "metrics.EditScore": "proof.scene_metrics:EditScore",
    "metrics.Exact": "proof.metrics:Exact",
    "metrics.HierarchicalScore": "analysis.hierarchical:HierarchicalScore",
    "metrics.InformationGain": "analysis.hierarchical:InformationGain",
    "metrics.Recall": "proof.metrics:Recall",
    "metrics.SegmentF1": "proof.scene_metrics:SegmentF1",
    "metrics.TreeDistance": "analysis.hierarchical:TreeDistance",
    "metrics.WholeScenes": "proof.scene_metrics:WholeScenes",
    "reasoners.BackOff": "reasoners.back_off:BackOff",
    "reasoners.Calibrated": "reasoners.calibrated:Calibrated",
    "reasoners.Chain": "reasoners.chain:Chain",
    "reasoners.CorrectionRules": "reasoners.correction_rules:CorrectionRules",
    "reasoners.HDGlue": "reasoners.hd_glue:HDGlue",
    "reasoners.Memory": "reasoners.hd_glue:Memory",
    "reasoners.MostProbable": "reasoners.most_probable:MostProbable",
    "reasoners.Reconcile": "reasoners.reconcile:Reconcile",
    "thresholds.Budget": "thresholds:Budget",
    "thresholds.FalseAlarms": "thresholds:FalseAlarms",
    "thresholds.Gain": "thresholds:Gain",
    "thresholds.Precision": "thresholds:Precision",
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
