"""A link: clauses across rows that share slots, and so must be solved together."""

import math
from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np

from neurometa.errors import LimitError
from neurometa.knowledge.layout import Layout
from neurometa.knowledge.scenes.automata import (
    Automaton,
    automaton_of,
    numbered,
    require_small,
    useful_states,
)
from neurometa.knowledge.scenes.clauses import Clause, Pairs
from neurometa.knowledge.scenes.trellis import Edges, Trellis
from neurometa.support.arrays import Array

MAX_SYMBOLS = 1 << 16
MAX_COUNTER_MOVES = 1 << 17
"""The most states of the counters of several clauses together, times the symbols."""
MAX_CELLS = 1 << 26
"""The most states times the rows of one scene."""


class Link:
    """A *symbol* is one labelling of the link's `slots` in one row.

    A *context* is all else that its clauses read at a row: the given values, and whether it is
    the first. `neighbourhood` has the slots of the rules of one row that bind any of its slots.
    """

    def __init__(
        self, clauses: Sequence[Clause], layout: Layout, neighbourhood: Sequence[int] = ()
    ) -> None:
        self.clauses, self.layout, self.neighbourhood = tuple(clauses), layout, list(neighbourhood)
        self.rules = list(dict.fromkeys(clause.rule for clause in clauses))
        self.slots = sorted({slot for clause in clauses for slot in clause.slots})
        self.sizes: list[int] = layout.sizes[self.slots].tolist()
        reads, width = {c for clause in clauses for c in clause.reads}, len(layout.owners)
        self.given = sorted(column for column in reads if layout.is_given[column % width])
        """The columns of the pairs that make up a context."""

    @cached_property
    def symbols(self) -> Array:
        """The (symbols, slots) codes."""
        if (count := math.prod(self.sizes)) > MAX_SYMBOLS:
            raise LimitError(
                f"The rules {self.rules} tie {len(self.slots)} slots across rows, which have over "
                f"{MAX_SYMBOLS:,} labellings together. State a rule for each slot, if they allow."
            )
        return np.indices(self.sizes, dtype=np.int32).reshape(len(self.slots), count).T

    def symbol_of(self, codes: Array) -> Array:
        """The symbols of (rows, slots) codes."""
        strides = [math.prod(self.sizes[at + 1 :]) for at in range(len(self.sizes))]
        return np.asarray(codes @ np.array(strides, dtype=np.intp))

    def evidence(self, weights: Array) -> Array:
        """Each symbol's (rows, symbols) log-weight, from weights in the layout's columns."""
        columns = self.layout.offsets[self.slots] + self.symbols
        if len(self.slots) == 1:
            return weights[:, columns[0, 0] : columns[-1, 0] + 1].copy()
        total = np.zeros((len(weights), len(columns)))
        for column in columns.T:
            total += weights[:, column]
        return total

    def terms(self, clause: Clause) -> Array:
        """Each symbol's part in a clause that is one aggregate of the link's own slots."""
        codes = np.zeros((len(self.symbols), 2 * len(self.layout.owners)), dtype=np.int32)
        codes[:, self.slots] = self.symbols
        return clause.terms(codes)[0]

    def trellis(
        self, pairs: Pairs, clauses: Sequence[Clause] | None = None
    ) -> tuple[Trellis, Array]:
        """The trellis of some clauses, by default all, and each row's context in it.

        Raises TooManyStatesError, quickly, if it is over a limit.
        """
        clauses = self.clauses if clauses is None else tuple(clauses)
        contexts, seen = pairs.is_first.astype(np.intp), np.array([[0], [1]])
        if self.given:
            seen = np.column_stack([contexts, np.maximum(pairs.codes[:, self.given], -1)])
            contexts, first = numbered(list(seen.T))
            seen = seen[first]
        longest = int(np.diff(pairs.starts).max())
        caps = [clause.cap(each) for clause in clauses for each in clause.aggregates]
        # Scenes of about one length share a trellis, and all do if no count has to reach far.
        reach = min(1 << (longest - 1).bit_length(), max(caps, default=1))
        trellis, merged = self.compiled(clauses, tuple(map(tuple, seen.tolist())), reach)
        require_small(trellis.states * longest, MAX_CELLS)
        return trellis, merged[contexts]

    @lru_cache(maxsize=32)  # noqa: B019
    def compiled(
        self, clauses: tuple[Clause, ...], contexts: tuple[tuple[int, ...], ...], longest: int
    ) -> tuple[Trellis, Array]:
        """The trellis for the contexts, each (is first, *given), and the number of each in it."""
        width, table = len(self.layout.owners), np.array(contexts)
        recalled = [
            at
            for at, slot in enumerate(self.slots)
            if any(width + slot in c.reads for c in clauses)
        ]
        # What the next row needs to know of each symbol, and a symbol that leaves each memory.
        memory, leaves = numbered([np.zeros(len(self.symbols)), *self.symbols.T[recalled]])
        shape = len(table), len(leaves), len(self.symbols)
        require_small(math.prod(shape) * max(width // 8, 1))
        codes = np.zeros((*shape, 2 * width), dtype=np.int32)
        codes[..., self.slots] = self.symbols
        codes[..., [width + slot for slot in self.slots]] = self.symbols[leaves, None]
        codes[..., self.given] = table[:, None, None, 1:]
        codes[table[:, 0] == 1, :, :, width:] = -1
        is_first = np.repeat(table[:, 0] == 1, shape[1] * shape[2])

        automata, states = [], 1
        for clause in clauses:
            automata.append(automaton_of(clause, codes.reshape(-1, 2 * width), is_first, longest))
            states *= len(automata[-1].moves)
            if len(clauses) > 1:
                require_small(states * shape[2], MAX_COUNTER_MOVES)
        letters = [each.letters.reshape(shape) for each in automata]
        # Many given values act alike, such as all the gaps in time that are short.
        acts = np.hstack([table[:, :1], *(each.reshape(len(table), -1) for each in letters)])
        merged, kept = numbered([np.array([row.tobytes() for row in acts], dtype=object)])
        require_small(len(kept) * states * shape[1] * shape[2])
        letters = [each[kept] for each in letters]
        return _product(clauses, automata, letters, memory, table[kept, 0] == 1), merged


def _product(
    clauses: Sequence[Clause],
    automata: Sequence[Automaton],
    letters: Sequence[Array],
    memory: Array,
    is_first: Array,
) -> Trellis:
    """All the automata in step. A state is a memory of the last row and a state of each."""
    sizes = [int(memory.max()) + 1, *(len(each.moves) for each in automata)]
    last, *states = np.indices(sizes).reshape(len(sizes), -1)
    is_open = np.ones((len(is_first), len(last), len(memory)), dtype=bool)
    is_open[is_first, 1:] = False
    target = memory
    for automaton, state, letter in zip(automata, states, letters, strict=True):
        moved = automaton.moves[state[:, None], letter[:, last]]
        target = target * len(automaton.moves) + moved
        is_open &= moved >= 0
    (context, source, symbol), target = np.nonzero(is_open), target[is_open]

    is_soft = np.array([clause.is_soft for clause in clauses])
    fails = np.array([each.fails[state] for each, state in zip(automata, states, strict=True)])
    is_final = ~fails[~is_soft].any(axis=0)
    is_kept = useful_states(source, target, is_final)
    edges = np.array([context, source, symbol, target])[:, is_kept[source] & is_kept[target]]
    context, source, symbol, target = edges
    breaks = [
        automata[at].breaks[letters[at][context, last[source], symbol]]
        for at in np.flatnonzero(is_soft).tolist()
    ]
    numbers = np.cumsum(is_kept) - 1
    return Trellis(
        Edges(context, numbers[source], symbol, numbers[target]),
        len(is_first),
        is_final[is_kept],
        [clause.rule for clause in clauses if clause.is_soft],
        np.array(breaks, dtype=bool).reshape(len(breaks), len(source)),
        fails[is_soft][:, is_kept],
    )
