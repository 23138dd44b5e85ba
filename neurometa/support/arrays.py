"""Getting users' data into numpy, and walking over it in bounded memory."""

import math
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from neurometa.errors import InputError, LimitError

Array: TypeAlias = NDArray[Any]
Rows: TypeAlias = slice | Array

_CHUNK_CELLS = 1 << 18
_MOST_DENSE_CELLS = 1 << 28


def to_numpy(data: Any, what: str) -> Array:
    """An array from a tensor on any device, a Series, a list or an array. Masks are kept."""
    if isinstance(data, np.ndarray):
        return np.asarray(data) if isinstance(data, np.matrix) else data
    if hasattr(data, "toarray") or getattr(data, "is_sparse", False) is True:
        return _dense(data, what)
    if hasattr(data, "detach"):
        tensor = data.detach().cpu()
        is_short_float = tensor.is_floating_point() and tensor.element_size() < 4
        return np.asarray((tensor.float() if is_short_float else tensor).numpy())
    if isinstance(data, list | tuple) and data and hasattr(data[0], "detach"):
        data = [to_numpy(item, what) for item in data]
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise InputError(f"The rows of {what} differ in length.") from error
    if array.dtype.kind == "U" and isinstance(data, list | tuple):
        # numpy turns the 1 and the NaN of [1, "a", nan] into text.
        mixed = np.array(data, dtype=object)
        return array if all(isinstance(item, str) for item in mixed.flat) else mixed
    return array


def _dense(sparse: Any, what: str) -> Array:
    if math.prod(sparse.shape) > _MOST_DENSE_CELLS:
        raise LimitError(
            f"A sparse matrix of shape {tuple(sparse.shape)} is too large to make dense for "
            f"{what}. The limit is {_MOST_DENSE_CELLS:,} cells: reduce it, as with TruncatedSVD."
        )
    return to_numpy(sparse.toarray() if hasattr(sparse, "toarray") else sparse.to_dense(), what)


def read_only(array: Array) -> Array:
    """The same data, through a view that refuses writes."""
    view = array.view()
    view.setflags(write=False)
    return view


def is_missing(value: object) -> bool:
    """Whether a cell is None, NaN or pandas' NA."""
    return value is None or type(value).__name__ == "NAType" or value != value


def as_rows(rows: Any, count: int) -> Rows:
    """Any way of picking rows, as an index that keeps the row axis."""
    if isinstance(rows, slice):
        return rows
    index = np.atleast_1d(to_numpy(rows, "the row index"))
    if index.dtype == bool:
        if index.shape != (count,):
            raise IndexError(f"A mask of shape {index.shape} cannot pick from {count} rows.")
        return np.flatnonzero(index)
    if index.ndim != 1 or (index.size and index.dtype.kind not in "iu"):
        raise IndexError("Pick rows with an integer, a slice, a mask or a list of integers.")
    if index.size and not -count <= index.min() <= index.max() < count:
        raise IndexError(f"Row {index[np.argmax(np.abs(index))]} is not among {count} rows.")
    return index.astype(np.intp, copy=False)


def chunks(rows: int, cells_per_row: int, cells: int = _CHUNK_CELLS) -> Iterator[slice]:
    """Slices that cover the rows, each small enough that temporaries stay in the cache."""
    step = max(1, cells // max(1, cells_per_row))
    if 0 < rows <= step:
        return iter([slice(0, rows)])
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def flat(array: Array) -> Array:
    """The array as (rows, everything else), which `reshape(n, -1)` cannot do for no rows."""
    return array.reshape(len(array), math.prod(array.shape[1:]))


def sum_at(table: Array, columns: Array) -> Array:
    """Each row's total over its own `columns`, in a fraction of the time of `take_along_axis`."""
    starts = np.arange(len(table))[:, None] * table.shape[1]
    return np.asarray(table.take(starts + columns).sum(axis=1))
