"""A clause: one condition across rows, and the rows whose labels break it.

Clauses read *pairs*: for each row in its scene's order, its own codes and then the previous row's.
Codes are negative where they are unknown, and before a scene's first row.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neurometa.knowledge.expressions import AtMostZero, Expr, IsZero, Product, Sum
from neurometa.knowledge.layout import Layout
from neurometa.knowledge.scenes.aggregates import MOST_ROWS, OF_SCENE, Aggregate, Count, Distinct
from neurometa.support.arrays import Array


@dataclass(frozen=True, eq=False)
class Pairs:
    """The rows of whole scenes, each beside the one before it."""

    codes: Array
    starts: Array

    @classmethod
    def of(cls, assignment: Array, starts: Array) -> "Pairs":
        earlier = np.roll(assignment, 1, axis=0)
        earlier[starts[:-1]] = -1
        return cls(np.hstack([assignment, earlier]), starts)

    @cached_property
    def scene(self) -> Array:
        """The number of each row's scene."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    @cached_property
    def is_first(self) -> Array:
        is_first = np.zeros(len(self.codes), dtype=bool)
        is_first[self.starts[:-1]] = True
        return is_first

    def anywhere(self, mask: Array) -> Array:
        """For each row, whether any row of its scene is marked."""
        return np.asarray(np.logical_or.reduceat(mask, self.starts[:-1])[self.scene])


