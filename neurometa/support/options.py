"""Checks of the options that users pass."""

from collections.abc import Collection

import numpy as np

from neurometa.errors import InputError, suggest


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"Unknown {name} {value!r}. {suggest(value, choices)}")


def require_count(name: str, value: object) -> None:
    if not isinstance(value, int | np.integer) or value < 1:
        raise InputError(f"{name} must be a positive integer, not {value!r}.")
