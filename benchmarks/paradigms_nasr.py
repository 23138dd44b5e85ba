"""NASR on photographed Sudoku and X-rays of teeth, then on visual Sudoku and made-up relations."""

import copy
import csv
import time
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from unittest import mock

import numpy as np
from harness import Results
from paradigms_common import logits_of, mnist, over_seeds, report, supervised, timed
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import neurometa as nm
from neurometa.knowledge.solvers.sat import SatOracle
from neurometa.learning import NASR, MaskPredictor, NeuralSolver, Schedule, SoftNASR
from neurometa.reasoners import Calibrated, MostProbable
from neurometa.reasoners.engines.highs import Highs

WORK_PRICE = 0.05
REAL_ERRORS = {"corruption": 0, "borrowing": 0.5}
BASELINE = "calibrated MostProbable"


def thirds(predictions: nm.Predictions) -> list[tuple[np.ndarray, np.ndarray]]:
    """The rows to fit on and the rows to score. Third 0 chose the settings, so is never scored."""
    third = np.unique(predictions.groups, return_inverse=True)[1] % 3
    return [(third != scored, third == scored) for scored in (1, 2)]


def after_fit(reasoner):
    return lambda train, truth, test: copy.copy(reasoner).fit(train, truth).repair(test)


def after_logistic(reasoner, features_of):
    """What one would write by hand: a second classifier, of each slot's scores and features."""

    def inputs(rows):
        both = np.concatenate([np.log(rows.probs().clip(1e-6)), features_of(rows)], axis=-1)
        return both.reshape(-1, both.shape[-1])

    def answer(train, truth, test):
        model = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=500))
        probs = model.fit(inputs(train), truth.ravel()).predict_proba(inputs(test))
        placed = {"knowledge": test.knowledge, "scenes": test.scenes, "order": test.order}
        named = {test.head().name: probs.reshape(test.probs().shape)}
        return reasoner.repair(
            nm.Predictions.from_probs(named, classes=test.head().classes, **placed)
        )

    return answer


def compare(results: Results, title: str, predictions, truth, methods, metrics, helps=None):
    """Each method's figures, and the audit of its labels against those of the baseline.

    The time limit is in processor time, so that a busy machine changes no answer.
    """
    head, parts = predictions.head(), thirds(predictions)
    rows = np.concatenate([np.flatnonzero(scored) for _, scored in parts])
    placed = {"groups": predictions.groups[rows]}
    if predictions.scenes is not None:
        placed["scenes"] = predictions.scenes[rows]
    results.add(f"{title}: rows scored", len(rows))
    results.add(f"{title}: groups scored", len(np.unique(placed["groups"])))
    methods = {BASELINE: after_fit(Calibrated(MostProbable(predictions.knowledge))), **methods}
    for name, answer in methods.items():
        with mock.patch("time.monotonic", time.process_time):
            start = time.process_time()
            found = [answer(predictions[a], truth[a], predictions[b]) for a, b in parts]
        case, codes = f"{title}, {name}", np.concatenate([o.codes[head.name] for o in found])
        results.add(f"{case}: seconds to fit and repair", time.process_time() - start)
        results.add(f"{case}: timeouts", sum((o.status == "timeout").sum() for o in found))
        results.add(f"{case}: slots right, %", 100 * np.mean(codes == truth[rows]))
        confidence = np.concatenate([outcome.confidence for outcome in found])
        if not np.isnan(confidence).all():
            results.add(f"{case}: mean confidence, %", 100 * np.nanmean(confidence))
        if name == BASELINE:
            labels, classes = {head.name: codes}, range(len(head.classes))
            before = nm.Predictions.from_labels(labels, classes=classes, **placed)
            continue
        outcome = nm.Outcome.from_labels(before, codes)
        for what, metric in metrics.items():
            by_row, by_group = (
                nm.audit(before, truth[rows], outcome, metric=metric, per=per)
                for per in ("row", "group")
            )
            both = by_row.comparison
            figures = ("of the baseline", "right", "gain from", "gain to")
            for figure, value in zip(
                figures, (both.before, both.after, *both.interval), strict=True
            ):
                results.add(f"{case}: {what}, {figure}, %", 100 * value)
            results.add(f"{case}: {what}, groups that gain", by_group.comparison.groups.gained)
            results.add(f"{case}: {what}, groups that lose", by_group.comparison.groups.lost)
            target = helps if name == "SoftNASR" else None
            results.add(f"{case}: {what}, `helps`", by_row.verdict == "helps", at_least=target)
            results.add(f"{case}: {what}, `helps` per group", by_group.verdict == "helps")