@dataclass(frozen=True, eq=False)
class Clause:
    """A condition that must hold at every row that it binds. A soft rule is one clause."""

    rule: str
    condition: Expr
    layout: Layout
    skips_first: bool = False
    is_soft: bool = False
    is_steady: bool = False
    """Whether it says just that a head equals its `previous`."""

    @cached_property
    def aggregates(self) -> list[Aggregate]:
        return [node for node in self.condition.nodes if isinstance(node, Aggregate)]

    @cached_property
    def parts(self) -> list[Expr]:
        """The largest subexpressions that speak only of a row and the one before it."""
        operands = [self.condition, *(arg for node in self._of_scene for arg in node.args)]
        return [each for each in dict.fromkeys(operands) if not each.slots & OF_SCENE]

    @cached_property
    def reads(self) -> list[int]:
        """The columns of the pairs that it depends on."""
        exprs = [*self.parts, *(each.term for each in self.aggregates)]
        return sorted({slot for each in exprs for slot in each.slots})

    @cached_property
    def slots(self) -> list[int]:
        """The scored slots that it depends on, in either row."""
        slots = {column % len(self.layout.owners) for column in self.reads}
        return sorted(slot for slot in slots if self.layout.is_scored[slot])

    @property
    def is_plain_distinct(self) -> bool:
        """Whether it is just `distinct`, of the row's own scored slots."""
        return isinstance(self.condition, Distinct) and self.slots == self.reads != []

    def binds(self, codes: Array, is_first: Array) -> Array:
        """The rows that it applies to: those that have all the values that it reads of them."""
        columns = [slot for part in self.parts for slot in part.slots]
        is_known = np.asarray((codes[:, columns] >= 0).all(axis=1))
        return is_known & ~is_first if self.skips_first and not self._is_of_scene else is_known

    def terms(self, codes: Array) -> list[Array]:
        """Each row's part in each aggregate. A row that lacks a value has none."""
        filled = np.maximum(codes, 0)
        terms = (each.term for each in self.aggregates)
        return [
            term.evaluate(filled).astype(np.intp) * (codes[:, list(term.slots)] >= 0).all(axis=1)
            for term in terms
        ]

    def part_values(self, codes: Array) -> list[Array]:
        filled = np.maximum(codes, 0)
        return [part.evaluate(filled) for part in self.parts]

    def holds(self, parts: Sequence[Array], aggregates: Sequence[Array]) -> Array:
        """Its truth, from the values of its parts and aggregates, which may broadcast."""
        known: dict[Expr, Array] = dict(zip(self.parts, parts, strict=True))
        known |= dict(zip(self.aggregates, aggregates, strict=True))
        for node in self._of_scene:
            if node not in known:
                known[node] = node.apply(*map(known.__getitem__, node.args))
        return np.asarray(known[self.condition] != 0)

    def faults(self, pairs: Pairs) -> Array:
        """The rows at fault: those that break it, or that make its aggregates what they are.

        Where no row stands out, as when a count is too low, all of the scene's rows are.
        """
        parts, terms = self.part_values(pairs.codes), self.terms(pairs.codes)
        blamed, totals = [], []
        for aggregate, term in zip(self.aggregates, terms, strict=True):
            marks = term > 0
            if isinstance(aggregate, Count):
                totals.append(np.add.reduceat(marks, pairs.starts[:-1], dtype=int)[pairs.scene])
            else:
                if marks.any():
                    marks[marks] = aggregate.faults(term[marks], pairs.scene[marks])
                totals.append(~pairs.anywhere(marks))
            blamed.append(marks)
        is_broken = self.binds(pairs.codes, pairs.is_first) & ~self.holds(parts, totals)
        if not self.aggregates or not is_broken.any():
            return np.asarray(is_broken)
        if self.condition not in self.aggregates:
            is_broken &= ~pairs.anywhere(self._lacks_labels(pairs))
        if not self._is_of_scene:
            return np.asarray(is_broken)

        faults = np.zeros(len(is_broken), dtype=bool)
        for at, marks in enumerate(blamed):
            if isinstance(self.aggregates[at], Count):
                # The counted rows try out each lower count between them.
                before: Array = np.cumsum(marks) - marks
                lower = before - before[pairs.starts[:-1]][pairs.scene]
                would_hold = self.holds(parts, [*totals[:at], lower, *totals[at + 1 :]])
                marks = marks & pairs.anywhere(would_hold & marks)
            faults |= marks
        return np.asarray(is_broken & (faults | ~pairs.anywhere(faults)))

    def charges(self, pairs: Pairs) -> Array:
        """How often each scene breaks it: at each row at fault, or once if it has an aggregate."""
        counts = np.add.reduceat(self.faults(pairs), pairs.starts[:-1], dtype=int)
        return np.asarray(np.minimum(counts, 1) if self.aggregates else counts)

    def rivals(self, pairs: Pairs, row: int) -> list[int]:
        """In one scene, the other rows that a row's labels clash with, the nearest first."""
        faults = self.faults(pairs)
        if not self.aggregates:
            looks_back = max(self.reads, default=0) >= len(self.layout.owners)
            sides = [(row - 1, faults[row]), (row + 1, faults[row + 1 : row + 2].any())]
            return [other for other, is_broken in sides if is_broken and looks_back]
        found: set[int] = set()
        for aggregate, term in zip(self.aggregates, self.terms(pairs.codes), strict=True):
            if term[row] and faults.any():
                rows = np.flatnonzero(term)
                found.update(rows[aggregate.rivals(term[rows], int((rows < row).sum()))].tolist())
        return sorted(found, key=lambda other: (abs(other - row), other))

    def cap(self, aggregate: Aggregate) -> int:
        """A count from which all higher ones give the same truth, or MOST_ROWS if none is known."""
        # How far each node can be from a multiple of the count.
        offsets: dict[Expr, int] = {aggregate: 0}
        cap = 1
        for node in self._of_scene if isinstance(aggregate, Count) else ():
            moving = [arg for arg in node.args if arg in offsets]
            others = [arg for arg in node.args if arg not in offsets]
            reach = sum(max(-arg.low, arg.high) for arg in others)
            if not moving:
                continue
            if isinstance(node, IsZero | AtMostZero):
                cap = max(cap, offsets[moving[0]] + 1)
            elif len(moving) == 1 and isinstance(node, Sum):
                offsets[node] = offsets[moving[0]] + reach
            elif len(moving) == 1 and isinstance(node, Product) and others[0].is_constant:
                offsets[node] = offsets[moving[0]] * reach
            else:
                return MOST_ROWS
        return min(cap, MOST_ROWS)

    @cached_property
    def _of_scene(self) -> list[Expr]:
        return [node for node in self.condition.nodes if node.slots & OF_SCENE]

    @cached_property
    def _is_of_scene(self) -> bool:
        """Whether it is true or false of a scene, whichever row it is read at."""
        return bool(self.aggregates) and not any(part.slots for part in self.parts)

    def _lacks_labels(self, pairs: Pairs) -> Array:
        """Rows of true labels that are unknown, and so might have mended a count."""
        return np.asarray((pairs.codes[:, self.slots] < 0).any(axis=1))
