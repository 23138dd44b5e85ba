"""What a model said about one head: logits, probabilities, or a label with its confidence."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from neurometa.errors import InputError, suggest
from neurometa.knowledge.heads import Head, class_values, distinct_values
from neurometa.support.arrays import Array, Rows, chunks, read_only, to_numpy

Form: TypeAlias = Literal["logits", "probs", "labels"]

# Wide enough for a softmax taken in bfloat16.
_SUM_TOLERANCE = 0.01
# The odds of a bare label against each other class. Any value above 1 gives fewest-edit repairs.
_BARE_LABEL_ODDS = 100.0
_TINY = 1e-12


@dataclass(frozen=True, eq=False)
class Scores:
    """`codes` are the model's own labels. `values` are the numbers as they were given.

    For the form "labels" those are the confidences, or None.
    """

    head: Head
    form: Form
    codes: Array
    values: Array | None

    @classmethod
    def from_numbers(cls, head: Head, form: Form, data: Any) -> "Scores":
        """Check logits or probabilities against the head, and fill in classes that it lacks."""
        what = f"the {form} of head {head.name!r}"
        values = _float_copy(data, what)
        if not head.classes and values.ndim > 1 and values.shape[-1]:
            head = replace(head, classes=tuple(range(values.shape[-1])), inferred=True)
        tail = head.shape if head.attributes else (*head.shape, len(head.classes))
        if values.shape == (0,) and head.classes:
            values = values.reshape(0, *tail)
        if values.shape[1:] != tail or not head.classes:
            layout = ", ".join(["rows", *(str(length or "classes") for length in tail)])
            raise InputError(f"Expected shape ({layout}) for {what}, but got {values.shape}.")
        codes = np.empty((len(values), *head.shape), head.code_type)
        for rows in chunks(len(values), head.size * len(head.classes)):
            _check_numbers(head, form, values[rows], what, rows.start)
            codes[rows] = _own_codes(head, form, values[rows])
        return cls(head, form, read_only(codes), read_only(values))

    @classmethod
    def from_labels(cls, head: Head, data: Any, confidence: Any) -> "Scores":
        """Check labels against the head. Classes that it lacks are the values seen."""
        what = f"the predictions of head {head.name!r}"
        labels = head.shaped(data, what)
        if not head.classes:
            seen = distinct_values(labels)
            head = replace(
                head, classes=class_values(head.name, seen) if seen else (), inferred=True
            )
        codes = read_only(head.encode(labels, what))
        if confidence is None:
            return cls(head, "labels", codes, None)
        what = f"the confidence of head {head.name!r}"
        values = head.shaped(_float_copy(confidence, what), what, len(codes))
        _refuse(head, ~((values >= 0) & (values <= 1)), what, 0, "a value outside 0 to 1, or NaN")
        return cls(head, "labels", codes, read_only(values))

    def take(self, rows: Rows) -> "Scores":
        values = None if self.values is None else read_only(self.values[rows])
        taken = Scores(self.head, self.form, read_only(self.codes[rows]), values)
        if "_log_confidence" in vars(self):
            vars(taken)["_log_confidence"] = read_only(self._log_confidence[rows])
        return taken

    def log_probs(self) -> Array:
        """Normalised (rows, *shape, classes) log-probabilities whose argmax is the own label."""
        if self.form == "labels":
            return self._spread()
        assert self.values is not None
        values = self.values.astype(np.float64)
        with np.errstate(divide="ignore"):
            if self.head.attributes:
                odds = values if self.form == "logits" else np.log(values) - np.log1p(-values)
                # The sign follows the label, lest rounding move a score that is on its threshold.
                odds = np.copysign(odds - _threshold_logits(self.head), self.codes - 0.5)
                return -np.logaddexp(0, np.stack([odds, -odds], axis=-1))
            if self.form == "probs":
                values /= _sum_last(values)[..., None]
                return np.log(values, out=values)
        values -= _at(values, self.codes)[..., None]
        # Summing the rivals alone keeps a confidence of 1 − 1e-20 apart from 1.
        rivals = np.exp(values)
        np.put_along_axis(rivals, self.codes[..., None], 0, -1)
        values -= np.log1p(_sum_last(rivals))[..., None]
        return values

    def log_confidence(self) -> Array:
        """The (rows, *shape) log-probabilities of the own labels. NaN for bare labels."""
        return self._log_confidence

    @cached_property
    def _log_confidence(self) -> Array:
        if self.values is None:
            return read_only(np.full(self.codes.shape, np.nan))
        if self.form == "labels":
            with np.errstate(divide="ignore"):
                return read_only(np.log(self.values, dtype=np.float64))
        result = np.empty(self.codes.shape)
        for rows in chunks(len(result), self.head.size * len(self.head.classes)):
            result[rows] = _at(self.take(rows).log_probs(), self.codes[rows])
        return read_only(result)

    def conformed(self, head: Head) -> "Scores":
        """The same scores under another declaration of the head, such as another class order."""
        own = self.head
        if own.attributes and set(own.attributes) == set(head.attributes):
            order = [own.attributes.index(name) for name in head.attributes]
            values = None if self.values is None else self.values[:, order]
            if self.form == "labels":
                return Scores.from_labels(head, self.codes[:, order] == 1, values)
            return Scores.from_numbers(head, self.form, values)
        if own.shape != head.shape:
            raise InputError(f"Head {head.name!r} should have shape {head.shape}, not {own.shape}.")
        if not head.classes:
            return replace(self, head=replace(head, classes=own.classes, inferred=own.inferred))
        if self.form == "labels":
            if not own.inferred:
                _class_order(own, head)
            return Scores.from_labels(head, own.values[self.codes], self.values)
        if own.attributes != head.attributes:
            raise InputError(f"Head {head.name!r} should have the attributes {head.attributes}.")
        if own.classes == head.classes or (own.inferred and len(own.classes) == len(head.classes)):
            return replace(self, head=head)
        assert self.values is not None
        order = _class_order(own, head)
        codes = np.argsort(order).astype(head.code_type)[self.codes]
        return Scores(head, self.form, read_only(codes), read_only(self.values[..., order]))

    def _spread(self) -> Array:
        """The other classes share what the label leaves, but each stays below it."""
        others = max(len(self.head.classes) - 1, 1)
        if self.values is None:
            rival = np.full(self.codes.shape, 1 / _BARE_LABEL_ODDS)
        else:
            confidence = np.clip(self.values.astype(np.float64), _TINY, 1 - _TINY)
            rival = np.minimum((1 - confidence) / others / confidence, 1 - 1e-3)
        total = np.log1p((len(self.head.classes) - 1) * rival)[..., None]
        is_own = self.codes[..., None] == np.arange(len(self.head.classes))
        return np.asarray(np.where(is_own, 0, np.log(rival)[..., None]) - total)


def _float_copy(data: Any, what: str) -> Array:
    array = to_numpy(data, what)
    if array.dtype.kind not in "fiubO":
        raise InputError(f"Expected numbers for {what}, but got {array.dtype} values.")
    is_short = array.dtype.kind == "f" and array.dtype.itemsize <= 4
    try:
        copy = array.astype(np.float32 if is_short else np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"Expected numbers for {what}: {error}.") from error
    return copy.filled(np.nan) if isinstance(copy, np.ma.MaskedArray) else copy


def _at(values: Array, codes: Array) -> Array:
    """The value of each slot's class. A fraction of the overhead of `take_along_axis`."""
    starts = np.arange(0, values.size, values.shape[-1] or 1).reshape(codes.shape)
    return np.asarray(values.take(starts + codes))


