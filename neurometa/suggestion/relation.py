"""Learning which values of one column go with which values of another."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from neurometa.knowledge.heads import Head
from neurometa.suggestion.evidence import ALWAYS, Draft, Evidence, Examples
from neurometa.support.arrays import Array

# A pair is a stray, such as a slip of the labeller, below one of these shares of the commonest.
STRAY_SHARES = (0.0, 0.03, 0.1, 0.3, 0.6)
# A rule with no exceptions is easier to trust, so it may explain this much less.
_PLAIN_BONUS = 1.3


class Side(NamedTuple):
    """One side of a relation: its name in a rule, its title in a table, and its codes."""

    text: str
    title: str
    head: Head
    codes: Array


@dataclass(frozen=True, eq=False)
class Relation:
    """The values of `second` that each value of `first` allows, learned from some of `rows`."""

    examples: Examples
    rows: Array
    first: Side
    second: Side
    name: str
    must_differ: bool = False
    """Whether the rows are only those where the two differ. Equal values are then allowed."""

    def best(self) -> tuple[float, Evidence]:
        """The share that marks strays best, and the evidence under it."""
        tested = {
            share: self.examples.tested(self.rows, partial(self._judged, share))
            for share in STRAY_SHARES
        }
        share = max(tested, key=lambda s: tested[s].gain * (1 if s else _PLAIN_BONUS))
        return share, tested[share]

    def pairs(self, share: float, among: Array | slice = slice(None)) -> Array:
        """(pairs, 2) allowed codes. A first value that was seldom seen has none, and is free."""
        width = len(self.second.head.classes)
        keys, counts = np.unique(self._keys[among], return_counts=True)
        if not len(keys):
            return np.zeros((0, 2), dtype=int)
        _, starts, owner = np.unique(keys // width, return_index=True, return_inverse=True)
        is_kept = counts >= share * np.maximum.reduceat(counts, starts)[owner]
        rows, partners, singles = (
            np.add.reduceat(each.astype(int), starts)
            for each in (counts, is_kept, is_kept & (counts == 1))
        )
        # Partners seen once tell how likely another is (Good–Turing), unless each value has one.
        is_settled = singles <= rows / 3
        if (rows > 1).any() and partners[rows > 1].mean() < 1.05:
            is_settled |= partners == 1
        pairs = np.column_stack(np.divmod(keys[is_kept & is_settled[owner]], width))
        # A table cannot hold a class with an empty name.
        first, second = (side.head.values.astype(str) == "" for side in (self.first, self.second))
        unwritable = pairs[first[pairs[:, 0]] | second[pairs[:, 1]], 0]
        return pairs[~np.isin(pairs[:, 0], unwritable)]

    def draft(self, pairs: Array) -> Draft:
        first, second = self.first, self.second
        bound = np.unique(pairs[:, 0])
        if not len(bound):
            return ALWAYS
        rows = [[first.head.classes[a], second.head.classes[b]] for a, b in pairs.tolist()]
        table = {self.name: {"columns": [first.title, second.title], "rows": rows}}
        text = f"table([{first.text}, {second.text}], {self.name})"
        if self.must_differ:
            text = f"{second.text} == {first.text} or {text}"
        if len(bound) == len(first.head.classes) and not self.examples.is_open(first.head):
            return Draft(text, tables=table)
        listed = f"{self.name}_known"
        known = {listed: [first.head.classes[code] for code in bound.tolist()]}
        return Draft(f"implies({first.text} in {listed}, {text})", known, table)

    def draft_from(self, share: float, mask: Array) -> Draft:
        return self.draft(self.pairs(share, mask[self.rows]))

    @cached_property
    def _keys(self) -> Array:
        return np.asarray(self.first.codes * len(self.second.head.classes) + self.second.codes)

    def _judged(self, share: float, old: Array, new: Array) -> tuple[Array, Array]:
        pairs, first = self.pairs(share, old), self.first.codes[new]
        sizes = len(self.first.head.classes), len(self.second.head.classes)
        usual = np.bincount(self.second.codes, minlength=sizes[1]) / len(self.rows)
        allowed = np.bincount(pairs[:, 0], usual[pairs[:, 1]], sizes[0])[first]
        is_bound = np.isin(first, pairs[:, 0])
        chance = 1 - allowed / (np.maximum(1 - usual[first], 1e-9) if self.must_differ else 1)
        is_allowed = np.isin(self._keys[new], pairs @ [sizes[1], 1])
        return is_bound & ~is_allowed, np.where(is_bound & (chance > 1e-9), chance, 0)
