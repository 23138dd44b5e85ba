"""Outcomes as Arrow tables, and tables as CSV, TSV, Parquet and workbooks."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from neurometa.core.outcome import ROW_FIELDS, Outcome
from neurometa.errors import InputError
from neurometa.files.spool import Spool
from neurometa.knowledge import Head
from neurometa.knowledge.heads import DEFAULT_HEAD
from neurometa.support import workbooks
from neurometa.support.arrays import Array, flat
from neurometa.support.atomic import PathLike, atomic_write
from neurometa.support.zipped_arrays import without_objects

# What spreadsheets run, in either character width and after any spaces. A bare number is harmless.
_FORMULA = "^[\t\r]|^[\\s\u00a0\u3000]*[=+@\\-\uff1d\uff0b\uff20\uff0d]"
_NUMBER = r"^[+-]?[0-9]+(\.[0-9]+)?$"
_FOR_PEOPLE = (".xlsx", ".csv", ".tsv", ".parquet")


def to_table(outcome: Outcome, first_row: int) -> Any:
    """One row each. Without ids of their own, rows are numbered on from `first_row`."""
    ids = outcome.predictions.ids
    columns = {"id": first_row + np.arange(len(outcome)) if ids is None else ids}
    heads = outcome.predictions.all_heads
    for name, labels in outcome.labels.items():
        if _reads_as_a_word(heads[name]):
            columns[_title(heads[name], "pred")] = outcome.text(name)
        else:
            columns |= _by_slot(heads[name], "pred", labels)
    for field, by_head in [("hidden", outcome.hidden), ("general", outcome.general)]:
        for name, values in by_head.items():
            columns |= _by_slot(heads[name], field, values)
    columns |= {field: getattr(outcome, field) for field in ROW_FIELDS}
    return table_of(columns)


def table_of(columns: Mapping[str, Array]) -> Any:
    return pa.table({title: _arrow(values) for title, values in columns.items()})


def write_table(path: PathLike, suffix: str, outcomes: Iterable[Outcome]) -> None:
    """Chunks wait on disk until all are seen, since a late one may bring a new column."""
    with atomic_write(path) as file, tempfile.TemporaryFile(dir=Path(path).parent) as scratch:
        _write(file, suffix, *_under_one_schema(outcomes, Spool(scratch)))


def write_whole(path: PathLike, table: Any) -> None:
    """Write a table that a person will open, and so also as a workbook."""
    if (suffix := Path(path).suffix.lower()) not in _FOR_PEOPLE:
        raise InputError(f"Cannot write {path}: its name must end in {', '.join(_FOR_PEOPLE)}.")
    with atomic_write(path) as file:
        if suffix == ".xlsx":
            workbooks.write(file, table.to_pydict())
        else:
            _write(file, suffix, table.schema, [table] if len(table) else [])


def _write(file: BinaryIO, suffix: str, schema: Any, tables: Iterable[Any]) -> None:
    if suffix == ".parquet":
        # Looking for repeats among ids and scores would take most of the time.
        repeating = [f.name for f in schema if f.name != "id" and not pa.types.is_floating(f.type)]
        writer = pyarrow.parquet.ParquetWriter(
            file, schema, use_dictionary=repeating, write_page_checksum=True
        )
    else:
        options = pyarrow.csv.WriteOptions(delimiter="\t" if suffix == ".tsv" else ",")
        inert = _inert(schema.empty_table()).schema
        writer = pyarrow.csv.CSVWriter(file, inert, write_options=options)
        tables = map(_inert, tables)
    with writer:
        for table in tables:
            writer.write_table(table)


def _reads_as_a_word(head: Head) -> bool:
    are_letters = all(len(str(value)) == 1 for value in head.classes if value != head.pad)
    return len(head.shape) == 1 and are_letters


def _title(head: Head, field: str, slot: int | None = None) -> str:
    if slot is not None and head.attributes:
        return f"{_title(head, field)}.{head.attributes[slot]}"
    prefix = head.name if slot is None else head.slot_name(slot).replace(", ", ",")
    return field if prefix == DEFAULT_HEAD else f"{prefix}.{field}"


def _by_slot(head: Head, field: str, values: Array) -> dict[str, Array]:
    if values.dtype == object:
        # Numbers and names mixed are all written as text, whichever of them these rows hold.
        values = values.astype(str)
    return {_title(head, field, slot): column for slot, column in enumerate(flat(values).T)}


def _arrow(values: Array) -> Any:
    data, mask = without_objects(values)
    data = (
        np.char.decode(data, errors="backslashreplace")
        if data.dtype.kind == "S"
        else np.ascontiguousarray(data)
    )
    return pa.array(data, mask=np.array(mask) if mask.any() else None, from_pandas=True)


def _under_one_schema(outcomes: Iterable[Outcome], spool: Spool) -> tuple[Any, Iterator[Any]]:
    schema, tickets, rows = pa.schema([]), [], 0
    for outcome in outcomes:
        table = to_table(outcome, rows)
        schema = pa.unify_schemas([schema, table.schema], promote_options="permissive")
        tickets.append(spool.put(table))
        rows += len(outcome)
    schema = pa.schema(sorted(schema, key=lambda field: field.name in ROW_FIELDS))
    pairs = ([schema.empty_table(), spool.get(ticket)] for ticket in tickets)
    # Before version 24, Arrow's CSV writer repeats the header after an empty chunk.
    tables = (pa.concat_tables(pair, promote_options="permissive") for pair in pairs)
    return schema, (table.combine_chunks() for table in tables if len(table))


def _inert(table: Any) -> Any:
    """The table with an apostrophe before any text that a spreadsheet would run as a formula."""
    columns = [_escaped(c) if pa.types.is_string(c.type) else c for c in table.columns]
    return pa.table(columns, names=_escaped(pa.array(table.column_names)).to_pylist())


def _escaped(texts: Any) -> Any:
    is_formula = pc.and_not(*(pc.match_substring_regex(texts, p) for p in (_FORMULA, _NUMBER)))
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", texts, ""), texts)
