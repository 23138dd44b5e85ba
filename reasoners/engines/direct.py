"""The common case in one pass: hard rules that compile, and no slot unknown.

It works on plain probabilities, and so takes no logarithm. Rows that it cannot vouch for, because
they are infeasible or their probabilities underflow, go through `Batch` in log space.
"""

from typing import NamedTuple

import numpy as np

from neurometa.evidence import assignment_of, weights_of
from neurometa.knowledge.diagram import SAFE_MASS
from neurometa.knowledge.grounding import Grounding
from neurometa.predictions import Predictions
from neurometa.support.arrays import Array


class Direct(NamedTuple):
    assignment: Array
    is_changed: Array
    confidence: Array
    valid_mass: Array


def solve_directly(predictions: Predictions, grounding: Grounding, keep: bool) -> Direct | None:
    """The best labellings, or with `keep` the model's own. None unless every row is plain."""
    own = assignment_of(predictions, grounding)
    if grounding.layout.has_given and own.min() < 0:
        return None
    probs = weights_of(predictions, grounding, own, in_logs=False)
    answer, totals = own.copy(), np.ones((2, len(own)))
    for part in grounding.repair_parts:
        assert part.whole is not None
        totals *= part.whole.repair(probs, answer)
    best, mass = totals
    if np.minimum.reduce(best) < SAFE_MASS:
        return None
    is_changed = np.logical_or.reduce(answer != own, axis=1)
    if len(free := grounding.free_slots):
        best *= np.take_along_axis(probs, grounding.layout.offsets[free] + own[:, free], 1).prod(
            axis=1
        )
    if keep:
        # The own labels are the argmax, so they are valid just when they are the best.
        answer, best[is_changed] = own, 0
    elif np.count_nonzero(is_changed):
        grounding.verify(answer)
    return Direct(answer, is_changed & (not keep), np.minimum(best / mass, 1), np.minimum(mass, 1))
