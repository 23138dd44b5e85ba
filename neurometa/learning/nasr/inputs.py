"""The arrays that a network reads, and which of their rows it reads together."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from neurometa.core.scenes import Scenes
from neurometa.support.arrays import Array

MAX_WINDOW_ROWS = 64
_WINDOW_SLOTS = 256


class Inputs(NamedTuple):
    probs: Mapping[str, Array]
    """By head, (rows, slots, classes)."""
    features: list[Array]
    windows: Array
    """(windows, places): the rows that attend to each other, in order, and then −1."""

    def take(self, some: Array | slice) -> tuple["Inputs", Array]:
        """Some windows, with their rows numbered afresh, and the numbers that those had."""
        windows = self.windows[some]
        windows = windows[:, : (windows >= 0).sum(axis=1).max(initial=1)]
        is_filled = windows >= 0
        rows = windows[is_filled]
        places = np.where(is_filled, is_filled.cumsum().reshape(windows.shape) - 1, -1)
        probs = {name: each[rows] for name, each in self.probs.items()}
        return Inputs(probs, [each[rows] for each in self.features], places), rows


def windows_of(scenes: Scenes, slots: int) -> Array:
    """Each scene, or the equal parts of a long one, so that cost grows only with its length."""
    most = int(np.clip(_WINDOW_SLOTS // slots, 1, MAX_WINDOW_ROWS))
    parts = [
        part
        for scene, size in enumerate(scenes.sizes)
        for part in np.array_split(scenes.rows(scene), -(-size // most))
    ]
    windows = np.full((len(parts), max(map(len, parts), default=1)), -1)
    for window, part in zip(windows, parts, strict=True):
        window[: len(part)] = part
    return windows


def beside_scene(values: Array, scenes: Scenes) -> Array:
    """Each row's values, and then how they differ from the mean of its scene."""
    totals = np.zeros((len(scenes), *values.shape[1:]))
    np.add.at(totals, scenes.numbers, values)
    means = (totals / scenes.sizes[:, None, None]).astype(values.dtype)
    return np.concatenate([values, values - means[scenes.numbers]], axis=-1)