def edge_histograms(cells: np.ndarray) -> np.ndarray:
    """For the middle of each cell, the strength of 8 directions of edge in 4 × 4 patches."""
    down, right = np.gradient(cells[..., 4:24, 4:24].astype(np.float32), axis=(-2, -1))
    strength, angle, lead = np.hypot(right, down), np.arctan2(down, right), cells.shape[:-2]
    along = (strength * np.cos(angle - turn * np.pi / 4).clip(0) ** 4 for turn in range(8))
    sums = [each.reshape(*lead, 4, 5, 4, 5).sum(axis=(-3, -1)) for each in along]
    sums = np.stack(sums, axis=-1).reshape(*lead, -1)
    return np.sqrt(sums / sums.sum(axis=-1, keepdims=True).mean(axis=(1, 2), keepdims=True))


def photos(data: Path, results: Results) -> None:
    """A weak reader of newspaper puzzles. A board is right when all its 81 cells are."""
    knowledge = nm.Knowledge.load(data / "sudoku" / "knowledge.toml")
    file = np.load(data / "sudoku" / "photos_weak.npz")
    predictions = nm.Predictions.from_probs(
        file["cell.probs"],
        knowledge=knowledge,
        groups=file["groups"],
        embeddings=edge_histograms(np.load(data / "sudoku" / "photo_cells.npz")["images"]),
    )
    settings = {"reads": "embeddings", "by_place": False, "layers": 1, **REAL_ERRORS}
    solver = NeuralSolver(knowledge, schedule=Schedule(12, 4, 1e-2), **settings)
    plain = MostProbable(knowledge)
    methods = {
        "SoftNASR": after_fit(SoftNASR(plain, solver)),
        "logistic regression": after_logistic(plain, nm.Predictions.slot_embeddings),
    }
    truth = file["cell.labels"].astype(int)
    compare(results, "Photos", predictions, truth, methods, {"boards": "exact"}, helps=1)


def teeth(data: Path, results: Results) -> None:
    """The model sees a crop, and the rules only the order of the boxes: neither where they are."""
    with (data / "scenes" / "teeth_order.csv").open() as file:
        places = sorted(list(csv.reader(file))[1:], key=lambda row: int(row[1]))
    jaws = {name: [tooth for jaw, _, tooth in places if jaw == name] for name in ("upper", "lower")}
    knowledge = nm.Knowledge(
        rules={f"{jaw}_jaw": f"in_order(tooth, {jaw})" for jaw in jaws}, constants=jaws
    )
    predictions, labels = nm.read(data / "scenes" / "teeth.npz", knowledge=knowledge)

    def centre_and_size(rows):
        low, high = np.hsplit(rows.context["boxes"], 2)
        return np.hstack([(low + high) / 2, high - low])

    schedule, plain = Schedule(40, 256, 1e-2), MostProbable(knowledge)
    solver = NeuralSolver(knowledge, reads="context.boxes", schedule=schedule, **REAL_ERRORS)
    methods = {
        "SoftNASR": after_fit(SoftNASR(plain, solver)),
        "logistic regression": after_logistic(plain, centre_and_size),
    }
    truth = predictions.head().encode(labels["tooth"], "the truth")
    metrics = {"boxes": "exact", "images": "scenes:tooth"}
    compare(results, "Teeth", predictions, truth, methods, metrics)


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
        plain = MostProbable(knowledge, progress=False)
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
        plain = MostProbable(knowledge)
        calibrated = Calibrated(plain).fit(*train)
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
