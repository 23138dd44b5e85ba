"""What the supervised stages teach, as token ids and labels.

A label is the token to teach, or `HELD`, or one of `LEVEL_LABELS`, or −100 for none of these.
"""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

from neurometa.errors import InputError
from neurometa.language.generations import Generation, Question
from neurometa.language.judges import Judge, agreement
from neurometa.language.model import LanguageModel
from neurometa.language.statements import mark, parse

Lesson: TypeAlias = dict[str, list[int]]
_Piece: TypeAlias = tuple[list[int], list[int]]
"""Tokens and their labels. Pieces are encoded apart, so no token spans two."""

# One level to each first digit: greedy decoding would favour a digit that two levels share.
_LEVELS = np.array([0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.95])
_NEARNESS = np.exp(-0.5 * ((_LEVELS - _LEVELS[:, None]) / 0.2) ** 2)
_IGNORED = -100

HELD = -1
"""Keep the odds that the model had. Or learning a confidence wears away the answer before it."""
LEVEL_LABELS = range(HELD - len(_LEVELS), HELD)
"""Teach a level together with its `NEIGHBOURS`."""
NEIGHBOURS = _NEARNESS / _NEARNESS.sum(axis=1, keepdims=True)
"""Taught alone, the commonest levels, which are the extremes, would win most greedy choices."""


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
        tokens = _encoded(model, reply)
        lessons.append(_lesson(model, prompt, [(tokens, tokens)]))
    return lessons


def confidence_lessons(
    model: LanguageModel, generations: Iterable[Generation], judge: Judge
) -> list[Lesson]:
    """Own responses in which only the confidences are taught, and the statements are held."""
    marks, fork = _marks(model)
    lessons = []
    for row, each in enumerate(generations):
        response, prompt = parse(each.response), model.answer_prompt(each.question)
        if each.samples:
            shares = agreement(response, [parse(sample) for sample in each.samples], judge)
        elif each.probability is not None:
            shares = np.full(len(response.statements), each.probability)
        else:
            raise InputError(f"Generation {row} has neither samples nor a token probability.")
        pieces: list[_Piece] = []
        for statement, share in zip(response.statements, shares, strict=True):
            level = int(np.abs(_LEVELS - share).argmin())
            claim = _encoded(model, f" {statement.text}" if pieces else statement.text)
            labels = marks[level].copy()
            labels[fork] = LEVEL_LABELS[level]
            pieces += [(claim, [HELD] * len(claim)), (marks[level], labels)]
        if pieces and not np.isnan(shares).any():  # Empty samples show nothing of how sure it was.
            lessons.append(_lesson(model, prompt, pieces))
    return lessons


def level_tokens(model: LanguageModel) -> list[int]:
    """The token by which the model chooses each level."""
    marks, fork = _marks(model)
    return [tokens[fork] for tokens in marks]


def _marks(model: LanguageModel) -> tuple[list[list[int]], int]:
    """The tokens that state each level, and the place at which they first differ."""
    marks = [_encoded(model, f" {mark(level)}") for level in _LEVELS]
    for place, tokens in enumerate(zip(*marks, strict=False)):
        if len(set(tokens)) > 1:
            return marks, place
    raise InputError("The tokenizer cannot tell confidences such as [10%] and [70%] apart.")


def _encoded(model: LanguageModel, text: str) -> list[int]:
    return list(model.tokenizer(text, add_special_tokens=False)["input_ids"])


def _lesson(model: LanguageModel, prompt: str, pieces: Sequence[_Piece]) -> Lesson:
    tokens = model.tokenizer(prompt)["input_ids"]
    labels = [_IGNORED] * len(tokens)
    end = [model.tokenizer.eos_token_id]
    for more_tokens, more_labels in [*pieces, (end, end)]:
        tokens += more_tokens
        labels += more_labels
    return {"input_ids": tokens, "labels": labels}
