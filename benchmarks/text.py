"""Repair of what a published recogniser reads on real receipts and licence plates.

Weights are fitted on half the groups and scored on the others, both ways round. The rivals are
pyctcdecode and fast-ctc-decode; docs/text.md says how to install them.
"""

import logging
import re
import subprocess
import sys
import time
import tomllib
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import harness
import numpy as np
from harness import Results
from scipy.special import log_softmax
from text_exactness import exactness
from text_training import training

import neurometa as nm
from neurometa.reasoners import MostProbable


@dataclass
class Task:
    """One file under one rule. `is_valid(string, row)` is that rule, written again in Python."""

    name: str
    predictions: nm.Predictions
    truth: np.ndarray
    rule: str
    sections: dict
    is_valid: Callable[[str, int], object]
    target: float
    words: list[str] | None = None

    def knowledge(self, soft: bool) -> nm.Knowledge:
        rule = {"rule": self.rule, "weight": 5.0} if soft else self.rule
        return nm.Knowledge(rules={"form": rule}, **self.sections)

    def frames(self) -> list[np.ndarray]:
        scores = self.predictions.scores()
        rows = zip(scores.values, scores.lengths, strict=True)
        return [log_softmax(row[:length].astype(np.float32), axis=1) for row, length in rows]


def tasks(data: Path) -> Iterator[Task]:
    folder = data / "text"
    patterns = tomllib.loads((folder / "patterns.toml").read_text())

    def read(name: str) -> tuple[nm.Predictions, np.ndarray]:
        predictions, truth = nm.read(folder / f"{name}.npz")
        return predictions, truth["text"]

    for name, target in [("dates", 95.3), ("amounts", 96.6)]:
        rule, matches = f"matches(text, {patterns[name]!r})", re.compile(patterns[name]).fullmatch
        yield Task(name, *read(name), rule, {}, lambda s, _, m=matches: m(s), target)
    yield Task("barcodes", *read("barcodes"), nm.rules.ean("text"), {}, is_ean, 95)

    by_region = {"heads": {"region": {"given": True}}, "constants": {"FORM": patterns}}
    regions = read("plates")[0].given["region"]

    def is_plate(string: str, row: int) -> object:
        return re.fullmatch(patterns[regions[row]], string)

    for name, rows in [
        ("plates", read("plates")),
        ("raw plates", folded(folder / "plates_raw.npz")),
    ]:
        yield Task(name, *rows, "matches(text, FORM[region])", by_region, is_plate, 90)

    for name, target in [("lexicon", 97.5), ("english", 94.5)]:
        words, listed = (folder / f"{name}.txt").read_text().split(), folder / f"{name}.txt"
        rule, tables, known = "table(text, words)", {"tables": {"words": listed}}, set(words)
        yield Task(name, *read("words"), rule, tables, lambda s, _, k=known: s in k, target, words)


def folded(path: Path) -> tuple[nm.Predictions, np.ndarray]:
    """With case folded and separators dropped, as a user would do it."""
    file = np.load(path)
    predictions = nm.Predictions.from_ctc(
        {"text": file["text.ctc"]},
        classes=[c.upper() if c.isalnum() else "" for c in file["text.classes"]],
        lengths=file["text.lengths"],
        given={"region": file["region.values"]},
        groups=file["groups"],
    )
    return predictions, file["text.labels"]


def is_ean(string: str, _row: int) -> bool:
    is_number = len(string) == 13 and string.isascii() and string.isdigit()
    return is_number and sum(int(d) * (1 + at % 2 * 2) for at, d in enumerate(string)) % 10 == 0


