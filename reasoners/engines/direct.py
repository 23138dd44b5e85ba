"""The common case in one pass: hard rules that compile, and no slot unknown.

It works on plain probabilities, and so takes no logarithm. Rows that it cannot vouch for, because
they are infeasible or their probabilities underflow, go through `Batch` in log space.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from neurometa.core.evidence import assignment_of, probs_of
from neurometa.core.predictions import Predictions
from neurometa.knowledge.diagram import SAFE_MASS, Diagram, kernels
from neurometa.knowledge.grounding import Grounding
from neurometa.support.arrays import Array


class Direct(NamedTuple):
    assignment: Array
    status: Array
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
    totals = plain_diagram(grounding).repair(probs, answer)
    status = np.empty(len(own), dtype=np.int8)
    starts = grounding.layout.offsets
    changes = kernels().conclude(
        SAFE_MASS, totals, probs, starts, grounding.free_slots, own, answer, status
    )
    if changes < 0:
        return None
    optimal = status == 0 if keep else status >= 0
    if keep:
        # The own labels are the argmax, so they are valid just when they are the best.
        answer, totals[0, ~optimal], status[:] = own, 0, 0
    else:
        grounding.verify(answer)
    return Direct(answer, status, totals[0], totals[1], optimal)
