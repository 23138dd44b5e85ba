"""Checking what the analysis functions take: plain per-row arrays, and outcomes."""

from typing import Any

import numpy as np

from neurometa.core.outcome import KEPT, Outcome
from neurometa.core.predictions import Predictions
from neurometa.errors import InputError
from neurometa.support.arrays import Array, to_numpy


def column(data: Any, what: str, rows: int | None = None) -> Array:
    """One value for each row."""
    array = to_numpy(data, what)
    if array.ndim != 1 or rows not in (None, len(array)):
        raise InputError(f"Expected shape ({rows or 'rows'},) for {what}, but got {array.shape}.")
    _refuse(np.ma.getmaskarray(array), "a masked entry", what)
    return np.asarray(array)


def numbers(data: Any, what: str, rows: int | None = None) -> Array:
    """A float for each row. Infinities are allowed."""
    array = column(data, what, rows)
    if array.dtype.kind not in "fiub":
        raise InputError(f"Expected numbers for {what}, but got {array.dtype} values.")
    _refuse(np.isnan(array), "a NaN", what)
    return array.astype(np.float64)


def probabilities(data: Any, what: str) -> Array:
    array = numbers(data, what)
    # Rounding in a float32 softmax can overshoot.
    _refuse((array < 0) | (array > 1 + 1e-6), "a value outside 0 to 1", what)
    return np.minimum(array, 1)


def flags(data: Any, what: str, rows: int | None = None) -> Array:
    array = numbers(data, what, rows)
    _refuse((array != 0) & (array != 1), "a value that is neither true nor false", what)
    return array.astype(bool)


def require_same_rows(predictions: Predictions, seen: Predictions) -> None:
    """`seen` is what an outcome was made from."""
    if len(seen) != len(predictions):
        raise InputError(f"The outcome has {len(seen)} rows, the predictions {len(predictions)}.")
    if seen.ids is None or predictions.ids is None:
        return
    own, other = predictions.ids.astype(str), seen.ids.astype(str)
    for row in np.flatnonzero(own != other):
        raise InputError(
            f"The outcome is of other rows: row {row} has the id {other[row]} there, and "
            f"{own[row]} in the predictions."
        )


def require_same_model(predictions: Predictions, seen: Predictions) -> None:
    """Calibration moves some labels. If most differ, the outcome is taken to be of other rows."""
    own = Outcome.from_codes(seen, {}).with_heads_of(predictions).codes
    differing = int((Outcome.from_codes(predictions, own).status_codes != KEPT).sum())
    if differing > len(predictions) / 2:
        raise InputError(
            f"The outcome was made from other predictions, whose labels differ in {differing:,} of "
            f"{len(predictions):,} rows. If that is meant, pass "
            "`Outcome.from_labels(predictions, outcome.labels)`."
        )


def _refuse(bad: Array, fault: str, what: str) -> None:
    if bad.any():
        raise InputError(f"Found {fault} in {what}, row {np.argmax(bad)}.")
