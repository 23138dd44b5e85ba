"""Rule violation: the model's own labels break the knowledge."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from neurometa.core.evidence import assignment_of, grounding_of
from neurometa.core.predictions import Predictions
from neurometa.core.scene_violations import clause_faults
from neurometa.core.text.broken import broken_in
from neurometa.core.text.ties import Tie
from neurometa.core.violations import violation_counts
from neurometa.cues.shared.slot_cue import by_tie
from neurometa.knowledge import Knowledge
from neurometa.support.arrays import Array


@dataclass
class Violation:
    """The number of rules that the labels break, soft and flagging ones too.

    Rules that only fail together, because no hidden values fit them all, count as one. So do a
    given value that is not among its head's classes, and a row that a solver cannot decide in a
    second. A rule across rows counts against the rows at fault.
    """

    knowledge: Knowledge
    reads_text: ClassVar[bool] = True

    def score(self, predictions: Predictions) -> Array:
        return violation_counts(predictions.with_knowledge(self.knowledge))

    def score_slots(self, predictions: Predictions) -> dict[str, Array]:
        """For each slot, the number of broken conditions that it takes part in."""
        bound = predictions.with_knowledge(self.knowledge)
        if bound.text_heads:
            return by_tie(predictions, bound, Violation, _broken_count)
        grounding = grounding_of(bound)
        assignment = assignment_of(bound, grounding)
        counts = np.zeros(assignment.shape)
        for component in grounding.components(grounding.conditions):
            is_known = (assignment[:, component.slots] >= 0).all(axis=1)
            for condition in component.conditions:
                is_broken = condition.evaluate(assignment[is_known]) == 0
                counts[np.ix_(is_known, np.array(sorted(condition.slots), int))] += is_broken[
                    :, None
                ]
            counts[np.ix_(~is_known, component.slots)] += ~component.holds(
                assignment[~is_known], unique=True
            )[:, None]
        for clause, faults in clause_faults(bound).items():
            counts[:, clause.slots] += faults[:, None]
        return {
            name: counts[:, grounding.layout.slots[head.name]].reshape(len(bound), *head.shape)
            for name, head in zip(predictions.heads, bound.heads.values(), strict=True)
        }


def _broken_count(tie: Tie, predictions: Predictions) -> Array:
    codes = {name: predictions.codes(name) for name in predictions.heads}
    return sum(broken_in(tie, predictions, codes).values(), np.zeros(len(predictions)))
