"""Stated confidence of SmolLM2-135M-Instruct, after reinforcement and after supervised teaching.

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

PUBLISHED = ("confidence", "grpo_correctness", "grpo_rlcr", "grpo_faithfulness", "grpo_rlmf")
SCORES = ("accuracy", "ece", "brier", "auroc", "cmfg")


def arithmetic(data: Path, results: Results) -> None:
    """RL alone, straight from the format stage, on unseen questions of a kind that it saw."""
    before, rlmf = (_measured(stage, "arithmetic", data, results) for stage in ("format", "rlmf"))
    results.add("RLMF: cMFG*", rlmf.stated.cmfg, at_least=0.82)
    _above_constant(results, "arithmetic", rlmf)
    _differences(results, rlmf, "format", before, accuracy=-0.02)
    folders = (runs.trained(stage, data) for stage in ("sampled_rlmf", "rlmf"))
    seconds = sum(int((each / "cpu_seconds").read_text()) for each in folders)
    results.add("RLMF: minutes of one CPU", seconds / 60, at_most=60)


def ratings(data: Path, results: Results) -> None:
    """Self-ratings of the responses to those questions, against their true faithfulness."""
    generations = runs.answers("rlmf", "arithmetic", data)
    check = language.check_ratings(runs.model_of("rlmf", data), generations)
    results.add("Self-ratings: rank correlation", check.correlation, at_least=0.3)
    results.add("Self-ratings: rank correlation, 95% from", check.low)
    results.add("Self-ratings: rank correlation, 95% to", check.high)
    results.add("Self-ratings: unreadable", check.unreadable)


def transfer(data: Path, results: Results) -> None:
    """Kinds of question that RL never saw."""
    for kind in ("division", "arc_easy"):
        _above_constant(results, kind, _measured("rlmf", kind, data, results))


def scaling(data: Path, results: Results) -> None:
    """RLMF against the same rewards with plain advantages."""
    plain = _measured("faithfulness", "arithmetic", data, results)
    rlmf = language.measure(runs.answers("rlmf", "arithmetic", data))
    _differences(results, rlmf, "faithfulness", plain, cmfg=0)


def published(data: Path, results: Results) -> None:
    """Supervised confidence, and from there each method by GRPO."""
    for stage in PUBLISHED:
        _measured(stage, "arithmetic", data, results)


def correction(data: Path, results: Results) -> None:
    """Answers stated at under 50% go to the exact solver."""
    generations = runs.answers("rlmf", "arithmetic", data)
    predictions, labels = language.to_predictions(generations[100:])
    corrector = nm.Corrector(
        cues.LowConfidence(), language.ArithmeticSolver(), threshold=0.5, require_proof=False
    )
    outcome = corrector.fit(*language.to_predictions(generations[:100]))(predictions)
    audit, sent = nm.audit(predictions, labels, outcome), outcome.fired.mean()
    results.add("RLMF: share sent to the solver", sent)
    results.add("RLMF: accuracy before", audit.before)
    results.add("RLMF: accuracy after", audit.after)
    results.add("RLMF: if as many were sent at random", 1 - (1 - audit.before) * (1 - sent))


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
                if score == "cmfg" and source == "stated":
                    _interval(results, name, measurement, score, source=source)
    return measurement


def _above_constant(results: Results, kind: str, rlmf: Measurement) -> None:
    name = f"RLMF, {kind}: cMFG* above the best constant"
    results.add(name, rlmf.stated.cmfg - rlmf.constant.cmfg, at_least=1e-6)
    _interval(results, name, rlmf, "cmfg", "constant")


def _differences(
    results: Results, rlmf: Measurement, stage: str, other: Measurement, **targets: float
) -> None:
    for score in ("accuracy", "brier", "cmfg"):
        name = f"RLMF − {stage}: {score}"
        difference = getattr(rlmf.stated, score) - getattr(other.stated, score)
        if not math.isnan(difference):
            results.add(name, difference, at_least=targets.get(score))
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
    harness.main(__doc__, arithmetic, ratings, transfer, scaling, correction, published)
