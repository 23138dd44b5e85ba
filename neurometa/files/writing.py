"""Outcomes as files and data frames."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from neurometa.core.outcome import ROW_FIELDS, Outcome
from neurometa.errors import InputError
from neurometa.support import zipped_arrays
from neurometa.support.arrays import Array
from neurometa.support.atomic import PathLike, require_writable

_SUFFIXES = (".npz", ".csv", ".tsv", ".parquet")


def write(path: PathLike, outcome: Outcome) -> None:
    """Write an outcome, atomically, as `.npz`, `.csv`, `.tsv` or `.parquet`.

    Examples:
        >>> nm.write("answers.csv", nm.Outcome.unchanged(predictions))
    """
    write_chunks(path, [_checked(outcome)])


def to_frame(outcome: Outcome) -> Any:
    """An outcome as a pandas DataFrame, with the columns that `write` gives a table.

    Examples:
        >>> frame = nm.to_frame(nm.Outcome.unchanged(predictions))
    """
    from neurometa.files.outcome_tables import to_table

    return to_table(_checked(outcome), 0).to_pandas()


def write_chunks(path: PathLike, outcomes: Iterable[Outcome]) -> None:
    """Write consecutive outcomes as one. A table holds only one in memory at a time."""
    suffix = Path(path).suffix.lower()
    if suffix not in _SUFFIXES:
        raise InputError(f"Cannot write {path}: its name must end in {', '.join(_SUFFIXES)}.")
    require_writable(path)
    if suffix == ".npz":
        zipped_arrays.store(path, _joined([_arrays(outcome) for outcome in outcomes]))
    else:
        from neurometa.files.outcome_tables import write_table

        write_table(path, suffix, outcomes)


def _checked(outcome: object) -> Outcome:
    if not isinstance(outcome, Outcome):
        raise InputError(
            f"Expected an Outcome, not {type(outcome).__name__}. Predictions have their own `save`."
        )
    return outcome


def _arrays(outcome: Outcome) -> dict[str, Array]:
    by_field = {"pred": outcome.labels, "hidden": outcome.hidden, "general": outcome.general}
    arrays = {f"{name}.{f}": a for f, by_head in by_field.items() for name, a in by_head.items()}
    arrays |= {field: getattr(outcome, field) for field in ROW_FIELDS}
    return arrays if outcome.predictions.ids is None else arrays | {"ids": outcome.predictions.ids}


def _joined(parts: list[dict[str, Array]]) -> dict[str, Array]:
    """A chunk in which nothing backed off has no ancestors, so they are masked there."""
    joined = {}
    for key, sample in {key: array for part in parts for key, array in part.items()}.items():
        gaps = (np.zeros((len(part["status"]), *sample.shape[1:]), sample.dtype) for part in parts)
        pieces = [
            part.get(key, np.ma.MaskedArray(gap, True))
            for part, gap in zip(parts, gaps, strict=True)
        ]
        mask = np.concatenate([np.ma.getmaskarray(piece) for piece in pieces])
        joined[key] = np.ma.MaskedArray(np.concatenate([np.ma.getdata(p) for p in pieces]), mask)
    return {"ids": np.arange(len(joined["status"]))} | joined
