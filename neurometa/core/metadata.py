"""What is known of the rows besides the scores: given values, embeddings, groups and ids."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from neurometa.core.scores.base import Scores
from neurometa.errors import InputError, suggest
from neurometa.knowledge.heads import Head, class_values, distinct_values
from neurometa.support.arrays import Array, flat, is_missing, read_only, to_numpy
from neurometa.support.spelling import NOT_A_VALUE, plain_value


@dataclass(frozen=True, eq=False, repr=False)
class Given:
    """The values of a given head as they came, and their codes."""

    head: Head
    values: Array
    codes: Array

    @classmethod
    def of(cls, head: Head, data: Any, rows: int) -> "Given":
        values = read_only(head.shaped(data, f"the given head {head.name!r}", rows).copy())
        if not head.classes:
            seen = [value for value in distinct_values(values) if value not in NOT_A_VALUE]
            head = replace(
                head, classes=class_values(head.name, seen) if seen else (), inferred=True
            )
        return cls(head, values, read_only(head.lookup(values)))


def checked_column(data: Any, what: str, rows: int) -> Array | None:
    """One value for each row, none of them missing."""
    if data is None:
        return None
    array = to_numpy(data, what)
    if array.shape not in ((rows,), (rows, 1)):
        raise InputError(f"Expected shape ({rows},) for {what}, but got {array.shape}.")
    array = array.reshape(rows)
    if array.dtype.kind in "mM":
        array = np.ma.masked_where(np.isnat(array), array) if np.isnat(array).any() else array
    if array.dtype.kind in "fO" or np.ma.is_masked(array):
        cells = array.tolist()
        if set(map(type, cells)) == {str}:
            return read_only(np.array(cells))
        for row in (row for row, cell in enumerate(cells) if is_missing(cell)):
            raise InputError(f"A value is missing in {what}, row {row}.")
        array = np.array(cells)
        if array.ndim > 1:
            raise InputError(f"Expected one value for each row in {what}, not {cells[0]!r}.")
        if array.dtype.kind == "U":
            array = np.array(list(map(plain_value, cells)))  # so that 1.0 is "1", as 1 is
        array = array.astype(str) if array.dtype == object else array
    return read_only(array.copy())


def checked_embeddings(
    data: Any, scores: Mapping[str, Scores], rows: int
) -> dict[str | None, Array]:
    """By head, or under None if they are for the whole row."""
    if data is None:
        return {}
    if not isinstance(data, Mapping):
        data = to_numpy(data, "embeddings")
        data = {next(iter(scores)) if data.ndim > 2 and len(scores) == 1 else None: data}
    result = {}
    for name, values in data.items():
        if name is not None and name not in scores:
            raise InputError(
                f"`embeddings` names the unknown head {name!r}. {suggest(name, scores)}"
            )
        what = "the embeddings" if name is None else f"the embeddings of head {name!r}"
        array = to_numpy(values, what)
        lead = (rows,) if name is None else (rows, *scores[name].head.shape)
        if array.shape[:-1] != lead or array.dtype.kind not in "fiub":
            layout = ", ".join(map(str, lead))
            raise InputError(
                f"Expected numbers of shape ({layout}, d) for {what}, not {array.shape}."
            )
        is_finite = flat(np.isfinite(array)).all(axis=1)
        if not is_finite.all():
            raise InputError(f"Found NaN or infinity in {what}, row {np.argmin(is_finite)}.")
        result[name] = read_only(array.copy())
    return result
