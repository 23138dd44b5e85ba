"""What explains a row's result: the labellings that the rules allow, weighted by the scores."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from neurometa.core.evidence import assignment_of, grounding_of
from neurometa.core.outcome import KEPT
from neurometa.core.predictions import Predictions
from neurometa.errors import InputError, LimitError
from neurometa.knowledge import Head, Knowledge
from neurometa.knowledge.diagram import SAFE_MASS
from neurometa.knowledge.grounding import Grounding
from neurometa.knowledge.heads import UNDECLARED
from neurometa.learning.slot_inputs import by_head, scored_heads
from neurometa.reasoners.engines.batch import Batch
from neurometa.reasoners.engines.direct import plain_diagram, plain_table
from neurometa.support.arrays import Array

Arrays = Mapping[str, Array]
_Tables = tuple[Array, Array, Array]
"""The fields of `Explained`, with the distributions in the layout's columns."""


class Explained(NamedTuple):
    """The distributions are by head, as (rows, *shape, classes)."""

    log_weight: Array
    """The log-probability of each row's explanations, and −inf if it has none."""
    prior: Arrays
    posterior: Arrays


class Explainer(Protocol):
    """Knowledge or a function, as abduction sees it. `present` marks the slots with an input."""

    @property
    def heads(self) -> Mapping[str, Head]: ...

    def facts(self, given: Any) -> dict[str, Array]:
        """What users pass as `given`, by name and ready to be sliced by row."""

    def explain(self, logits: Arrays, given: Arrays, present: Arrays, best: bool) -> Explained:
        """By all the explanations, or by the `best` alone."""

    def holds(self, codes: Arrays, given: Arrays, present: Arrays) -> Array:
        """Whether each row's labelling explains it."""


@dataclass(frozen=True)
class RuleExplainer:
    """Explains through the engines of `MostProbable`."""

    knowledge: Knowledge
    time_limit: float = 1.0

    @property
    def heads(self) -> Mapping[str, Head]:
        return scored_heads(self.knowledge)

    def facts(self, given: Any) -> dict[str, Array]:
        heads = {name: head for name, head in self.knowledge.heads.items() if head.kind == "given"}
        values = by_head({} if given is None else given, heads, "given")
        return {name: heads[name].shaped(values[name], f"`given[{name!r}]`") for name in heads}

    def predictions(self, logits: Arrays, given: Arrays, present: Arrays) -> Predictions:
        """A slot with no input is its head's pad, or else could be anything."""
        logits = dict(logits)
        for name, mask in present.items():
            head = self.heads[name]
            if mask.shape != logits[name].shape[: 1 + len(head.shape)]:
                raise InputError(f"`present` has shape {mask.shape}, unlike head {name!r}.")
            has_input = mask if head.attributes else mask[..., None]
            logits[name] = np.where(has_input, logits[name], 0)
            if head.pad is not None:
                is_pad = np.arange(len(head.classes)) == head.pad_code
                logits[name] = np.where(has_input == is_pad, -np.inf, logits[name])
        return Predictions.from_logits(logits, knowledge=self.knowledge, given=given)

    def explain(self, logits: Arrays, given: Arrays, present: Arrays, best: bool) -> Explained:
        predictions = self.predictions(logits, given, present)
        grounding = grounding_of(predictions)
        layout = grounding.layout
        found = _plainly(predictions, grounding, best) if grounding.is_plain else None
        log_weight, *tables = found or self._in_logs(predictions, grounding, best)
        prior, posterior = (
            {
                name: table[:, layout.columns[name]].reshape(len(table), *head.shape, -1)
                for name, head in predictions.heads.items()
            }
            for table in tables
        )
        return Explained(log_weight, prior, posterior)

    def _in_logs(self, predictions: Predictions, grounding: Grounding, best: bool) -> _Tables:
        prices = {name: self.knowledge.rules[name].weight or 0 for name in grounding.soft}
        batch = Batch(predictions, grounding, prices, "auto", self.time_limit)
        for name, values in predictions.given.items():
            predictions.all_heads[name].refuse(
                values, batch.own[:, batch.layout.slots[name]] == UNDECLARED, "`given`"
            )
        if best:
            answers = batch.best()
            log_weight = np.where(answers.status == KEPT, answers.log_weight, -np.inf)
            posterior = np.exp(batch.layout.pinned(answers.assignment))
        else:
            log_weight, posterior = batch.log_normaliser, batch.marginals()
            if np.isnan(log_weight).any():
                raise LimitError(
                    "The exact likelihood needs rules that compile to a diagram, and soft rules "
                    'whose slots are all scored or given. Use method="best", or a `BlackBox`.'
                )
        return log_weight, np.exp(batch.weights), posterior

    def holds(self, codes: Arrays, given: Arrays, present: Arrays) -> Array:
        labels = {name: self.heads[name].values[each] for name, each in codes.items()}
        predictions = Predictions.from_labels(labels, knowledge=self.knowledge, given=given)
        grounding = grounding_of(predictions)
        rules = grounding.hard + grounding.soft
        return grounding.holds(rules, assignment_of(predictions, grounding), unique=True)


def _plainly(predictions: Predictions, grounding: Grounding, best: bool) -> _Tables | None:
    """In plain probabilities, as `direct` repairs. None unless that is exact for every row."""
    if not (table := plain_table(predictions, grounding)):
        return None
    (codes, prior), diagram = table, plain_diagram(grounding)
    if not best:
        posterior = prior.copy()
        log_weight = diagram.condition(posterior)
        return None if np.isnan(log_weight).any() else (log_weight, prior, posterior)
    # Labels that obey the rules are their own best explanation, so a model that learns pays less.
    if len(rows := np.flatnonzero(grounding.checks.broken(codes))):
        repairs = codes[rows]
        if diagram.repair(prior[rows], repairs)[0].min() < SAFE_MASS:
            return None
        grounding.verify(repairs)
        codes[rows] = repairs
    chosen = np.arange(len(codes))[:, None], grounding.layout.offsets[:-1] + codes
    posterior = np.zeros(prior.shape)
    posterior[chosen] = 1
    return np.log(prior[chosen]).sum(axis=1), prior, posterior
