"""The kinds of question in `language.py`. RL sees the first two, and never the last two."""

import csv
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from neurometa.language import Question, arithmetic_questions


@dataclass(frozen=True)
class Split:
    """`development` is for choosing settings, and `test` only for reporting."""

    test: list[Question]
    development: list[Question]
    train: list[Question]


def arithmetic(data: Path) -> Split:
    """Sums, differences and products."""
    questions = [Question(f"Math: {q.text} = ", q.answer) for q in arithmetic_questions(1600)]
    return Split(questions[:400], questions[400:550], questions[550:])


def categories(data: Path) -> Split:
    """Which of four things is of a kind, or which of four kinds a thing is, from CIFAR-100."""
    with (data / "cifar100" / "hierarchy.csv").open() as file:
        rows = [[name.replace("_", " ").strip(" 12") for name in row] for row in csv.reader(file)]
    random, questions = np.random.default_rng(0), {}
    while len(questions) < 300:
        things, kinds = zip(*random.choice(rows[1:], 4).tolist(), strict=True)
        if len(set(kinds)) == 4:
            right = random.integers(4)
            question = (
                _choice(f"Which of these are {kinds[right]}?", things, right)
                if random.random() < 0.5
                else _choice(f"What group does the {things[right]} belong to?", kinds, right)
            )
            questions[question.text] = question
    return Split([], [], list(questions.values()))


def division(data: Path) -> Split:
    """Quotients of whole numbers: near to the arithmetic, but in no stage of training."""
    pairs = [(quotient, divisor) for quotient in range(2, 42) for divisor in range(2, 13)]
    questions = _shuffled([Question(f"Math: {q * d} / {d} = ", str(q)) for q, d in pairs])
    return Split(questions[:300], questions[300:], [])


def arc_easy(data: Path) -> Split:
    """School science questions of up to 20 words, whose choices have at most two."""
    questions = []
    for line in (data / "arc_easy" / "questions.jsonl").read_text().splitlines():
        row = json.loads(line)
        choices = [choice.rstrip(".") for choice in row["choices"]]
        if len(row["question"].split()) <= 20 and all(len(c.split()) <= 2 for c in choices):
            questions.append(_choice(row["question"], choices, row["answer"]))
    questions = _shuffled(questions)
    return Split(
        questions[:100] + questions[360:510],
        questions[100:140] + questions[260:360],
        questions[140:260],
    )


KINDS: dict[str, Callable[[Path], Split]] = {
    kind.__name__: kind for kind in (arithmetic, categories, division, arc_easy)
}


def _choice(question: str, choices: list[str], right: int) -> Question:
    # After a quote, the answer has the very tokens of its option, and can be copied.
    options = ", ".join(f'"{choice}"' for choice in choices)
    return Question(f'Options: {options}\nQuestion: {question}\nAnswer: "', choices[right])


def _shuffled(questions: list[Question]) -> list[Question]:
    return [questions[row] for row in np.random.default_rng(0).permutation(len(questions))]
