"""Some rows of a table, from any source, with each column read as numbers or as values."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from neurometa.errors import InputError
from neurometa.files.arrow_types import bytes_as_text, is_bytes, is_list
from neurometa.support.arrays import Array, is_missing
from neurometa.support.delimited import PADDING
from neurometa.support.spelling import NOT_A_VALUE

_ROW = re.compile(r", row (\d+)(?=[,.]( |$))")
_NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|inf|infinity)", re.IGNORECASE)
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_GAPS = pa.array(["", "NA", *NOT_A_VALUE])


@dataclass(frozen=True, eq=False)
class Block:
    """`places` numbers each row as its source does: by line in text, from 0 elsewhere."""

    table: Any
    places: Array
    is_text: bool = False

    @classmethod
    def joined(cls, blocks: Sequence["Block"]) -> "Block":
        table = pa.concat_tables(block.table for block in blocks)
        return cls(table, np.concatenate([block.places for block in blocks]), blocks[0].is_text)

    def __len__(self) -> int:
        return len(self.places)

    @contextmanager
    def placing_errors(self) -> Iterator[None]:
        """Checks count rows within the block. Users count the lines or rows of their table."""
        unit = "line" if self.is_text else "row"
        try:
            yield
        except InputError as error:
            text = _ROW.sub(lambda row: f", {unit} {self.places[int(row[1])]}", str(error))
            raise type(error)(text) from None

    def numbers(self, column: int) -> Array:
        """A column as floats, with an axis more for each level of lists in its cells."""
        cells, shape = self._unnested(column)
        if _holds_text(cells.type):
            values = self._parsed(cells, column)
        elif pa.types.is_temporal(cells.type):
            raise InputError(f"Column {self.name(column)!r} holds {cells.type}, not numbers.")
        else:
            wide = cells if pa.types.is_floating(cells.type) else cells.cast(pa.float64(), False)
            values = wide.to_numpy()
        if (is_absent := np.isnan(values)).any():
            cell = int(np.argmax(is_absent))
            raise self._not_a_number(cells[cell].as_py(), cell * len(self) // len(values), column)
        return np.asarray(values).reshape(shape)

    def distinct(self, column: int) -> list[Any]:
        """The values in a column, without padding. Empty cells are left out."""
        values = map(_tidy, pc.unique(self._unnested(column)[0]).to_pylist())
        return [value for value in values if value is not None]

    def values(self, column: int, meaning: Callable[[Any], Any] = lambda value: value) -> Array:
        """An object array of what each cell means, and None for empty cells."""
        cells, shape = self._unnested(column)
        encoded = cells.combine_chunks().dictionary_encode(null_encoding="encode")
        distinct = map(_tidy, encoded.dictionary.to_pylist())
        meanings = np.fromiter((None if v is None else meaning(v) for v in distinct), object)
        return np.asarray(meanings[encoded.indices.to_numpy()]).reshape(shape)

    def keys(self, column: int) -> Array:
        """Ids or groups. Text is tidied, and what has a type is left as it is, for joining on."""
        cells = self.table.column(column)
        if self.is_text:
            cells = pc.utf8_trim(cells, PADDING)
            cells = pc.if_else(pc.equal(cells, ""), None, cells)
        return np.asarray((bytes_as_text(cells) if is_bytes(cells.type) else cells).to_numpy())

    def plain(self, column: int) -> Array:
        """A column of unknown purpose: numbers if all its text reads as numbers, else as it is."""
        cells = self.table.column(column)
        if not self.is_text:
            return np.asarray(cells.to_numpy())
        cells = pc.utf8_trim(cells, PADDING)
        if not pc.any(pc.match_substring_regex(cells, r"^(0[\dxX]|\d{16,}$)")).as_py():
            # A gap does not make text of the numbers around it.
            numbers = pc.if_else(pc.is_in(cells, _GAPS), None, cells)
            for kind in (pa.int64(), pa.float64()) if numbers.null_count < len(cells) else ():
                try:
                    return np.asarray(numbers.cast(kind).to_numpy())
                except pa.ArrowInvalid:
                    continue
        return np.asarray(cells.to_numpy())

    def name(self, column: int) -> str:
        return str(self.table.field(column).name)

    def _unnested(self, column: int) -> tuple[Any, tuple[int, ...]]:
        """A column's innermost cells, and the shape that they fill."""
        cells, shape = self.table.column(column), [len(self)]
        while is_list(cells.type):
            lengths = pc.list_value_length(cells).fill_null(-1).to_numpy()
            if (is_odd := (lengths != lengths[:1]) | (lengths < 0)).any():
                row = int(np.argmax(is_odd)) * len(self) // len(lengths)
                raise InputError(f"The lists change length in {self.name(column)!r}, row {row}.")
            shape += lengths[:1].tolist()
            cells = pc.list_flatten(cells)
        if pa.types.is_nested(cells.type) or isinstance(cells.type, pa.BaseExtensionType):
            raise InputError(f"Column {self.name(column)!r} holds {cells.type}, not plain values.")
        if is_bytes(cells.type):
            cells = bytes_as_text(cells)
        elif pa.types.is_float16(cells.type):
            cells = cells.cast(pa.float32())
        return cells.cast(pa.string()) if pa.types.is_null(cells.type) else cells, tuple(shape)

    def _parsed(self, cells: Any, column: int) -> Array:
        """Numbers as people write them: padded, with a decimal comma, or as a percentage."""
        # A failing cast is slow, so the first cells show whether to try it.
        with suppress(pa.ArrowInvalid):
            cells[:8].cast(pa.float64())
            return np.asarray(cells.cast(pa.float64()).to_numpy())
        cells = pc.utf8_trim(cells.cast(pa.large_string()), PADDING)
        has_points = any(
            pc.any(pc.match_substring(part, ".")).as_py() for part in (cells[:8], cells)
        )
        try:
            plain = cells if has_points else pc.replace_substring(cells, ",", ".")
            return np.asarray(plain.cast(pa.float64()).to_numpy())
        except pa.ArrowInvalid:
            return self._parsed_singly(cells.to_pylist(), has_points, column)

    def _parsed_singly(self, cells: list[str | None], has_points: bool, column: int) -> Array:
        values = np.full(len(cells), np.nan)
        for row, cell in enumerate(cells):
            text = unicodedata.normalize("NFKC", cell or "").replace("−", "-")
            digits = text.removesuffix("%").rstrip()
            if has_points and _MAYBE_THOUSANDS.fullmatch(digits):
                raise InputError(
                    f"{cell!r} in column {self.name(column)!r}, row {row}, is ambiguous: "
                    "other numbers there have a decimal point. Use one decimal mark throughout."
                )
            if _NUMBER.fullmatch(digits):
                values[row] = float(digits.replace(",", ".")) / (1 if digits == text else 100)
        return values

    def _not_a_number(self, cell: object, row: int, column: int) -> InputError:
        found = "is empty" if cell is None or cell == "" else f"holds {cell!r}"
        return InputError(
            f"Column {self.name(column)!r}, row {row}, {found} where a number should be."
        )


def _holds_text(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string())


def _tidy(value: Any) -> Any:
    if isinstance(value, str):
        return value.strip(PADDING) or None
    if isinstance(value, float | Decimal) and math.isfinite(value) and value == int(value):
        return int(value)
    return None if is_missing(value) else value
