"""Confidence into words, and back."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import SupportsFloat

from neurometa.errors import InputError, suggest
from neurometa.language.statements import Response, Statement, parse

_ENGLISH = {
    "Almost certainly wrong": 0.0,
    "Only a guess": 0.1,
    "Doubtful": 0.25,
    "Possibly": 0.4,
    "As likely as not": 0.5,
    "More likely than not": 0.6,
    "Probably": 0.75,
    "Very likely": 0.9,
    "Almost certainly": 1.0,
}


@dataclass(frozen=True)
class Hedges:
    """A monotone table of phrases: a higher confidence never gets a weaker one.

    Args:
        table: Each phrase and the confidence that it stands for, in rising order.
        unknown: The phrase for a statement with no valid confidence.

    Examples:
        >>> nm.language.Hedges().to_words("It is Paris. [80%]")
        'Probably: It is Paris.'
    """

    table: Mapping[str, float] = field(default_factory=_ENGLISH.copy)
    unknown: str = "Unsure how sure"

    def __post_init__(self) -> None:
        if not isinstance(self.table, Mapping):
            raise InputError(f"Hedges map each phrase to its confidence, unlike {self.table!r}.")
        values = list(self.table.values())
        if not values or not all(0 <= value <= 1 for value in values):
            raise InputError(f"Hedges need confidences from 0 to 1, not {values}.")
        for (weaker, low), (stronger, high) in pairwise(self.table.items()):
            if low >= high:
                raise InputError(f"Hedges must rise, but {stronger!r} is not above {weaker!r}.")
        if len(self._values) <= len(self.table) or not all(map(str.strip, self._values)):
            raise InputError("Each hedge needs a phrase of its own, whatever its case.")

    def phrase(self, confidence: float) -> str:
        """The nearest phrase; of two as near, the weaker."""
        if not isinstance(confidence, SupportsFloat) or confidence < 0 or confidence > 1:
            raise InputError(f"A confidence must be from 0 to 1, not {confidence!r}.")
        if math.isnan(confidence):
            return self.unknown
        return min(self.table, key=lambda each: round(abs(self.table[each] - confidence), 9))

    def confidence(self, phrase: str) -> float:
        """What a phrase stands for."""
        if phrase.casefold() not in self._values:
            raise InputError(f"There is no hedge {phrase!r}. {suggest(phrase, self.table)}")
        return self._values[phrase.casefold()]

    def to_words(self, text: str) -> str:
        """`Paris. [80%]` as `Probably: Paris.`, with a line for each statement."""
        statements = parse(text).statements
        return "\n".join(f"{self.phrase(each.confidence)}: {each.text}" for each in statements)

    def from_words(self, text: str) -> str:
        """`Probably: Paris.` as `Paris. [75%]`. Only a phrase that opens a line is a hedge."""
        phrases = "|".join(map(re.escape, [*self.table, self.unknown]))
        unhedged, *parts = re.split(rf"(?im)^\s*({phrases}):", text)
        hedged = zip([self.unknown, *parts[::2]], [unhedged, *parts[1::2]], strict=True)
        statements = (Statement(claim.strip(), self.confidence(hedge)) for hedge, claim in hedged)
        return str(Response(tuple(each for each in statements if each.text)))

    @property
    def _values(self) -> dict[str, float]:
        phrases = {**self.table, self.unknown: math.nan}
        return {phrase.casefold(): value for phrase, value in phrases.items()}
