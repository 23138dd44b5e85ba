"""Repair on the compiled diagram: how right it is, and how fast beside a solver for each row."""

import time
import tracemalloc
import warnings

import numpy as np
from baselines import CARD_SOLVERS, luhn_in_numpy
from harness import main, seconds

import neurometa as nm
from neurometa import analysis, cues, reasoners

SOLVER_ROWS = {"HiGHS": 100, "CP-SAT": 100, "z3 Optimize": 10}


def load(folder, name):
    return nm.read(folder / name, knowledge=nm.Knowledge.load(folder / "knowledge.toml"))


def cards(data, results):
    test, labels = load(data / "cards", "test.npz")
    reasoner = reasoners.MostProbable(test.knowledge)
    model, outcome = nm.Outcome.unchanged(test), reasoner.repair(test)
    audit = nm.audit(test, labels, outcome)
    results.add("cards right before", round(audit.before * len(test)))
    results.add("cards right after", round(audit.after * len(test)), at_least=3945)
    results.add("cards broken", audit.broken, at_most=0)
    for name, each, target in [
        ("the model's confidence", model, None),
        ("the posterior", outcome, 92),
    ]:
        wrong = (each.labels["digit"] != labels["digit"]).any(axis=1)
        curve = analysis.risk_coverage(-each.confidence, wrong)
        coverage = 100 * curve.coverage[curve.risk <= 0.001].max()
        results.add(f"coverage at 99.9% precision by {name}, %", coverage, at_least=target)

    def certified(precision):
        corrector = nm.Corrector(cues.Violation(test.knowledge), reasoner, min_precision=precision)
        with warnings.catch_warnings(action="ignore"):
            return corrector.fit(*load(data / "cards", "val.npz"))

    audit = nm.audit(test, labels, certified(0.99)(test))
    results.add("certified for 99%: test rows accepted, %", 100 * audit.coverage, at_least=94)
    results.add("certified for 99%: their precision, %", 100 * audit.precision, at_least=99)
    results.add(
        "refused for 99.9%: rows it asks for", certified(0.999).fitted.certificate.rows_needed
    )


def two_metrics(data, results):
    predictions, labels = load(data / "cifar100", "predictions.npz")
    outcome = reasoners.MostProbable(predictions.knowledge).repair(predictions)
    for metric in ("exact", "accuracy:fine"):
        audit = nm.audit(predictions, labels, outcome, metric=metric)
        results.add(f"CIFAR-100, {metric} ({audit.verdict}): fixed", audit.fixed)
        results.add(f"CIFAR-100, {metric} ({audit.verdict}): broken", audit.broken)


def throughput(data, results):
    """Only on cards that break the rule, so that no row is let off. Mean times, once warm."""
    test, _ = load(data / "cards", "test.npz")
    broken = test[cues.Violation(test.knowledge).score(test) > 0]
    reasoner = reasoners.MostProbable(test.knowledge)
    answers, log_probs = reasoner.repair(broken).codes["digit"], broken.scores().log_probs()
    own = seconds(lambda: [reasoner.repair(broken) for _ in range(200)], 1) / 200 / len(broken)
    results.add("MostProbable, with its posterior, µs a row", 1e6 * own)
    plain = seconds(lambda: luhn_in_numpy(broken.scores().log_probs()), 200) / len(broken)
    results.add("numpy for this one rule, with no posterior, µs a row", 1e6 * plain)
    differing = (luhn_in_numpy(log_probs) != answers).any(axis=1).sum()
    results.add("numpy, rows with another optimum", differing, at_most=0)
    results.add("times the throughput of numpy", plain / own)
    times = {}
    for name, solve in CARD_SOLVERS.items():
        rows = SOLVER_ROWS[name]
        solve(log_probs[-1])
        start = time.perf_counter()
        found = [solve(row) for row in log_probs[:rows]]
        times[name] = (time.perf_counter() - start) / rows
        differing = sum(
            f is not None and (f != a).any() for f, a in zip(found, answers, strict=False)
        )
        results.add(f"{name}, µs a row", 1e6 * times[name])
        results.add(f"{name}, rows out of time, of {rows}", sum(each is None for each in found))
        results.add(f"{name}, rows with another optimum", differing, at_most=0)
    fastest = min(times, key=times.get)
    results.add(f"times the throughput of {fastest}", times[fastest] / own, at_least=2000)


def million_rows(data, results):
    test, _ = load(data / "cards", "test.npz")
    reasoner = reasoners.MostProbable(test.knowledge, progress=False)
    million = test[np.arange(1_000_000) % len(test)]
    small, large = (
        seconds(lambda n=n: reasoner.repair(million[:n]), 3) for n in (100_000, 1_000_000)
    )
    results.add("a million cards, s", large)
    results.add("ten times the rows, times the time", large / small, at_most=12)
    tracemalloc.start()
    outcome = reasoner.repair(million)
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    results.add(
        f"memory beyond input and output for {len(outcome):,} rows, MB",
        (peak - kept) / 1e6,
        at_most=1000,
    )


if __name__ == "__main__":
    main(__doc__, cards, two_metrics, throughput, million_rows)
