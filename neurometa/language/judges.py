"""Judges: how far does one text bear out another?"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from neurometa.errors import InputError
from neurometa.language.extra import require_extra
from neurometa.language.statements import Response
from neurometa.support.arrays import Array

Judge: TypeAlias = Callable[[str, str], float]
"""`judge(claim, text)`: a bool or a share. If it has `many(pairs)`, that is called instead."""

_NUMBER = re.compile(
    r"(?P<minus>(?<![\w)])[-−][$£€¥]?)?"
    r"(?:(?P<whole>\d+) (?=\d+/\d))?"
    r"(?P<value>(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)"
    r"(?:[eE](?P<exponent>[-+]?\d+))?"
    r"(?:/(?P<divisor>\d+))?"
)
_SHARE = r"(?:\d{1,3}(?:\.\d+)?\s?(?:%|percent)|[01]\.\d+)"
_STATED_CONFIDENCE = re.compile(
    rf"""
      (?<![\d.]){_SHARE}\s(?:sure|certain|confident|confidence|certainty)\b
    | \b(?:confidence|certainty)(?:\s(?:level|score))?(?:\sis|\sof|\W{{0,2}}[:=])?
      [\s*]{{0,3}}{_SHARE}
    | \[\d{{1,3}}%\]
    """,
    re.IGNORECASE | re.VERBOSE,
)
_LARGEST_EXPONENT = 999  # The exact value of `1e999999999` would fill the memory.


def normalised(text: str) -> str:
    """Text without its case, its spacing, or the quotes and stops around it."""
    return " ".join(text.casefold().split()).rstrip("\"'.!?,;: ").lstrip("\"' ")


def last_number(text: str) -> Fraction | None:
    """The exact value of the last number in the text, such as `-$3`, `1,200.5` or `1 3/4`.

    A stated confidence, as in "7. I am 90% sure", is passed over.
    """
    matches = list(_NUMBER.finditer(_STATED_CONFIDENCE.sub(" ", text)))
    if not matches:
        return None
    last = matches[-1]
    exponent = Decimal(last["exponent"] or 0)
    if exponent.copy_abs() > _LARGEST_EXPONENT:
        return None
    # Through Decimal, since `int` refuses the thousands of digits of a model stuck in a loop.
    value = Fraction(Decimal(last["value"].replace(",", ""))) * Fraction(10) ** int(exponent)
    divisor = Fraction(Decimal(last["divisor"] or 1))
    if not divisor:
        return None
    size = Fraction(Decimal(last["whole"] or 0)) + value / divisor
    return -size if last["minus"] else size


def exact_match(claim: str, text: str) -> bool:
    """The same words, whatever the case, spacing and closing punctuation."""
    return normalised(claim) == normalised(text) != ""


def numeric_match(claim: str, text: str) -> bool:
    """Both hold a number, and their last numbers are equal."""
    value = last_number(claim)
    return value is not None and value == last_number(text)


@dataclass
class Entailment:
    """Whether a natural-language-inference model finds that the text entails the claim.

    Args:
        model: A Hugging Face name or a folder. One of its labels must be "entailment".
        batch_size: Pairs in each forward pass.
        device: Where to run it.
    """

    model: str = "facebook/bart-large-mnli"
    batch_size: int = 16
    device: str = "cpu"

    def __call__(self, claim: str, text: str) -> bool:
        return self.many([(claim, text)])[0]

    def many(self, pairs: Sequence[tuple[str, str]]) -> list[bool]:
        results = self._classifier(
            [{"text": text, "text_pair": claim} for claim, text in pairs],
            batch_size=self.batch_size,
            truncation=True,
        )
        return [each["label"].casefold() == "entailment" for each in results]

    @cached_property
    def _classifier(self) -> Any:
        require_extra()
        from transformers import pipeline

        classifier = pipeline("text-classification", model=self.model, device=self.device)
        labels = list((classifier.model.config.id2label or {}).values())
        if "entailment" not in [label.casefold() for label in labels]:
            raise InputError(f"{self.model} has no label 'entailment', only {labels}.")
        return classifier


def correctness(responses: Sequence[Response], answers: Sequence[str], judge: Judge) -> Array:
    """Whether each response bears out its true answer, by more than half. An empty one does not."""
    pairs = [(answer, each.answer) for each, answer in zip(responses, answers, strict=True)]
    verdicts = _verdicts(judge, [pair for pair in pairs if pair[1]])
    return np.array([verdicts.get(pair, 0) > 0.5 for pair in pairs], bool)


def agreement(response: Response, others: Sequence[Response], judge: Judge) -> Array:
    """For each statement, the share of the other responses that bear it out, whole or in part.

    The same words agree whatever the judge. Empty responses have no say, or they would make any
    low confidence faithful; if there are no others, the share is NaN.
    """
    claims = [each.text for each in response.statements]
    parts = [
        [other.answer, *(each.text for each in other.statements)]
        for other in others
        if other.statements
    ]
    if not parts:
        return np.full(len(claims), np.nan)
    pairs = [(claim, text) for claim in claims for texts in parts for text in texts]
    verdicts = dict.fromkeys(pairs, 1.0)
    verdicts |= _verdicts(judge, [pair for pair in verdicts if not exact_match(*pair)])
    support = [
        sum(max(verdicts[claim, text] for text in texts) for texts in parts) for claim in claims
    ]
    return np.array([each / len(parts) for each in support], float)


def _verdicts(judge: Judge, pairs: Sequence[tuple[str, str]]) -> dict[tuple[str, str], float]:
    if not callable(judge) and not hasattr(judge, "many"):
        raise InputError(f"A judge is a function, such as `numeric_match`, not {judge!r}.")
    distinct = list(dict.fromkeys(pairs))
    if not distinct:
        return {}
    results = judge.many(distinct) if hasattr(judge, "many") else [judge(*p) for p in distinct]
    verdicts = {}
    for pair, result in zip(distinct, results, strict=True):
        if not isinstance(result, Real | np.bool_) or not 0 <= float(result) <= 1:
            raise InputError(f"The judge returned {result!r} for {pair}, not a bool or a share.")
        verdicts[pair] = float(result)
    return verdicts
