"""Deterministic automata over numbered characters, and the operations that combine them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neurometa.knowledge.compiler.graphs import TooLargeError
from neurometa.support.arrays import Array

MAX_EDGES = 20_000_000
DEAD = -1

# Merging states only saves time later, so it is given up on automata that are this deep.
_MERGE_ROUNDS = 300


@dataclass(frozen=True, eq=False)
class Automaton:
    """State 0 is the start. Edges are sorted by source, then label, and any other leads nowhere."""

    width: int
    """The number of labels."""
    source: Array
    label: Array
    target: Array
    accepts: Array

    @classmethod
    def of_edges(
        cls, width: int, source: Array, label: Array, target: Array, accepts: Array
    ) -> "Automaton":
        """From edges in any order. States that lie on no accepted path are dropped."""
        is_live = _reached(source, target, np.arange(len(accepts)) == 0)
        is_live &= _reached(target, source, accepts)
        kept = np.flatnonzero(is_live[source] & is_live[target])
        kept = kept[np.argsort(source[kept] * np.int64(width) + label[kept], kind="stable")]
        is_live[0] = True
        number = np.cumsum(is_live) - 1
        return cls(width, number[source[kept]], label[kept], number[target[kept]], accepts[is_live])

    @classmethod
    def of_table(cls, table: Array, column_of: Array, accepts: Array) -> "Automaton":
        """From `table[state, column_of[label]]`, which is DEAD where there is no edge."""
        require_edges(len(table) * len(column_of))
        targets = table[:, column_of]
        source, label = np.nonzero(targets != DEAD)
        return cls.of_edges(len(column_of), source, label, targets[source, label], accepts)

    @classmethod
    def constant(cls, width: int, accepts: bool) -> "Automaton":
        """Every string, or none."""
        loop = np.zeros(width * accepts, dtype=np.int64)
        return cls(width, loop, np.arange(len(loop)), loop, np.array([accepts]))

    @classmethod
    def of_words(cls, width: int, words: Sequence[Sequence[int]]) -> "Automaton":
        """A trie, built one level at a time."""
        lengths = np.fromiter(map(len, words), np.int64, len(words))
        letters = np.fromiter((each for word in words for each in word), np.int64, lengths.sum())
        starts, states = np.cumsum(lengths) - lengths, np.zeros(len(words), dtype=np.int64)
        keys, count = [np.zeros(0, dtype=np.int64)], 1
        for depth in range(lengths.max(initial=0)):
            longer = np.flatnonzero(lengths > depth)
            reads = states[longer] * width + letters[starts[longer] + depth]
            distinct, which = np.unique(reads, return_inverse=True)
            states[longer], count = count + which, count + len(distinct)
            keys.append(distinct)
        source, label = np.divmod(np.concatenate(keys), max(width, 1))
        return cls(width, source, label, np.arange(1, count), np.isin(np.arange(count), states))

    @property
    def is_empty(self) -> bool:
        return not self.accepts.any()

    @cached_property
    def first(self) -> Array:
        """The edges out of state `s` are `first[s]:first[s + 1]`."""
        return np.searchsorted(self.source, np.arange(len(self.accepts) + 1))

    def after(self, states: Array, labels: Array) -> Array:
        """Where each label leads from each state. DEAD stays so."""
        keys = states * self.width + labels
        at = np.searchsorted(self._keys[:-1], keys)
        return np.where(self._keys[at] == keys, self._targets[at], DEAD)

    def lengths(self, longest: int) -> list[int]:
        """The lengths of the accepted strings, up to `longest`."""
        found, is_here = [], np.arange(len(self.accepts)) == 0
        for length in range(longest + 1):
            if (is_here & self.accepts).any():
                found.append(length)
            reached = self.target[is_here[self.source]]
            if not len(reached):
                break
            is_here = np.bincount(reached, minlength=len(is_here)) > 0
        return found

    def negated(self) -> "Automaton":
        sink = len(self.accepts)
        require_edges((sink + 1) * self.width)
        table = np.full((sink + 1, self.width), sink)
        table[self.source, self.label] = self.target
        return Automaton.of_table(table, np.arange(self.width), np.append(~self.accepts, True))

    def joined(self, other: "Automaton", both: bool) -> "Automaton":
        """The strings that both accept, or else that either does."""
        radix = len(other.accepts) + 1
        # A pair of states is one key, in which DEAD is 0.
        number = {radix + 1: 0}
        frontier, edges, count = np.array([radix + 1]), [], 0
        while len(frontier):
            own, theirs = frontier // radix - 1, frontier % radix - 1
            reads = [self._reads(own), other._reads(theirs)]
            which, label = np.divmod(
                min(reads, key=len) if both else np.union1d(*reads), max(self.width, 1)
            )
            left, right = self.after(own[which], label), other.after(theirs[which], label)
            kept = (left != DEAD) & (right != DEAD) if both else slice(None)
            keys, inverse = np.unique((left[kept] + 1) * radix + right[kept] + 1, False, True)
            known = len(number)
            targets = np.array([number.setdefault(k, len(number)) for k in keys.tolist()], np.int64)
            edges.append((known - len(frontier) + which[kept], label[kept], targets[inverse]))
            require_edges(count := count + len(inverse))
            frontier = keys[targets >= known]
        own, theirs = np.divmod(np.array(list(number)), radix)
        ends = np.append(False, self.accepts)[own], np.append(False, other.accepts)[theirs]
        source, label, target = map(np.concatenate, zip(*edges, strict=True))
        accepts = ends[0] & ends[1] if both else ends[0] | ends[1]
        return Automaton.of_edges(self.width, source, label, target, accepts)

    def minimal(self) -> "Automaton":
        """States that accept the same strings become one (Moore's refinement, by hashing)."""
        kinds, count = self.accepts.astype(np.int64), 0
        for _ in range(_MERGE_ROUNDS):
            sums = np.cumsum(_hashed(kinds[self.target] * self.width + self.label + 1))
            marks = np.diff(np.append(np.uint64(0), sums)[self.first]) + _hashed(-1 - kinds)
            _, chosen, kinds = np.unique(marks, return_index=True, return_inverse=True)
            if len(chosen) == count:
                stand_in = chosen[kinds]
                return Automaton.of_edges(
                    self.width, self.source, self.label, stand_in[self.target], self.accepts
                )
            count = len(chosen)
        return self

    def over_pieces(self, spellings: Array) -> "Automaton":
        """The same strings, read a piece at a time. Each row spells one, and DEAD pads it."""
        pieces = np.flatnonzero(spellings[:, 0] != DEAD)
        pieces = pieces[np.argsort(spellings[pieces, 0], kind="stable")]
        first = np.searchsorted(spellings[pieces, 0], np.arange(self.width + 1))
        edge, at = _ranges(first[self.label], first[self.label + 1])
        piece, target = pieces[at], self.target[edge]
        for column in spellings.T[1:]:
            longer = np.flatnonzero(column[piece] != DEAD)
            target[longer] = self.after(target[longer], column[piece[longer]])
        kept = target != DEAD
        return Automaton.of_edges(
            len(spellings), self.source[edge[kept]], piece[kept], target[kept], self.accepts
        )

    def _reads(self, states: Array) -> Array:
        """For each edge out of the states: the state's position × width + the edge's label."""
        # For DEAD this is the empty range from the last edge to the first.
        which, edges = _ranges(self.first[states], self.first[states + 1])
        return np.asarray(which * self.width + self.label[edges])

    @cached_property
    def _keys(self) -> Array:
        return np.append(self.source * self.width + self.label, np.iinfo(np.int64).max)

    @cached_property
    def _targets(self) -> Array:
        return np.append(self.target, DEAD)


def require_edges(count: int) -> None:
    if count > MAX_EDGES:
        raise TooLargeError


def _ranges(starts: Array, stops: Array) -> tuple[Array, Array]:
    """All the ranges, end to end: which range each number is from, and the number."""
    counts = np.maximum(stops - starts, 0)
    require_edges(counts.sum())
    which = np.repeat(np.arange(len(counts)), counts)
    return which, np.arange(len(which)) + (starts - np.cumsum(counts) + counts)[which]


def _reached(source: Array, target: Array, is_start: Array) -> Array:
    order = np.argsort(source, kind="stable")
    first = np.searchsorted(source[order], np.arange(len(is_start) + 1))
    is_reached, frontier = is_start.copy(), np.flatnonzero(is_start)
    while len(frontier):
        states = target[order[_ranges(first[frontier], first[frontier + 1])[1]]]
        frontier = np.unique(states[~is_reached[states]])
        is_reached[frontier] = True
    return is_reached


def _hashed(numbers: Array) -> Array:
    """The finaliser of SplitMix64."""
    bits = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray(bits ^ (bits >> np.uint64(31)))
