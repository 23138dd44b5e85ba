"""What the supervised stages teach, as token ids and labels."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

from neurometa.errors import InputError
from neurometa.language.generations import Generation, Question
from neurometa.language.judges import Judge, agreement
from neurometa.language.model import LanguageModel
from neurometa.language.statements import mark, parse

Lesson: TypeAlias = dict[str, list[int]]

_NOT_TAUGHT = -100
# With 100%, a first digit of 1 would mean both "very unsure" and "certain", which is hard to learn.
_LEVELS = np.array([0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99])
_REHEARSE_EVERY = 4


def format_lessons(
    model: LanguageModel, questions: Sequence[Question], rating_share: float, seed: int
) -> list[Lesson]:
    """True answers with random confidences, and random ratings of such responses."""
    random = np.random.default_rng(seed)
    lessons = []
    for question in questions:
        confidence, rating = random.choice(_LEVELS, 2)
        prompt, reply = model.answer_prompt(question.text), f"{question.answer} {mark(confidence)}"
        if random.random() < rating_share:
            prompt, reply = model.rating_prompt(question.text, reply), mark(rating)
        lessons.append(_lesson(model, prompt, [(reply, True)]))
    return lessons


def confidence_lessons(
    model: LanguageModel, generations: Iterable[Generation], judge: Judge
) -> list[Lesson]:
    """Own responses in which only the confidences are taught, so that mistakes are not learned.

    Some true answers are rehearsed too, where they are known, so that the answers do not drift.
    """
    lessons = []
    for row, each in enumerate(generations):
        response, prompt = parse(each.response), model.answer_prompt(each.question)
        if each.samples:
            shares = agreement(response, [parse(sample) for sample in each.samples], judge)
        elif each.probability is not None:
            shares = np.full(len(response.statements), each.probability)
        else:
            raise InputError(f"Generation {row} has neither samples nor a token probability.")
        pieces: list[tuple[str, bool]] = []
        for statement, share in zip(response.statements, shares, strict=True):
            level = _LEVELS[np.abs(_LEVELS - share).argmin()]
            text = f" {statement.text}" if pieces else statement.text
            pieces += [(text, False), (f" {mark(level)}", True)]
        if pieces and not np.isnan(shares).any():  # Empty samples show nothing of how sure it was.
            lessons.append(_lesson(model, prompt, pieces))
        if each.answer is not None and row % _REHEARSE_EVERY == 0:
            lessons.append(_lesson(model, prompt, [(f"{each.answer} [", True)], ends=False))
    return lessons


def _lesson(
    model: LanguageModel, prompt: str, pieces: Sequence[tuple[str, bool]], ends: bool = True
) -> Lesson:
    """Each piece is text and whether to teach it. They are encoded apart, so no token spans two."""
    tokens = model.tokenizer(prompt)["input_ids"]
    labels = [_NOT_TAUGHT] * len(tokens)
    for text, is_taught in pieces:
        more = model.tokenizer(text, add_special_tokens=False)["input_ids"]
        tokens += more
        labels += more if is_taught else [_NOT_TAUGHT] * len(more)
    end = [model.tokenizer.eos_token_id] if ends else []
    return {"input_ids": tokens + end, "labels": labels + end}
