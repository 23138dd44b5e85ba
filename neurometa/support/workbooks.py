"""Writing an `.xlsx` workbook, and reading a sheet as CSV, so that it reads just as that would."""

import csv
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from neurometa.errors import FormatError, InputError, LimitError, suggest
from neurometa.support.atomic import PathLike
from neurometa.support.containers import stand_in
from neurometa.support.zipped_arrays import require_intact

MAX_CELLS = 50_000_000
_ROWS_SEARCHED = 50
_MOST_ROWS, _MOST_COLUMNS = 1_048_575, 16_384


@contextmanager
def as_csv(
    path: PathLike, recognised: Callable[[list[str]], int], name: str | None
) -> Iterator[PathLike]:
    """The sheet of that name, or else the only one with a `recognised` header or with any cells."""
    rows = _read(path, recognised, name)
    width = max(map(len, rows), default=0)
    with stand_in(path, "sheet.csv") as copy:
        with Path(copy).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(row and row + [""] * (width - len(row)) for row in rows)
        yield copy


def write(file: BinaryIO, columns: Mapping[str, list[Any]]) -> None:
    """One sheet. Text is never run as a formula, and what is typed into an empty cell is text."""
    import openpyxl
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    rows = [tuple(columns), *zip(*columns.values(), strict=True)]
    if len(rows) > _MOST_ROWS + 1 or len(columns) > _MOST_COLUMNS:
        raise LimitError(
            f"A sheet holds {_MOST_ROWS:,} rows of {_MOST_COLUMNS:,} columns. Write CSV instead."
        )
    for text in (cell for row in rows for cell in row if isinstance(cell, str)):
        if ILLEGAL_CHARACTERS_RE.search(text):
            raise InputError(f"A workbook cannot hold the text {text!r}. Write CSV instead.")
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    sheet.freeze_panes = "A2"

    def as_text(value: str | None) -> Any:
        cell = WriteOnlyCell(sheet, value)
        cell.data_type, cell.number_format = "s", "@"
        return cell

    for row in rows:
        sheet.append([as_text(cell) if isinstance(cell, str | None) else cell for cell in row])
    book.save(file)


def _read(
    path: PathLike, recognised: Callable[[list[str]], int], name: str | None
) -> list[list[str]]:
    import openpyxl

    # openpyxl warns of styles and extensions that it does not keep.
    with Path(path).open("rb") as file, warnings.catch_warnings(action="ignore"):
        require_intact(file, str(path), "an .xlsx file")
        try:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            sheets = {sheet.title: sheet for sheet in book.worksheets}
            if name is not None and name not in sheets:
                raise InputError(f"{path} has no sheet {name!r}. {suggest(name, sheets)}")
            return list(_rows(sheets[name or _sole(path, sheets, recognised)], path))
        except InputError:
            raise
        except Exception as error:  # openpyxl has no error of its own for bad XML
            raise FormatError(f"{path} is not an .xlsx file, or is damaged ({error}).") from error


def _sole(path: PathLike, sheets: dict[str, Any], recognised: Callable[[list[str]], int]) -> str:
    starts = {
        name: list(islice(filter(None, _rows(sheet, path)), _ROWS_SEARCHED))
        for name, sheet in sheets.items()
        if sheet.sheet_state == "visible"
    }
    filled = [name for name, rows in starts.items() if rows]
    names = [name for name in filled if any(map(recognised, starts[name]))] or filled
    if not names:
        raise FormatError(f"{path} is empty.")
    if len(names) > 1:
        raise InputError(
            f"{path} has the sheets {names}. Keep only one or, for predictions, pass `sheet`."
        )
    return names[0]


def _rows(sheet: Any, path: PathLike) -> Iterator[list[str]]:
    # Some programs state a wrong size, which would cut the sheet short.
    sheet.reset_dimensions()
    width = 1
    for count, row in enumerate(sheet.iter_rows(values_only=True), 1):
        cells = ["" if cell is None else str(cell) for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        width = max(width, len(cells))
        if count * width > MAX_CELLS:
            raise LimitError(f"{path} spans over {MAX_CELLS:,} cells. Save it as CSV or Parquet.")
        yield cells
