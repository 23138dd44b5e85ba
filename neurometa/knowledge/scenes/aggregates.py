"""What a rule can say of a whole scene: `count`, `in_order`, `distinct` and `same`.

Each is stated twice, as an automaton for the engines and as a direct test of given labels, so
that the one can check the other.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from neurometa.knowledge.expressions import Expr
from neurometa.support.arrays import Array

OF_SCENE = frozenset({-1, -2})
"""Stands for the slots of an aggregate. Being two, they are never folded into a slot's table."""
MOST_ROWS = 1 << 31


class Counter(NamedTuple):
    """An automaton that starts in state 0 and moves to `moves[state, term]`."""

    moves: Array
    values: Array
    """The aggregate's value if the scene ends in each state."""


@dataclass(frozen=True, eq=False)
class Aggregate(Expr):
    """A value of the scene. `term` is each row's part in it: 1 to `size`, or 0 for none."""

    term: Expr
    size: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "slots", OF_SCENE)

    def states(self, cap: int) -> int:
        """The size of the automaton. Counts above `cap` need not be told apart."""
        return self.size + 2

    def counter(self, cap: int) -> Counter:
        raise NotImplementedError

    def faults(self, terms: Array, scene: Array) -> Array:
        """Of rows that take part, in order and with their scenes' numbers: those that break it."""
        raise NotImplementedError

    def rivals(self, terms: Array, row: int) -> Array:
        """Of the rows of one scene that take part, those that one of them clashes with."""
        raise NotImplementedError

    def _until_broken(self, moves: Array, is_allowed: Array) -> Counter:
        """The automaton with one more state, which a move that is not allowed never leaves."""
        broken = len(moves)
        moves = np.vstack([np.where(is_allowed, moves, broken), np.full(self.size, broken)])
        states = np.arange(broken + 1)
        return Counter(np.column_stack([states, moves]), states != broken)

    def _last_and_next(self) -> tuple[Array, Array]:
        last, term = np.indices((self.size + 1, self.size))
        return last, term + 1


class Count(Aggregate):
    def states(self, cap: int) -> int:
        return cap + 1

    def counter(self, cap: int) -> Counter:
        states = np.arange(cap + 1)
        return Counter(np.column_stack([states, np.minimum(states + 1, cap)]), states)

    def rivals(self, terms: Array, row: int) -> Array:
        return np.delete(np.arange(len(terms)), row)


class InOrder(Aggregate):
    def counter(self, cap: int) -> Counter:
        last, term = self._last_and_next()
        return self._until_broken(term, term > last)

    def faults(self, terms: Array, scene: Array) -> Array:
        is_backward = (terms[1:] <= terms[:-1]) & (scene[1:] == scene[:-1])
        return np.asarray(np.r_[is_backward, False] | np.r_[False, is_backward])

    def rivals(self, terms: Array, row: int) -> Array:
        places = np.arange(len(terms)) - row
        return np.flatnonzero((places != 0) & (places * (terms - terms[row]) <= 0))


class Same(Aggregate):
    def counter(self, cap: int) -> Counter:
        last, term = self._last_and_next()
        return self._until_broken(term, (last == 0) | (term == last))

    def faults(self, terms: Array, scene: Array) -> Array:
        """The rows outside the scene's commonest class. In a tie, all of them."""
        alike = _alike(terms, scene)
        most = np.zeros(scene[-1] + 1, dtype=alike.dtype)
        np.maximum.at(most, scene, alike)
        is_common = alike == most[scene]
        return np.asarray(~is_common | (np.bincount(scene, is_common) > most)[scene])

    def rivals(self, terms: Array, row: int) -> Array:
        return np.flatnonzero(terms != terms[row])


class Distinct(Aggregate):
    def states(self, cap: int) -> int:
        return (1 << self.size) + 1

    def counter(self, cap: int) -> Counter:
        used, bit = np.arange(1 << self.size)[:, None], 1 << np.arange(self.size)
        return self._until_broken(used | bit, used & bit == 0)

    def faults(self, terms: Array, scene: Array) -> Array:
        return _alike(terms, scene) > 1

    def rivals(self, terms: Array, row: int) -> Array:
        return np.flatnonzero((terms == terms[row]) & (np.arange(len(terms)) != row))


def _alike(terms: Array, scene: Array) -> Array:
    """For each row, how many rows of its scene have its term."""
    keys = scene * (terms.max() + 1) + terms
    _, kind, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return np.asarray(counts[kind])
