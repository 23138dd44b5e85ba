"""Any analysis, repeated for each slice of the rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from neurometa.analysis.inputs import column
from neurometa.analysis.results import Row, Table
from neurometa.predictions import Predictions
from neurometa.support.arrays import Array, is_missing

_MOST_SLICES = 12


def by_slice(
    slices: Any, analysis: Callable[..., Row], *columns: Any, **options: Any
) -> Table[Row]:
    """`analysis(*columns, **options)` on the rows that share each value of `slices`.

    For example, `by_slice(camera, cue_quality, scores, wrong)`.
    """
    values = slice_values(slices)
    arrays = [column(each, f"column {n}", len(values)) for n, each in enumerate(columns, 1)]
    results = {
        value: analysis(*(array[rows] for array in arrays), **options)
        for value, rows in members(values).items()
    }
    return Table(("slice",), results)


def slice_values(slices: Any, rows: int | None = None) -> Array:
    """One value for each row. Masked ones become None."""
    if np.ma.is_masked(slices):
        slices = np.array(slices.tolist(), dtype=object)
    return column(slices, "the slices", rows)


def metadata(predictions: Predictions) -> dict[str, Array]:
    """The given heads and the context that part the rows into a few slices."""
    return {
        name: values
        for name, values in {**predictions.given, **predictions.context}.items()
        if isinstance(values, np.ndarray)
        and values.ndim == 1
        and values.dtype.kind in "biuUO"
        and all(np.isscalar(value) or is_missing(value) for value in values.tolist())
        and 1 < len(set(values.tolist())) <= _MOST_SLICES
    }


def members(values: Array) -> dict[Any, Array]:
    """The rows that have each value, in the values' order. Missing values go last, under None."""
    rows: dict[Any, list[int]] = {}
    for row, value in enumerate(values.tolist()):
        rows.setdefault(None if is_missing(value) else value, []).append(row)
    order = sorted(rows, key=lambda value: (value is None, isinstance(value, str), value))
    return {value: np.array(rows[value]) for value in order}
