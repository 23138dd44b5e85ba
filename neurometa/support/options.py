"""Checks of the options that users pass."""

import math
from collections.abc import Collection

import numpy as np

from neurometa.errors import InputError, suggest


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"Unknown {name} {value!r}. {suggest(value, choices)}")


def require_count(name: str, value: object) -> None:
    if not isinstance(value, int | np.integer) or value < 1:
        raise InputError(f"{name} must be a positive integer, not {value!r}.")


def require_amount(name: str, value: object) -> None:
    """Refuse a cost, a price or the like that is negative or not finite."""
    if not isinstance(value, int | float | np.number) or not 0 <= value < math.inf:
        raise InputError(f"{name} must be a finite number that is not negative, not {value!r}.")
