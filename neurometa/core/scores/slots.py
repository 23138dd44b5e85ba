"""Scores with a distribution over the classes of each slot: logits and probabilities."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import Any, Self

import numpy as np

from neurometa.core.scores.base import Scores, at_codes
from neurometa.core.scores.validation import class_order, float_copy, refuse
from neurometa.errors import InputError
from neurometa.knowledge.heads import Head
from neurometa.support.arrays import Array, chunks, read_only

# Wide enough for a softmax taken in bfloat16.
_SUM_TOLERANCE = 0.01
# Few enough that all the checks find them in the cache.
_CHECKED_CELLS = 1 << 17


class Distribution(Scores):
    """`values` are (rows, *shape, classes), or (rows, attributes) for a multi-label head."""

    values: Array
    has_distribution = True

    @classmethod
    def slot_shape(cls, data: Array) -> tuple[int, ...]:
        return data.shape[1:-1]

    @classmethod
    def of(cls, head: Head, data: Any, confidence: Any = None) -> Self:
        what = f"the {cls.form} of head {head.name!r}"
        values = float_copy(data, what)
        if not head.classes and values.ndim > 1 and values.shape[-1]:
            head = replace(head, classes=tuple(range(values.shape[-1])), inferred=True)
        tail = head.shape if head.attributes else (*head.shape, len(head.classes))
        if values.shape == (0,) and head.classes:
            values = values.reshape(0, *tail)
        if values.shape[1:] != tail or not head.classes:
            layout = ", ".join(["rows", *(str(length or "classes") for length in tail)])
            raise InputError(f"Expected shape ({layout}) for {what}, but got {values.shape}.")

        codes = np.empty((len(values), *head.shape), head.code_type)
        for rows in chunks(len(values), head.size * len(head.classes), _CHECKED_CELLS):
            some = values[rows]
            if not cls._is_surely_fine(head, some):
                refuse(head, np.isnan(some), what, rows.start, "a NaN")
                for marks, fault in cls._faults(head, some):
                    refuse(head, marks, what, rows.start, fault)
            if head.attributes:
                codes[rows] = some >= cls._thresholds(head).astype(some.dtype)
            else:
                codes[rows] = some.argmax(-1)
        return cls(head, read_only(codes), read_only(values))

    def log_probs(self) -> Array:
        values = self.values.astype(np.float64)
        with np.errstate(divide="ignore"):
            if not self.head.attributes:
                return self._normalised(values)
            odds = self._odds(values) - Logits._thresholds(self.head)
        # The sign follows the label, lest rounding move a score that is on its threshold.
        odds = np.copysign(odds, self.codes - 0.5)
        return np.asarray(-np.logaddexp(0, np.stack([odds, -odds], axis=-1)))

    def write_probs(self, table: Array, first_column: int) -> None:
        if self.head.attributes:
            super().write_probs(table, first_column)
        else:
            codes = self.codes.reshape(len(table), -1)
            values = self.values.reshape(*codes.shape, -1)
            _softmax().normalise(values, codes, self.has_logits, table, first_column)

    def tempered(self, temperature: float) -> Scores:
        with np.errstate(over="ignore"):  # A logit masked with the lowest float becomes −inf.
            logits = self.log_probs() / temperature
        if self.head.attributes:
            logits = logits[..., 1] - logits[..., 0] + Logits._thresholds(self.head)
        return Logits(self.head, self.codes, read_only(logits))

    def answering(self, codes: Array, confidence: Array, posterior: Array | None) -> Scores:
        head, probs = self.head, np.exp(self.log_probs())
        if posterior is not None:
            posterior = np.stack([1 - posterior, posterior], -1) if head.attributes else posterior
            probs = np.where(np.isnan(posterior), probs, posterior)
        # The answered class trades places with the most probable one, so that it is the argmax.
        top, answered = probs.argmax(axis=-1)[..., None], codes[..., None]
        highest, own = (np.take_along_axis(probs, each, -1) for each in (top, answered))
        np.put_along_axis(probs, top, own, -1)
        np.put_along_axis(probs, answered, highest, -1)
        if head.attributes:
            # Undo the shift that the head's thresholds will make again.
            cuts = Probs._thresholds(head)
            probs = probs[..., 1] * cuts / (probs[..., 1] * cuts + probs[..., 0] * (1 - cuts))
        return Probs(head, read_only(codes), read_only(probs))

    def arrays(self) -> dict[str, Array | None]:
        return {self.form: self.values}

    def _with_attributes(self, head: Head, order: list[int]) -> Scores:
        return self.of(head, self.values[:, order])

    def _with_classes(self, head: Head) -> Scores:
        own = self.head
        if own.attributes != head.attributes:
            raise InputError(f"Head {head.name!r} should have the attributes {head.attributes}.")
        if own.classes == head.classes or (own.inferred and len(own.classes) == len(head.classes)):
            return replace(self, head=head)
        order = class_order(own, head)
        codes = np.argsort(order).astype(head.code_type)[self.codes]
        return type(self)(head, read_only(codes), read_only(self.values[..., order]))

    @staticmethod
    @abstractmethod
    def _is_surely_fine(head: Head, values: Array) -> bool:
        """A quick test that passes only values with no NaN and no fault."""

    @staticmethod
    @abstractmethod
    def _faults(head: Head, values: Array) -> Iterator[tuple[Array, str]]:
        """For each way in which values can be of no use, a mask of those, and its name."""

    @staticmethod
    @abstractmethod
    def _thresholds(head: Head) -> Array:
        """The values from which a multi-label head's attributes are true."""

    @staticmethod
    @abstractmethod
    def _odds(values: Array) -> Array:
        """The log-odds of a multi-label head's attributes."""

    @abstractmethod
    def _normalised(self, values: Array) -> Array:
        """Log-probabilities, from a copy of the values that may be overwritten."""


