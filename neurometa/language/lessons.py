"""What the supervised stages teach, as token ids and labels.

A label is the token to teach, or `HELD`, or one of `LEVEL_LABELS`, or −100 for none of these.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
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
LEVELS = np.array([0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.95])
_NEARNESS = np.exp(-0.5 * ((LEVELS - LEVELS[:, None]) / 0.2) ** 2)
_IGNORED = -100

HELD = -1
"""Keep the odds that the model had. Or learning a confidence wears away the answer before it."""
LEVEL_LABELS = range(HELD - len(LEVELS), HELD)
"""Teach a level together with its `NEIGHBOURS`."""
NEIGHBOURS = _NEARNESS / _NEARNESS.sum(axis=1, keepdims=True)
"""Taught alone, the commonest levels, which are the extremes, would win most greedy choices."""


@dataclass(frozen=True)
class Scale:
    """How a tokenizer writes the levels."""

    marks: list[list[int]]
    """The tokens that state each level."""
    fork: int
    """The place at which they first differ."""

    @classmethod
    def of(cls, model: LanguageModel, lead: str = " ") -> "Scale":
        """For marks that follow `lead`: a space after a statement, or nothing in a rating."""
        marks = [_encoded(model, f"{lead}{mark(level)}") for level in LEVELS]
        for place, tokens in enumerate(zip(*marks, strict=False)):
            if len(set(tokens)) > 1:
                return cls(marks, place)
        raise InputError("The tokenizer cannot tell confidences such as [10%] and [70%] apart.")

    @property
    def tokens(self) -> list[int]:
        """The token by which the model chooses each level."""
        return [each[self.fork] for each in self.marks]

    @property
    def is_one_choice(self) -> bool:
        """Whether a level is chosen by one token of its own, after an opening that all share."""
        return self.fork > 0 and len(set(self.tokens)) == len(LEVELS)

    @property
    def opening(self) -> int:
        """The token just before that choice."""
        return self.marks[0][self.fork - 1]

    def places(self, tokens: Sequence[int]) -> list[int]:
        """Where a response chooses its levels."""
        opening = self.opening
        return [place for place in range(1, len(tokens)) if tokens[place - 1] == opening]

    def level(self, token: int) -> float:
        """The level that a token chooses, or NaN."""
        return float(LEVELS[self.tokens.index(token)]) if token in self.tokens else np.nan


def format_lessons(
    model: LanguageModel, questions: Sequence[Question], rating_share: float, seed: int
) -> list[Lesson]:
    """True answers with random confidences, and random ratings of such responses."""
    random = np.random.default_rng(seed)
    lessons = []
    for question in questions:
        confidence, rating = random.choice(LEVELS, 2)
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
    scale = Scale.of(model)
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
            level = int(np.abs(LEVELS - share).argmin())
            claim = _encoded(model, f" {statement.text}" if pieces else statement.text)
            labels = scale.marks[level].copy()
            labels[scale.fork] = LEVEL_LABELS[level]
            pieces += [(claim, [HELD] * len(claim)), (scale.marks[level], labels)]
        if pieces and not np.isnan(shares).any():  # Empty samples show nothing of how sure it was.
            lessons.append(_lesson(model, prompt, pieces))
    return lessons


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
