"""Every mode's answer to every labelled row: what a controller learns from, and is tested on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from neurometa.control.cascade.router import features_of, with_inputs
from neurometa.control.shared.modes import Mode, cue_scores, signals_of, take
from neurometa.core.contracts import fitted_copy
from neurometa.core.fingerprint import Fingerprint
from neurometa.core.outcome import Outcome
from neurometa.core.predictions import Predictions, labelled, truth_of
from neurometa.core.truth import Truth
from neurometa.correction.schema import Schema
from neurometa.errors import InputError
from neurometa.knowledge.heads import class_values
from neurometa.proof.correctness import label_marks
from neurometa.proof.folds import Folds
from neurometa.proof.metrics import RowMetric
from neurometa.proof.sample import Sample, labelling_of
from neurometa.support.arrays import Array


@dataclass(frozen=True, eq=False)
class Replies:
    """By mode: its outcome, its signals, and the metric's score for each row."""

    outcomes: Mapping[str, Outcome]
    signals: Mapping[str, Array]
    scores: Mapping[str, Array]
    weights: Array
    features: Array
    groups: Array | None
    flaw: str | None = None
    """Why these rows are no fair test, if they are not."""

    def replay(self, name: str, rows: Array) -> Outcome:
        """Stands in for running a mode on some of the rows."""
        return self.outcomes[name][rows]


@dataclass(frozen=True, eq=False)
class Recording:
    """What each model said of some labelled rows, on the same heads."""

    predictions: Mapping[str, Predictions]
    truth: Truth
    features: Array

    @classmethod
    def of(
        cls,
        modes: Mapping[str, Mode],
        describe: Callable[[Any], Any] | None,
        inputs: Any,
        labels: Any,
        fitted: Predictions | None = None,
    ) -> "Recording":
        """Run the models. Classes keep the order that they have in the `fitted` predictions."""
        if not len(inputs):
            raise InputError("A controller needs labelled rows, and there are none.")
        rows = np.arange(len(inputs))
        said = {
            name: mode.predict(take(inputs, rows), name)
            for name, mode in modes.items()
            if not mode.is_reasoner
        }
        schema = _shared_schema(said, labels, fitted)
        for name, each in said.items():
            try:
                said[name] = with_inputs(schema.conform(each), inputs, rows)
            except InputError as error:
                raise InputError(f"Mode {name!r} does not match the others: {error}") from error
        truth = truth_of(next(iter(said.values())), labels)
        return cls(said, truth, features_of(describe, inputs))

    def __getitem__(self, rows: Array) -> "Recording":
        said = {name: each[rows] for name, each in self.predictions.items()}
        return Recording(said, self.truth[rows], self.features[rows])

    @property
    def grouped(self) -> Predictions:
        """The predictions of the first model that says which rows belong together, if any does."""
        return max(self.predictions.values(), key=lambda each: each.groups is not None)

    @property
    def blank(self) -> Predictions:
        """No rows, on the heads and the knowledge that all the models share."""
        return next(iter(self.predictions.values())).bare()[np.empty(0, int)]

    def scored(self, metric: RowMetric) -> Array:
        """The rows that have a true label that the metric can be measured on. Some must."""
        any_outcome = Outcome.from_codes(next(iter(self.predictions.values())), {})
        is_scored = metric.rows(any_outcome, self.truth).weights > 0
        if not is_scored.any():
            raise InputError(f"No row has a true label that `{metric}` can be measured on.")
        return np.flatnonzero(is_scored)

    def fitted(self, modes: Mapping[str, Mode]) -> dict[str, Mode]:
        """The modes, with their reasoners and cues fitted on these rows."""
        result = {}
        for name, mode in modes.items():
            read = self.predictions[mode.reads or name]
            run = fitted_copy(mode.run, read, self.truth) if mode.is_reasoner else mode.run
            cues = [fitted_copy(cue, read, self.truth) for cue in mode.cues]
            result[name] = replace(mode, run=run, cues=cues)
        return result

    def replies(
        self, modes: Mapping[str, Mode], metric: RowMetric, seed: int | None = None
    ) -> Replies:
        """With a seed, parts that learn are fitted out of fold. Without, they are used as given."""
        outcomes, signals, scores = {}, {}, {}
        for name, mode in modes.items():
            read = self.predictions[mode.reads or name]
            if seed is None:
                outcome = mode.repair(read) if mode.is_reasoner else Outcome.unchanged(read)
                cues = cue_scores(mode, read)
            else:
                outcome, cues = self._out_of_fold(mode, read, seed)
            outcomes[name], signals[name] = outcome, signals_of(outcome, cues)
            scores[name], weights = metric.rows(outcome, self.truth)
        return Replies(outcomes, signals, scores, weights, self.features, self.grouped.groups)

    def tested(
        self, modes: Mapping[str, Mode], metric: RowMetric, fitted_on: Fingerprint | None = None
    ) -> Replies:
        """The replies on the rows that can test a claim, with any reason that they are unfair."""
        model, rows = Outcome.unchanged(self.grouped), self.scored(metric)
        slots = label_marks(model, self.truth, metric.head)
        labelling = labelling_of(model, slots, metric.needs_every_slot)
        flaw = Sample.of(self.grouped, self.truth, filter(None, [fitted_on])).flaw
        if labelling.is_biased or not labelling.counts[rows].any():
            flaw = flaw or labelling.caveats[-1]
        else:
            rows = rows[labelling.counts[rows]]
        return replace(self[rows].replies(modes, metric), flaw=flaw)

    def _out_of_fold(self, mode: Mode, read: Predictions, seed: int) -> tuple[Outcome, list[Array]]:
        folds = Folds(read, self.truth, seed)
        run: Any = mode.run
        outcome = folds.repairs(run) if mode.is_reasoner else Outcome.unchanged(read)
        return outcome, [folds.scores(cue) for cue in mode.cues]


def _shared_schema(
    said: Mapping[str, Predictions], labels: Any, fitted: Predictions | None
) -> Schema:
    """The heads of a model that states its classes, or else every class that was seen."""
    knowledge = next((each.knowledge for each in said.values() if each.knowledge), None)
    every = [each.with_knowledge(knowledge) for each in said.values()]
    heads = dict(labelled(every[0], labels)[0].heads)
    for name, head in heads.items():
        scores = [each.scores(name) for each in every if name in each.heads]
        stated = [each.head for each in scores if not each.head.inferred]
        counted = [each.head for each in scores if each.has_distribution]
        known = fitted.heads.get(name) if fitted is not None else None
        if known and not known.inferred:
            heads[name] = known
        elif stated or counted:
            heads[name] = replace([*stated, *counted][0], inferred=False)
        else:
            sources = [known or head, head, *(each.head for each in scores)]
            seen = [value for each in sources for value in each.classes]
            heads[name] = replace(head, classes=class_values(name, list(dict.fromkeys(seen))))
    return Schema(heads, knowledge, None)
