"""Reading a text head from the columns of a table: CTC frames, or candidates."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc

from neurometa.core.scores.base import Scores
from neurometa.core.scores.candidates import Candidates
from neurometa.core.scores.ctc import Ctc
from neurometa.errors import InputError
from neurometa.files.arrow_types import is_list
from neurometa.files.blocks import Block
from neurometa.files.head_columns import HeadColumns
from neurometa.support.arrays import Array
from neurometa.support.spelling import composed


@dataclass(frozen=True)
class TextColumns(HeadColumns):
    """Cells are strings as they stand, and never classes. `classes` name the frames' columns."""

    classes: Any = None

    def columns_to_survey(self) -> list[int]:
        return []

    def settled(self, seen: Any, is_text: bool) -> HeadColumns:
        return self

    def labels(self, block: Block) -> Array:
        return _cells(block, self.fields["labels"][(), ""])

    def scores(self, block: Block) -> Scores:
        if "ctc" in self.fields:
            frames, lengths = (
                _lists(block, self.fields["ctc"][(), ""]),
                self.numbers(block, "lengths"),
            )
            return Ctc.of(self.head, frames, classes=self._alphabet(block), lengths=lengths)
        strings, logs = self.fields["candidates"], self.fields["logprobs"]
        if is_list(block.table.field(min(strings.values())).type):
            lists = [each or [] for each in _cells(block, strings[(), ""])]
            return Candidates.of(self.head, lists, _lists(block, logs[(), ""]))
        table = np.column_stack([_cells(block, column) for column in strings.values()])
        values = np.column_stack([_with_gaps(block, logs[key]) for key in strings])
        if block.is_text:
            table[table == None] = ""  # noqa: E711
        return Candidates.of(self.head, table, values)

    def _alphabet(self, block: Block) -> Any:
        if self.classes is not None or "classes" not in self.fields:
            return self.classes
        column = self.fields["classes"][(), ""]
        first, *others = _cells(block, column) if len(block) else [[""]]
        for row in (row for row, each in enumerate(others, 1) if each != first):
            raise InputError(f"The classes change in {block.name(column)!r}, row {row}.")
        return first


def _cells(block: Block, column: int) -> Array:
    """Only a sheet's cells are tidied as typed text, and only there is an empty one a gap."""
    if block.is_text:
        return block.values(column, composed)
    return np.fromiter(block.table.column(column).to_pylist(), object, len(block))


def _with_gaps(block: Block, column: int) -> Array:
    is_filled = _cells(block, column) != None  # noqa: E711
    values = np.full(len(block), np.nan)
    filled = Block(block.table.select([column]).filter(is_filled), np.flatnonzero(is_filled))
    with filled.placing_errors():
        values[is_filled] = filled.numbers(0)
    return values


def _lists(block: Block, column: int) -> list[Array]:
    """Each row's numbers, where the rows may differ in how many entries they have."""
    cells = block.table.column(column)
    if not is_list(cells.type):
        raise InputError(f"Column {block.name(column)!r} must hold a list in each row.")
    counts = pc.list_value_length(cells).fill_null(0).to_numpy()
    table = block.table.from_pydict({block.name(column): pc.list_flatten(cells)})
    entries = Block(table, np.repeat(np.arange(len(block)), counts))
    with entries.placing_errors():
        return list(np.split(entries.numbers(0), np.cumsum(counts))[:-1])
