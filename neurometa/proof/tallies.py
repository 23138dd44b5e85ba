"""Counts per row and class, from which precision, recall and F1 follow."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from neurometa.core.outcome import Outcome
from neurometa.core.truth import Truth
from neurometa.errors import InputError, suggest
from neurometa.knowledge import Head
from neurometa.proof.correctness import scored_heads
from neurometa.support.arrays import Array, flat


@dataclass(frozen=True, eq=False)
class Tally:
    """Sparse (rows, classes) counts of slots: answered rightly, answered, and truly so.

    The classes of a multi-label head are its attributes. Rows not accepted, ancestors and pads
    answer no class, and slots whose truth is unknown count nowhere.
    """

    head: Head
    hits: Any
    answered: Any
    actual: Any

    @classmethod
    def of(cls, outcome: Outcome, truth: Truth, head: str | None) -> "Tally":
        name, *others = scored_heads(outcome, truth, head)
        if others:
            raise InputError(f"Name a head for this metric, as in `precision:{name}`.")
        true, codes = flat(truth.codes[name]), flat(outcome.codes_of(name))
        answers = (true >= 0) & (codes >= 0) & outcome.accepted[:, None]
        if name in outcome.nodes:
            answers &= flat(np.ma.getmaskarray(outcome.general[name]))
        declared = truth.heads[name]
        answers &= codes < len(declared.classes)  # a class that no row has is no class to count
        return cls(
            declared,
            _counts(declared, codes, answers & (codes == true)),
            _counts(declared, codes, answers),
            _counts(declared, true, true >= 0),
        )

    @property
    def classes(self) -> tuple[Any, ...]:
        return self.head.attributes or self.head.classes

    def only(self, label: str | None) -> "Tally":
        """The tally of one class, named as text. None keeps them all."""
        if label is None:
            return self
        names = [str(value) for value in self.classes]
        if label not in names:
            raise InputError(
                f"Head {self.head.name!r} has no class {label!r}. {suggest(label, names)}"
            )
        column = [names.index(label)]
        return Tally(
            self.head, self.hits[:, column], self.answered[:, column], self.actual[:, column]
        )

    def totals(self) -> tuple[Array, Array, Array]:
        return self.hits.sum(axis=0), self.answered.sum(axis=0), self.actual.sum(axis=0)


def class_scores(kind: str, hits: Array, answered: Array, actual: Array) -> Array:
    """Precision, recall or F1 for each class, and NaN where it is undefined."""
    total = {"precision": answered, "recall": actual, "f1": (answered + actual) / 2}[kind]
    return np.asarray(hits / np.where(total > 0, total, np.nan))


def mean_of_defined(scores: Array) -> Array:
    """The mean over the last axis, leaving NaNs out. NaN if nothing is left."""
    count = (~np.isnan(scores)).sum(axis=-1)
    return np.asarray(np.nansum(scores, axis=-1) / np.where(count > 0, count, np.nan))


def _counts(head: Head, codes: Array, counted: Array) -> Any:
    from scipy.sparse import csr_array

    if head.attributes:
        return csr_array((counted & (codes == 1)).astype(float))
    if head.pad_code is not None:
        counted = counted & (codes != head.pad_code)
    rows = np.nonzero(counted)[0]
    shape = len(codes), len(head.classes)
    return csr_array((np.ones(len(rows)), (rows, codes[counted])), shape=shape)
