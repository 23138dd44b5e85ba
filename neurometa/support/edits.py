"""The fewest insertions, deletions and replacements that turn one string into another."""

from typing import NamedTuple

import numpy as np

from neurometa.support.arrays import Array


class Edit(NamedTuple):
    """`old` becomes `new`, at a position of the first string. Either may be ''."""

    at: int
    old: str
    new: str

    def __str__(self) -> str:
        if self.old and self.new:
            return f"replaced {self.old!r} with {self.new!r} at {self.at}"
        return f"{'dropped' if self.old else 'inserted'} {self.old or self.new!r} at {self.at}"


def edit_distance(before: str, after: str) -> int:
    return 0 if before == after else int(_distances(*_cores(before, after)[1:])[-1, -1])


def edits(before: str, after: str) -> tuple[Edit, ...]:
    """Single characters, from left to right."""
    start, old, new = _cores(before, after)
    table, found = _distances(old, new), []
    i, j = len(old), len(new)
    while i or j:
        if i and j and table[i, j] == table[i - 1, j - 1] + (old[i - 1] != new[j - 1]):
            taken, put = old[i - 1], new[j - 1]
        elif i and table[i, j] == table[i - 1, j] + 1:
            taken, put = old[i - 1], ""
        else:
            taken, put = "", new[j - 1]
        i, j = i - len(taken), j - len(put)
        if taken != put:
            found.append(Edit(start + i, taken, put))
    return tuple(found[::-1])


def _cores(before: str, after: str) -> tuple[int, str, str]:
    """Where the strings start to differ, and each without the start and end that they share."""
    start = _shared(before, after)
    end = _shared(before[start:][::-1], after[start:][::-1])
    return start, before[start : len(before) - end], after[start : len(after) - end]


def _shared(one: str, other: str) -> int:
    differing = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def _distances(before: str, after: str) -> Array:
    """Levenshtein's table, a row at a time."""
    steps, letters = np.arange(len(after) + 1), np.array(list(map(ord, after)))
    table = np.add.outer(np.arange(len(before) + 1), steps)
    for i, character in enumerate(before, 1):
        above = table[i - 1]
        table[i, 1:] = np.minimum(above[1:] + 1, above[:-1] + (letters != ord(character)))
        table[i] = np.minimum.accumulate(table[i] - steps) + steps
    return table
