"""Reconciling several models that answer the same rows."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from neurometa.core.contracts import (
    Cue,
    checked_score,
    fitted_copy,
    require_fitted,
    require_no_text,
)
from neurometa.core.explanation import Note, Reason
from neurometa.core.fingerprint import remembers_rows
from neurometa.core.outcome import Outcome
from neurometa.core.predictions import Predictions, labelled
from neurometa.core.violations import broken_rules
from neurometa.errors import InputError, suggest
from neurometa.knowledge import Head
from neurometa.knowledge.heads import ClassValue, distinct_values
from neurometa.support.arrays import Array
from neurometa.support.rows import FrozenMap

_MAIN = "main"


class _Votes(NamedTuple):
    """Arrays of (models, rows), on the classes of the main model's head."""

    codes: Array
    confidence: Array
    unflagged: Array
    breaks_rules: Array


@remembers_rows
@dataclass
class Reconcile:
    """Combines the main model with others in the context, in the manner of Leiva et al. 2025.

    Each model gets its own copy of `detector`, and its predictions that score above 0 are dropped.
    Then (model, class) pairs are accepted so that many predictions survive while few rows are in
    *conflict*: left with predictions that disagree, or with one that breaks a rule. The class with
    the most confidence among a row's survivors wins. A row with none abstains.

    Args:
        detector: A cue that scores 0 where it sees no error, such as `RecallBudgetRules`. It finds
            the other models in the context, the main one as "main". With none, nothing is dropped.
        models: Names in the context. By default, all the Predictions there that have the head.
        head: The head to reconcile, which must have one slot.
        max_conflict: The share of the fitting rows that may be in conflict.
    """

    detector: Cue | None = None
    _: KW_ONLY
    models: Sequence[str] | None = None
    head: str | None = None
    max_conflict: float = 0.1
    detectors_: dict[str, Cue | None] | None = field(default=None, init=False, repr=False)
    rejected_: dict[str, tuple[ClassValue, ...]] = field(
        default_factory=dict, init=False, repr=False
    )
    """By model, the classes on which it is not heard."""

    def fit(self, predictions: Predictions, labels: Any = None) -> "Reconcile":
        """True labels are needed only if the detector needs them."""
        require_no_text(self, predictions)
        if not 0 <= self.max_conflict <= 1:
            raise InputError(f"max_conflict must be from 0 to 1, not {self.max_conflict!r}.")
        predictions, views = _views(predictions, self.head, self.models)
        head = predictions.head(self.head)
        true = None if labels is None else labelled(predictions, labels)[1].labels
        detectors = {}
        for name, view in views.items():
            truth = None
            if true is not None:
                view, truth = labelled(view, {k: v for k, v in true.items() if k in view.heads})
            detectors[name] = fitted_copy(self.detector, view, truth)
        votes = _votes(predictions, head, views, detectors)
        rejected = _rejected(votes, len(head.classes), self.max_conflict * len(predictions))
        self.detectors_ = detectors
        self.rejected_ = {
            name: tuple(head.values[row].tolist())
            for name, row in zip(views, rejected, strict=True)
        }
        return self

    def repair(
        self, predictions: Predictions, suspect: Mapping[str, Array] | None = None
    ) -> Outcome:
        """A row that abstains gets the class with the most confidence among all the models."""
        require_fitted(self, "detectors_")
        assert self.detectors_ is not None
        predictions, views = _views(predictions, self.head, list(self.detectors_)[1:])
        head = predictions.head(self.head)
        votes = _votes(predictions, head, views, self.detectors_)
        is_rejected = [
            np.isin(codes, [head.code(value) for value in self.rejected_[name]])
            for name, codes in zip(views, votes.codes, strict=True)
        ]
        survives = votes.unflagged & ~np.array(is_rejected)
        is_silent = np.asarray(~survives.any(axis=0))
        heard = survives | is_silent
        weights = np.where(heard, votes.confidence, 0)
        support = np.array([(weights * (votes.codes == each)).sum(axis=0) for each in votes.codes])
        winner = np.where(heard, support, -1).argmax(axis=0)
        codes = votes.codes[winner, np.arange(len(winner))]
        if suspect is not None:
            is_free = np.broadcast_to(suspect.get(head.name, False), codes.shape)
            codes, is_silent = np.where(is_free, codes, votes.codes[0]), is_silent & is_free
        backers = heard & (votes.codes == codes)
        note = Note.where(codes != votes.codes[0], partial(_reason, tuple(views), backers))
        outcome = replace(Outcome.from_codes(predictions, {head.name: codes}), notes=(note,))
        return outcome.abstaining(is_silent, "no model's prediction survived")


