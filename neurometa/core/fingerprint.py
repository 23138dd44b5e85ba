"""A small sketch of some rows, by which to tell whether other rows repeat them."""

import base64
import functools
import struct
import zlib
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from neurometa.core.predictions import Predictions
from neurometa.errors import InputError
from neurometa.support.arrays import Array, flat

Kind = TypeVar("Kind", bound=type)

_KEPT = 1024
_KEPT_IN_TEXT = 12
_HEADER = struct.Struct("<ffQB")
_FALSE_ALARM = 1e-4
# Eleven bits of a float32's fraction survive a trip through a text file or another device.
# Many rows need more, to be told apart.
_DROPPED_BITS = (12, 8, 4, 0)
_TOLD_APART = 0.97


@dataclass(frozen=True, eq=False)
class Fingerprint:
    """The smallest hashes among rows that occur once. No row can be rebuilt from them."""

    hashes: Array
    share: float
    """The share of all hashes that lie in the range of those kept."""
    chance: float
    """At most how often a new row repeats one that occurs once, by Good and Turing's estimate."""
    digest: int | None
    """The sum of all the hashes, which tells the very same rows even if none occurs once."""
    dropped_bits: int

    @classmethod
    def of(cls, predictions: Predictions) -> "Fingerprint":
        most = len(np.unique(_hashes(predictions, 0)))
        for dropped_bits in _DROPPED_BITS:
            hashes = _hashes(predictions, dropped_bits)
            distinct, counts = np.unique(hashes, return_counts=True)
            if len(distinct) >= _TOLD_APART * most:
                break
        single, twice = distinct[counts == 1], int((counts == 2).sum())
        share = 1.0 if len(single) <= _KEPT else float(single[_KEPT]) / 2**64
        chance = 2 * (twice + 3 * twice**0.5 + 3) / max(len(hashes), 1)
        return cls(single[:_KEPT], share, chance, _digest(predictions, hashes), dropped_bits)

    @classmethod
    def from_text(cls, text: str) -> "Fingerprint":
        try:
            packed = base64.b64decode(text, validate=True)
            share, chance, digest, dropped_bits = _HEADER.unpack_from(packed)
            hashes = np.frombuffer(packed[_HEADER.size :], "<u8")
        except (ValueError, struct.error):
            raise InputError("The knowledge's `suggested_from` is damaged: delete it.") from None
        return cls(hashes, share, chance, digest or None, dropped_bits)

    def to_text(self) -> str:
        """A line with fewer of the hashes, which still tells a large overlap."""
        kept, dropped = np.split(self.hashes, [_KEPT_IN_TEXT])
        share = float(dropped[0]) / 2**64 if len(dropped) else self.share
        header = _HEADER.pack(share, self.chance, self.digest or 0, self.dropped_bits)
        return base64.b64encode(header + kept.astype("<u8").tobytes()).decode()

    def share_of(self, predictions: Predictions) -> float:
        """About what share of these rows were among the sketched ones. 0 unless that is sure."""
        from scipy.special import pdtrc

        hashes = _hashes(predictions, self.dropped_bits)
        if self.digest is not None and self.digest == _digest(predictions, hashes):
            return 1.0
        found = int(np.isin(self.hashes, hashes).sum())
        by_chance = len(hashes) * self.share * self.chance
        if not found or pdtrc(found - 1, by_chance) > _FALSE_ALARM:
            return 0.0
        repeats = np.isin(hashes, self.hashes).sum()
        return min(1.0, float(repeats) / self.share / len(hashes))


def remembers_rows(kind: Kind) -> Kind:
    """Make a part keep, as `seen_`, a fingerprint of the rows that it learned anything from.

    A reasoner's outcomes then carry it, so that an audit on those rows can say so.
    """
    fit, repair = (vars(kind).get(name) for name in ("fit", "repair"))

    def fitting(part: Any, predictions: Predictions, *args: Any, **options: Any) -> Any:
        fitted = fit(part, predictions, *args, **options)  # type: ignore[misc]
        part.seen_ = None
        if any(value is not None for name, value in vars(part).items() if name.endswith("_")):
            part.seen_ = Fingerprint.of(predictions)
        return fitted

    def repairing(part: Any, *args: Any, **options: Any) -> Any:
        outcome, seen = repair(part, *args, **options), vars(part).get("seen_")  # type: ignore[misc]
        return outcome if seen is None else replace(outcome, fitted_on=seen)

    for method, wrapper in ((fit, fitting), (repair, repairing)):
        if method is not None:
            setattr(kind, method.__name__, functools.wraps(method)(wrapper))
    return kind


def _hashes(predictions: Predictions, dropped_bits: int) -> Array:
    """One for each row, of its labels and their confidences, whatever the order of the classes."""
    total = np.zeros(len(predictions), np.uint64)
    for name, head in predictions.heads.items():
        scores = predictions.scores(name)
        cells = _named(head.values, flat(scores.codes))
        if scores.has_confidence:
            bits = (flat(scores.log_confidence()) + 0.0).astype(np.float32).view(np.uint32)
            cells = cells << np.uint64(32) | bits >> np.uint32(dropped_bits)
        slots = _mixed(np.arange(cells.shape[1], dtype=np.uint64))
        total += _mixed(cells + slots).sum(axis=1, dtype=np.uint64)
    return _mixed(total)


def _digest(predictions: Predictions, hashes: Array) -> int | None:
    """Takes in the plain columns of the context, which may be all that tells bare labels apart."""
    for column in predictions.context.values():
        if isinstance(column, np.ndarray) and column.ndim == 1 and column.dtype.kind in "biuU":
            hashes = hashes + _mixed(_named(*np.unique(column, return_inverse=True)))
    counts = np.sort(np.unique(hashes, return_counts=True)[1])
    # Each count but the last varies by about its square root, so two samples may agree by chance.
    if np.exp(-np.log(4 * np.pi * counts[:-1]).sum() / 2) > _FALSE_ALARM:
        return None
    return int(_mixed(hashes).sum(dtype=np.uint64))


def _named(values: Array, codes: Array) -> Array:
    """A checksum of the text of each coded value."""
    used, inverse = np.unique(codes, return_inverse=True)
    texts = (str(value).encode(errors="replace") for value in values[used].tolist())
    return np.fromiter(map(zlib.crc32, texts), np.uint64)[inverse].reshape(codes.shape)


def _mixed(bits: Array) -> Array:
    """Two rounds of multiplying and folding, so that each bit bears on all the others."""
    for odd in (0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93):
        bits = (bits + np.uint64(1)) * np.uint64(odd)
        bits ^= bits >> np.uint64(32)
    return bits