class Logits(Distribution):
    form = "logits"
    has_logits = True

    def probs(self) -> Array:
        if self.head.attributes:
            return np.asarray(np.exp(-np.logaddexp(0, -self.values.astype(np.float64))))
        return np.asarray(np.exp(self.log_probs()))

    def logits(self, dtype: Any = np.float64) -> Array:
        return self.values

    @staticmethod
    def _is_surely_fine(head: Head, values: Array) -> bool:
        return bool(np.count_nonzero(np.isfinite(values)) == values.size)

    @staticmethod
    def _faults(head: Head, values: Array) -> Iterator[tuple[Array, str]]:
        if not head.attributes:
            yield values == np.inf, "an infinite logit"
            yield (values == -np.inf).all(-1), "no possible class"

    @staticmethod
    def _thresholds(head: Head) -> Array:
        return Probs._odds(Probs._thresholds(head))

    @staticmethod
    def _odds(values: Array) -> Array:
        return values

    def _normalised(self, values: Array) -> Array:
        values -= at_codes(values, self.codes)[..., None]
        # Summing the rivals alone keeps a confidence of 1 − 1e-20 apart from 1.
        rivals = np.exp(values)
        np.put_along_axis(rivals, self.codes[..., None], 0, -1)
        values -= np.log1p(_sum_last(rivals))[..., None]
        return values


class Probs(Distribution):
    form = "probs"

    def probs(self) -> Array:
        return self.values

    def logits(self, dtype: Any = np.float64) -> Array:
        with np.errstate(divide="ignore"):
            logs = np.log(self.values, dtype=dtype)
            return np.asarray(logs - np.log1p(-self.values) if self.head.attributes else logs)

    @staticmethod
    def _is_surely_fine(head: Head, values: Array) -> bool:
        if not np.minimum.reduce(values, None) >= 0:
            return False
        if head.attributes:
            return bool(np.maximum.reduce(values, None) <= 1)
        return not np.count_nonzero(abs(_sum_last(values) - 1) > _SUM_TOLERANCE)

    @staticmethod
    def _faults(head: Head, values: Array) -> Iterator[tuple[Array, str]]:
        is_outside = (values < 0) | (values > (1 if head.attributes else 1 + _SUM_TOLERANCE))
        yield is_outside, "a value outside 0 to 1 (logits go through `from_logits`)"
        sums = _sum_last(values)
        if not head.attributes and (is_off := abs(sums - 1) > _SUM_TOLERANCE).any():
            fault = (
                f"probabilities that sum to {sums[is_off][0]:.4g}, not 1 (logits go through "
                "`from_logits`, and sigmoid outputs need a `multilabel` head)"
            )
            yield is_off, fault

    @staticmethod
    def _thresholds(head: Head) -> Array:
        return np.array(head.thresholds or 0.5)

    @staticmethod
    def _odds(values: Array) -> Array:
        return np.asarray(np.log(values) - np.log1p(-values))

    def _normalised(self, values: Array) -> Array:
        values /= _sum_last(values)[..., None]
        return np.log(values, out=values)


@cache
def _softmax() -> Any:
    """It imports numba, so it waits until an engine needs it."""
    return import_module("neurometa.knowledge.softmax")


def _sum_last(values: Array) -> Array:
    # Several times faster than `sum(axis=-1)` when that axis is short.
    total: Array = np.einsum("...k->...", values)
    return total
