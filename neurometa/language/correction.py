"""Generations as Predictions, so that stated confidence is a cue; and a reasoner for arithmetic."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from neurometa.core.contracts import require_needs
from neurometa.core.explanation import Note
from neurometa.core.outcome import Outcome
from neurometa.core.predictions import Predictions
from neurometa.errors import InputError, NeurometaWarning
from neurometa.language.arithmetic import solve, written
from neurometa.language.generations import Generation, as_generations
from neurometa.language.judges import (
    Judge,
    agreement,
    correctness,
    exact_match,
    last_number,
    normalised,
    numeric_match,
)
from neurometa.language.statements import Response, parse
from neurometa.support.arrays import Array

HEAD = "answer"
NO_ANSWER = "(no answer)"


def to_predictions(
    generations: Iterable[Generation], judge: Judge = exact_match
) -> tuple[Predictions, Array | None]:
    """The answers with their stated confidence, and the true labels (None if there are none).

    A label equals its true label exactly when the judge finds the response right. An unusable
    confidence becomes 0, so that `LowConfidence` fires on it first. The context holds each
    `question` and, where the generations have them, its token `probability` and the `agreement` of
    its samples, for cues to read.
    """
    rows = as_generations(generations)
    responses = [parse(each.response) for each in rows]
    labels = [_label(response.answer, judge) for response in responses]
    confidence = np.array([response.confidence for response in responses])
    if unusable := np.isnan(confidence).sum():
        warnings.warn(
            f"{unusable} of {len(rows)} responses have no usable confidence, and are given 0. "
            "For calibration, use `measure`, which penalises them.",
            NeurometaWarning,
            stacklevel=2,
        )
    questions = np.array([each.question for each in rows], str)
    predictions = Predictions.from_labels(
        {HEAD: np.array(labels, str)},
        np.nan_to_num(confidence),
        groups=questions if len(set(questions)) < len(rows) else None,
        context={"question": questions, **_evidence(rows, responses, judge)},
    )
    # A reasoner may only give one of the head's classes, so the exact answers join them.
    head = predictions.head()
    solutions = {answer for question in questions if (answer := solve(question)) is not None}
    classes = tuple(sorted({*map(str, head.classes), *solutions}))
    predictions = predictions.with_heads({HEAD: replace(head, classes=classes)})

    truth = []
    for each, response, label in zip(rows, responses, labels, strict=True):
        if each.answer is None or correctness([response], [each.answer], judge)[0]:
            truth.append(label)
        else:
            true_label = _label(each.answer, judge)
            truth.append(true_label if true_label != label else f"{label} (as judged right)")
    is_unknown = [each.answer is None for each in rows]
    if all(is_unknown):
        return predictions, None
    return predictions, np.ma.MaskedArray(truth, is_unknown) if any(is_unknown) else np.array(truth)


@dataclass
class ArithmeticSolver:
    """A reasoner that answers arithmetic exactly, in fractions, and abstains on anything else.

    It takes the predictions of `to_predictions`.
    """

    needs: ClassVar[frozenset[str]] = frozenset({"context.question"})

    def repair(
        self, predictions: Predictions, suspect: Mapping[str, Array] | None = None
    ) -> Outcome:
        require_needs(self, predictions)
        head = predictions.head()
        codes, is_solved = predictions.codes().copy(), np.zeros(len(predictions), bool)
        for row, question in enumerate(predictions.context["question"]):
            if (answer := solve(question)) is None:
                continue
            if head.code(answer) < 0:
                raise InputError(
                    f"Row {row} solves to {answer}, which is not a class of head "
                    f"{head.name!r}. Make the predictions with `language.to_predictions`."
                )
            codes[row], is_solved[row] = head.code(answer), True
        confidence = np.where(is_solved, 1.0, predictions.confidence())
        outcome = Outcome.from_codes(predictions, {head.name: codes}, confidence)
        note = Note.where(is_solved, "the question was solved exactly")
        return replace(outcome, optimal=is_solved, notes=(note,)).abstaining(
            ~is_solved, "the question is not plain arithmetic"
        )


def _evidence(rows: list[Generation], responses: list[Response], judge: Judge) -> dict[str, Array]:
    """What else shows how sure the model was. It is NaN for a row that lacks it."""
    evidence = {}
    if any(each.probability is not None for each in rows):
        evidence["probability"] = np.array([each.probability for each in rows], float)
    if any(each.samples for each in rows):
        shares = (
            agreement(response, list(map(parse, each.samples)), judge)
            for each, response in zip(rows, responses, strict=True)
        )
        evidence["agreement"] = np.array([each.mean() if each.size else np.nan for each in shares])
    return evidence


def _label(answer: str, judge: Judge) -> str:
    number = last_number(answer) if judge is numeric_match else None
    return written(number) if number is not None else normalised(answer) or NO_ANSWER
