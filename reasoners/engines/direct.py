"""The common case in one pass: hard rules that compile, and no slot unknown.

It works on plain probabilities, and so takes no logarithm. Rows that it cannot vouch for, because
they are infeasible or their probabilities underflow, go through `Batch` in log space.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from neurometa.core.evidence import assignment_of, probs_of
from neurometa.core.predictions import Predictions
from neurometa.knowledge.diagram import SAFE_MASS, Diagram
from neurometa.knowledge.grounding import Grounding
from neurometa.support.arrays import Array


class Direct(NamedTuple):
    assignment: Array
    is_changed: Array
    confidence: Array
    valid_mass: Array
    optimal: Array


@lru_cache(maxsize=64)
def plain_diagram(grounding: Grounding) -> Diagram:
    """One diagram for all the components of a plain grounding."""
    diagrams = [each.whole for each in grounding.repair_components if each.whole]
    return Diagram.chained(diagrams, grounding.layout)


def plain_table(predictions: Predictions, grounding: Grounding) -> tuple[Array, Array] | None:
    """The model's own assignment and the table of probabilities, unless some slot is unknown."""
    own = assignment_of(predictions, grounding)
    if grounding.layout.has_given and own.min() < 0:
        return None
    return own, probs_of(predictions, grounding, own)


def solve_directly(predictions: Predictions, grounding: Grounding, keep: bool) -> Direct | None:
    """The best labellings, or with `keep` the model's own. None unless every row is plain."""
    if not (table := plain_table(predictions, grounding)):
        return None
    own, probs = table
    answer = own.copy()
    best, mass = plain_diagram(grounding).repair(probs, answer)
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
