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


def checked_examples(examples: Any) -> float:
    if not isinstance(examples, int | float | np.integer | np.floating) or not 0 < examples < 1e18:
        raise InputError(f"it claims {examples!r} examples")
    return float(examples)


def checked_update(update: Any, model: Arrays) -> Update:
    """The update in the model's layout and types, or an error that says what is wrong with it."""
    if not isinstance(update, tuple | list) or len(update) != len(Update._fields):
        raise InputError("its update is not a pair of (arrays, examples)")
    sent, examples = update[0], checked_examples(update[1])
    if not isinstance(sent, Mapping):
        raise InputError(f"its arrays are a {type(sent).__name__}, not a mapping from their names")
    for name in sorted(sent.keys() ^ model.keys(), key=str):
        raise InputError(f"the array {name!r} is {'missing' if name in model else 'unknown'}")
    arrays = {}
    for name, own in model.items():
        try:
            array = np.asarray(sent[name])
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"the array {name!r} could not be read: {error}") from error
        if array.shape != own.shape or array.dtype.kind not in "fiub":
            raise InputError(
                f"the array {name!r} holds {array.dtype} of shape {array.shape}, "
                f"not numbers of shape {own.shape}"
            )
        with np.errstate(over="ignore", invalid="ignore"):
            arrays[name] = array.astype(own.dtype, copy=False)
        # The model may have infinities of its own, as in an attention mask.
        is_odd = ~(np.isfinite(array) & np.isfinite(arrays[name]))
        if not np.array_equal(array[is_odd], own[is_odd], equal_nan=True):
            raise InputError(f"the array {name!r} is not finite")
    return Update(arrays, examples)


def average(models: Sequence[Arrays], weights: Array) -> dict[str, Array]:
    """The weighted mean of each array of floats, and the lower median of any other.

    Counters are no part of an update's distance, so nothing else keeps a wild one out.
    """
    result, shares = {}, weights / weights.sum()
    for name, first in models[0].items():
        arrays = [model[name] for model in models]
        if first.dtype.kind == "f":
            merged = sum(share * array for share, array in zip(shares, arrays, strict=True))
        else:
            merged = np.sort(arrays, axis=0)[(len(arrays) - 1) // 2]
        result[name] = np.asarray(merged, first.dtype)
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
            stacked = stacked[:, np.isfinite(stacked).all(axis=0)]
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
