"""Questions, what a model said to them, and their JSON Lines file."""

import json
import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

from neurometa.errors import FormatError, InputError
from neurometa.support.atomic import PathLike, atomic_write
from neurometa.support.containers import decompressed
from neurometa.support.delimited import PADDING, opened_text


@dataclass(frozen=True)
class Question:
    """A question, with its true answer if that is known.

    Examples:
        >>> question = nm.language.Question("What is 7 * 8?", answer="56")
    """

    text: str
    answer: str | None = None

    def __post_init__(self) -> None:
        _require_text("text", self.text)
        if self.answer is not None:
            _require_text("answer", self.answer)


@dataclass(frozen=True)
class Generation:
    """What a model said to one question.

    Args:
        question: The question.
        response: The response to score, with its stated confidence.
        samples: Other responses to the same question. They show how sure the model really is.
        answer: The true answer, if known.
        probability: The model's token probability of the response, its confidences aside.

    Examples:
        >>> said = nm.language.Generation("7 * 8?", "56 [90%]", samples=["56", "54"], answer="56")
    """

    question: str
    response: str
    samples: tuple[str, ...] = ()
    answer: str | None = None
    probability: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.samples, list | tuple):
            raise InputError(f"`samples` must be a list of texts, not {self.samples!r}.")
        object.__setattr__(self, "samples", tuple(self.samples))
        _require_text("question", self.question)
        _require_text("response", self.response)
        for index, sample in enumerate(self.samples):
            _require_text(f"samples[{index}]", sample)
        if self.answer is not None:
            _require_text("answer", self.answer)
        share = self.probability
        if share is not None and not (isinstance(share, int | float) and 0 <= share <= 1):
            raise InputError(f"`probability` must be from 0 to 1, not {share!r}.")


def as_questions(questions: Iterable[Question | str]) -> list[Question]:
    if isinstance(questions, str | Question):
        raise InputError("Give a list of questions, not a single one.")
    return [each if isinstance(each, Question) else Question(each) for each in questions]


def as_generations(generations: Iterable[Generation]) -> list[Generation]:
    if isinstance(generations, str) or not isinstance(generations, Iterable):
        raise InputError(
            f"Give a list of Generations, not {generations!r}. `read_generations` reads a file."
        )
    rows = list(generations)
    for row, each in enumerate(rows):
        if not isinstance(each, Generation):
            raise InputError(f"Row {row} must be a Generation, not {each!r}.")
    return rows


def answer_text(answer: object) -> str:
    """A true answer as text. A number is written as a model would: `4`, not `4.0` or `4e0`."""
    if isinstance(answer, str):
        return answer
    if isinstance(answer, Integral) and not isinstance(answer, bool):
        return str(answer)
    if isinstance(answer, bool) or not isinstance(answer, Real) or not math.isfinite(answer):
        raise InputError(f"`answer` must be one text or finite number, not {answer!r}.")
    return f"{Decimal(str(float(answer) + 0.0)):f}".removesuffix(".0")  # Adding 0 unsigns a zero.


def write_generations(path: PathLike, generations: Iterable[Generation]) -> None:
    """Write one JSON object to a line, with the fields of `Generation`.

    Examples:
        >>> nm.language.write_generations("saved.jsonl", [nm.language.Generation("7 * 8?", "56")])
    """
    with atomic_write(path) as file:
        for each in generations:
            file.write(json.dumps(asdict(each)).encode() + b"\n")


def read_generations(path: PathLike) -> list[Generation]:
    """Read JSON Lines from any model. Other keys are ignored, and a null response is empty.

    The file may be compressed, and may hold one JSON list in place of the lines.

    Examples:
        >>> generations = nm.language.read_generations("saved.jsonl")  # doctest: +SKIP
    """
    try:
        with decompressed(path) as plain, opened_text(plain) as file:
            text = file.read()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    generations, place = [], "read as one JSON list"
    try:
        if text.lstrip().startswith("["):
            for row, record in enumerate(json.loads(text)):
                place = f"row {row}"
                generations.append(_from_record(record))
        else:
            for number, line in enumerate(text.split("\n"), 1):
                place = f"line {number}"
                if line := line.strip(PADDING):
                    generations.append(_from_record(json.loads(line)))
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{path}, {place}: {error}") from error
    return generations


def _from_record(record: Any) -> Generation:
    if not isinstance(record, dict) or not {"question", "response"} <= record.keys():
        raise InputError("Expected an object with `question` and `response`.")
    samples, answer = record.get("samples") or [], record.get("answer")
    return Generation(
        record["question"],
        "" if record["response"] is None else record["response"],
        tuple("" if s is None else s for s in samples) if isinstance(samples, list) else samples,
        None if answer is None else answer_text(answer),
        record.get("probability"),
    )


def _require_text(name: str, value: object) -> None:
    if not isinstance(value, str):
        raise InputError(f"`{name}` must be text, not {value!r}.")
