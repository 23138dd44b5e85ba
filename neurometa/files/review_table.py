"""The review queue's table: labels as cells that a person can read and type, and back."""

import re
import zlib
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from os import PathLike
from typing import Any

import numpy as np

from neurometa.core.outcome import Outcome
from neurometa.core.predictions import Predictions, labelled
from neurometa.errors import InputError, suggest
from neurometa.files import sources
from neurometa.files.blocks import Block
from neurometa.files.vocabulary import Vocabulary
from neurometa.knowledge import Head
from neurometa.support.arrays import Array, flat
from neurometa.support.containers import decompressed, kind_of
from neurometa.support.delimited import Sheet
from neurometa.support.spelling import loose, whole

_NOTHING = "(none)"
_SPACE = "␣"
_UNSURE = "?"
_KEY_COLUMNS = ("row", "pick", "check")


def columns_of(rows: Array, queued: Outcome, choices: Sequence[Outcome]) -> dict[str, Array]:
    """No column is named as predictions are, lest the table be audited as a random sample."""
    predictions, blank = queued.predictions, np.ma.MaskedArray(np.zeros(len(rows), str), True)
    heads = predictions.heads
    columns = {"row": rows} | ({} if predictions.ids is None else {"id": predictions.ids})
    columns["status"] = queued.status
    for name, head in heads.items():
        columns[_title(heads, name, "model_said")] = _cells(head, predictions.codes(name))
    for number, choice in enumerate(choices, 1):
        for name, head in choice.predictions.heads.items():
            cells = np.ma.MaskedArray(_cells(head, choice.codes[name]), ~choice.accepted)
            columns[_title(heads, name, f"choice_{number}")] = cells
        chances = np.where(choice.accepted, choice.confidence.round(4), np.nan)
        columns[f"chance_{number}"] = chances
    columns |= {"pick": blank} | {_title(heads, name, "answer"): blank for name in heads}
    return columns | {"check": _checks(predictions)}


def labels_in(table: Any, predictions: Predictions, encoding: str | None) -> dict[str, Array]:
    """The labels that were filled in, for all the rows of `predictions`, masked elsewhere."""
    block, heads = _block(table, encoding), predictions.heads
    with block.placing_errors():
        rows = _rows(block, predictions)
        cells = {name: _answers(block, predictions, name) for name in heads}
        found = labelled(predictions[rows], cells)[1].labels
    labels = {}
    for name, values in found.items():
        empty = np.zeros((len(predictions), *values.shape[1:]), values.dtype)
        labels[name] = np.ma.MaskedArray(empty, True)
        labels[name][rows] = values
    return dict(labels)


def _title(heads: Mapping[str, Head], head: str, field: str) -> str:
    return f"{head}.{field}" if len(heads) > 1 else field


def _separator(head: Head) -> str:
    """Spaces where they will do: they also stop a spreadsheet from rounding a long number."""
    names = [str(name) for name in head.attributes or head.classes if name != head.pad]
    if not head.attributes and all(name.split() == [name] for name in names):
        return " "
    if not head.attributes and all(len(name) == 1 for name in names):
        return ""
    return next((f" {mark} " for mark in ";|" if mark not in "".join(names)), " ¦ ")


def _cells(head: Head, codes: Array) -> Array:
    if head.is_text:
        # Quotes show its spaces, and stop a spreadsheet from taking it for a number or a date.
        return np.array([f'"{head.classes[code]}"' for code in codes.tolist()], str)
    names, separator = [str(name) for name in head.attributes or head.classes], _separator(head)
    # Cells are read without their padding, so a space that is a class must show.
    names = [_SPACE if name == " " else name for name in names]
    rows = (np.flatnonzero(r) if head.attributes else r[r != head.pad_code] for r in flat(codes))
    return np.array([separator.join(names[n] for n in row) or _NOTHING for row in rows], str)


def _checks(predictions: Predictions) -> Array:
    """A few letters for each row, which tell whether a table is of these predictions."""
    facts = [_cells(head, predictions.codes(name)) for name, head in predictions.heads.items()]
    facts += [] if predictions.ids is None else [predictions.ids.astype(str)]
    rows = ("\n".join(row).encode(errors="replace") for row in zip(*facts, strict=True))
    return np.array([f"c{zlib.crc32(row) % 16**5:05x}" for row in rows], str)


def _block(table: Any, encoding: str | None) -> Block:
    def recognised(names: list[str]) -> int:
        return sum(loose(name) in _KEY_COLUMNS for name in names)

    with ExitStack() as stack:
        if not isinstance(table, str | PathLike):
            source = sources.of_frame(table)
        elif kind_of(path := stack.enter_context(decompressed(table))) == "Parquet":
            source = sources.of_parquet(path, None, is_streamed=False)
        else:
            sheet = stack.enter_context(Sheet.of(path, recognised, encoding=encoding))
            source = sources.of_sheet(sheet, None)
        return next(source.in_one_block().blocks())


