"""The errors and the warning that neurometa raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches


class NeurometaError(Exception):
    """The base of every error below."""


class InputError(NeurometaError, ValueError):
    """Scores, labels or options that cannot be used as they are."""


class RuleError(InputError):
    """A rule that cannot be read, or that does not fit the heads."""


class ContradictionError(RuleError):
    """Rules that no labelling can satisfy together."""


class LimitError(InputError):
    """Input beyond one of the stated limits."""


class FormatError(InputError):
    """A file that is damaged, of another kind, or from a later release."""


class NotFittedError(NeurometaError, RuntimeError):
    """Something was used before `fit`."""


class NeurometaWarning(UserWarning):
    """The work was done, but the result may not be what was hoped for."""


def suggest(unknown: object, known: Iterable[object]) -> str:
    """The sentence that ends an error about an unknown name: the nearest, or the choices."""
    names = {str(name).casefold(): name for name in known}
    if nearest := get_close_matches(str(unknown).casefold(), names, n=1):
        return f"Did you mean {names[nearest[0]]!r}?"
    if not names:
        return "There are none."
    shown = [repr(name) for name in names.values()]
    return f"Choose from {', '.join(shown[:10])}{', …' if len(shown) > 10 else '.'}"


def require_probability(name: str, value: float) -> None:
    """Refuse an option that is not strictly between 0 and 1."""
    try:
        is_between = 0 < value < 1
    except TypeError:
        raise InputError(f"{name} must be a number between 0 and 1, not {value!r}.") from None
    if not is_between:
        raise InputError(f"{name} must be between 0 and 1, not {value!r}.")
