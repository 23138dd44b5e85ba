"""Holding slots against the rows of a table."""

import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import product
from typing import Any

from neurometa.errors import NeurometaWarning, RuleError, suggest
from neurometa.knowledge import algebra
from neurometa.knowledge.expressions import Expr
from neurometa.knowledge.heads import Head
from neurometa.knowledge.rules import Table
from neurometa.knowledge.syntax import values
from neurometa.knowledge.syntax.values import Choice
from neurometa.support.spelling import table_key

# Computed values, unlike slots, are compared with each row in turn.
_MAX_COMPARISONS = 20_000
_TITLES = ("word", "words", "text", "name", "names", "lexicon", "0")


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
    meanings = [
        codes_of_entries(cell, {row[at] for row in rows}, declared) for at, cell in enumerate(cells)
    ]
    coded = [codes for row in rows for codes in product(*map(dict.__getitem__, meanings, row))]
    selectors = [cell.selector for cell in cells]
    if all(cell.slot is not None or len(cell.options) == 1 for cell in cells):
        return algebra.one_of(selectors, coded)
    values.require_few(len(coded) * len(cells), _MAX_COMPARISONS)
    return algebra.any_of(
        algebra.all_of(map(algebra.equal, selectors, map(algebra.constant, row))) for row in coded
    )


def codes_of_entries(
    cell: Choice, entries: set[Any], declared: Collection[str]
) -> dict[Any, list[int]]:
    """The options that each listed entry stands for. One that is no class is reported."""
    meanings = _meanings(cell, entries)
    if cell.head is not None and not cell.is_open:
        unknown = [entry for entry, codes in meanings.items() if not codes]
        _report_unknown(cell.head, unknown, is_fatal=cell.head.name in declared)
    return meanings


def is_title(line: str, head: str) -> bool:
    """Whether the first line of a word list is a header, and not its first word."""
    return line.casefold() in (*_TITLES, head.casefold())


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
    if len(cells) > len(set(names)) == 1 and {len(row) for row in table.rows} == {1}:
        return _spelt(table, cells)
    # Lists that were pasted together repeat their header.
    rows = [row for row in table.rows if len(row) > 1 or row != table.columns]
    if len(set(names)) == len(names) and set(names) <= set(columns):
        return [tuple(row[columns.index(name)] for name in names) for row in rows]
    for row in rows:
        if len(row) != len(cells) or not all(isinstance(entry, int | str) for entry in row):
            raise RuleError(f"the row {list(row)} does not fit {len(cells)} slots.")
    header = zip(table.columns, cells, strict=False)
    if columns and all(name in map(str, cell.options) for name, cell in header):
        raise RuleError(f"the table's header {list(table.columns)} looks like a row: add a header.")
    return rows


def _spelt(table: Table, cells: Sequence[Choice]) -> list[tuple[Any, ...]]:
    """A lexicon's words, a letter to a slot. Those that the slots cannot spell are left out."""
    head, words = cells[0].head, [str(word) for (word,) in table.rows]
    pads = [] if head is None or head.pad is None else [head.pad]
    letters = {str(option).casefold() for cell in cells for option in cell.options}

    def spelt(word: str) -> tuple[Any, ...] | None:
        row = (*word, *pads * (len(cells) - len(word)))
        is_known = cells[0].is_open or letters.issuperset(map(str.casefold, word))
        return row if len(row) == len(cells) and is_known else None

    for title in table.columns:
        if not is_title(title, head.name if head else "") and spelt(title):
            message = (
                f"The first line, {title!r}, is read as a word. If it is a header, use `word`."
            )
            warnings.warn(message, NeurometaWarning, stacklevel=2)
            words.append(title)
    if not (rows := [row for row in map(spelt, words) if row]):
        raise RuleError(f"no word of the table, such as {words[0]!r}, fits {len(cells)} slots.")
    return rows


def _meanings(cell: Choice, entries: set[Any]) -> dict[Any, list[int]]:
    """The options that each entry stands for. Letter case only matters where it tells two apart."""
    codes = defaultdict(list)
    # Open options are the values of one batch, so only the table may say which differ.
    if cell.is_open and cell.head and (cell.head.kind == "given" or not cell.head.shape):
        for code, entry in enumerate(_matched(cell.options, entries)):
            codes[entry].append(code)
        return {entry: codes[str(entry)] for entry in entries}
    for code, option in enumerate(cell.options):
        codes[str(option)].append(code)
    return dict(zip(entries, map(codes.__getitem__, _matched(entries, codes)), strict=True))


def _matched(items: Iterable[Any], known: Iterable[Any]) -> list[str | None]:
    """For each item, the known text that equals it, or else the only one that is like it."""
    texts, alike = set(map(str, known)), defaultdict(list)
    for text in texts:
        alike[table_key(text)].append(text)
    found = ([str(item)] if str(item) in texts else alike[table_key(item)] for item in items)
    return [each[0] if len(each) == 1 else None for each in found]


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
