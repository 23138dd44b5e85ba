"""The Scores contract: all that the rest of the library may ask of a model's output on a head."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from neurometa.errors import InputError
from neurometa.knowledge.heads import Head
from neurometa.support.arrays import Array, Rows, chunks, flat, read_only


@dataclass(frozen=True, eq=False)
class Scores(ABC):
    """What a model said about one head, on many rows. Each kind is a subclass.

    Callers ask what a kind can do, through the `has_` attributes, and never which kind it is.
    """

    head: Head
    codes: Array
    """The model's own labels, as (rows, *shape) positions in the head's classes."""
    values: Array | None
    """The numbers as they were given."""

    form: ClassVar[str]
    """The kind's name in `kinds.KINDS`, in files and in messages."""
    has_distribution: ClassVar[bool] = False
    """Whether each class of each slot has a probability."""
    has_logits: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def slot_shape(cls, data: Array) -> tuple[int, ...]:
        """The shape of the head that an undeclared array stands for."""

    @classmethod
    @abstractmethod
    def of(cls, head: Head, data: Any, confidence: Any = None) -> Self:
        """Check a model's output against the head, and fill in the classes if it has none."""

    @property
    def has_confidence(self) -> bool:
        """Whether the model's own labels have a probability."""
        return self.values is not None

    @property
    def has_open_classes(self) -> bool:
        """Whether the classes are only the labels seen so far, so that other rows may add some."""
        return self.head.inferred and not self.has_distribution

    def take(self, rows: Rows) -> Self:
        values = None if self.values is None else read_only(self.values[rows])
        taken = type(self)(self.head, read_only(self.codes[rows]), values)
        if "_log_confidence" in vars(self):
            vars(taken)["_log_confidence"] = read_only(self._log_confidence[rows])
        return taken

    def conformed(self, head: Head) -> "Scores":
        """The same scores under another declaration of the head, such as another class order."""
        own = self.head
        if own.attributes and set(own.attributes) == set(head.attributes):
            return self._with_attributes(head, [own.attributes.index(a) for a in head.attributes])
        if own.shape != head.shape:
            raise InputError(f"Head {head.name!r} should have shape {head.shape}, not {own.shape}.")
        if not head.classes:
            return replace(self, head=replace(head, classes=own.classes, inferred=own.inferred))
        return self._with_classes(head)

    @abstractmethod
    def log_probs(self) -> Array:
        """Normalised (rows, *shape, classes) log-probabilities whose argmax is the own label.

        Rules tie heads together, so the engines lay these side by side to find the best labelling
        and the valid mass.
        """

    def write_probs(self, table: Array, first_column: int) -> None:
        """Put `exp(log_probs())` into the engines' (rows, columns) table, 0 only if impossible."""
        from neurometa.knowledge.softmax import exponentials

        probs = exponentials(flat(self.log_probs()))
        table[:, first_column : first_column + probs.shape[1]] = probs

    def log_prob(self, codes: Array) -> Array:
        """For each row, the log-probability of a labelling of all the head's slots."""
        return np.asarray(flat(self._slot_log_probs(codes)).sum(axis=1))

    def log_confidence(self) -> Array:
        """The (rows, *shape) log-probabilities of the own labels. NaN if they have none."""
        return self._log_confidence

    def confidence(self) -> Array:
        """For each row, the probability that all the head's own labels are right."""
        return np.asarray(np.exp(flat(self.log_confidence()).sum(axis=1)))

    def probs(self) -> Array:
        """(rows, *shape, classes) probabilities; for a multi-label head, (rows, attributes)."""
        raise self._no_distribution()

    def logits(self, dtype: Any = np.float64) -> Array:
        """The logits as they were given, or else worked out in `dtype`. Laid out as `probs`."""
        raise self._no_distribution()

    @abstractmethod
    def tempered(self, temperature: float) -> "Scores":
        """The same own labels, with the log-probabilities divided by a temperature."""

    @abstractmethod
    def answering(self, codes: Array, confidence: Array, posterior: Array | None) -> "Scores":
        """Scores whose own labels are a reasoner's answer, for the next reasoner to work on."""

    @abstractmethod
    def arrays(self) -> dict[str, Array | None]:
        """What an `.npz` file holds of these scores, by field."""

    @abstractmethod
    def _with_attributes(self, head: Head, order: list[int]) -> "Scores": ...

    @abstractmethod
    def _with_classes(self, head: Head) -> "Scores": ...

    @cached_property
    def _log_confidence(self) -> Array:
        return read_only(self._slot_log_probs(self.codes))

    def _slot_log_probs(self, codes: Array) -> Array:
        result = np.empty(codes.shape)
        for rows in chunks(len(result), self.head.size * len(self.head.classes)):
            result[rows] = at_codes(self.take(rows).log_probs(), codes[rows])
        return result

    def _no_distribution(self) -> InputError:
        return InputError(f"Head {self.head.name!r} has only {self.form}, and no distribution.")


def at_codes(values: Array, codes: Array) -> Array:
    """The value of each slot's class. A fraction of the overhead of `take_along_axis`."""
    starts = np.arange(0, values.size, values.shape[-1] or 1).reshape(codes.shape)
    return np.asarray(values.take(starts + codes))
