"""A component as weighted MaxSMT, for z3's Optimize. It takes any rule but a predicate."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import z3

from neurometa.knowledge.components import Component
from neurometa.knowledge.solvers.oracle import OutOfTimeError
from neurometa.knowledge.solvers.smt import Formulas, check_in_time
from neurometa.reasoners.engines.optimiser import Cut
from neurometa.support.arrays import Array

# z3 silently drops weights that are tiny or not finite, so they go in as whole numbers.
_SCALE = 10**9


class MaxSmt:
    def __init__(self, component: Component) -> None:
        self._formulas = Formulas(component.conditions, component.slots.tolist(), component.layout)
        self._offsets = component.layout.offsets

    def best(
        self, weights: Array, cuts: Sequence[Cut], deadline: float
    ) -> tuple[Array, bool] | None:
        formulas, context = self._formulas, self._formulas.context
        problem = z3.Optimize(ctx=context)
        problem.add(formulas.assertions)
        for cut in cuts:
            within = [self._among(slot, codes) for slot, codes in cut.items()]
            problem.add(z3.Not(z3.And(*within, context)))
        for slot in formulas.codes:
            own = weights[self._offsets[slot] : self._offsets[slot + 1]]
            ranked = [
                code for code in np.argsort(-own, kind="stable").tolist() if own[code] > -np.inf
            ]
            if len(ranked) < len(own):
                problem.add(self._among(slot, ranked))
            # A price for each step down the ranking gives far better cores than one for each class.
            for rank, (better, worse) in enumerate(pairwise(ranked), start=1):
                if step := round(float(own[better] - own[worse]) * _SCALE):
                    problem.add_soft(self._among(slot, ranked[:rank]), step)
        answer = check_in_time(problem, deadline)
        if answer == z3.unknown:
            raise OutOfTimeError
        return (formulas.read(problem.model()), True) if answer == z3.sat else None

    def _among(self, slot: int, codes: Sequence[int]) -> object:
        return z3.Or(
            *(self._formulas.codes[slot] == int(code) for code in codes), self._formulas.context
        )
