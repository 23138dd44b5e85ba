"""A clause as a deterministic automaton that reads a scene row by row."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neurometa.knowledge.scenes.clauses import Clause
from neurometa.support.arrays import Array

MAX_MOVES = 1 << 23
"""The most cells in any table of states by labels."""


class TooManyStatesError(Exception):
    """The automaton would be over the limit. It is raised before any is built."""


class Automaton(NamedTuple):
    """It starts in state 0. A row with the letter `l` moves it to `moves[state, l]`."""

    letters: Array
    """The letter of each of the pairs that it was built on. Rows that act alike share one."""
    moves: Array
    """−1 where a hard clause can no longer hold."""
    breaks: Array
    """For each letter, whether a soft clause is charged at that row."""
    fails: Array
    """For each state, whether a scene that ends there breaks the clause."""


def automaton_of(clause: Clause, codes: Array, is_first: Array, longest: int) -> Automaton:
    """The automaton for scenes of up to `longest` rows, whose pairs are all among `codes`."""
    caps = [min(clause.cap(each), longest) for each in clause.aggregates]
    sizes = [each.states(cap) for each, cap in zip(clause.aggregates, caps, strict=True)]
    require_small(math.prod(sizes) * math.prod(each.size + 1 for each in clause.aggregates))
    counters = [each.counter(cap) for each, cap in zip(clause.aggregates, caps, strict=True)]
    states = np.indices(sizes).reshape(len(sizes), math.prod(sizes))

    parts, binds = clause.part_values(codes), clause.binds(codes, is_first)
    kinds, of_kind = numbered([binds, *parts])
    require_small(states.shape[1] * len(of_kind))
    totals = [counter.values[state] for counter, state in zip(counters, states, strict=True)]
    # Whether a row of each kind would obey, if the scene ended in each state of the counters.
    obeys = clause.holds([part[of_kind, None] for part in parts], totals) | ~binds[of_kind, None]
    terms = clause.terms(codes)
    letters, of_letter = numbered([kinds, *terms])
    kinds = kinds[of_letter]
    if clause.is_soft and not counters:
        stay = np.zeros((1, len(kinds)), dtype=np.intp)
        return Automaton(letters, stay, ~obeys[kinds, 0], np.zeros(1, dtype=bool))

    narrowing, endings = _narrowing(obeys)
    require_small(endings.size * len(kinds))
    moves = narrowing[:, None, kinds]
    for counter, state, term in zip(counters, states, terms, strict=True):
        moves = moves * len(counter.moves) + counter.moves[state[:, None], term[of_letter]]
    moves, fails = moves.reshape(endings.size, -1), ~endings.ravel()
    sources = np.repeat(np.arange(len(moves)), len(kinds))
    is_kept = useful_states(sources, moves.ravel(), ~fails | clause.is_soft)
    numbers = np.where(is_kept, np.cumsum(is_kept) - 1, -1)
    return Automaton(letters, numbers[moves[is_kept]], np.zeros(len(kinds), bool), fails[is_kept])


def useful_states(sources: Array, targets: Array, is_final: Array) -> Array:
    """The states on some path from state 0 to a final one. State 0 always counts."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import breadth_first_order

    end, finals = len(is_final), np.flatnonzero(is_final)
    edges = np.r_[sources, finals], np.r_[targets, np.full(len(finals), end)]
    graph = csr_array((np.ones(len(edges[0])), edges), shape=(end + 1, end + 1))
    onward = breadth_first_order(graph, 0, return_predecessors=False)
    back = breadth_first_order(graph.T, end, return_predecessors=False)
    return np.isin(np.arange(end), [0, *np.intersect1d(onward, back)])


def numbered(columns: Sequence[Array]) -> tuple[Array, Array]:
    """A number for each distinct row of some columns, and the first row that has each."""
    numbers = np.zeros(len(columns[0]), dtype=np.intp)
    for column in columns:
        distinct, codes = np.unique(column, return_inverse=True)
        keys = numbers * len(distinct) + codes
        _, first, numbers = np.unique(keys, return_index=True, return_inverse=True)
    return numbers, first


def require_small(cells: int, limit: int = MAX_MOVES) -> None:
    if cells > limit:
        raise TooManyStatesError


def _narrowing(obeys: Array) -> tuple[Array, Array]:
    """Each kind of row rules out some endings. The sets that can be left are states too.

    Returns the moves between those sets, by kind of row, and the sets.
    """
    sets, moves = [obeys.any(axis=0)], list[list[int]]()
    numbers = {sets[0].tobytes(): 0}
    while len(moves) < len(sets):
        moves.append([])
        for left in sets[len(moves) - 1] & obeys:
            moves[-1].append(numbers.setdefault(left.tobytes(), len(sets)))
            if moves[-1][-1] == len(sets):
                sets.append(left)
        require_small(len(sets) * (obeys.size + 16 * len(obeys)))
    return np.array(moves), np.array(sets)
