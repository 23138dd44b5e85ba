"""Telling whether two pieces of typed text mean the same."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from neurometa.errors import InputError

_BETWEEN_WORDS = re.compile(r"(?<=[^\W_])[\s_-]+(?=[^\W_])")
_FULL_STOP = re.compile(r"(?<=\w)\.$")
# "007" and "1e3" are names. pandas writes 7 as "7.0" in a column with gaps, and numpy as "7.0e+00".
_WHOLE = re.compile(r"-?(0|[1-9][0-9]{0,17})([.,]0+)?|-?[0-9][.,][0-9]+[eE]\+(0?[0-9]|1[0-7])")
# "12,000" is more likely twelve thousand than 12 with a decimal comma.
_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2},000")
# A spreadsheet's scientific format may drop the point. `whole` leaves that as a name.
_SCIENTIFIC = re.compile(r"^(-?[0-9])(?=e\+)")

BOOLEANS = {"true": True, "false": False}
NOT_A_VALUE = frozenset({"nan", "NaN", "<NA>", "#N/A", "\\N"})
"""How programs write a gap as text."""
MAYBE_NOT_A_VALUE = frozenset({"NA", "N/A", "n/a", "None", "null", "NULL"})
"""How they also do, in words that can be the names of classes."""


def composed(text: str) -> str:
    """The text with each accent joined to its letter, which macOS stores apart."""
    return unicodedata.normalize("NFC", text)


def loose(text: object) -> str:
    """What is left when letter case, character width and word separators are set aside."""
    folded = unicodedata.normalize("NFKC", str(text)).casefold().strip()
    return _FULL_STOP.sub("", _BETWEEN_WORDS.sub(" ", folded))


def whole(value: object) -> int | None:
    """The integer that a number or a text stands for, if any: 7 for 7.0, "7" and "7.0"."""
    if isinstance(value, str):
        if not _WHOLE.fullmatch(value) or _THOUSANDS.fullmatch(value):
            return None
        number = Decimal(value.replace(",", "."))
        return int(number) if number == int(number) else None
    return int(value) if isinstance(value, int | float) and value % 1 == 0 else None


def table_key(value: object) -> str:
    """What a value is compared by where a file has made it text: 1, 1.0 and TRUE are alike."""
    text = composed(str(value)).casefold()
    number = {"true": 1, "false": 0}.get(text)
    if number is None:
        number = whole(_SCIENTIFIC.sub(r"\1.0", unicodedata.normalize("NFKC", text)))
    return text if number is None else str(number)


def plain_value(value: Any) -> Any:
    """A Python value for a numpy one, and an integer for a whole float or decimal."""
    value = value.item() if hasattr(value, "item") else value
    if isinstance(value, Decimal) and value.is_finite() and value == int(value):
        return int(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def require_one_spelling(texts: Iterable[str], place: str, remedy: str) -> None:
    """Refuse words that may be one word typed in two ways. Single letters may differ in case."""
    seen: dict[str, str] = {}
    for text in texts:
        if len(text) > 1 and (other := seen.setdefault(loose(text), text)) != text:
            raise InputError(
                f"Both {other!r} and {text!r} occur in {place}, and they differ only in letter "
                f"case or punctuation. Spell them alike or, if they do differ, {remedy}."
            )
