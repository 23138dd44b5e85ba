"""Stated confidence of SmolLM2-135M-Instruct, after the supervised stages and each kind of RL.

It needs the `language` extra. Models and generations are kept in `build/language`, or in the
folder that NEUROMETA_WORK names, and a rerun starts from them.
"""

import math
from pathlib import Path

import harness
import language_runs as runs
from harness import Results

import neurometa as nm
from neurometa import cues, language
from neurometa.language import Measurement

STAGES = ("format", "confidence", "rlmf", "rlcr", "correctness")
SCORES = ("accuracy", "ece", "brier", "auroc", "cmfg")


def arithmetic(data: Path, results: Results) -> None:
    """Unseen questions of the kinds that were trained on."""
    measured = {stage: _measured(stage, "arithmetic", data, results) for stage in STAGES}
    rlmf = measured["rlmf"]
    lead = rlmf.stated.cmfg - rlmf.constant.cmfg
    results.add("RLMF: cMFG*", rlmf.stated.cmfg, at_least=0.80)
    results.add("RLMF: cMFG* above the best constant", lead, at_least=1e-6)
    _interval(results, "RLMF: cMFG* above the best constant", rlmf, "cmfg", "constant")
    for stage in ("format", "confidence"):
        before = measured[stage].stated
        fall, change = 1 - rlmf.stated.brier / before.brier, rlmf.stated.accuracy - before.accuracy
        results.add(f"RLMF: fall in Brier from the {stage} stage", fall, at_least=0.20)
        results.add(f"RLMF: change in accuracy from the {stage} stage", change, at_least=-0.02)
    for stage in ("format", "confidence", "rlcr"):
        _differences(results, rlmf, stage, measured[stage])


def transfer(data: Path, results: Results) -> None:
    """School science questions, which RL never saw."""
    for stage in STAGES:
        _measured(stage, "arc_easy", data, results)


def scaling(data: Path, results: Results) -> None:
    """RLMF against the same rewards with plain advantages."""
    plain = _measured("faithfulness", "arithmetic", data, results)
    rlmf = language.measure(runs.answers("rlmf", "arithmetic", data))
    _differences(results, rlmf, "faithfulness", plain)


def correction(data: Path, results: Results) -> None:
    """Answers stated at under 50% go to the exact solver."""
    for stage in ("confidence", "rlmf"):
        predictions, labels = language.to_predictions(runs.answers(stage, "arithmetic", data))
        # Nothing is tuned or gated, so fitting uses up no rows.
        corrector = nm.Corrector(
            cues.LowConfidence(), language.ArithmeticSolver(), threshold=0.5, require_proof=False
        )
        outcome = corrector.fit(predictions, labels)(predictions)
        audit, sent = nm.audit(predictions, labels, outcome), outcome.fired.mean()
        results.add(f"{stage}: share sent to the solver", sent)
        results.add(f"{stage}: accuracy before", audit.before)
        results.add(f"{stage}: accuracy after", audit.after)
        results.add(f"{stage}: if as many were sent at random", 1 - (1 - audit.before) * (1 - sent))


def _measured(stage: str, questions: str, data: Path, results: Results) -> Measurement:
    measurement = language.measure(runs.answers(stage, questions, data))
    title = f"{questions}, {stage}"
    results.add(f"{title}: unusable of {len(measurement)}", measurement.unusable)
    for source in ("stated", "constant", "tokens") if stage == "rlmf" else ("stated",):
        for score in SCORES:
            name = f"{title}, {source}: {score}"
            value = getattr(getattr(measurement, source), score)
            if not math.isnan(value):  # AUROC is undefined when every answer is wrong.
                results.add(name, value)
                _interval(results, name, measurement, score, source=source)
    return measurement


def _differences(results: Results, rlmf: Measurement, stage: str, other: Measurement) -> None:
    for score in ("accuracy", "brier", "cmfg"):
        name = f"RLMF − {stage}: {score}"
        results.add(name, getattr(rlmf.stated, score) - getattr(other.stated, score))
        _interval(results, name, rlmf, score, other)


def _interval(
    results: Results,
    name: str,
    measurement: Measurement,
    score: str,
    minus: Measurement | str | None = None,
    source: str = "stated",
) -> None:
    low, high = measurement.interval(score, minus=minus, source=source)
    results.add(f"{name}, 95% from", low)
    results.add(f"{name}, 95% to", high)


if __name__ == "__main__":
    harness.main(__doc__, arithmetic, transfer, scaling, correction)
