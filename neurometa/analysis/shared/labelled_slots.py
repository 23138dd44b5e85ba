"""One head's labelled slots in a flat list, which is what figures per class count."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from neurometa.core.outcome import Outcome
from neurometa.core.predictions import Predictions, labelled
from neurometa.core.truth import Truth
from neurometa.errors import InputError
from neurometa.knowledge import Head
from neurometa.proof.correctness import scored_heads
from neurometa.proof.splits import one_of_each, units
from neurometa.support.arrays import Array, flat

NO_CLASS = -1


@dataclass(frozen=True, eq=False)
class Slots:
    """For each slot with a known truth: its row, and its class before, after and in truth.

    As in a `Tally`, the classes of a multi-label head are its attributes, and pads, ancestors and
    rows that are not accepted have no class.
    """

    head: Head
    row: Array
    unit: Array
    before: Array
    after: Array
    true: Array

    @classmethod
    def of(cls, source: Outcome | Predictions, labels: Any, head: str | None) -> "Slots":
        outcome, truth, declared = one_head(source, labels, head)
        name, predictions = declared.name, outcome.predictions
        answers = outcome.accepted[:, None]
        if name in outcome.nodes:
            answers = answers & flat(np.ma.getmaskarray(outcome.general[name]))
        true = flat(truth.codes[name])
        before = flat(Outcome.from_codes(predictions, {}).codes_of(name))
        after = np.where(answers, flat(outcome.codes_of(name)), NO_CLASS)
        counted = true >= 0
        if declared.attributes:
            counted &= (before == 1) | (after == 1) | (true == 1)
        row, slot = np.nonzero(counted)

        def classes(codes: Array) -> Array:
            if declared.attributes:
                return np.where(codes[counted] == 1, slot, NO_CLASS)
            return np.where(codes[counted] == declared.pad_code, NO_CLASS, codes[counted])

        unit = units(len(predictions), predictions.groups)[row]
        return cls(declared, row, unit, classes(before), classes(after), classes(true))

    @property
    def classes(self) -> tuple[Any, ...]:
        return self.head.attributes or self.head.classes

    def count(self, codes: Array, where: Any = True) -> Array:
        """For each class, the slots marked by `where` that have it in `codes`."""
        return np.bincount(codes[where & (codes >= 0)], minlength=len(self.classes))

    def independent(self, codes: Array) -> Array:
        """Marks one slot, drawn at random, for each class in each row or group."""
        chosen = np.zeros(len(codes), dtype=bool)
        chosen[one_of_each(self.unit * (len(self.classes) + 1) + codes)] = True
        return chosen


def one_head(
    source: Outcome | Predictions, labels: Any, head: str | None
) -> tuple[Outcome, Truth, Head]:
    """An outcome and its truth on the same classes, with the head named, or else the only one."""
    outcome = source if isinstance(source, Outcome) else Outcome.from_codes(source, {})
    if not isinstance(labels, Truth):
        predictions, labels = labelled(outcome.predictions, labels, outcome.hierarchy)
        outcome = outcome.with_heads_of(predictions)
    names = scored_heads(outcome, labels, head)
    if len(names) > 1:
        raise InputError(f"Pass `head=`, naming one of {names}.")
    return outcome, labels, labels.heads[names[0]]
