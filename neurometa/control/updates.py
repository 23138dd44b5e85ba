"""A federated client's update: checking it, and the cues that tell it from the others."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from neurometa.errors import InputError
from neurometa.support.arrays import Array

Arrays: TypeAlias = Mapping[str, Array]

# Turns a median absolute deviation into a normal's standard deviation.
_MAD_TO_SIGMA = 1.4826
# Noise in a longer training run moves a model by the square root of its length.
_STEEPEST_GROWTH = 0.5


class Update(NamedTuple):
    """A client's model after training, and how many examples it says that it trained on."""

    arrays: Arrays
    examples: Any


def checked_update(update: Update, model: Arrays) -> Update:
    """The update in the model's layout and types, or an error that says what is wrong with it."""
    examples = update.examples
    if not isinstance(examples, int | float | np.number) or not 0 < examples < 1e18:
        raise InputError(f"it claims {examples!r} examples")
    for name in sorted(update.arrays.keys() ^ model.keys()):
        raise InputError(f"the array {name!r} is {'missing' if name in model else 'unknown'}")
    arrays = {}
    for name, own in model.items():
        array = np.asarray(update.arrays[name])
        if array.shape != own.shape or array.dtype.kind not in "fiub":
            raise InputError(
                f"the array {name!r} holds {array.dtype} of shape {array.shape}, "
                f"not numbers of shape {own.shape}"
            )
        with np.errstate(over="ignore", invalid="ignore"):
            arrays[name] = array.astype(own.dtype, copy=False)
        if not (np.isfinite(array).all() and np.isfinite(arrays[name]).all()):
            raise InputError(f"the array {name!r} is not finite")
    return Update(arrays, float(examples))


def average(models: Sequence[Arrays], weights: Array) -> dict[str, Array]:
    """The weighted mean of each array, in its own type. Counters are rounded."""
    result = {}
    for name, first in models[0].items():
        mean = sum(
            share * m[name] for share, m in zip(weights / weights.sum(), models, strict=True)
        )
        result[name] = np.asarray(mean if first.dtype.kind == "f" else np.rint(mean), first.dtype)
    return result


def log_distances(models: Sequence[Arrays], examples: Array) -> Array:
    """The log of each model's distance from their median, against what is usual for its size.

    A client with more examples takes more steps, and so moves further. How much further is read
    off the clients themselves, as the median slope between pairs of them.
    """
    squares = np.full(len(models), np.finfo(np.float64).tiny)
    for name, first in models[0].items():
        if first.dtype.kind == "f":
            stacked = np.array([model[name].ravel() for model in models], np.float64)
            with np.errstate(over="ignore", invalid="ignore"):
                squares += np.square(stacked - np.median(stacked, axis=0)).sum(axis=1)
    logs, sizes = np.log(np.nan_to_num(squares, nan=1e300)) / 2, np.log(examples)
    rises, runs = np.subtract.outer(logs, logs), np.subtract.outer(sizes, sizes)
    slope = np.median(rises[runs > 0] / runs[runs > 0]) if runs.any() else 0
    logs -= np.clip(slope, 0, _STEEPEST_GROWTH) * sizes
    return np.asarray(logs - np.median(logs))


def outliers(scores: Array, tolerance: float, least_gap: float) -> Array:
    """Which scores are above the median by `tolerance` deviations, and by at least the gap.

    The deviation is taken from the lower half, which bad clients cannot widen by scoring high. The
    gap keeps clients who are all alike from being told apart by nothing.
    """
    excess = scores - np.median(scores)
    deviation = _MAD_TO_SIGMA * np.median(-excess[excess <= 0])
    return np.asarray(excess > max(tolerance * deviation, least_gap))
