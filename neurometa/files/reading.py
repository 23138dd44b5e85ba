"""Predictions from any kind of file, whole or in chunks, and from data frames."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, TypeAlias, Unpack

from neurometa.core.predictions import Predictions
from neurometa.errors import InputError, suggest
from neurometa.files.json_tables import read_columns
from neurometa.files.npz import from_arrays, load_arrays
from neurometa.files.options import ReadOptions
from neurometa.knowledge import Head, Knowledge
from neurometa.knowledge.base import require_knowledge
from neurometa.support.arrays import Array
from neurometa.support.atomic import PathLike
from neurometa.support.containers import decompressed, kind_of
from neurometa.support.delimited import Sheet

Labelled: TypeAlias = tuple[Predictions, dict[str, Array] | None]

_OWN_OPTIONS = {
    "text": {"columns", "separator", "encoding"},
    "JSON": {"columns", "encoding"},
    ".xlsx": {"columns", "sheet"},
    "Parquet": {"columns"},
    "torch": {"form", "labels"},
    ".npz": set(),
    ".npy": {"form", "labels"},
}


def read(
    path: PathLike, knowledge: Knowledge | None = None, **options: Unpack[ReadOptions]
) -> Labelled:
    """Read predictions from a file.

    The file is `.npz`, `.npy`, CSV, TSV, Parquet, JSON, JSON lines, `.xlsx` or tensors from
    `torch.save`. It may be compressed with gzip, bzip2 or xz.

    Returns:
        The `Predictions`, and the true labels by head, or None if the file has none.

    Examples:
        >>> predictions.save("scores.npz", labels)
        >>> predictions, labels = nm.read("scores.npz")
    """
    if not isinstance(path, str | os.PathLike):
        kind = type(path).__name__
        raise InputError(f"Expected a file's path, not {kind}. Tables go through `from_frame`.")
    return read_for({}, path, knowledge, options)


def from_frame(
    frame: Any,
    knowledge: Knowledge | None = None,
    *,
    columns: Mapping[str, str] | None = None,
    classes: Any = None,
    model_id: str | None = None,
) -> Labelled:
    """Read predictions from a DataFrame, whose columns are named as a file's would be.

    Without a column of ids, an index of its own gives them.

    Returns:
        The `Predictions`, and the true labels by head, or None if there are none.

    Examples:
        >>> import pandas as pd
        >>> frame = pd.DataFrame({"prob_cat": [0.9], "prob_dog": [0.1], "label": ["cat"]})
        >>> predictions, labels = nm.from_frame(frame)
    """
    from neurometa.files import sources
    from neurometa.files.tables import TableReader

    reader = TableReader(knowledge, {}, columns or {}, classes, model_id)
    [result] = reader.read(sources.of_frame(frame), with_truth=True)
    return result


def read_for(
    expected: Mapping[str, Head], path: PathLike, knowledge: Knowledge | None, options: ReadOptions
) -> Labelled:
    """`read`, with the heads that a corrector was fitted on as a guide to the names in a table."""
    [result] = _parts(expected, path, knowledge, options, is_whole=True, rows=None)
    return result


def stream_for(
    expected: Mapping[str, Head],
    path: PathLike,
    knowledge: Knowledge | None,
    options: ReadOptions,
    rows: int | None = None,
) -> Iterator[Predictions]:
    """`read_for`, without the labels, and for tables only some `rows` at a time."""
    parts = _parts(expected, path, knowledge, options, is_whole=False, rows=rows)
    return (predictions for predictions, _ in parts)


def _parts(
    expected: Mapping[str, Head],
    path: PathLike,
    knowledge: Knowledge | None,
    options: ReadOptions,
    is_whole: bool,
    rows: int | None,
) -> Iterator[Labelled]:
    with decompressed(path) as plain, naming(path), ExitStack() as stack:
        kind = kind_of(plain)
        _check_options(path, kind, knowledge, options)
        if kind in (".npz", ".npy", "torch"):
            yield from_arrays(load_arrays(plain, kind, options), knowledge, options)
            return
        # Arrow is slow to import, and only tables need it.
        from neurometa.files import sources
        from neurometa.files.tables import TableReader

        columns, classes = options.get("columns") or {}, options.get("classes")
        reader = TableReader(knowledge, expected, columns, classes, options.get("model_id"))
        recognised, encoding = reader.naming.recognised, options.get("encoding")
        if kind == "Parquet":
            source = sources.of_parquet(plain, rows, is_streamed=not is_whole)
        elif kind == "JSON":
            cells, own_classes = read_columns(plain, recognised, encoding)
            reader = replace(reader, classes=own_classes) if classes is None else reader
            source = sources.of_columns(cells, rows)
        else:
            sheet = Sheet.of(
                plain, recognised, options.get("separator"), encoding, options.get("sheet")
            )
            source = sources.of_sheet(stack.enter_context(sheet), rows)
        yield from reader.read(source.in_one_block() if is_whole else source, with_truth=is_whole)


def _check_options(path: PathLike, kind: str, knowledge: object, options: ReadOptions) -> None:
    require_knowledge(knowledge)
    known = ReadOptions.__annotations__
    for key, value in options.items():
        if key not in known:
            raise TypeError(f"Unknown keyword {key!r}. {suggest(key, known)}")
        if value is not None and key not in {"classes", "model_id", *_OWN_OPTIONS[kind]}:
            raise InputError(f"`{key}` does not apply to {kind} files, such as {path}.")


@contextmanager
def naming(path: PathLike) -> Iterator[None]:
    """Have any error about the input start with its path."""
    try:
        yield
    except InputError as error:
        if str(error).startswith(str(path)):
            raise
        raise type(error)(f"{path}: {error}") from None
