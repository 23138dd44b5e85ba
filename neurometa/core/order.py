"""A scene's `order` as numbers, from text, dates and times. Text would sort "10" before "9"."""

import re
from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta
from functools import reduce
from typing import Any

import numpy as np

from neurometa.support.arrays import Array, is_missing

_CLOCK = re.compile(r"\d+(:[0-5]\d){1,2}(\.\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


class OrderError(Exception):
    """What is wrong with a cell, and its row."""


def places(cells: Sequence[Any]) -> Array:
    """A number for each cell, and NaN for a missing one. Times are in seconds."""
    cells = [cell.strip() if isinstance(cell, str) else cell for cell in cells]
    commas = [row for row, cell in enumerate(cells) if isinstance(cell, str) and "," in cell]
    if commas and all(_MAYBE_THOUSANDS.fullmatch(cells[row]) for row in commas):
        problem = f"has a comma that may mark decimals or thousands: {cells[commas[0]]!r}"
        raise OrderError(problem, commas[0])
    numbers = []
    for row, cell in enumerate(cells):
        try:
            numbers.append(np.nan if is_missing(cell) or cell == "" else _place(cell))
        except (TypeError, ValueError):
            problem = f"must be a number, a time or an ISO date, but is {cell!r}"
            raise OrderError(problem, row) from None
    result = np.array(numbers)
    return result.astype(float) if result.dtype == object else result


def _place(cell: Any) -> float:
    """Integers stay integers, since a float cannot tell timestamps in nanoseconds apart."""
    match cell:
        case int():
            return int(cell)
        case str():
            return _of_text(cell.replace(",", "."))
        case datetime():
            # In the machine's own zone, a change of the clocks would fold an hour over.
            return (cell if cell.tzinfo else cell.replace(tzinfo=UTC)).timestamp()
        case date():
            return _place(datetime.combine(cell, time()))
        case time():
            return _place(datetime.combine(date(1970, 1, 1), cell))
        case timedelta():
            return cell.total_seconds()
    return float(cell)


def _of_text(text: str) -> float:
    if text.isdecimal():
        return int(text)
    if _CLOCK.fullmatch(text):
        return reduce(lambda total, part: 60 * total + part, map(float, text.split(":")))
    try:
        return float(text)
    except ValueError:
        return _place(datetime.fromisoformat(text))
