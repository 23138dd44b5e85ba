"""What the kinds of scores for a text head share.

A text head has one slot, whose classes are the strings met so far: those read, the true ones and
the repairs. So whatever only compares labels works on it as on any head.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import fields, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from neurometa.core.scores.base import Scores
from neurometa.errors import InputError
from neurometa.knowledge.heads import Head
from neurometa.knowledge.syntax.declarations import Declarations
from neurometa.knowledge.text.conditions import ALWAYS, Condition
from neurometa.knowledge.text.frames import Best
from neurometa.support.arrays import Array, Rows, read_only

_FEW_STRINGS = 2000


class Mass(NamedTuple):
    """Log-probabilities: of the strings known to meet a condition, and of those not looked at."""

    known: Array
    unknown: Array


class Reader(ABC):
    """Some rows' scores, ready for questions about conditions. `rows` may repeat."""

    @abstractmethod
    def log_mass(self, condition: Condition, rows: Array, enough: Array) -> Mass:
        """How probable it is that the condition holds. Below `enough`, less precisely."""

    @abstractmethod
    def best(self, condition: Condition, row: int, k: int, floor: float, mass: Mass) -> Best:
        """The k most probable strings above `floor` that meet it, given that row's `log_mass`."""

    @abstractmethod
    def log_probs(self, strings: Sequence[str]) -> Array:
        """The log-probability of one string for each row."""

    def require_spellable(self, knowledge: Declarations, rules: list[str], of: Condition) -> None:
        """Refuse rules that the model could never obey, where that can be told."""
        return

    def require_compiled(self, rules: Sequence[str], condition: Condition) -> None:
        """Refuse rules whose mass can only be bounded."""
        return


class Text(Scores):
    """Scores over whole strings."""

    is_listed: ClassVar[bool] = False
    """Whether the model names only some strings, so that no other can be an answer."""

    @classmethod
    def slot_shape(cls, data: Array) -> tuple[int, ...]:
        return ()

    @property
    def has_open_classes(self) -> bool:
        return True

    @cached_property
    def strings(self) -> list[str]:
        """The model's own readings."""
        return self.strings_of(self.codes)

    @property
    @abstractmethod
    def unlisted(self) -> Array:
        """For each row, the log of the mass that the model gave to no string that it names."""

    @property
    @abstractmethod
    def is_empty(self) -> Array:
        """The rows on which the model said nothing."""

    @abstractmethod
    def spans(self) -> list[slice]:
        """Chunks of rows, each small enough for one reader."""

    @abstractmethod
    def reader(self, time_limit: float = np.inf) -> Reader: ...

    @abstractmethod
    def tempered(self, temperature: float) -> Self: ...

    def strings_of(self, codes: Array) -> list[str]:
        classes: Any = self.head.classes
        return [classes[code] for code in codes.tolist()]

    def log_rival(self) -> Array:
        """For each row, the log-probability of the best string other than the one read."""
        result, certain = [], Mass(np.zeros(()), np.array(-np.inf))
        for some in map(self.take, self.spans()):
            # With no time to spare, the search is cut short by work, and so it repeats.
            reader = some.reader(time_limit=0)
            for row, own in enumerate(some.strings):
                strings, logs, _ = reader.best(ALWAYS, row, 2, -np.inf, certain)
                others = (log for each, log in zip(strings, logs, strict=True) if each != own)
                result.append(next(others, -np.inf))
        return np.array(result)

    def compact(self) -> Scores:
        """The same scores, without the strings of other rows if those are many."""
        if len(self.head.classes) < _FEW_STRINGS:
            return self
        return self._with_classes(self.head.without_strings)

    def take(self, rows: Rows) -> Self:
        known = {field.name: getattr(self, field.name) for field in fields(self)}
        by_row: dict[str, Any] = {
            name: read_only(a[rows]) for name, a in known.items() if isinstance(a, np.ndarray)
        }
        taken = replace(self, **by_row)
        if "_log_confidence" in vars(self):
            vars(taken)["_log_confidence"] = read_only(self._log_confidence[rows])
        return taken

    def conformed(self, head: Head) -> Scores:
        if not head.is_text and (head.shape or head.classes):
            raise InputError(
                f"Head {head.name!r} is text of any length, but is declared or was fitted with "
                f"fixed slots or classes. Declare it as `{head.name} = {{}}`, or not at all."
            )
        return self._with_classes(head if head.classes else replace(self.head, name=head.name))

    def log_probs(self) -> Array:
        raise self._no_distribution()

    def _with_attributes(self, head: Head, order: list[int]) -> Scores:
        raise self._no_distribution()

    def _with_classes(self, head: Head) -> Scores:
        if head.classes and head.classes[: len(self.head.classes)] == self.head.classes:
            changed = replace(self, head=head)
        else:
            head, codes = interned(head, self.strings)
            changed = replace(self, head=head, codes=codes)
        if "_log_confidence" in vars(self):
            vars(changed)["_log_confidence"] = self._log_confidence
        return changed

    def _slot_log_probs(self, codes: Array) -> Array:
        result = np.empty(len(codes))
        for rows in self.spans():
            result[rows] = self.take(rows).reader().log_probs(self.strings_of(codes[rows]))
        return result

    def _no_distribution(self) -> InputError:
        return InputError(
            f"Head {self.head.name!r} is text, so it has no probability for each class."
        )


def interned(head: Head, strings: Sequence[str]) -> tuple[Head, Array]:
    """A text head that has these strings after its own, and their codes."""
    codes = {string: code for code, string in enumerate(head.classes)} if head.is_text else {}
    found = np.array([codes.setdefault(each, len(codes)) for each in strings], dtype=np.int32)
    return Head(head.name, (), tuple(codes), inferred=True, is_text=True), read_only(found)