def _sum_last(values: Array) -> Array:
    # Several times faster than `sum(axis=-1)` when that axis is short.
    total: Array = np.einsum("...k->...", values)
    return total


def _check_numbers(head: Head, form: Form, values: Array, what: str, first_row: int) -> None:
    lowest, highest = np.minimum.reduce(values, None), np.maximum.reduce(values, None)
    if math.isnan(lowest):
        _refuse(head, np.isnan(values), what, first_row, "a NaN")
    if form == "logits":
        if highest == np.inf and not head.attributes:
            _refuse(head, values == np.inf, what, first_row, "an infinite logit")
        if lowest == -np.inf and not head.attributes:
            _refuse(head, np.isneginf(values).all(-1), what, first_row, "no possible class")
        return
    if lowest < 0 or highest > (1 if head.attributes else 1 + _SUM_TOLERANCE):
        fault = "a value outside 0 to 1 (logits go through `from_logits`)"
        _refuse(head, (values < 0) | (values > 1), what, first_row, fault)
    if not head.attributes:
        sums = _sum_last(values)
        is_off = np.abs(sums - 1) > _SUM_TOLERANCE
        if np.count_nonzero(is_off):
            fault = (
                f"probabilities that sum to {sums[is_off][0]:.4g}, not 1 (logits go through "
                "`from_logits`, and sigmoid outputs need a `multilabel` head)"
            )
            _refuse(head, is_off, what, first_row, fault)


def _refuse(head: Head, bad: Any, what: str, first_row: int, fault: str) -> None:
    if bad.any():
        row, slot, _ = np.argwhere(bad.reshape(len(bad), head.size, -1))[0]
        raise InputError(f"Found {fault} in {what}, row {first_row + row}, {head.slot_name(slot)}.")


def _threshold_logits(head: Head) -> Array:
    thresholds = np.array(head.thresholds or 0.5)
    return np.asarray(np.log(thresholds) - np.log1p(-thresholds))


def _own_codes(head: Head, form: Form, values: Array) -> Array:
    if not head.attributes:
        return np.asarray(values.argmax(-1))
    cuts = _threshold_logits(head) if form == "logits" else np.array(head.thresholds or 0.5)
    return values >= cuts.astype(values.dtype)


def _class_order(own: Head, wanted: Head) -> list[int]:
    """Where each wanted class stands among the own ones."""
    position = {str(value): code for code, value in enumerate(own.classes)}
    expected = {str(value) for value in wanted.classes}
    if len(position) != len(expected):
        raise InputError(
            f"Head {own.name!r} should have {len(expected)} classes, but has {len(position)}."
        )
    for value in own.classes:
        if str(value) not in expected:
            hint = suggest(value, [name for name in wanted.classes if str(name) not in position])
            raise InputError(f"Head {own.name!r} has the unexpected class {value!r}. {hint}")
    return [position[str(value)] for value in wanted.classes]
