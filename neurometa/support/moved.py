"""Where the modules of earlier releases went. Programs import them, and pickles name them.

Each old path imports as a module that hands every name on to its new home.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MODULES = {
    "analysis.abstention": "auditing.abstention",
    "analysis.audit": "auditing.audit",
    "analysis.bounds": "proof.bounds",
    "analysis.certificate": "proof.certificate",
    "analysis.comparison": "proof.comparison",
    "analysis.correctness": "proof.correctness",
    "analysis.diagnosis": "auditing.diagnosis",
    "analysis.inputs": "analysis.shared.inputs",
    "analysis.metrics": "proof.metrics",
    "analysis.report": "auditing.report",
    "analysis.report.by_class": "auditing.report.by_class",
    "analysis.report.charts": "auditing.report.charts",
    "analysis.report.correction": "auditing.report.on_correction",
    "analysis.report.data": "auditing.report.data",
    "analysis.report.layout": "auditing.report.order",
    "analysis.report.model": "auditing.report.on_errors",
    "analysis.report.overview": "auditing.report.overview",
    "analysis.report.page": "auditing.report.page",
    "analysis.report.thumbnails": "auditing.report.thumbnails",
    "analysis.report.wording": "auditing.report.wording",
    "analysis.results": "support.results",
    "analysis.rules": "auditing.rule_use",
    "analysis.selection": "auditing.selection",
    "analysis.slots": "analysis.shared.labelled_slots",
    "analysis.strategies": "auditing.strategies",
    "analysis.tallies": "proof.tallies",
    "auto": "auditing.run auditing.choice",
    "calibration": "core.calibration",
    "checks": "core.violations",
    "conditions": "rule_learning",
    "conditions.columns": "rule_learning.features",
    "conditions.rules": "rule_learning.conditions",
    "conditions.search": "rule_learning.proposals",
    "contracts": "core.contracts",
    "control.active": "control.active.active_learner",
    "control.controller": "control.cascade.controller",
    "control.drift": "control.drift.monitor",
    "control.evaluations": "control.federated.evaluations",
    "control.filling": "control.active.filling",
    "control.fine_tuning": "control.drift.fine_tuning",
    "control.flower": "control.federated.flower",
    "control.frontier": "control.cascade.frontier control.cascade.baselines",
    "control.frontier_page": "control.cascade.frontier",
    "control.fusion": "control.cascade.fusion",
    "control.martingale": "control.drift.martingale",
    "control.modes": "control.shared.modes",
    "control.payoff": "control.shared.payoff",
    "control.planning": "control.cascade.planning",
    "control.recovery": "control.drift.recovery",
    "control.regression": "control.cascade.regression",
    "control.router": "control.cascade.router",
    "control.routing": "control.cascade.routing",
    "control.selection": "control.active.diversity",
    "control.stream": "control.cascade.stream",
    "control.timing": "control.cascade.timing",
    "control.trial": "control.cascade.answers",
    "control.trust": "control.federated.trust",
    "control.updates": "control.federated.updates",
    "corrector": "correction.corrector",
    "cues.base": "cues.shared.slot_cue support.options",
    "cues.error_predictor": "cues.predictors.error_predictor",
    "cues.gain_predictor": "cues.predictors.gain_predictor",
    "cues.head_conflict": "cues.predictors.head_conflict",
    "cues.index": "cues.shared.index",
    "cues.learned": "cues.predictors.slot_model",
    "cues.panel": "cues.shared.panel",
    "cues.points": "cues.shared.points",
    "cues.selection": "cues.shared.advantage",
    "evidence": "core.evidence",
    "explanation": "core.explanation",
    "files.columns": "files.column_names",
    "files.encoding": "files.serialisation",
    "integrations.columns": "integrations.batch_columns",
    "integrations.layout": "integrations.unpacking",
    "knowledge.language": "knowledge.syntax",
    "knowledge.language.foreign": "knowledge.syntax.foreign",
    "knowledge.language.functions": "knowledge.syntax.functions",
    "knowledge.language.interpreter": "knowledge.syntax.interpreter",
    "knowledge.language.lowering": "knowledge.syntax.lowering",
    "knowledge.language.mentions": "knowledge.syntax.mentions",
    "knowledge.language.operators": "knowledge.syntax.operators",
    "knowledge.language.patterns": "knowledge.syntax.patterns",
    "knowledge.language.syntax": "knowledge.syntax.parsing",
    "knowledge.language.tables": "knowledge.syntax.table_rule",
    "knowledge.language.values": "knowledge.syntax.values",
    "knowledge.parts": "knowledge.components",
    "learning.nasr.parts": "learning.nasr.mask_and_solver",
    "learning.slots": "learning.slot_inputs",
    "metadata": "core.metadata",
    "outcome": "core.outcome",
    "predictions": "core.predictions",
    "reasoners.engines.search": "reasoners.engines.conflict_search",
    "reasoners.ladders": "reasoners.shared.ladders",
    "reasoners.objectives": "reasoners.shared.objectives",
    "reasoners.soft_weights": "reasoners.shared.soft_weights",
    "scores": "core.scores.kinds",
    "storage": "core.storage",
    "support.npz": "support.zipped_arrays",
    "support.splits": "proof.splits",
    "testing.rows": "testing.examples",
    "truth": "core.truth core.predictions",
    "tuning": "correction",
    "tuning.policy": "correction.policy",
    "tuning.schema": "correction.schema",
    "tuning.search": "correction.search",
    "tuning.thresholds": "thresholds",
}
"""Below `neurometa`: an old module, and the modules that now hold its names."""

NAMES = {
    "control.controller:_Fit": "control.cascade.controller:Fit",
    "control.trial:Trial": "control.cascade.answers:Replies",
    "analysis.report.page:Page": "auditing.report.page:Report",
    "tuning.thresholds:Trial": "thresholds:Scored",
    "scores:Scores": "core.scores.kinds:ScoresByForm",
    "knowledge.parts:Part": "knowledge.components:Component",
}
"""What was renamed as well as moved."""


def install() -> None:
    """Make the old paths importable. The finder goes last, so that it hides no real module."""
    sys.meta_path.append(_Finder())


def forwarder(module: str) -> Callable[[str], Any]:
    """The `__getattr__` of an old module, or of a package that has taken its place."""
    old = module.removeprefix("neurometa.")

    def resolve(name: str) -> Any:
        homes, _, new = NAMES.get(f"{old}:{name}", f"{MODULES[old]}:{name}").partition(":")
        for home in homes.split():
            if hasattr(found := import_module(f"neurometa.{home}"), new):
                return getattr(found, new)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return resolve


class _Finder:
    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        package, _dot, old = name.partition(".")
        if package != "neurometa" or old not in MODULES:
            return None
        loader: Any = self
        return ModuleSpec(name, loader, is_package=any(m.startswith(f"{old}.") for m in MODULES))

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = forwarder(module.__name__)
