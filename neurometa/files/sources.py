"""Delimited text, Parquet files, data frames and columns, each as a series of blocks."""

import io
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from neurometa.errors import FormatError, InputError
from neurometa.files.arrow_types import column_of, plain_table
from neurometa.files.blocks import Block
from neurometa.files.column_names import INDEX
from neurometa.files.spool import Spool
from neurometa.support.atomic import PathLike
from neurometa.support.delimited import PADDING, Sheet

_BLOCK_CELLS = 1 << 20
_BLOCK_ROWS = 1 << 15
_WIDE = 16
_BAND = 4


@dataclass(frozen=True)
class Source:
    """`blocks()` starts again at each call, and gives at least one block, even of no rows."""

    schema: Any
    blocks: Callable[[], Iterator[Block]]
    index: str | None = None
    """The column that pandas had as its index."""

    def in_one_block(self) -> "Source":
        block = Block.joined(list(self.blocks()))
        return Source(self.schema, lambda: iter([block]), self.index)


def of_sheet(sheet: Sheet, rows: int | None) -> Source:
    schema = pa.schema([(name, pa.string()) for name in sheet.header])
    size = rows or _rows_for(len(schema))

    def blocks() -> Iterator[Block]:
        with sheet.body() as body:
            before = sheet.header_line
            while lines := list(islice(body, size)):
                block = _tidy_lines(sheet, lines, before)
                if block is None:
                    block = _any_lines(sheet, schema, lines, body, before)
                before = max([before + len(lines), *block.places[-1:]])
                yield block

    return Source(schema, lambda: _at_least_one(blocks(), schema, is_text=True))


def of_parquet(path: PathLike, rows: int | None, is_streamed: bool) -> Source:
    with _opened_parquet(path) as file:
        schema, metadata = file.schema_arrow, file.metadata
        index, numbers = _pandas_index(schema, metadata.num_rows)
        size = rows or _rows_for(_cells_per_row(metadata))

    def block(table: Any, start: int) -> Block:
        places = start + np.arange(len(table))
        if numbers is not None:
            table = table.append_column(index, pa.array(numbers.start + numbers.step * places))
        return Block(plain_table(table), places)

    def blocks() -> Iterator[Block]:
        with _opened_parquet(path) as file:
            start = 0
            for group in range(metadata.num_row_groups):
                is_tall = metadata.row_group(group).num_rows > 2 * size
                is_wide = _WIDE < len(set(schema.names)) == len(schema)
                read = _in_bands if is_streamed and is_tall and is_wide else _across
                for table in read(file, group, size):
                    table.validate(full=True)
                    yield block(table, start)
                    start += len(table)
            if start != metadata.num_rows:
                raise pa.ArrowInvalid(f"it holds {start:,} of its {metadata.num_rows:,} rows")

    plain = block(_no_rows(schema), 0).table.schema
    return Source(plain, lambda: _at_least_one(blocks(), plain, is_text=False), index)


def of_frame(frame: Any) -> Source:
    """From pandas, or from anything that Arrow takes as a table, such as Polars or a dict."""
    if hasattr(frame, "iloc") and hasattr(frame, "columns"):
        return _of_pandas(frame)
    try:
        # Polars has its own way to Arrow, which any version of that can read.
        return _of_table(pa.table(frame.to_arrow() if hasattr(frame, "to_arrow") else frame))
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {type(frame).__name__} as a table: {error}.") from error


def of_columns(columns: Mapping[str, list[Any]], rows: int | None) -> Source:
    table = pa.table({name: column_of(cells, name) for name, cells in columns.items()})
    return _of_table(table.flatten(), INDEX, rows)


def _of_pandas(frame: Any) -> Source:
    """Named levels of the index are columns like any other."""
    columns = [(str(name), series) for name, series in frame.items()]
    levels = [(name, frame.index.get_level_values(at)) for at, name in enumerate(frame.index.names)]
    named = [(str(n), cells) for n, cells in levels if n is not None and n not in frame.columns]
    index = named[0][0] if len(levels) == len(named) == 1 else INDEX
    if len(levels) == 1 and not named and frame.index.tolist() != list(range(len(frame))):
        named = [(INDEX, frame.index)]
    columns += named
    table = pa.table([column_of(cells, name) for name, cells in columns], [n for n, _ in columns])
    return _of_table(table, index)


def _of_table(table: Any, index: str | None = None, rows: int | None = None) -> Source:
    table = plain_table(table)
    size = rows or max(len(table), 1)

    def blocks() -> Iterator[Block]:
        for start in range(0, max(len(table), 1), size):
            part = table.slice(start, size)
            yield Block(part, start + np.arange(len(part)))

    return Source(table.schema, blocks, index)


