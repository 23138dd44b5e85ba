"""Scores that are a label for each slot, with or without its confidence."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from neurometa.core.scores.base import Scores
from neurometa.core.scores.validation import class_order, float_copy, refuse
from neurometa.knowledge.heads import Head, class_values, distinct_values
from neurometa.support.arrays import Array, flat, read_only

# The odds of a bare label against each other class. Any value above 1 gives fewest-edit repairs.
_BARE_LABEL_ODDS = 100.0
_TINY = 1e-12


class Labels(Scores):
    """`values` are the labels' confidences, or None."""

    form = "labels"

    @classmethod
    def slot_shape(cls, data: Array) -> tuple[int, ...]:
        return data.shape[1:]

    @classmethod
    def of(cls, head: Head, data: Any, confidence: Any = None) -> Self:
        what = f"the predictions of head {head.name!r}"
        labels = head.shaped(data, what)
        if not head.classes:
            seen = distinct_values(labels)
            head = replace(
                head, classes=class_values(head.name, seen) if seen else (), inferred=True
            )
        codes = read_only(head.encode(labels, what))
        if confidence is None:
            return cls(head, codes, None)
        what = f"the confidence of head {head.name!r}"
        values = head.shaped(float_copy(confidence, what), what, len(codes))
        if head.attributes:
            values = head.by_column_names(confidence, values)
        refuse(head, ~((values >= 0) & (values <= 1)), what, 0, "a value outside 0 to 1, or NaN")
        return cls(head, codes, read_only(values))

    def log_probs(self) -> Array:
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

    def confidence(self) -> Array:
        if self.values is None:
            return np.full(len(self.codes), np.nan)
        # Not through logarithms, so that a stated 0.9 comes back as 0.9.
        return np.asarray(flat(self.values).prod(axis=1, dtype=np.float64))

    def tempered(self, temperature: float) -> Scores:
        """Bare labels thereby gain a confidence."""
        logs = self.log_probs() / temperature
        confidence = 1 / np.exp(logs - logs.max(axis=-1, keepdims=True)).sum(axis=-1)
        return Labels(self.head, self.codes, read_only(confidence))

    def answering(self, codes: Array, confidence: Array, posterior: Array | None) -> Scores:
        if self.values is None:
            return Labels(self.head, read_only(codes), None)
        posed = confidence[:, None] ** (1 / self.head.size)
        is_known = flat(codes != self.codes) & ~np.isnan(posed)
        values = np.where(is_known, posed, flat(self.values)).reshape(codes.shape)
        return Labels(self.head, read_only(codes), read_only(values))

    def arrays(self) -> dict[str, Array | None]:
        return {"pred": self.head.values[self.codes], "confidence": self.values}

    def _with_attributes(self, head: Head, order: list[int]) -> Scores:
        values = None if self.values is None else self.values[:, order]
        return Labels.of(head, self.codes[:, order] == 1, values)

    def _with_classes(self, head: Head) -> Scores:
        if not self.head.inferred:
            class_order(self.head, head)
        return Labels.of(head, self.head.values[self.codes], self.values)

    @cached_property
    def _log_confidence(self) -> Array:
        if self.values is None:
            return read_only(np.full(self.codes.shape, np.nan))
        with np.errstate(divide="ignore"):
            return read_only(np.log(self.values, dtype=np.float64))
