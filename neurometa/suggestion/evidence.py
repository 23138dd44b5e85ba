"""A proposed rule, and what labelled rows say for it."""

import keyword
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from neurometa.core.predictions import Predictions
from neurometa.core.truth import Truth
from neurometa.knowledge.heads import MISSING, ClassValue, Head
from neurometa.proof.splits import folds, units
from neurometa.support.arrays import Array, flat

FALSE_ALARM = 0.01
"""About the chance that one kind of rule is proposed for labels that are independent."""
MOST_BREAKS = 0.25
"""A rule must be broken at most this share as often as independent labels would break it."""

# A rule is hard if no row broke it, among this many that could have, from this many groups.
_HARD_ROWS, _HARD_GROUPS = 100, 30
_STRETCHES = 5
_TILTS = np.array([1.0, 2, 3, 4.5, 6, 9])[:, None]

Judge: TypeAlias = Callable[[Array, Array], tuple[Array, Array]]
"""Learns a rule on one mask of cases, and gives `broken` and `chance` on another."""


def is_nameable(head: str) -> bool:
    return head.isidentifier() and not keyword.iskeyword(head)


class Draft(NamedTuple):
    """A rule's text, with what it refers to."""

    text: str
    constants: Mapping[str, Any] = {}
    tables: Mapping[str, Any] = {}
    edges: tuple[tuple[ClassValue, ClassValue], ...] = ()


ALWAYS = Draft("True")
"""What is left of a rule when its rows are too few to say anything."""


@dataclass(frozen=True, eq=False)
class Evidence:
    """How a rule fared on some rows. If it was learned, each row met a version from other rows."""

    examples: "Examples"
    rows: Array
    broken: Array
    chance: Array
    """For each row, how likely labels that were drawn independently would be to break it."""

    @property
    def support(self) -> int:
        """The rows that could have broken the rule, and obey it."""
        return int(np.count_nonzero(~self.broken & (self.chance > 0)))

    @cached_property
    def gain(self) -> float:
        """The log-likelihood ratio of labels that shun breaking it, against independent ones."""
        is_fresh = self.examples.is_fresh[self.rows]
        chances, counts = np.unique(self.chance[is_fresh].round(4), return_counts=True)
        kept = np.log1p(chances * np.expm1(-_TILTS)) @ counts
        ratios = -_TILTS[:, 0] * self.broken[is_fresh].sum() - kept
        return float(np.logaddexp.reduce(ratios) - math.log(len(_TILTS)))

    def convinces(self, tried: int) -> bool:
        """Whether the rule is strong, and beyond luck for the best of so many."""
        is_strong = self.broken.sum() <= MOST_BREAKS * self.chance.sum()
        return bool(is_strong and self.gain >= math.log(tried / FALSE_ALARM))

    @property
    def is_certain(self) -> bool:
        rows = self.rows[(self.chance > 0) & self.examples.is_fresh[self.rows]]
        groups = len(np.unique(self.examples.units[rows]))
        return not self.broken.any() and len(rows) >= _HARD_ROWS and groups >= _HARD_GROUPS

    def break_chance(self, among: int | None = None) -> float:
        """Laplace's rule of succession, in which a run of like rows counts as one."""
        is_fresh = self.examples.is_fresh[self.rows]
        run = len(is_fresh) / max(is_fresh.sum(), 1)
        return float((self.broken.sum() + run) / ((among or len(self.rows)) + 2 * run))


class Proposal(NamedTuple):
    name: str
    draft: Draft
    support: int
    break_chance: float
    is_hard: bool
    from_rows: Callable[[Array], Draft] | None = None
    """For a rule that memorises its rows, the version that a mask of them would have given."""
    weight: float | None = None
    """Of a soft rule, if its kind has fitted that already."""

    @classmethod
    def of(
        cls,
        name: str,
        draft: Draft,
        evidence: Evidence,
        from_rows: Callable[[Array], Draft] | None = None,
    ) -> "Proposal":
        figures = evidence.support, evidence.break_chance(), evidence.is_certain
        return cls(name, draft, *figures, from_rows)


@dataclass(frozen=True, eq=False)
class Examples:
    """Labelled rows, as the kinds of rule read them."""

    predictions: Predictions
    truth: Truth
    seed: int
    skips_repeats: bool = True
    _names: set[str] = field(default_factory=set, init=False)

    @cached_property
    def heads(self) -> dict[str, Head]:
        """The scored heads that have true labels, and the given ones, if a rule can name them."""
        return {
            name: head
            for name, head in self.predictions.all_heads.items()
            if head.kind == "given" or (head.kind == "scored" and name in self.truth.codes)
            if is_nameable(name)
        }

    @cached_property
    def choices(self) -> list[Head]:
        """The heads whose label is one class."""
        return [head for head in self.heads.values() if not head.shape and not head.is_text]

    def codes(self, head: Head) -> Array:
        """The true or given codes, negative where unknown."""
        is_given = head.kind == "given"
        codes = self.predictions.codes(head.name) if is_given else self.truth.codes[head.name]
        return np.maximum(codes, MISSING).astype(np.int64)

    def is_open(self, head: Head) -> bool:
        """Whether other rows may bring other classes."""
        if head.kind == "given":
            return head.inferred
        return self.predictions.scores(head.name).has_open_classes

    def new_name(self, wanted: str) -> str:
        """A name for a constant or a table, which no head has."""
        while wanted in self._names or wanted in self.predictions.all_heads:
            wanted += "_"
        self._names.add(wanted)
        return wanted

    def tested(self, rows: Array, judge: Judge) -> Evidence:
        """The evidence on some rows for a rule that is learned from them, out of fold."""
        broken, chance = np.zeros(len(rows), dtype=bool), np.zeros(len(rows))
        fold = self.folds[rows]
        for number in np.unique(fold):
            if not (is_new := fold == number).all():
                broken[is_new], chance[is_new] = judge(~is_new, is_new)
        return Evidence(self, rows, broken, chance)

    @cached_property
    def units(self) -> Array:
        """Each row's group. A lone group, such as one video, is cut into stretches."""
        found = units(len(self.predictions), self.predictions.groups)
        if not found.any():
            found[self._order] = np.arange(len(found)) * _STRETCHES // len(found)
        return found

    @property
    def _order(self) -> Array:
        scenes = self.predictions.by_scene
        return np.arange(len(self.predictions)) if scenes is None else scenes.sequence

    @cached_property
    def folds(self) -> Array:
        fold = np.zeros(len(self.predictions), dtype=int)
        for number, (_, rows) in enumerate(folds(len(fold), self.units, self.seed)):
            fold[rows] = number
        return fold

    @cached_property
    def is_fresh(self) -> Array:
        """False for a row that repeats the labels before it in its group, as video frames do."""
        if not self.skips_repeats:
            return np.ones(len(self.units), dtype=bool)
        order = self._order[np.argsort(self.units[self._order], kind="stable")]
        is_fresh = np.zeros(len(order), dtype=bool)
        is_fresh[order[0]] = True
        for column in (self.units, *map(self.codes, self.heads.values())):
            cells = flat(column)[order]
            is_fresh[order[1:]] |= (cells[1:] != cells[:-1]).any(axis=1)
        return is_fresh
