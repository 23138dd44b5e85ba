"""A CTC model's classes, and an automaton laid out over them for the kernels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from neurometa.knowledge.text.automaton import DEAD, Automaton
from neurometa.support.arrays import Array


class Trellis(NamedTuple):
    """An automaton over classes, as CTC walks it. A *node* is a state and the last frame's class.

    Node `s` is state `s` after a blank. The edges of state `s` are `first[s]:first[s + 1]`.
    """

    first: Array
    edge_class: Array
    edge_node: Array
    node_state: Array
    node_class: Array
    classes: Array
    """Those that are on any edge."""
    accepts: Array


class Spellings(NamedTuple):
    """Each class's characters, padded with DEAD, and the classes that start with each character."""

    letters: Array
    first: Array
    classes: Array


@dataclass(frozen=True, eq=False)
class Alphabet:
    """Distinct pieces of text, of which the first is the blank. Get one from `alphabet_of`."""

    pieces: tuple[str, ...]

    @cached_property
    def characters(self) -> str:
        return "".join(sorted(set("".join(self.pieces))))

    @cached_property
    def longest(self) -> int:
        return max(map(len, self.pieces))

    @cached_property
    def spellings(self) -> Spellings:
        codes, ends = self.encode(self.pieces)
        letters = np.full((len(self.pieces), self.longest + 1), DEAD)
        letters[np.arange(self.longest + 1) < np.diff(ends)[:, None]] = codes
        classes = np.argsort(letters[:, 0], kind="stable")
        first = np.searchsorted(letters[classes, 0], np.arange(len(self.characters) + 1))
        return Spellings(letters, first, classes)

    def encode(self, strings: Sequence[str]) -> tuple[Array, Array]:
        """All their characters' numbers, DEAD if unknown. String `i` is `ends[i]:ends[i + 1]`."""
        points = _code_points("".join(strings))
        at = np.searchsorted(self._points[:-1], points)
        ends = np.cumsum([0, *map(len, strings)])
        return np.where(self._points[at] == points, at, DEAD), ends

    def trellis(self, automaton: Automaton) -> Trellis:
        """From an automaton over `characters`."""
        over = automaton.over_pieces(self.spellings.letters)
        states = len(over.accepts)
        keys, node = np.unique(over.target * over.width + over.label, return_inverse=True)
        arrays = (
            over.first,
            over.label,
            node + states,
            np.append(np.arange(states), keys // over.width),
            np.append(np.zeros(states), keys % over.width),
            np.unique(over.label),
        )
        return Trellis._make([*(each.astype(np.uint32) for each in arrays), over.accepts])

    @cached_property
    def _points(self) -> Array:
        return np.append(_code_points(self.characters), -1)


alphabet_of = lru_cache(maxsize=32)(Alphabet)


def _code_points(text: str) -> Array:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), dtype="<u4")
