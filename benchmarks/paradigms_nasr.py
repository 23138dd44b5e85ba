"""NASR on visual Sudoku, and on relations between typed things."""

import copy
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from unittest import mock

import numpy as np
from harness import Results
from paradigms_common import logits_of, mnist, over_seeds, report, supervised, timed

import neurometa as nm
from neurometa.knowledge.solvers.sat import SatOracle
from neurometa.learning import NASR, MaskPredictor, NeuralSolver, Schedule
from neurometa.reasoners.engines.highs import Highs

WORK_PRICE = 0.05


@cache
def readings(data: Path, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """A CNN's logits and the true digits: for training images that it never saw, and for test."""
    images, digits = mnist(data, "train")
    seen, unseen = np.split(np.random.default_rng(seed).permutation(len(digits)), [-10_000])
    model = supervised(images[seen], digits[seen], 1, seed)
    pools = [(images[unseen], digits[unseen]), mnist(data, "test")]
    return [(logits_of(model, images), digits) for images, digits in pools]


def drawn(digits: np.ndarray, pool: tuple[np.ndarray, np.ndarray], rng) -> np.ndarray:
    """The logits of a random image of each digit."""
    logits = np.empty((*digits.shape, 10))
    for digit in range(10):
        logits[digits == digit] = rng.choice(pool[0][pool[1] == digit], (digits == digit).sum())
    return logits


def counted(work):
    """The result, the CPU seconds, and the calls to the SAT solver and to the optimiser."""
    calls = 0

    def counting(method):
        def call(*arguments):
            nonlocal calls
            calls += 1
            return method(*arguments)

        return call

    with (
        mock.patch.object(SatOracle, "check", counting(SatOracle.check)),
        mock.patch.object(Highs, "best", counting(Highs.best)),
    ):
        return *timed(work), calls


def is_right(outcome: nm.Outcome, truth: dict[str, np.ndarray]) -> np.ndarray:
    answers = {**outcome.labels, **outcome.hidden}
    same = [np.ma.filled(answers[name] == labels, False) for name, labels in truth.items()]
    return np.hstack([each.reshape(len(outcome), -1) for each in same]).all(axis=1)


def masks(nasr: NASR, predictions: nm.Predictions, labels) -> dict[str, NASR]:
    """The confidence mask frees as many slots of the training rows as the pretrained one."""
    pretrained = nasr.pretrain(predictions, labels)
    low = nm.cues.LowConfidence()
    learned, doubt = (
        np.concatenate([each.ravel() for each in cue.score_slots(predictions).values()])
        for cue in (pretrained.mask_, low)
    )
    threshold = np.quantile(doubt, np.mean(learned <= nasr.threshold))
    return {
        "confidence mask": replace(nasr, mask=low, threshold=threshold).fit(predictions),
        "pretrained mask": pretrained,
        "tuned mask": copy.copy(pretrained).reinforce(predictions, labels),
    }


def unwidened(nasr: NASR) -> NASR:
    nasr = copy.copy(nasr)
    nasr.widen = False
    return nasr


def sudoku(data: Path, results: Results) -> None:
    """A board is right when its whole solution is. Blank cells are known to be blank."""
    knowledge = nm.Knowledge.load(data / "sudoku" / "knowledge.toml")
    file = np.load(data / "sudoku" / "puzzles17.npz")

    def boards(rows: np.ndarray, clues: int, pool, rng):
        puzzles, solutions = (file[key][rows].reshape(-1, 81) for key in ("puzzles", "solutions"))
        rank = (rng.random(puzzles.shape) - (puzzles > 0)).argsort(axis=1).argsort(axis=1)
        cells = np.where(rank < clues, solutions, 0).reshape(-1, 9, 9)
        logits = drawn(cells, pool, rng)
        logits[..., 0] = -np.inf
        logits[cells == 0] = [0, *[-np.inf] * 9]
        predictions = nm.Predictions.from_logits(logits, knowledge=knowledge)
        return predictions, cells, solutions.reshape(-1, 9, 9)

    def run(clues: int, seed: int) -> dict[str, float]:
        rng = np.random.default_rng(seed)
        order, (spare, unseen) = rng.permutation(len(file["puzzles"])), readings(data, seed)
        train, cells, _ = boards(order[:1000], clues, spare, rng)
        test, _, solutions = boards(order[-1000:], clues, unseen, rng)
        mask = MaskPredictor(knowledge, schedule=Schedule(8, 16, 1e-2, seed=seed))
        tuning = Schedule(1, 8, 1e-3, seed=seed)
        nasr = NASR(knowledge, mask, tuning=tuning, work_price=WORK_PRICE)
        fitted, seconds = timed(lambda: masks(nasr, train, cells))
        plain = nm.reasoners.MostProbable(knowledge, progress=False)
        figures = {"training, seconds": seconds}
        for name, repair in {
            "no repair": plain.assess,
            **{name: each.repair for name, each in fitted.items()},
            "tuned mask, never widened": unwidened(fitted["tuned mask"]).repair,
            "MostProbable": plain.repair,
        }.items():
            outcome, seconds, calls = counted(partial(repair, test))
            figures[f"{name}, % right"] = 100 * is_right(outcome, {"solution": solutions}).mean()
            figures[f"{name}, calls a board"] = calls / len(test)
            figures[f"{name}, ms a board"] = 1e3 * seconds / len(test)
        return figures

    for clues in (34, 17):
        mean = over_seeds(partial(run, clues))
        report(results, f"Sudoku, {clues} clues", mean, {"tuned mask, % right": 95})


def relations(data: Path, results: Results) -> None:
    """Made-up scenes: ten types, and twenty predicates that each allow a few at either end.

    Types are read from MNIST digits. The predicate's scores are simulated, and are overconfident.
    """
    types, predicates = list(range(10)), list(range(20))

    def run(seed: int) -> dict[str, float]:
        rng = np.random.default_rng(seed)
        allowed = np.array(
            [
                (subject, predicate, thing)
                for predicate in predicates
                for subjects, things in [[rng.choice(types, 4, replace=False) for _ in "so"]]
                for subject in subjects
                for thing in things
            ]
        )
        frequency = rng.dirichlet(np.full(len(allowed), 0.5))
        knowledge = nm.Knowledge(
            heads={"ends": {"shape": [2], "classes": types}, "predicate": {"classes": predicates}},
            tables={"allowed": allowed},
            rules={"types": "table([ends[0], predicate, ends[1]], allowed)"},
        )

        def scenes(count: int, pool):
            triples = rng.choice(allowed, count, p=frequency)
            truth = {"ends": triples[:, ::2], "predicate": triples[:, 1]}
            noisy = 2 * np.eye(20)[truth["predicate"]] + rng.normal(size=(count, 20))
            logits = {"ends": drawn(truth["ends"], pool, rng), "predicate": 10 * noisy}
            return nm.Predictions.from_logits(logits, knowledge=knowledge), truth

        train, (test, truth) = map(scenes, (4000, 5000), readings(data, seed))
        schedule = Schedule(10, 128, 1e-2, seed=seed)
        mask = MaskPredictor(knowledge, schedule=schedule, miss_cost=3)
        nasr = NASR(knowledge, mask, tuning=Schedule(2, 64, 1e-3, seed=seed))
        solver = NeuralSolver(knowledge, schedule=schedule, corruption=0)
        whole = replace(nasr, solver=solver).fit(*train)
        proposals = whole.solver_.propose(test)
        plain = nm.reasoners.MostProbable(knowledge)
        calibrated = nm.reasoners.Calibrated(plain).fit(*train)
        outcomes = {
            "no repair": nm.Outcome.unchanged(test),
            **{name: each.repair(test) for name, each in masks(nasr, *train).items()},
            "neural solver alone": nm.Outcome.unchanged(proposals),
            "neural solver and tuned mask": whole.repair(test),
            "MostProbable": plain.repair(test),
            "MostProbable, calibrated": calibrated.repair(test),
        }
        figures = {f"{k}, % right": 100 * is_right(o, truth).mean() for k, o in outcomes.items()}
        broken = nm.cues.Violation(knowledge).score(proposals) > 0
        return figures | {"neural solver alone, % invalid": 100 * broken.mean()}

    report(results, "Relations", over_seeds(run), {})