def _pandas_index(schema: Any, rows: int) -> tuple[str | None, range | None]:
    """The column that was the index. A range is not stored as one, and is given too."""
    match (schema.pandas_metadata or {}).get("index_columns"):
        case [str(name)]:
            return name, None
        case [{"name": name, "start": int(start), "stop": int(stop), "step": int(step)}]:
            numbers = range(start, stop, step)
            # A tool that drops or adds rows may leave the old range behind.
            if len(numbers) == rows and (name or numbers != range(rows)):
                return INDEX if name is None or name in schema.names else str(name), numbers
    return None, None


def _rows_for(cells_per_row: int) -> int:
    return int(np.clip(_BLOCK_CELLS // max(cells_per_row, 1), 1, _BLOCK_ROWS))


def _at_least_one(blocks: Iterator[Block], schema: Any, is_text: bool) -> Iterator[Block]:
    is_empty = True
    for block in filter(len, blocks):
        is_empty = False
        yield block
    if is_empty:
        yield Block(_no_rows(schema), np.arange(0), is_text)


def _no_rows(schema: Any) -> Any:
    return pa.table([pa.nulls(0, field.type) for field in schema], schema=schema)


def _tidy_lines(sheet: Sheet, lines: list[str], before: int) -> Block | None:
    """The fast way, for lines that each hold one full row. None if these do not."""
    text = "".join(lines)
    if '"' in text and (' "' in text or text.count('"') % 2):
        return None
    data = text.encode()
    names = [str(column) for column in range(len(sheet.header))]
    try:
        table = pyarrow.csv.read_csv(
            io.BytesIO(data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=names
            ),
            pyarrow.csv.ParseOptions(delimiter=sheet.separator),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except ValueError:
        return None
    may_have_blanks = pc.any(pc.equal(pc.utf8_trim(table.column(0), PADDING + "`"), "")).as_py()
    has_overflow = any(pc.max(column).as_py() for column in table.columns[sheet.named_width :])
    if len(table) != len(lines) or may_have_blanks or has_overflow:
        return None
    return Block(table.rename_columns(sheet.header), before + 1 + np.arange(len(lines)), True)


def _any_lines(
    sheet: Sheet, schema: Any, lines: list[str], rest: Iterator[str], before: int
) -> Block:
    """The rows in `lines`, reading on into `rest` until a row ends."""
    places, rows = [], []
    for line, cells in sheet.rows(chain(lines, rest), before):
        places.append(line)
        rows.append(cells)
        if line >= before + len(lines):
            break
    columns = zip(*rows, strict=True) if rows else [[]] * len(schema)
    table = pa.table([pa.array(cells, pa.string()) for cells in columns], schema=schema)
    return Block(table, np.array(places, dtype=int), True)


@contextmanager
def _opened_parquet(path: PathLike) -> Iterator[Any]:
    with Path(path).open("rb") as file:
        try:
            # A buffer makes Arrow read page by page, and not a whole row group at once.
            yield pyarrow.parquet.ParquetFile(
                file, buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True
            )
        except (pa.ArrowException, OSError, ValueError) as error:
            if getattr(error, "errno", None):
                raise  # The system's, such as a full disk, and no fault of the file.
            raise FormatError(
                f"{path} is not a Parquet file, or is damaged or truncated ({error})."
            ) from error


def _across(file: Any, group: int, rows: int, columns: list[str] | None = None) -> Iterator[Any]:
    batches = file.iter_batches(rows, [group], columns, use_threads=False)
    return (pa.Table.from_batches([batch]) for batch in batches)


def _in_bands(file: Any, group: int, rows: int) -> Iterator[Any]:
    """Arrow holds about 2 MB of pages for each column that it is reading, so read few at once."""
    schema = file.schema_arrow
    names = schema.names
    bands = (names[start : start + _BAND] for start in range(0, len(names), _BAND))
    with tempfile.TemporaryFile() as scratch:
        spool = Spool(scratch)
        tickets = [list(map(spool.put, _across(file, group, rows, band))) for band in bands]
        for same_rows in zip(*tickets, strict=True):
            columns = [column for ticket in same_rows for column in spool.get(ticket).columns]
            yield pa.table(columns, schema=schema)


def _cells_per_row(metadata: Any) -> int:
    """More than the number of columns, if cells hold lists."""
    if not metadata.num_row_groups:
        return 1
    group = metadata.row_group(0)
    cells = sum(group.column(column).num_values for column in range(group.num_columns))
    return int(cells // max(group.num_rows, 1))
