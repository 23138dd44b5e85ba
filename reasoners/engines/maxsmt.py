"""A component as weighted MaxSMT, for z3's Optimize. It takes any rule but a predicate."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import z3

from neurometa.knowledge.components import Component
from neurometa.knowledge.solvers.smt import Formulas
from neurometa.reasoners.engines.optimiser import Cut
from neurometa.support.arrays import Array

# z3 silently drops weights that are tiny or not finite, so they go in as whole numbers.
_SCALE = 10**9


class MaxSmt:
    def __init__(self, component: Component) -> None:
        self._fresh = partial(
            Formulas, component.conditions, component.slots.tolist(), component.layout
        )
        self._formulas = self._fresh()
        self._offsets = component.layout.offsets

    def best(
        self, weights: Array, cuts: Sequence[Cut], deadline: float
    ) -> tuple[Array, bool] | None:
        if self._formulas.is_abandoned:
            self._formulas = self._fresh()
        codes = self._formulas.run(partial(self._best, self._formulas, weights, cuts), deadline)
        return None if codes is None else (codes, True)

    def _best(self, formulas: Formulas, weights: Array, cuts: Sequence[Cut]) -> Array | None:
        problem = z3.Optimize(ctx=formulas.context)
        problem.add(formulas.assertions)
        for cut in cuts:
            within = [formulas.among(slot, codes) for slot, codes in cut.items()]
            problem.add(z3.Not(z3.And(*within, formulas.context)))
        for slot, code in formulas.codes.items():
            own = weights[self._offsets[slot] : self._offsets[slot + 1]]
            ranked = np.argsort(-own, kind="stable")[: np.count_nonzero(own > -np.inf)].tolist()
            if len(ranked) < len(own):
                problem.add(formulas.among(slot, ranked))
            # A price for each step down the ranking gives far better cores than one for each class.
            so_far = []
            for better, worse in formulas.in_time(pairwise(ranked)):
                so_far.append(code == better)
                if step := round(float(own[better] - own[worse]) * _SCALE):
                    so_far = [z3.Or(so_far)]
                    problem.add_soft(so_far[0], step)
        return formulas.read(problem.model()) if formulas.is_satisfiable(problem) else None
