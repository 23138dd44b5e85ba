"""Checking CTC frames as users bring them, and merging the classes that share a name."""

import warnings
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from neurometa.core.scores.validation import float_copy
from neurometa.errors import InputError, NeurometaWarning, suggest
from neurometa.support.arrays import Array, chunks, to_numpy

# Wide enough for a softmax taken in bfloat16.
_SUM_TOLERANCE = 0.02


def stated_for(head: str, stated: Any) -> Any:
    """A keyword's value is for all the heads, or a mapping from name."""
    return stated.get(head) if isinstance(stated, Mapping) else stated


def require_known_heads(keywords: Mapping[str, Any], heads: Collection[str]) -> None:
    """`classes` may name other heads too, and is checked with those."""
    for keyword, stated in keywords.items():
        for name in stated if isinstance(stated, Mapping) and keyword != "classes" else ():
            if name not in heads:
                hint = suggest(name, heads)
                raise InputError(f"`{keyword}` names the unknown head {name!r}. {hint}")


def checked_pieces(head: str, classes: Any, blank: Any) -> list[str]:
    """The text of each column, with '' for a blank."""
    if classes is None:
        raise InputError(f"The frames of head {head!r} need `classes`: the text of each column.")
    listed = classes.tolist() if hasattr(classes, "tolist") else classes
    if not isinstance(listed, Iterable) or isinstance(listed, Mapping | set | frozenset):
        raise InputError(f"The classes of head {head!r} must be a list, in the scores' order.")
    names = list(listed)
    if blank is not None:
        if not isinstance(blank, int | np.integer) or not -len(names) <= blank < len(names):
            raise InputError(
                f"The blank of head {head!r} must be the position of one of its {len(names)} "
                f"classes, not {blank!r}. `classes` needs an entry for the blank too."
            )
        names[blank] = ""
    for name in names:
        if not isinstance(name, str | int | np.integer):
            raise InputError(f"Class {name!r} of head {head!r} is not text.")
    if "" not in names:
        raise InputError(
            f"Head {head!r} has no blank: name its class '' or, in Python, pass `blank=`."
        )
    return list(map(str, names))


def distinct(names: Iterable[str]) -> tuple[str, ...]:
    """The pieces that the columns are folded into, the blank first."""
    return tuple(dict.fromkeys(["", *names]))


def checked_frames(
    head: str, data: Any, classes: int, lengths: Any, time_major: bool
) -> tuple[Any, Array]:
    """Frames by row, as one array or a list of them, and how many of each row's count."""
    what = f"the frames of head {head!r}"
    if isinstance(data, list | tuple) and not time_major:
        frames: Any = [to_numpy(row, what) for row in data]
        frames = [row.reshape(0, classes) if row.shape == (0,) else row for row in frames]
        shapes = [(len(frames), *row.shape) for row in frames]
    else:
        frames = to_numpy(data, what)
        shapes = [frames.shape]
    for shape in dict.fromkeys(shapes):
        if len(shape) != 3:
            layout = "(frames, rows, classes)" if time_major else "(rows, frames, classes)"
            raise InputError(f"Expected shape {layout} for {what}, but got {shape}.")
        if shape[2] != classes:
            raise InputError(
                f"Head {head!r} has {classes} classes, but its frames have {shape[2]} columns, in "
                f"shape {shape}. `classes` needs an entry for each column, the blank included."
            )
    if isinstance(frames, list):
        available = np.array([len(row) for row in frames], dtype=np.int64)
    else:
        frames = frames.swapaxes(0, 1) if time_major else frames
        available = np.full(len(frames), frames.shape[1])
    return frames, available if lengths is None else _checked_lengths(head, lengths, available)


def folded(
    head: str, frames: Any, lengths: Array, names: list[str], are_probs: bool
) -> tuple[tuple[str, ...], Array]:
    """The distinct pieces, the blank first, and their logits. Frames that do not count are 0."""
    number = {piece: at for at, piece in enumerate(distinct(names))}
    piece_of = np.array([number[name] for name in names])
    order = np.argsort(piece_of, kind="stable")
    width = max(map(len, frames), default=0) if isinstance(frames, list) else frames.shape[1]
    what = f"the frames of head {head!r}"
    dtype = float_copy(frames[0][:0] if len(frames) else [], what).dtype
    values = np.zeros((len(frames), width, len(number)), dtype)
    look_like_probs = bool(lengths.any()) and not are_probs
    for rows in chunks(len(frames), width * len(names)):
        counts = np.arange(width) < lengths[rows, None]
        parts = (row[:length] for row, length in zip(frames[rows], lengths[rows], strict=True))
        join = np.ma.concatenate if np.ma.isMaskedArray(frames) else np.concatenate
        some = float_copy(join(list(parts)), what)
        for is_bad, fault in _faults(some, are_probs):
            if is_bad.any():
                row, frame = np.argwhere(counts)[is_bad.argmax()]
                raise InputError(f"Found {fault} in {what}, row {rows.start + row}, frame {frame}.")
        look_like_probs = look_like_probs and some.min(initial=0) >= 0 and not _is_off(some).any()
        with np.errstate(divide="ignore"):
            some = np.log(some) if are_probs else some
        values[rows][counts] = _merged(some, order, piece_of[order])
    if look_like_probs:
        message = f"Every frame of head {head!r} sums to 1. For probabilities, pass `probs=True`."
        warnings.warn(message, NeurometaWarning, stacklevel=5)
    return tuple(number), values


def _checked_lengths(head: str, lengths: Any, available: Array) -> Array:
    what = f"the lengths of head {head!r}"
    counts = float_copy(lengths, what)
    if counts.shape != available.shape:
        raise InputError(
            f"Expected shape {available.shape} for {what}, but got {counts.shape}. Frames are "
            "(rows, frames, classes), or with `time_major=True` (frames, rows, classes)."
        )
    for row in np.flatnonzero(
        ~((counts >= 0) & (counts <= available) & (counts == counts.round()))
    ):
        raise InputError(
            f"Row {row} has {available[row]} frames, but {what} give it {counts[row]:g}. A length "
            "counts the model's output frames, not pixels or characters."
        )
    return counts.astype(np.int64)


def _faults(frames: Array, are_probs: bool) -> list[tuple[Array, str]]:
    top = frames.max(axis=1)
    faults = [(np.isnan(top), "a NaN"), (np.isposinf(top), "an infinite score")]
    if not are_probs:
        return [*faults, (np.isneginf(top), "no possible class")]
    fault = "probabilities that are negative or do not sum to 1 (for logits, leave out `probs`)"
    return [*faults, ((frames.min(axis=1) < 0) | _is_off(frames), fault)]


def _is_off(frames: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return np.asarray(np.abs(frames.sum(axis=1) - 1) > _SUM_TOLERANCE)


def _merged(logits: Array, order: Array, piece_of: Array) -> Array:
    """The log of the summed exponentials of each piece's columns, which `order` puts together."""
    if (np.diff(order) != 1).any():
        logits = logits.take(order, axis=1)
    if piece_of[-1] + 1 == len(piece_of):
        return logits
    starts = np.flatnonzero(np.diff(piece_of, prepend=-1))
    top = np.maximum(np.maximum.reduceat(logits, starts, axis=1), np.finfo(logits.dtype).min)
    shares = np.exp(logits - top.take(piece_of, axis=1))
    with np.errstate(divide="ignore"):
        return np.asarray(top + np.log(np.add.reduceat(shares, starts, axis=1, dtype=np.float64)))
