"""Numbering the slots of all heads, and the classes of all slots."""

from collections.abc import Iterable

import numpy as np

from neurometa.knowledge import algebra
from neurometa.knowledge.expressions import Expr
from neurometa.knowledge.heads import Head

SOFT = "soft rules"
"""A head of the layout with a boolean slot for each soft rule: whether it is obeyed."""


class Layout:
    """An *assignment* is (rows, slots) of codes, negative where unknown.

    *Weights* are (rows, columns) of log-probabilities, where class `c` of slot `s` has the column
    `offsets[s] + c`.
    """

    def __init__(self, heads: Iterable[Head]) -> None:
        self.heads = {head.name: head for head in heads}
        self.owners = [head for head in self.heads.values() for _ in range(head.size)]
        self.sizes = np.array([len(head.classes) for head in self.owners], dtype=np.int64)
        self.offsets = np.concatenate([[0], np.cumsum(self.sizes)])
        self.width = int(self.offsets[-1])
        self.slots: dict[str, slice] = {}
        self.columns: dict[str, slice] = {}
        start = 0
        for name, head in self.heads.items():
            self.slots[name] = slice(start, start + head.size)
            self.columns[name] = slice(
                int(self.offsets[start]), int(self.offsets[start + head.size])
            )
            start += head.size
        kinds = np.array([head.kind for head in self.owners])
        self.is_scored, self.is_given = kinds == "scored", kinds == "given"
        self.is_label = self.is_scored.copy()
        """The slots of the model's own heads, as opposed to those of the soft rules."""
        self.is_label[self.slots.get(SOFT, slice(0))] = False
        self.has_given = bool(self.is_given.any())
        self.is_all_scored = bool(self.is_scored.all())
        self.is_hidden = kinds == "hidden"
        self.is_unique = np.array([head.unique for head in self.owners], dtype=bool)
        self._codes: dict[int, Expr] = {}

    def name(self, slot: int) -> str:
        head = self.owners[slot]
        return head.slot_name(slot - self.slots[head.name].start)

    def columns_of(self, slots: Iterable[int]) -> list[int]:
        return [column for slot in slots for column in range(*self.offsets[slot : slot + 2])]

    def code(self, slot: int) -> Expr:
        """The expression for a slot's code: the same object each time."""
        if slot not in self._codes:
            self._codes[slot] = algebra.lookup(slot, range(self.sizes[slot]))
        return self._codes[slot]

    def pinned(self, assignment: np.ndarray) -> np.ndarray:
        """Weights that allow only the assigned class of a known slot, and any of an unknown one."""
        wanted = np.repeat(assignment, self.sizes, axis=1)
        codes = np.arange(self.width) - np.repeat(self.offsets[:-1], self.sizes)
        return np.where((wanted < 0) | (wanted == codes), 0.0, -np.inf)
