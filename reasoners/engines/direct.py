"""The common case in one pass: hard rules that compile, and no slot unknown.

It works on plain probabilities, and so takes no logarithm. Rows that it cannot vouch for, because
they are infeasible or their probabilities underflow, go through `Batch` in log space.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from neurometa.core.evidence import assignment_of, probs_of
from neurometa.core.predictions import Predictions
from neurometa.knowledge.diagram import SAFE_MASS
from neurometa.knowledge.grounding import Grounding
from neurometa.support.arrays import Array


class Direct(NamedTuple):
    assignment: Array
    is_changed: Array
    confidence: Array
    valid_mass: Array
    optimal: Array


def solve_directly(predictions: Predictions, grounding: Grounding, keep: bool) -> Direct | None:
    """The best labellings, or with `keep` the model's own. None unless every row is plain."""
    own = assignment_of(predictions, grounding)
    if grounding.layout.has_given and own.min() < 0:
        return None
    probs = probs_of(predictions, grounding, own)
    answer = own.copy()
    totals = [
        component.whole.repair(probs, answer)
        for component in grounding.repair_components
        if component.whole
    ]
    best, mass = reduce(np.multiply, totals) if totals else np.ones((2, len(own)))
    if np.count_nonzero(best < SAFE_MASS):
        return None
    is_changed = np.logical_or.reduce(answer != own, axis=1)
    if len(free := grounding.free_slots):
        best *= np.take_along_axis(probs, grounding.layout.offsets[free] + own[:, free], 1).prod(
            axis=1
        )
    optimal = ~is_changed if keep else np.ones(len(own), dtype=bool)
    if keep:
        # The own labels are the argmax, so they are valid just when they are the best.
        answer, best[is_changed] = own, 0
        is_changed[:] = False
    elif np.count_nonzero(is_changed):
        grounding.verify(answer)
    return Direct(answer, is_changed, best / mass, np.minimum(mass, 1.0), optimal)