def crossed(task: Task, **options: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each half's strings and confidences, under weights fitted on the other half."""
    rows = task.predictions
    half = np.unique(rows.groups, return_inverse=True)[1] % 2 == 0
    strings, confidence = np.empty(len(rows), dtype=object), np.empty(len(rows))
    for side in (half, ~half):
        reasoner = MostProbable(task.knowledge(soft=True), fit_weights=True, **options)
        outcome = reasoner.fit(rows[~side], task.truth[~side]).repair(rows[side])
        strings[side], confidence[side] = outcome.text(), outcome.confidence
    return strings, confidence


def decoder_of(task: Task):
    from pyctcdecode import build_ctcdecoder

    logging.getLogger("pyctcdecode").setLevel(logging.ERROR)
    return build_ctcdecoder(list(task.predictions.scores().pieces))


def first_valid(task: Task, beams: int) -> list[str]:
    decoder, found = decoder_of(task), []
    for row, frames in enumerate(task.frames()):
        strings = (beam[0] for beam in decoder.decode_beams(frames, beam_width=beams))
        greedy = task.predictions.labels["text"][row]
        found.append(next((each for each in strings if task.is_valid(each, row)), greedy))
    return found


def nearest_words(task: Task) -> list[str]:
    from rapidfuzz import process
    from rapidfuzz.distance import Levenshtein

    readings = task.predictions.labels["text"].tolist()
    return [
        process.extractOne(each, task.words, scorer=Levenshtein.distance)[0] for each in readings
    ]


def accepted(confidence: np.ndarray, right: np.ndarray) -> float:
    """The most rows, in percent, that one cut accepts at 99% precision, with the truth in hand."""
    order = np.argsort(-np.nan_to_num(confidence), kind="stable")
    precision = np.cumsum(right[order]) / np.arange(1, len(order) + 1)
    return 100 * (np.flatnonzero(precision >= 0.99).max(initial=-1) + 1) / len(order)


def strings(data: Path, results: Results) -> None:
    for task in tasks(data):
        rows = task.predictions
        hard = MostProbable(task.knowledge(soft=False)).repair(rows)
        answers = {
            "greedy": (rows.labels["text"], rows.confidence()),
            **{f"first valid of {n} beams": (first_valid(task, n), None) for n in (10, 100)},
            **({"nearest word": (nearest_words(task), None)} if task.words else {}),
            "hard rule": (hard.text(), hard.confidence),
            "soft rule": crossed(task),
            "soft rule and temperature": crossed(task, fit_heads=True),
        }
        for method, (found, confidence) in answers.items():
            right, is_ours = np.array(found) == task.truth, method == "soft rule"
            name, target = f"{task.name}, {method}", task.target if is_ours else None
            results.add(f"{name}: strings right, %", 100 * right.mean(), at_least=target)
            if confidence is not None and task.name == "amounts":
                share = accepted(confidence, right)
                results.add(f"{name}: accepted at 99%, %", share, at_least=94 if is_ours else None)


def audits(data: Path, results: Results) -> None:
    *_, task = tasks(data)
    rows, knowledge = task.predictions, task.knowledge(soft=False)
    with warnings.catch_warnings(action="ignore"):  # that the truths break the rule
        chosen = nm.audit(rows, task.truth, knowledge=knowledge)
        hard = nm.audit(rows, task.truth, MostProbable(knowledge).repair(rows))
    is_soft = chosen.corrector.fitted.policy.reasoner.knowledge.rules["form"].weight is not None
    results.add("english as a hard rule: the audit chooses the soft form", is_soft, at_least=1)
    results.add("  its gain on held-out rows, points", 100 * (chosen.after - chosen.before))
    results.add(
        "the hard rule's outcome: the audit says harms", hard.verdict == "harms", at_least=1
    )


def cpu_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def speed(data: Path, results: Results) -> None:
    for task in (task for task in tasks(data) if task.name != "raw plates"):
        time_one(task, results)
    script = (
        "import sys, time, neurometa as nm\n"
        "rows = nm.read(sys.argv[1] + '/words.npz')[0][:8]\n"
        "start = time.process_time()\n"
        "rule = {'rule': 'table(text, words)', 'weight': 4.0}\n"
        "words = {'words': sys.argv[1] + '/english.txt'}\n"
        "nm.reasoners.MostProbable(nm.Knowledge(rules={'r': rule}, tables=words)).repair(rows)\n"
        "print(time.process_time() - start)"
    )
    ready = subprocess.check_output([sys.executable, "-c", script, str(data / "text")])
    results.add(
        "english: from the file to a first repair, in a new process, s", float(ready), at_most=5
    )


def time_one(task: Task, results: Results) -> None:
    """Each side starts from its own input. Ours gives the posterior, and theirs tests no rule."""
    from fast_ctc_decode import beam_search

    scores, frames, decoder = task.predictions.scores(), task.frames(), decoder_of(task)
    reasoner, probs = MostProbable(task.knowledge(soft=True)), list(map(np.exp, frames))
    stated = {"classes": scores.pieces, "lengths": scores.lengths, "given": task.predictions.given}

    making = cpu_seconds(lambda: nm.Predictions.from_ctc({"text": scores.values}, **stated))
    own = cpu_seconds(lambda: reasoner.repair(task.predictions).text(), repeats=6)
    alphabet = ["_", *scores.pieces[1:]]
    python = cpu_seconds(lambda: [decoder.decode_beams(each, beam_width=10) for each in frames])
    rust = cpu_seconds(lambda: [beam_search(each, alphabet, 10, 0.005) for each in probs])
    results.add(f"{task.name}: µs a row", 1e6 * own / len(frames))
    results.add(f"{task.name}: and for from_ctc, µs a row", 1e6 * making / len(frames))
    most = 1 if task.name == "english" else 0.1
    results.add(f"{task.name}: time against pyctcdecode, 10 beams", own / python, at_most=most)
    results.add(f"{task.name}: time against fast-ctc-decode, 10 beams", own / rust)


def scaling(data: Path, results: Results) -> None:
    _, task, *_ = tasks(data)
    soft = MostProbable(task.knowledge(soft=True))
    few, many = (
        task.predictions[np.arange(n * len(task.truth)) % len(task.truth)] for n in (1, 10)
    )
    times = [cpu_seconds(lambda rows=rows: soft.repair(rows)) for rows in (few, many)]
    results.add("ten times the rows: time", times[1] / times[0], at_most=12)
    working = []
    for rows in (few, many):
        tracemalloc.start()
        outcome = soft.repair(rows)
        kept, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        working.append(peak - kept)
        del outcome
    results.add("ten times the rows: working memory", working[1] / working[0], at_most=1.2)


def longer_rows(data: Path, results: Results) -> None:
    """Ten amounts end to end, under their pattern repeated. Such a row more often needs repair."""
    _, task, *_ = tasks(data)
    pattern = tomllib.loads((data / "text" / "patterns.toml").read_text())["amounts"]
    rule = {"rule": f"matches(text, {f'({pattern})+'!r})", "weight": 5.0}
    lines, frames = MostProbable(nm.Knowledge(rules={"form": rule})), task.frames()[:300]

    def seconds(rows: list[np.ndarray]) -> float:
        made = nm.Predictions.from_ctc({"text": rows}, classes=task.predictions.scores().pieces)
        return cpu_seconds(lambda: lines.repair(made), repeats=2) / len(rows)

    one, own = seconds(frames), lines.assess(task.predictions[:300])
    clear = [frames[row] for row in np.flatnonzero(own.confidence > 0.99)]
    for name, others in [("nine more amounts", frames), ("nine that are read clearly", clear)]:
        more = ([others[(9 * row + n) % len(others)] for n in range(9)] for row in range(300))
        long = [np.concatenate([first, *rest]) for first, rest in zip(frames, more, strict=True)]
        results.add(f"ten times the frames, with {name}: time", seconds(long) / one, at_most=12)


if __name__ == "__main__":
    harness.main(__doc__, strings, audits, speed, scaling, longer_rows, exactness, training)
