"""Scores that are a distribution for each frame, as a recogniser trained with CTC gives them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from neurometa.core.scores.base import Scores
from neurometa.core.scores.candidates import sole_candidates
from neurometa.core.scores.ctc_input import (
    checked_frames,
    checked_pieces,
    folded,
    require_known_heads,
    stated_for,
)
from neurometa.core.scores.text import Mass, Reader, Text, interned
from neurometa.errors import LimitError
from neurometa.knowledge.heads import Head
from neurometa.knowledge.syntax.declarations import Declarations
from neurometa.knowledge.text.alphabet import alphabet_of
from neurometa.knowledge.text.compilation import Compiled, compiled, require_spellable
from neurometa.knowledge.text.conditions import ALWAYS, Condition
from neurometa.knowledge.text.frames import Best, Frames
from neurometa.knowledge.text.listing import listed_best, listed_mass
from neurometa.support.arrays import Array, chunks, read_only

_CHUNK_CELLS = 1 << 20


@dataclass(frozen=True, eq=False)
class Ctc(Text):
    """`values` are (rows, frames, pieces) logits, of which each row's first `lengths` count.

    An alignment picks a piece in each frame. It spells what is left when repeats are merged and
    blanks dropped (Graves et al. 2006). The pieces are distinct, and the first is the blank.
    """

    values: Array
    lengths: Array
    pieces: tuple[str, ...]

    form = "ctc"

    @classmethod
    def of(
        cls,
        head: Head,
        data: Any,
        confidence: Any = None,
        *,
        classes: Any = None,
        blank: Any = None,
        lengths: Any = None,
        probs: bool = False,
        time_major: bool = False,
    ) -> Self:
        """The keywords are those of `Predictions.from_ctc`."""
        names = checked_pieces(head.name, classes, blank)
        frames, lengths = checked_frames(head.name, data, len(names), lengths, time_major)
        pieces, values = folded(head.name, frames, lengths, names, probs)
        readings = [
            reading
            for rows in chunks(len(values), values.shape[1] * len(pieces))
            for reading in _greedy(values[rows], pieces)
        ]
        return cls(*interned(head, readings), read_only(values), read_only(lengths), pieces)

    @classmethod
    def by_head(
        cls, data: Mapping[str, Any], probs: bool, time_major: bool, **stated: Any
    ) -> dict[str, Scores]:
        """`classes`, `blank` and `lengths` are each for all the heads, or a mapping from name."""
        require_known_heads(stated, data)
        scores: dict[str, Scores] = {}
        for name, frames in data.items():
            own = {keyword: stated_for(name, value) for keyword, value in stated.items()}
            scores[name] = cls.of(Head(name), frames, probs=probs, time_major=time_major, **own)
        return scores

    @property
    def unlisted(self) -> Array:
        return np.full(len(self.codes), -np.inf)

    @property
    def is_empty(self) -> Array:
        return np.asarray(self.lengths == 0)

    def spans(self) -> list[slice]:
        return list(chunks(len(self.codes), self.values.shape[1] * len(self.pieces), _CHUNK_CELLS))

    def reader(self, time_limit: float = np.inf) -> Reader:
        return _Aligned(self.frames(time_limit), self.values.shape[1])

    def frames(self, time_limit: float = np.inf) -> Frames:
        return Frames(self.values, self.lengths, alphabet_of(self.pieces), time_limit)

    def tempered(self, temperature: float) -> Self:
        with np.errstate(over="ignore"):  # A logit masked with the lowest float becomes −inf.
            return replace(self, values=read_only(self.values / temperature))

    def answering(self, codes: Array, confidence: Array, posterior: Array | None) -> Scores:
        if (codes == self.codes).all():
            return self
        return sole_candidates(self, codes, confidence)

    def arrays(self) -> dict[str, Array | None]:
        return {"ctc": self.values, "lengths": self.lengths, "classes": np.array(self.pieces)}


class _Aligned(Reader):
    def __init__(self, frames: Frames, width: int) -> None:
        self._frames, self._width = frames, width

    def log_mass(self, condition: Condition, rows: Array, enough: Array) -> Mass:
        nothing = np.full(len(rows), -np.inf)
        if condition == ALWAYS:
            return Mass(np.zeros(len(rows)), nothing)
        rule = self._compiled(condition)
        mass = self._frames.log_mass(rule.trellis, rows, enough)
        is_late = np.isnan(mass)
        if rule.is_whole:
            return Mass(np.where(is_late, -np.inf, mass), np.where(is_late, 0, nothing))
        return Mass(*listed_mass(self._frames, rule, rows, np.where(is_late, 0, mass), enough))

    def best(self, condition: Condition, row: int, k: int, floor: float, mass: Mass) -> Best:
        rule, most = self._compiled(condition), float(np.logaddexp(*mass))
        if rule.is_whole:
            return self._frames.best(rule.trellis, row, k, floor, most)
        return listed_best(self._frames, rule, row, k, floor, most)

    def log_probs(self, strings: Sequence[str]) -> Array:
        return self._frames.log_probs(strings)

    def require_spellable(self, knowledge: Declarations, rules: list[str], of: Condition) -> None:
        require_spellable(knowledge, rules, of, self._frames.alphabet, self._width)

    def require_compiled(self, rules: Sequence[str], condition: Condition) -> None:
        if not self._compiled(condition).is_whole:
            raise LimitError(
                f"This needs an automaton, and the rules {list(rules)} have none within the "
                "compile budget. A bound on the text's length may help."
            )

    def _compiled(self, condition: Condition) -> Compiled:
        return compiled(condition, self._frames.alphabet, self._width)


def _greedy(values: Array, pieces: tuple[str, ...]) -> list[str]:
    """Frames beyond a row's length are flat, and so read as blanks."""
    best = values.argmax(axis=2)
    is_new = (best != 0) & (np.diff(best, axis=1, prepend=0) != 0)
    spelt = [pieces[piece] for piece in best[is_new].tolist()]
    ends = np.cumsum(is_new.sum(axis=1)).tolist()
    return ["".join(spelt[start:end]) for start, end in zip([0, *ends], ends, strict=False)]
