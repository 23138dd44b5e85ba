"""Invalid mass: how much of the model's belief breaks the knowledge."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import ClassVar

import numpy as np

from neurometa.core.evidence import assignment_of, grounding_of, weights_of
from neurometa.core.predictions import Predictions
from neurometa.core.scene_violations import kept_mass
from neurometa.core.text.evidence import Evidence
from neurometa.core.text.ties import Tie, text_chunks, ties_of, untied
from neurometa.cues.shared.slot_cue import by_tie
from neurometa.errors import LimitError
from neurometa.knowledge import Knowledge
from neurometa.knowledge.diagram import Diagram
from neurometa.knowledge.grounding import Grounding
from neurometa.support.arrays import Array, chunks

# The score is 1 − a mass, so a smaller mass than this need not be precise.
_LOG_FAINT = np.log(1e-2)


@dataclass
class InvalidMass:
    """1 − P(the hard and the flagging rules hold | scores). The rules must compile.

    Unlike `Violation` it is graded, and also rises when the labels only just obey the rules. Under
    a rule across rows, it is the share of the row's belief that the rest of its scene rules out.
    """

    knowledge: Knowledge
    reads_text: ClassVar[bool] = True

    def score(self, predictions: Predictions) -> Array:
        predictions = predictions.with_knowledge(self.knowledge)
        if predictions.text_heads:
            shares = [_invalid_text(tie, predictions) for tie in ties_of(predictions)]
            if (rest := untied(predictions)) and rest.knowledge:
                shares.append(InvalidMass(rest.knowledge).score(rest))
            return reduce(lambda a, b: a + b - a * b, shares)
        log_valid = np.zeros(len(predictions))
        for rows, diagram, weights, _ in _pieces(predictions, grounding_of(predictions)):
            log_valid[rows] += diagram.log_mass(weights, np.exp(weights))
        invalid = np.asarray(-np.expm1(np.minimum(log_valid, 0)))
        if self.knowledge.scene_rules and len(predictions):
            invalid += (1 - invalid) * (1 - kept_mass(predictions).prod(axis=1))
        return invalid

    def score_slots(self, predictions: Predictions) -> dict[str, Array]:
        """For each slot, 1 − P(its label | scores, rules), and 0 if no rule binds it."""
        bound = predictions.with_knowledge(self.knowledge)
        if bound.text_heads:
            return by_tie(predictions, bound, InvalidMass, _invalid_text)
        grounding = grounding_of(bound)
        layout = grounding.layout
        doubt = np.zeros((len(bound), len(layout.owners)))
        for rows, diagram, weights, own in _pieces(bound, grounding):
            starts = np.cumsum([0, *layout.sizes[diagram.slots]])[:-1]
            belief = np.take_along_axis(
                diagram.marginals(weights), starts + np.maximum(own[:, diagram.slots], 0), 1
            )
            doubt[np.ix_(rows, diagram.slots)] = 1 - np.nan_to_num(belief)
        if self.knowledge.scene_rules and len(bound):
            doubt += (1 - doubt) * (1 - kept_mass(bound))
        return {
            name: doubt[:, layout.slots[head.name]].reshape(len(bound), *head.shape)
            for name, head in zip(predictions.heads, bound.heads.values(), strict=True)
        }


def _invalid_text(tie: Tie, predictions: Predictions) -> Array:
    """What a list of candidates leaves counts as invalid, since no answer can come from it."""
    log_valid, rules = np.zeros(len(predictions)), tie.hard + tie.flags
    for rows, some in text_chunks(predictions) if rules else ():
        evidence = Evidence(tie, some, tie.prices)
        evidence.require_compiled(rules)
        enough = np.full(len(evidence.cases.rows), _LOG_FAINT)
        log_valid[rows] = evidence.by_row(evidence.mass_by_case(rules, enough)).known
    return np.asarray(-np.expm1(np.minimum(log_valid, 0)))


def _pieces(
    predictions: Predictions, grounding: Grounding
) -> Iterator[tuple[Array, Diagram, Array, Array]]:
    """Rows, one component's diagram for them, and their weights and assignment."""
    for span in chunks(len(predictions), grounding.layout.width):
        some = predictions[span]
        own = assignment_of(some, grounding)
        weights = weights_of(some, grounding, own)
        for component in grounding.components(grounding.hard + grounding.flags):
            for missing, rows in component.by_missing(own):
                diagram = component.observed(missing)
                if diagram is None:
                    raise LimitError(
                        f"InvalidMass needs a diagram, and the rules {list(component.rules)} are "
                        "over the compile budget. `Violation` works for any rules."
                    )
                yield np.arange(span.start, span.stop)[rows], diagram, weights[rows], own[rows]
