"""For conditions that do not wholly compile: list the most probable strings, and test each."""

import time
from itertools import compress

import numpy as np

from neurometa.knowledge.text.compilation import Compiled
from neurometa.knowledge.text.frames import Best, Frames
from neurometa.support.arrays import Array

# The mass is bounded by a fixed amount of work, so that it repeats.
_LISTS = (32, 512)
_LOG_CLOSE = np.log(1e-3)
_MOST_LISTED = 2**17


def listed_mass(
    frames: Frames, rule: Compiled, rows: Array, most: Array, enough: Array
) -> tuple[Array, Array]:
    """Of the mass `most` that the trellis accepts: what is shown valid, and what is not tested."""
    known, unknown = np.full(len(rows), -np.inf), most.copy()
    for count in _LISTS:
        pending = np.flatnonzero(unknown > np.maximum(known, enough) + _LOG_CLOSE).tolist()
        lists = [frames.best(rule.trellis, rows[at], count, -np.inf, most[at]) for at in pending]
        is_valid = rule.left_out.holds([each for found in lists for each in found.strings])
        for at, found in zip(pending, lists, strict=True):
            weights = np.array(found.log_probs)
            own, is_valid = is_valid[: len(weights)], is_valid[len(weights) :]
            known[at] = np.logaddexp.reduce(weights[own], initial=-np.inf)
            left = 1 - np.exp(weights - most[at]).sum()
            is_all = found.is_proven and len(weights) < count
            unknown[at] = -np.inf if is_all else most[at] + np.log(max(left, 1e-9))
    return known, unknown


def listed_best(
    frames: Frames, rule: Compiled, row: int, k: int, floor: float, most: float
) -> Best:
    """As `Frames.best`, from ever longer lists."""
    deadline, count = time.monotonic() + frames.time_limit, 8 * k
    while True:
        started = time.monotonic()
        found = frames.best(rule.trellis, row, count, floor, most)
        is_valid = rule.left_out.holds(found.strings)
        strings = list(compress(found.strings, is_valid))[:k]
        log_probs = list(compress(found.log_probs, is_valid))[:k]
        is_done = len(strings) == k or len(found.strings) < count
        next_ends = time.monotonic() + 4 * (time.monotonic() - started)
        is_late = count > 8 * k and next_ends > deadline
        if is_done or is_late or not found.is_proven or count > _MOST_LISTED:
            return Best(strings, log_probs, is_done and found.is_proven)
        count *= 4
