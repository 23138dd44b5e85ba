"""Telling whether two pieces of typed text mean the same."""

import re
import unicodedata
from collections.abc import Iterable

from neurometa.errors import InputError

_BETWEEN_WORDS = re.compile(r"(?<=[^\W_])[\s_-]+(?=[^\W_])")
_FULL_STOP = re.compile(r"(?<=\w)\.$")


def composed(text: str) -> str:
    """The text with each accent joined to its letter, which macOS stores apart."""
    return unicodedata.normalize("NFC", text)


def loose(text: object) -> str:
    """What is left when letter case, character width and word separators are set aside."""
    folded = unicodedata.normalize("NFKC", str(text)).casefold().strip()
    return _FULL_STOP.sub("", _BETWEEN_WORDS.sub(" ", folded))


def require_one_spelling(texts: Iterable[str], place: str, remedy: str) -> None:
    """Refuse words that may be one word typed in two ways. Single letters may differ in case."""
    seen: dict[str, str] = {}
    for text in texts:
        if len(text) > 1 and (other := seen.setdefault(loose(text), text)) != text:
            raise InputError(
                f"Both {other!r} and {text!r} occur in {place}, and they differ only in letter "
                f"case or punctuation. Spell them alike or, if they do differ, {remedy}."
            )