def _views(
    predictions: Predictions, head_name: str | None, models: Sequence[str] | None
) -> tuple[Predictions, dict[str, Predictions]]:
    """The main predictions with every model's classes, and each model with the rest as context."""
    head = predictions.head(head_name)
    if head.shape:
        raise InputError(f"Reconcile needs a head with one slot, unlike {head.name!r}.")
    found = {
        name: value
        for name, value in predictions.context.items()
        if isinstance(value, Predictions) and head.name in value.heads
    }
    names = list(found) if models is None else [models] if isinstance(models, str) else models
    if not names:
        raise InputError(f"Reconcile needs other models' Predictions of {head.name!r} as context.")
    for name in names:
        if name not in found:
            raise InputError(f"The context has no model {name!r}. {suggest(name, found)}")
        if name == _MAIN:
            raise InputError(f"Rename the model {_MAIN!r} in the context: that is the main one.")
    if predictions.scores(head.name).has_open_classes:
        said = np.concatenate([found[name].labels[head.name].astype(object) for name in names])
        unseen = [value for value in distinct_values(said) if head.code(value) < 0]
        head = replace(head, classes=(*head.classes, *unseen))
        predictions = predictions.with_heads({head.name: head})
    views = {_MAIN: predictions}
    everyone = {_MAIN: predictions.bare(), **predictions.context}
    for name in names:
        others = {key: value for key, value in everyone.items() if key != name}
        views[name] = replace(found[name], context=FrozenMap({**found[name].context, **others}))
    return predictions, views


def _votes(
    predictions: Predictions,
    head: Head,
    views: Mapping[str, Predictions],
    detectors: Mapping[str, Cue | None],
) -> _Votes:
    votes = []
    for name, view in views.items():
        codes = head.encode(view.labels[head.name], f"the predictions of model {name!r}")
        detector = detectors[name]
        scores = np.zeros(len(view)) if detector is None else checked_score(detector, view)
        broken = [np.zeros(len(view), dtype=bool)]
        if predictions.knowledge and predictions.knowledge.rules:
            own = {other: predictions.codes(other) for other in predictions.heads}
            broken += broken_rules(predictions, own | {head.name: codes}).values()
        votes.append(
            (
                codes,
                np.nan_to_num(view.confidence(head.name), nan=1),
                scores <= 0,
                np.any(broken, axis=0),
            )
        )
    return _Votes(*map(np.array, zip(*votes, strict=True)))


def _rejected(votes: _Votes, classes: int, budget: float) -> Array:
    """(models, classes). Pairs are taken if they fit, the least often contradicted first."""
    models, rows = votes.codes.shape
    contradicted = np.array(
        [(votes.unflagged & (votes.codes != c)).sum(axis=0) for c in votes.codes]
    )
    trouble = contradicted + models * votes.breaks_rules
    pairs = []
    for model in range(models):
        for code in np.unique(votes.codes[model, votes.unflagged[model]]).tolist():
            own = np.flatnonzero(votes.unflagged[model] & (votes.codes[model] == code))
            pairs.append((trouble[model, own].mean(), -len(own), model, code, own))
    rejected = np.zeros((models, classes), dtype=bool)
    answer, in_conflict, conflicts = np.full(rows, -1), np.zeros(rows, dtype=bool), 0
    for *_, model, code, own in sorted(pairs, key=lambda pair: pair[:4]):
        clashes = votes.breaks_rules[model, own] | ((answer[own] >= 0) & (answer[own] != code))
        new = own[clashes & ~in_conflict[own]]
        if conflicts + len(new) > budget:
            rejected[model, code] = True
        else:
            answer[own], in_conflict[new] = code, True
            conflicts += len(new)
    return rejected


def _reason(models: tuple[str, ...], backers: Array, row: int) -> Reason:
    names = ", ".join(
        f"`{name}`" for name, backs in zip(models, backers[:, row], strict=True) if backs
    )
    return Reason(f"the most confidence is behind {names}")
