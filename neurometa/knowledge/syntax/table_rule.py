"""Holding slots against the rows of a table."""

import warnings
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import product
from typing import Any

from neurometa.errors import NeurometaWarning, RuleError, suggest
from neurometa.knowledge import algebra
from neurometa.knowledge.expressions import Expr
from neurometa.knowledge.heads import Head
from neurometa.knowledge.rules import Table
from neurometa.knowledge.syntax import values
from neurometa.knowledge.syntax.values import Choice

# Computed values, unlike slots, are compared with each row in turn.
_MAX_COMPARISONS = 20_000


def is_table_test(item: Any, container: Any) -> bool:
    """Whether `item in container` says what `table(item, container)` does."""
    if not (values.is_list(item) and isinstance(container, list) and values.is_plain(container)):
        return False
    slots = values.items(item)
    are_slots = bool(slots) and all(isinstance(s, Choice) and s.slot is not None for s in slots)
    return are_slots and all(isinstance(row, list) and len(row) == len(slots) for row in container)


def one_of_rows(slots: Any, table: Any, declared: Collection[str]) -> Expr:
    """Whether the slots are one of the rows. The knowledge lists the `declared` heads' classes."""
    cells = [values.as_choice(cell) for cell in values.leaves(slots)]
    rows = _aligned_rows(table, cells)
    meanings = [_meanings(cell, {row[at] for row in rows}) for at, cell in enumerate(cells)]
    for cell, meaning in zip(cells, meanings, strict=True):
        if cell.head is not None and not cell.is_open:
            unknown = [entry for entry, codes in meaning.items() if not codes]
            _report_unknown(cell.head, unknown, is_fatal=cell.head.name in declared)
    coded = [codes for row in rows for codes in product(*map(dict.__getitem__, meanings, row))]
    selectors = [cell.selector for cell in cells]
    if all(cell.slot is not None or len(cell.options) == 1 for cell in cells):
        return algebra.one_of(selectors, coded)
    values.require_few(len(coded) * len(cells), _MAX_COMPARISONS)
    return algebra.any_of(
        algebra.all_of(map(algebra.equal, selectors, map(algebra.constant, row))) for row in coded
    )


def _aligned_rows(table: Any, cells: Sequence[Choice]) -> list[tuple[Any, ...]]:
    """The table's rows, with a column for each slot."""
    if not isinstance(table, Table):
        if not isinstance(table, list) or not values.is_plain(table):
            raise RuleError(f"expected a table or constant rows, not {values.describe(table)}.")
        table = Table((), tuple(tuple(values.leaves(row)) for row in table))
    if not cells:
        raise RuleError("`table` needs at least one slot.")
    names = [cell.head.name.casefold() if cell.head else "" for cell in cells]
    columns = [column.casefold() for column in table.columns]
    if len(set(names)) == len(names) and set(names) <= set(columns):
        return [tuple(row[columns.index(name)] for name in names) for row in table.rows]
    for row in table.rows:
        if len(row) != len(cells) or not all(isinstance(entry, int | str) for entry in row):
            raise RuleError(f"the row {list(row)} does not fit {len(cells)} slots.")
    header = zip(table.columns, cells, strict=False)
    if columns and all(name in map(str, cell.options) for name, cell in header):
        raise RuleError(f"the table's header {list(table.columns)} looks like a row: add a header.")
    return list(table.rows)


def _meanings(cell: Choice, entries: set[Any]) -> dict[Any, list[int]]:
    """The options that each entry stands for. Letter case only matters where it tells two apart."""
    codes, spellings = defaultdict(list), defaultdict(set)
    for code, option in enumerate(cell.options):
        codes[_text(option)].append(code)
        spellings[_text(option).casefold()].add(_text(option))
    meanings = {}
    for entry in entries:
        alike = spellings[_text(entry).casefold()]
        meanings[entry] = codes[min(alike) if len(alike) == 1 else _text(entry)]
    return meanings


def _text(value: Any) -> str:
    """A table's cells are text when it comes from a file, so all are compared as text."""
    return {"true": "1", "false": "0"}.get(str(value).lower(), str(value))


def _report_unknown(head: Head, entries: list[Any], is_fatal: bool) -> None:
    names = sorted(entry for entry in entries if isinstance(entry, str) and head.code(entry) < 0)
    if not names:
        return
    hint = suggest(names[0], head.classes)
    message = f"{names[0]!r} in the table is not a class of {head.name!r}. {hint}"
    if is_fatal:
        raise RuleError(message)
    # A table may well list more than one model can tell apart.
    warnings.warn(f"{message} Ignoring {len(names)} such classes.", NeurometaWarning, stacklevel=2)
