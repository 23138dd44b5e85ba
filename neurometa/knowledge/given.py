"""Forms of a given head without classes that stay the same whatever values the rows bring.

With a class for each value seen, every new region or invoice total would compile the rules anew.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from neurometa.knowledge import algebra
from neurometa.knowledge.heads import MISSING, Head
from neurometa.knowledge.layout import Layout
from neurometa.support.arrays import Array, is_missing
from neurometa.support.spelling import NOT_A_VALUE, plain_value, table_key, whole

ANY_OTHER = "(any other value)"
_MAX_DIGITS = 17


@dataclass(frozen=True)
class Listed(Head):
    """The classes are the values that the rules name, and last, one for all others."""

    in_tables: frozenset[Any] = frozenset()
    """The classes that come from a table, which matches values whatever their letter case."""

    def code(self, value: Any) -> int:
        if is_missing(value):
            return MISSING
        value = value.decode(errors="replace") if isinstance(value, bytes) else plain_value(value)
        for spelling in (whole(value), value, str(value)):
            if spelling in self._places:
                return self._places[spelling]
        if value in NOT_A_VALUE:
            return MISSING
        alike = self._alike.get(table_key(value), [])
        return alike[0] if len(alike) == 1 else len(self.classes) - 1

    @cached_property
    def _places(self) -> dict[Any, int]:
        return {value: code for code, value in enumerate(self.classes)}

    @cached_property
    def _alike(self) -> dict[str, list[int]]:
        alike: dict[str, list[int]] = {}
        for value in self.in_tables:
            alike.setdefault(table_key(value), []).append(self._places[value])
        return alike


@dataclass(frozen=True)
class Digits(Head):
    """Whole numbers, each spelt along a last axis by the decimal digits of `number + offset`."""

    offset: int = 0

    @classmethod
    def holding(cls, head: Head) -> "Digits | None":
        """With enough digits for the head's values, if they are all whole numbers."""
        if head.classes and head.values.dtype.kind != "i":
            return None
        least, most = int(head.values.min(initial=0)), int(head.values.max(initial=0))
        for digits in range(1, _MAX_DIGITS + 1):
            offset = 10**digits // 2 if least < 0 else 0
            if least + offset >= 0 and most + offset < 10**digits:
                shape = (*head.shape, digits)
                return cls(
                    head.name, shape, tuple(range(10)), "given", inferred=True, offset=offset
                )
        return None

    def lookup(self, array: Array) -> Array:
        values, places = np.ma.getdata(array), 10 ** np.arange(self.shape[-1])[::-1]
        if values.dtype.kind in "iu":
            is_absent = np.ma.getmaskarray(array)
        else:
            numbers = [None if is_missing(v) else whole(plain_value(v)) for v in values.flat]
            values = np.array(numbers, dtype=object).reshape(values.shape)
            is_absent = np.ma.getmaskarray(array) | (values == None)  # noqa: E711
        shifted = np.where(is_absent, 0, values).astype(np.int64) + self.offset
        return np.where(is_absent[..., None], MISSING, shifted[..., None] // places % 10)

    def numbers(self, layout: Layout) -> Any:
        """The expression for the number, or lists of them in the shape of the user's head."""
        slots, digits = layout.slots[self.name], self.shape[-1]
        terms = [
            algebra.lookup(slot, 10 ** (digits - 1 - at % digits) * np.arange(10))
            for at, slot in enumerate(range(slots.start, slots.stop))
        ]
        numbers = [
            algebra.add([algebra.constant(-self.offset), *terms[start : start + digits]])
            for start in range(0, len(terms), digits)
        ]
        return np.array(numbers, dtype=object).reshape(self.shape[:-1]).tolist()