def _column(block: Block, title: str) -> list[str | None]:
    names = block.table.column_names
    found = [n for n, name in enumerate(names) if loose(name.removeprefix("'")) == loose(title)]
    if len(found) != 1:
        hint = "" if found else f" {suggest(title, names)}"
        raise InputError(
            f"A review queue has one column {title!r}, and this has {len(found)}.{hint}"
        )
    return list(block.values(found[0], str))


def _rows(block: Block, predictions: Predictions) -> Array:
    rows: dict[int, None] = {}
    for place, cell in enumerate(_column(block, "row")):
        if (row := whole(cell)) is None or not 0 <= row < len(predictions):
            raise InputError(
                f"Column 'row', row {place}, holds {cell or ''!r}, which is not one of the "
                f"{len(predictions):,} rows of these predictions."
            )
        if row in rows:
            raise InputError(f"Column 'row', row {place}, names {row} for the second time.")
        rows[row] = None
    positions = np.array(list(rows), int)
    stated = np.array([(cell or "").lower() for cell in _column(block, "check")], str)
    for place in np.flatnonzero(stated != _checks(predictions[positions])).tolist():
        raise InputError(
            f"Column 'check', row {place}, does not match these predictions. Pass those that the "
            "queue was made from, in the same order and with the same classes."
        )
    return positions


def _answers(block: Block, predictions: Predictions, name: str) -> Array:
    """One head's labels: those of the choice that was picked, or else those that were typed."""
    head, title = predictions.heads[name], _title(predictions.heads, name, "answer")
    typed, picked = _column(block, title), _picked(block, title.removesuffix("answer"))
    vocabulary = Vocabulary(head.attributes or head.classes, takes_positions=False)
    if predictions.scores(name).has_open_classes and not (head.shape or head.is_text):
        # Lest a choice that a spreadsheet has rewritten pass for a new class.
        for row, cell in enumerate(picked):
            if cell and vocabulary.find(cell) is None and vocabulary.find(cell[1:]) is None:
                raise InputError(f"The choice {cell!r} that is picked, row {row}, is no class.")
        new = [cell for cell in typed if cell not in (None, _UNSURE)]
        vocabulary = vocabulary.extended(new, True, f"column {title!r}")
    labels, separator = np.full((len(block), head.size), None, object), _separator(head)
    for row, cells in enumerate(zip(typed, picked, strict=True)):
        place = f"column {title!r}, row {row},"
        given = [_slots(c, head, separator, vocabulary, place) for c in cells if c is not None]
        if given and given[0] != given[-1]:
            raise InputError(f"The answer in {place} is not the choice that is picked. Clear one.")
        labels[row] = given[0] if given else None
    return labels.reshape(len(block), *head.shape)


def _picked(block: Block, prefix: str) -> list[str | None]:
    picks, titles = _column(block, "pick"), [loose(n.lstrip("'")) for n in block.table.column_names]
    wanted = {pick: f"{prefix}choice_{whole(pick)}" for pick in set(picks) - {None}}
    choices = {pick: _column(block, t) for pick, t in wanted.items() if loose(t) in titles}
    cells = [choices[pick][row] if pick in choices else None for row, pick in enumerate(picks)]
    for row in (row for row, pick in enumerate(picks) if pick and cells[row] is None):
        raise InputError(
            f"Column 'pick', row {row}, holds {picks[row]!r}, which is not the number of one of "
            "that row's choices. A label of your own goes under 'answer'."
        )
    return cells


def _slots(cell: str, head: Head, separator: str, classes: Vocabulary, place: str) -> list[Any]:
    if head.is_text:
        return [None if cell == _UNSURE else re.sub(r'^"(.*)"$', r"\1", cell, flags=re.DOTALL)]
    if cell.startswith("'") and classes.find(cell) is None and not cell.startswith("' "):
        cell = cell[1:]  # which kept a spreadsheet from running it
    if cell == _UNSURE and classes.find(cell) is None:
        return [None] * head.size
    words = [cell]
    if cell == _NOTHING and classes.find(cell) is None:
        words = [] if head.shape else [""]
    elif head.shape:
        words = [w.strip() for w in cell.split(separator.strip() or None)] if separator else [*cell]
    words = [" " if word == _SPACE and " " in head.classes else word for word in words]
    if head.attributes:
        named = [classes(word) for word in words]
        for word in set(named) - set(head.attributes):
            raise InputError(
                f"In {place} {word!r} is no attribute. {suggest(word, head.attributes)}"
            )
        return [attribute in named for attribute in head.attributes]
    if head.shape and all(len(str(name)) == 1 for name in head.classes if name != head.pad):
        words = [*"".join(words)]
    spare = head.size - len(words)
    if spare < 0 or (spare and head.pad is None):
        raise InputError(f"{cell!r} in {place} does not fill the head's {head.size} slots.")
    slots = [None if w == _UNSURE and classes.find(w) is None else classes(w) for w in words]
    return slots + [head.pad] * spare
