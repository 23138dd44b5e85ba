"""Checks that the kinds of scores share."""

from typing import Any

import numpy as np

from neurometa.errors import InputError, suggest
from neurometa.knowledge.heads import Head
from neurometa.support.arrays import Array, to_numpy


def float_copy(data: Any, what: str) -> Array:
    array = to_numpy(data, what)
    if array.dtype.kind not in "fiubO":
        raise InputError(f"Expected numbers for {what}, but got {array.dtype} values.")
    is_short = array.dtype.kind == "f" and array.dtype.itemsize <= 4
    try:
        copy = array.astype(np.float32 if is_short else np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"Expected numbers for {what}: {error}.") from error
    return copy.filled(np.nan) if isinstance(copy, np.ma.MaskedArray) else copy


def refuse(head: Head, bad: Any, what: str, first_row: int, fault: str) -> None:
    if bad.any():
        row, slot, _ = np.argwhere(bad.reshape(len(bad), head.size, -1))[0]
        raise InputError(f"Found {fault} in {what}, row {first_row + row}, {head.slot_name(slot)}.")


def class_order(own: Head, wanted: Head) -> list[int]:
    """Where each wanted class stands among the own ones."""
    position = {str(value): code for code, value in enumerate(own.classes)}
    expected = {str(value) for value in wanted.classes}
    if len(position) != len(expected):
        raise InputError(
            f"Head {own.name!r} should have {len(expected)} classes, but has {len(position)}."
        )
    for value in own.classes:
        if str(value) not in expected:
            hint = suggest(value, [name for name in wanted.classes if str(name) not in position])
            raise InputError(f"Head {own.name!r} has the unexpected class {value!r}. {hint}")
    return [position[str(value)] for value in wanted.classes]
