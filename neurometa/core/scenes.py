"""Scenes: sets of rows that rules may tie together, such as the frames of a video."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from neurometa.core.metadata import checked_column
from neurometa.core.order import OrderError, places
from neurometa.errors import InputError
from neurometa.support.arrays import Array, read_only, to_numpy
from neurometa.support.spelling import loose

COLUMN_NAMES = {"scenes": ("scenes", "scene", "scene id"), "order": ("order",)}
"""The columns of a table that take each role, if a rule across rows needs it."""


@dataclass(frozen=True, eq=False)
class Scenes:
    """Which rows make up each scene. Scene `s` is `sequence[starts[s]:starts[s + 1]]`, in order."""

    sequence: Array
    starts: Array

    @classmethod
    def of(cls, ids: Array, order: Array | None) -> "Scenes":
        """Scenes are numbered as they first appear."""
        rows = len(ids)
        if not rows:
            return cls(np.zeros(0, np.intp), np.zeros(1, np.intp))
        # Rows mostly come scene by scene, so only the runs of one id are sorted.
        runs = np.flatnonzero(np.r_[True, ids[1:] != ids[:-1]])
        _, first, kind = np.unique(ids[runs], return_index=True, return_inverse=True)
        number = np.repeat(np.argsort(np.argsort(first))[kind], np.diff(np.r_[runs, rows]))
        sequence = np.lexsort((number,) if order is None else (order, number))
        return cls(sequence, np.r_[0, np.cumsum(np.bincount(number))])

    def __len__(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def sizes(self) -> Array:
        return np.diff(self.starts)

    @cached_property
    def numbers(self) -> Array:
        """The number of each row's scene."""
        return self.restored(np.repeat(np.arange(len(self)), self.sizes))

    def rows(self, scene: int) -> Array:
        """The positions of one scene's rows, in order."""
        return self.sequence[self.starts[scene] : self.starts[scene + 1]]

    def restored(self, values: Array) -> Array:
        """Values that follow `sequence`, put back in the order of the input."""
        result = np.empty_like(values)
        result[self.sequence] = values
        return result

    def highest(self, values: Array) -> Array:
        """For each row, the highest value in its scene. For a mask, whether any row is marked."""
        if not len(self):
            return values
        by_scene = np.maximum.reduceat(values[self.sequence], self.starts[:-1])
        return np.asarray(by_scene[self.numbers])

    def parts(self, rows: int) -> Iterator[tuple[Array, Array]]:
        """The `sequence` and `starts` of sets of whole scenes, each of about so many rows.

        Their sizes round up to one power of two, so that none changes how another is solved.
        """
        powers = np.ceil(np.log2(self.sizes))
        for power in np.unique(powers):
            alike = np.flatnonzero(powers == power)
            count = max(int(rows // 2**power), 1)
            for some in np.split(alike, range(count, len(alike), count)):
                starts = np.r_[0, np.cumsum(self.sizes[some])]
                shifts = np.repeat(self.starts[some] - starts[:-1], self.sizes[some])
                yield self.sequence[np.arange(starts[-1]) + shifts], starts


class Segments(NamedTuple):
    """The longest runs of one label within a scene: where each starts and stops, and its label."""

    starts: Array
    stops: Array
    labels: Array

    @classmethod
    def of(cls, labels: Array, scene: Array) -> "Segments":
        is_new = (labels[1:] != labels[:-1]) | (scene[1:] != scene[:-1])
        starts = np.flatnonzero(np.r_[True, is_new])
        return cls(starts, np.r_[starts[1:], len(labels)], labels[starts])


def checked_scenes(scenes: Any, order: Any, groups: Array | None, rows: int) -> dict[str, Any]:
    """The fields `scenes`, `order` and `groups` of Predictions. By default a scene is a group."""
    ids = checked_column(scenes, "scenes", rows)
    if ids is None:
        if order is not None:
            raise InputError("`order` places each row within its scene: pass `scenes` too.")
        return {"groups": groups}
    for row in np.flatnonzero(ids == "") if ids.dtype.kind == "U" else ():
        raise InputError(f"A value is missing in scenes, row {row}.")
    if groups is not None:
        _require_one_group(ids, groups)
    return {
        "scenes": ids,
        "order": None if order is None else _checked_order(order, ids),
        "groups": ids if groups is None else groups,
    }


def scenes_in_context(
    context: Mapping[str, Any], scenes: Any, order: Any, groups: Any, needs_order: bool
) -> dict[str, Any] | None:
    """`checked_scenes`, if columns of the context supply what a rule across rows lacks."""
    ids = column_for("scenes", context) if scenes is None else scenes
    places = column_for("order", context) if order is None and needs_order else order
    if ids is None or (ids is scenes and places is order):
        return None
    return checked_scenes(ids, places, groups, len(ids))


def column_for(role: str, columns: Mapping[str, Any]) -> Any:
    """The column that is named after a role, or None."""
    named = {loose(name): value for name, value in columns.items()}
    return next((named[name] for name in COLUMN_NAMES[role] if name in named), None)


def scene_name(ids: Array, row: int | np.integer) -> str:
    return f"scene {ids[row : row + 1].tolist()[0]!r}"


def _require_one_group(ids: Array, groups: Array) -> None:
    sequence = Scenes.of(ids, None).sequence
    ids, groups = ids[sequence], groups[sequence]
    for at in np.flatnonzero((ids[1:] == ids[:-1]) & (groups[1:] != groups[:-1])):
        one, other = groups[at : at + 2].tolist()
        raise InputError(
            f"A scene cannot span groups, but {scene_name(ids, at)} has rows in the groups "
            f"{one!r} and {other!r}. If they are two scenes, give each an id of its own."
        )


def _checked_order(data: Any, ids: Array) -> Array:
    order = to_numpy(data, "order")
    if order.shape not in (ids.shape, (*ids.shape, 1)):
        raise InputError(f"Expected shape {ids.shape} for order, but got {order.shape}.")
    order = order.reshape(ids.shape)
    if order.dtype.kind not in "iufMm" or np.ma.is_masked(order):
        try:
            order = places(order.tolist())
        except OrderError as error:
            problem, row = error.args
            raise InputError(f"The order {problem} in {scene_name(ids, row)}, row {row}.") from None
    for row in np.flatnonzero(order != order):
        raise InputError(f"The order is missing in {scene_name(ids, row)}, row {row}.")
    return read_only(np.array(order))
