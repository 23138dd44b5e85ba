"""Backing off: answer "some terrier" where the breed is in doubt."""

import warnings
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from neurometa.core.contracts import require_fitted, require_no_text
from neurometa.core.explanation import Note, Reason
from neurometa.core.fingerprint import remembers_rows
from neurometa.core.outcome import GENERALISED, KEPT, Outcome
from neurometa.core.predictions import Predictions, labelled
from neurometa.core.scores.base import Scores
from neurometa.errors import InputError, NeurometaWarning, require_probability
from neurometa.knowledge import Hierarchy, Knowledge
from neurometa.knowledge.heads import ClassValue
from neurometa.reasoners.shared.ladders import Ladders
from neurometa.support.arrays import Array

# A model's certainty is never taken at its word, so that a low price can still back off from it.
_LEAST_DOUBT = 1e-12


@remembers_rows
@dataclass
class BackOff:
    """Answers with the label or an ancestor of it, as specifically as a target precision allows.

    A node's *risk* is the chance that the truth lies outside it. From a distribution that is the
    mass outside it. From a label it is the chance that the label is wrong, times the share of
    errors that were seen to leave the node. Its *information* is 1 − log(its leaves) / log(all
    leaves). The answer has the most `price × information − risk`, and `fit` finds the highest
    price at which the share `precision` of answers is right. In the manner of Deng et al. 2012.

    Args:
        knowledge: Holds the hierarchy. By default, that of the predictions.
        precision: The share of answers that should be right, an ancestor of the truth counting.
        head: The head to back off. By default, the only one that has leaves for classes.
        max_leaves: Abstain rather than answer with a node that covers more leaves than this.
        delta: The margin: the target must hold on the fitting rows at confidence 1 − delta.
    """

    knowledge: Knowledge | None = None
    precision: float = 0.95
    _: KW_ONLY
    head: str | None = None
    max_leaves: int | None = None
    delta: float = 0.05
    prices_: dict[str, float] | None = field(default=None, init=False, repr=False)
    """For each kind of evidence: "distribution", "confidence" and "label"."""
    escapes_: dict[ClassValue, float] = field(default_factory=dict, init=False, repr=False)
    """By node, the share of the errors made below it whose truth lies outside it."""
    error_rates_: dict[ClassValue, float] = field(default_factory=dict, init=False, repr=False)
    """By predicted class, for labels that come with no confidence."""

    def fit(self, predictions: Predictions, labels: Any = None) -> "BackOff":
        """With no labels, the target is met by the model's own probabilities, right or wrong."""
        require_no_text(self, predictions)
        require_probability("precision", self.precision)
        require_probability("delta", self.delta)
        predictions, hierarchy, name = self._located(predictions)
        if labels is not None:
            predictions, truth = labelled(predictions, labels)
        scores = predictions.scores(name)
        ladders, kinds = Ladders.of(scores, hierarchy, self.max_leaves), _evidence(scores)
        if labels is None and not scores.has_confidence:
            raise InputError("BackOff needs true labels to fit on labels with no confidence.")
        doubted = _risks(kinds[0], ladders, ladders.escapes({}), ladders.error_rates({}))
        believed = (1 - doubted) * ladders.exists
        right, wrong = (believed, doubted) if labels is None else ladders.marks(truth, believed)
        escapes, self.escapes_ = ladders.learn_escapes(wrong)
        error_rates, self.error_rates_ = ladders.learn_error_rates(right, wrong)
        self.prices_ = {
            kind: self._highest_price(
                ladders.least_prices(_risks(kind, ladders, escapes, error_rates)), right, wrong
            )
            for kind in kinds
        }
        if not self.prices_[kinds[0]]:
            warnings.warn(
                f"{100 * self.precision:g}% precision could not be shown on {len(predictions):,} "
                "rows, so BackOff gives only answers that cannot be wrong. It takes more rows.",
                NeurometaWarning,
                stacklevel=2,
            )
        return self

    def repair(
        self, predictions: Predictions, suspect: Mapping[str, Array] | None = None
    ) -> Outcome:
        """Labels stay the model's, and ancestors go in `general`. Only suspect slots back off."""
        require_fitted(self, "prices_")
        assert self.prices_ is not None
        predictions, hierarchy, name = self._located(predictions)
        scores = predictions.scores(name)
        kind = next(kind for kind in _evidence(scores) if kind in self.prices_)
        ladders = Ladders.of(scores, hierarchy, self.max_leaves)
        risks = _risks(
            kind, ladders, ladders.escapes(self.escapes_), ladders.error_rates(self.error_rates_)
        )
        is_safe = ladders.least_prices(risks) <= self.prices_[kind]
        if suspect is not None:
            is_safe[:, 0] |= ~np.ravel(suspect.get(name, False))
        is_unsafe = np.asarray(~is_safe.any(axis=1).reshape(-1, scores.head.size).all(axis=1))
        # A row with any slot that has no safe rung keeps all its labels, and abstains.
        rung = is_safe.argmax(axis=1) * np.repeat(~is_unsafe, scores.head.size)
        is_general = rung.reshape(-1, scores.head.size).max(axis=1) > 0
        nodes = ladders.ancestors_at(rung).reshape(scores.codes.shape)
        own, chance = (
            (1 - each).reshape(-1, scores.head.size).prod(axis=1)
            for each in (risks[:, 0], risks[np.arange(len(rung)), rung])
        )
        others = [predictions.confidence(other) for other in predictions.heads if other != name]
        outcome = replace(
            Outcome.from_codes(predictions, {}, np.prod([chance, *others], axis=0)),
            status_codes=np.where(is_general, GENERALISED, KEPT).astype(np.int8),
            nodes={name: nodes},
            notes=(Note.where(is_general, partial(_reason, own, chance, self.precision)),),
        )
        return outcome.abstaining(
            is_unsafe, f"no ancestor is safe enough for {100 * self.precision:g}% precision"
        )

    def _located(self, predictions: Predictions) -> tuple[Predictions, Hierarchy, str]:
        """The predictions under the knowledge, its hierarchy, and the head to back off."""
        if not isinstance(self.knowledge, Knowledge | None):
            raise InputError("BackOff takes a Knowledge: pass `Knowledge(hierarchy=...)`.")
        predictions = predictions.with_knowledge(self.knowledge)
        hierarchy = predictions.knowledge.hierarchy if predictions.knowledge else None
        if hierarchy is None:
            raise InputError("BackOff needs a hierarchy: pass `Knowledge(hierarchy=...)`.")
        name = self.head
        if name is None and len(predictions.heads) > 1:
            leaves = set(map(str, hierarchy.leaves))
            found = [
                head.name
                for head in predictions.heads.values()
                if not leaves.isdisjoint(map(str, head.classes))
            ]
            if len(found) != 1:
                raise InputError(f"Pass `head=` to BackOff: one of {list(predictions.heads)}.")
            name = found[0]
        head = predictions.head(name)
        if head.attributes:
            raise InputError(
                f"The multilabel head {head.name!r} has no one label to back off from."
            )
        return predictions, hierarchy, head.name

    def _highest_price(self, least_prices: Array, right: Array, wrong: Array) -> float:
        """The highest price at which the errors pass an exact binomial test. 0 if none does."""
        from scipy.special import betainc

        # A slot steps down one rung each time that the price passes the least up to that rung.
        steps = np.minimum.accumulate(least_prices, axis=1).ravel()
        order = np.argsort(steps)
        prices = steps[order]
        is_last = np.diff(prices, append=np.inf) > 0
        rights, errors = (
            np.cumsum(-np.diff(marks, axis=1, append=0).ravel()[order])[is_last]
            for marks in (right, wrong)
        )
        passes = (rights > 0) & (betainc(rights, errors + 1, self.precision) <= self.delta)
        if passes[-1:].any():
            return np.inf
        return float(prices[is_last][passes].max(initial=0))


def _evidence(scores: Scores) -> list[str]:
    """What the scores offer, richest first. An earlier reasoner may leave less than `fit` saw."""
    if not scores.has_confidence:
        return ["label"]
    kinds = ["confidence", "label"]
    return ["distribution", *kinds] if scores.has_distribution else kinds


def _risks(kind: str, ladders: Ladders, escapes: Array, error_rates: Array) -> Array:
    """(slots, rungs) chances that the truth lies outside each rung."""
    if kind == "distribution":
        risks = np.maximum(ladders.mass_outside(), _LEAST_DOUBT * ladders.escapes({}))
    else:
        doubt = error_rates if kind == "label" else -np.expm1(ladders.scores.log_confidence())
        risks = np.maximum(doubt.reshape(-1, 1), _LEAST_DOUBT) * escapes
    return np.asarray(np.minimum(risks, 1) * ladders.exists)


def _reason(own: Array, chance: Array, precision: float, row: int) -> Reason:
    return Reason(
        f"the label is too doubtful for {100 * precision:g}% precision "
        f"(the chance of being right goes from {own[row]:.2f} to {chance[row]:.2f})"
    )
