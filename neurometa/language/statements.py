"""Reading and writing stated confidence: `Paris is the capital. [90%]`."""

import math
import re
from dataclasses import dataclass

_NUMBER = r"[-+−]?(?:\d+(?:\.\d+)?|\.\d+)"
_MARK = re.compile(
    rf"""
      <confidence>(?P<tagged>[^<]*)</confidence>
    | [\[(]\s*confidence\s*[:=]?(?P<named>[^\[\]()]*)[\])]
    | \[(?P<bare>[^\[\]%]*%\s*|\s*[-+−]?\d*\.\d+\s*)\]
    | \*{{0,2}}\bconfidence\**\s*[:=][\s*]*
      (?P<trailing>{_NUMBER}(?:\s*%|(?:[,/e]|\s+out\s+of\s+)-?\d+)?)
    # Cut off or malformed at the very end: unreadable, but no part of the answer.
    | (?P<broken>
          \[[\d.\s%]*$ | [\[(]\s*confidence[^\[\]()]*$ | <confidence>[^<]*(?:</?[a-z]*\s*)?$
        | (?:\[\s*\d+\s*\] | \(\s*{_NUMBER}\s*%\s*\)?)[\s.]*$
      )
    """,
    re.IGNORECASE | re.VERBOSE,
)
_VALUE = re.compile(rf"\s*({_NUMBER})\s*(%?)\s*")
_REASONING = re.compile(r"<(think|analysis)>.*?(?:</\1>|$)", re.IGNORECASE | re.DOTALL)
_TAGS = re.compile(r"</?(?:sentence|answer)>", re.IGNORECASE)
_STRICT = re.compile(r"(?:[^\[\]]*[^\[\]\s] \[\d{1,3}%\])+")


@dataclass(frozen=True)
class Statement:
    """Some text and the confidence stated in it: NaN if missing, unreadable or out of range."""

    text: str
    confidence: float

    def __str__(self) -> str:
        return f"{self.text} {mark(self.confidence)}"


@dataclass(frozen=True)
class Response:
    """What a model said, as statements. There are none if it said nothing."""

    statements: tuple[Statement, ...]

    @property
    def answer(self) -> str:
        """The text without its confidences."""
        return " ".join(each.text for each in self.statements)

    @property
    def confidence(self) -> float:
        """The mean over the statements; NaN unless there are some and each has a valid one."""
        if not self.statements:
            return math.nan
        return sum(each.confidence for each in self.statements) / len(self.statements)

    def __str__(self) -> str:
        return " ".join(map(str, self.statements))


def parse(text: str) -> Response:
    """Split text at each stated confidence, which covers all the text since the one before.

    It reads `[70%]`, `[0.7]`, `(confidence: 70%)`, `Confidence: 0.7` and
    `<confidence>0.7</confidence>`, skips `<think>` and `<analysis>` blocks, and never raises.

    Returns:
        The response's statements, each with its confidence.

    Examples:
        >>> response = nm.language.parse("It is Paris. [80%]")
    """
    text = _TAGS.sub(" ", _REASONING.sub(" ", text))
    statements: list[Statement] = []
    start = 0
    for found in _MARK.finditer(text):
        if claim := _claim(text[start : found.start()], follows_mark=start > 0):
            statements.append(Statement(claim, _value(found[str(found.lastgroup)])))
        elif statements:  # Two confidences for one statement: taking either would be a guess.
            statements[-1] = Statement(statements[-1].text, math.nan)
        start = found.end()
    if rest := _claim(text[start:], follows_mark=start > 0):
        statements.append(Statement(rest, math.nan))
    return Response(tuple(statements))


def parse_rating(text: str) -> float:
    """A reply that opens with a share, such as `[70%]`, `70%` or `0.7`; otherwise NaN."""
    found = re.match(rf"\s*\[?({_NUMBER}\s*%?)\]?\.?(?:\s|$)", text)
    return _value(found[1]) if found else math.nan


def mark(confidence: float) -> str:
    return "[?%]" if math.isnan(confidence) else f"[{round(100 * confidence)}%]"


def is_strict(text: str) -> bool:
    """Whether the text is in just the form that `mark` writes, with nothing left over."""
    return bool(_STRICT.fullmatch(text.strip())) and not math.isnan(parse(text).confidence)


def _claim(text: str, follows_mark: bool) -> str:
    if follows_mark:  # The full stop of `Paris [90%].` belongs to the statement before.
        text = re.sub(r"^\s*[.,;!?]+(?!\d)", "", text)
    return text.strip() if any(each.isalnum() for each in text) else ""


def _value(text: str) -> float:
    found = _VALUE.fullmatch(text)
    if not found:
        return math.nan
    value = float(found[1].replace("−", "-")) / (100 if found[2] else 1)
    return value if 0 <= value <= 1 else math.nan
