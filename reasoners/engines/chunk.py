"""The work that `MostProbable` does on one chunk of rows, here or in a worker."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from neurometa.core.evidence import grounding_of
from neurometa.core.outcome import ABSTAINED, INFEASIBLE, KEPT
from neurometa.core.predictions import Predictions
from neurometa.knowledge.components import Component
from neurometa.knowledge.grounding import Grounding
from neurometa.reasoners.engines.assignment import assignment_for
from neurometa.reasoners.engines.batch import Answers, Batch
from neurometa.reasoners.engines.direct import solve_directly
from neurometa.reasoners.engines.ranking import Engine, diagram_for
from neurometa.support.arrays import Array

# Below this, a float64 loses digits.
_LOG_TINY = -700.0


class Solved(NamedTuple):
    """The fields of an outcome, without the predictions, which a worker need not send back."""

    codes: Mapping[str, Array]
    status_codes: Array
    confidence: Array
    valid_mass: Array
    optimal: Array
    tiny_mass: Array | None = None
    least_confidence: Array | None = None

    @classmethod
    def joined(cls, pieces: Sequence["Solved"]) -> "Solved":
        codes, *columns = zip(*pieces, strict=True)
        by_head = {name: np.concatenate([each[name] for each in codes]) for name in codes[0]}
        return cls(by_head, *(_joined(column, pieces) for column in columns))


def _joined(column: Sequence[Array | None], pieces: Sequence[Solved]) -> Any:
    if all(each is None for each in column):
        return None
    filled = (
        np.full(len(piece.optimal), np.nan) if each is None else each
        for each, piece in zip(column, pieces, strict=True)
    )
    return np.concatenate(list(filled))


class Solver(NamedTuple):
    """The reasoner's settings. `weights` replaces the declared weights of soft rules."""

    engine: Engine
    time_limit: float
    min_mass: float
    weights: Mapping[str, float] | None
    bound_work: int = 0

    def prices(self, grounding: Grounding) -> Mapping[str, float]:
        rules = grounding.knowledge.rules
        return self.weights or {name: rule.weight or 0 for name, rule in rules.items()}

    def batch(self, predictions: Predictions) -> Batch:
        grounding = grounding_of(predictions)
        rules = grounding.knowledge.rules
        prices = self.weights or {name: rules[name].weight or 0 for name in grounding.soft}
        return Batch(predictions, grounding, prices, self.engine, self.time_limit, self.bound_work)

    def repair(self, predictions: Predictions, masks: Mapping[str, Array] | None) -> list[Solved]:
        if masks is None and not self.min_mass and (solved := self._direct(predictions, False)):
            return [solved]
        batch = self.batch(predictions)
        return [_solved(predictions, batch, self.screened(batch, batch.best(masks)))]

    def assess(self, predictions: Predictions, _: None) -> list[Solved]:
        if solved := self._direct(predictions, True):
            return [solved]
        batch = self.batch(predictions)
        answers = batch.as_it_stands()
        solved = _solved(predictions, batch, answers)
        is_broken = (answers.status == INFEASIBLE) & (not is_bare(predictions))
        solved.confidence[is_broken & (batch.log_valid_mass > -np.inf)] = 0
        assert solved.least_confidence is not None
        solved.least_confidence[is_broken & np.isnan(batch.log_valid_mass)] = 0
        # Only an undeclared given value makes such a row abstain.
        status = np.where(solved.status_codes == ABSTAINED, ABSTAINED, KEPT)
        return [solved._replace(status_codes=status.astype(np.int8))]

    def k_best(self, predictions: Predictions, _: None, k: int) -> list[Solved]:
        batch = self.batch(predictions)
        return [_solved(predictions, batch, answers) for answers in batch.k_best(k)]

    def screened(self, batch: Batch, answers: Answers) -> Answers:
        """Abstain on a flagging rule, or on too little valid mass."""
        grounding = batch.grounding
        if not grounding.flags and not self.min_mass:
            return answers
        is_found = answers.status == KEPT
        abstains = np.zeros_like(is_found)
        if self.min_mass:
            abstains = is_found & (batch.least_valid_mass(answers) < self.min_mass)
        if grounding.flags:
            abstains |= ~grounding.holds(grounding.flags, batch.own)
            repaired = np.where(batch.own < 0, batch.own, answers.assignment)[is_found]
            abstains[is_found] |= ~grounding.holds(grounding.hard + grounding.flags, repaired)
        status = np.where(abstains, ABSTAINED, answers.status)
        return answers._replace(status=status, optimal=answers.optimal & ~abstains)

    def _direct(self, predictions: Predictions, keep: bool) -> Solved | None:
        if self.engine not in ("auto", "diagram"):
            return None
        grounding = grounding_of(predictions)
        found = solve_directly(predictions, grounding, keep) if grounding.is_plain else None
        if found is None:
            return None
        if is_bare(predictions):
            found.confidence[:] = found.valid_mass[:] = np.nan
        return Solved(codes_by_head(grounding, found.assignment), *found[1:])


def _solved(predictions: Predictions, batch: Batch, answers: Answers) -> Solved:
    """Rows that are not accepted keep the model's labels."""
    is_found = answers.status == KEPT
    assignment = np.where(is_found[:, None], answers.assignment, batch.own)
    is_changed = ((assignment != batch.own) & batch.is_labelled).any(axis=1)
    unknown = np.nan if is_bare(predictions) else 0
    log_posterior = answers.log_weight - np.where(is_found, batch.log_normaliser, np.nan)
    return Solved(
        codes_by_head(batch.grounding, assignment),
        np.where(is_found, is_changed, answers.status).astype(np.int8),
        np.exp(np.minimum(log_posterior + unknown, 0)),
        np.exp(np.minimum(batch.log_valid_mass + unknown, 0)),
        answers.optimal,
        np.where(batch.log_valid_mass + unknown < _LOG_TINY, batch.log_valid_mass, np.nan),
        np.full(len(is_found), np.nan) if unknown else batch.least_confidence(answers),
    )


def needs_no_solver(component: Component, engine: Engine) -> bool:
    """Whether a diagram or an assignment answers all its rows at once."""
    if diagram_for(component, (), engine):
        return True
    assignment = assignment_for(component, (), engine)
    return assignment is not None and assignment.is_whole


def codes_by_head(grounding: Grounding, assignment: Array) -> dict[str, Array]:
    slots, rows = grounding.layout.slots, len(assignment)
    return {
        head.name: assignment[:, slots[head.name]].astype(head.code_type).reshape(rows, *head.shape)
        for head in grounding.heads
        if head.kind != "given"
    }


def is_bare(predictions: Predictions) -> bool:
    """Labels with no confidence have no probabilities, and so no posterior."""
    return False in [predictions.scores(name).has_confidence for name in predictions.heads]
