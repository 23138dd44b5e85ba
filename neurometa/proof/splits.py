"""Splitting rows at random, with each group kept on one side."""

import numpy as np

from neurometa.errors import InputError
from neurometa.support.arrays import Array

_FOLDS = 5
# Unsalted, the split would undo the shuffle of a file that was shuffled with the same seed.
_SALT = 0x6E6D


def units(rows: int, groups: Array | None) -> Array:
    """For each row, the number of its independent unit: its group, or else itself."""
    return np.arange(rows) if groups is None else np.unique(groups, return_inverse=True)[1]


def one_of_each(keys: Array, seed: int = 0) -> Array:
    """The position of one row for each distinct key, such as its unit, drawn at random."""
    order = np.random.default_rng(seed).permutation(len(keys))
    return order[np.unique(keys[order], return_index=True)[1]]


def split(rows: int, groups: Array | None, held_out: float, seed: int) -> tuple[Array, Array]:
    """Two disjoint sets of rows. The second has about the share `held_out` of the units."""
    rank, count = _shuffled_units(rows, groups, seed)
    is_held_out = rank < np.clip(round(count * held_out), 1, count - 1)
    return np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out)


def folds(rows: int, groups: Array | None, seed: int) -> list[tuple[Array, Array]]:
    """(the other rows, the fold's rows) for each of up to five folds."""
    rank, count = _shuffled_units(rows, groups, seed)
    masks = (rank % _FOLDS == fold for fold in range(min(_FOLDS, count)))
    return [(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in masks]


def _shuffled_units(rows: int, groups: Array | None, seed: int) -> tuple[Array, int]:
    unit = units(rows, groups)
    count = int(unit.max(initial=-1)) + 1
    if count < 2:
        what = "rows" if groups is None else "groups"
        raise InputError(
            f"Cannot split {count} {what} into parts, to tune on one and test on another: pass "
            f"more labelled {what}."
        )
    return np.random.default_rng([seed, _SALT]).permutation(count)[unit], count
