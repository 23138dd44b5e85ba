"""A condition that is an automaton run over a long row of slots."""

from dataclasses import dataclass

import numpy as np

from neurometa.knowledge.expressions import Expr
from neurometa.support.arrays import Array


@dataclass(frozen=True, eq=False)
class Accepts(Expr):
    """From state 0, argument `i` leads from state `n` to `moves[i][n, its value]`.

    The last state indexes `is_final`.
    """

    moves: tuple[Array, ...]
    is_final: Array

    def apply(self, *values: Array) -> Array:
        states = np.zeros(len(values[0]), dtype=np.intp)
        for table, value in zip(self.moves, values, strict=True):
            states = table[states, value]
        return np.asarray(self.is_final[states])
