"""Any analysis, repeated for each slice of the rows."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from neurometa.analysis.shared.inputs import column
from neurometa.core.outcome import Outcome
from neurometa.core.predictions import Predictions
from neurometa.errors import InputError
from neurometa.support.arrays import Array, is_missing, to_numpy
from neurometa.support.results import Table

_MOST_SLICES = 12


def by_slice(
    slices: Any, analysis: Callable[..., Any], *columns: Any, **options: Any
) -> Table[Any]:
    """Run an analysis on each slice of the rows, such as each camera.

    `analysis(*columns, **options)` on the rows that share each value of `slices`. A column is an
    array, predictions, an outcome, or labels by head. Where the analysis gives a table, its keys
    follow the slice: `by_slice(camera, per_class, outcome, labels)["rear", "cat"]`.

    Returns:
        A table of the results, by slice.

    Examples:
        >>> camera = np.resize(["front", "rear"], len(predictions))
        >>> table = nm.analysis.by_slice(camera, nm.analysis.confusions, predictions, labels)
    """
    values = slice_values(slices)
    whole = [_by_row(each, f"column {n}", len(values)) for n, each in enumerate(columns, 1)]
    results = {
        value: analysis(*(_rows_of(each, rows) for each in whole), **options)
        for value, rows in members(values).items()
    }
    first = next(iter(results.values()), None)
    if not isinstance(first, Table):
        return Table(("slice",), results)
    records = {
        (value, *table.key_parts(key)): record
        for value, table in results.items()
        for key, record in table.items()
    }
    return Table(("slice", *first.key_names), records, None if records else first.reason)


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


def _by_row(data: Any, what: str, rows: int) -> Any:
    if isinstance(data, Mapping):
        return {name: _by_row(each, f"{what}, {name!r}", rows) for name, each in data.items()}
    if not isinstance(data, Predictions | Outcome):
        data = np.atleast_1d(to_numpy(data, what))
    if len(data) != rows:
        raise InputError(f"The slices have {rows:,} rows, but {what} has {len(data):,}.")
    return data


def _rows_of(data: Any, rows: Array) -> Any:
    return (
        {name: each[rows] for name, each in data.items()} if isinstance(data, dict) else data[rows]
    )
