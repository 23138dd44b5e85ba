"""What the learned cues share: the features of a slot, and a logistic model over them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from neurometa.core.contracts import Cue, Frozen, unmet_need
from neurometa.core.predictions import Predictions
from neurometa.core.truth import Truth
from neurometa.cues.energy import Energy
from neurometa.cues.entropy import Entropy
from neurometa.cues.low_confidence import LowConfidence
from neurometa.cues.mahalanobis import RelativeMahalanobis
from neurometa.cues.margin import Margin
from neurometa.cues.max_logit import MaxLogit
from neurometa.cues.nearest_neighbours import NearestNeighbours
from neurometa.cues.predictors.head_conflict import HeadConflict
from neurometa.cues.shared.panel import Panel
from neurometa.cues.shared.points import codes_under
from neurometa.cues.trust_score import TrustScore
from neurometa.cues.violation import Violation
from neurometa.knowledge import Head
from neurometa.support.arrays import Array

# Prior standard deviations, in log-odds: of a class's own level, and of its slope in confidence.
_CLASS_SPREAD = np.array([0.4, 0.15])
# No one feature may outweigh all the others by being infinite.
_REACH = 12.0


@dataclass(frozen=True, eq=False)
class Table:
    """For each slot, (rows, *shape, cues) features and its predicted class, negative if new."""

    features: Array
    classes: Array

    def __getitem__(self, index: Array) -> "Table":
        return Table(self.features[index], self.classes[index])

    @property
    def leading(self) -> Array:
        """A one and the first feature, for which each class has weights of its own."""
        ones = np.ones((*self.classes.shape, 1))
        return np.concatenate([ones, self.features[..., :1]], axis=-1)


@dataclass(frozen=True, eq=False)
class Features:
    """All that can be told of a head's slots without labels."""

    head: Head
    panel: Panel

    @classmethod
    def fitted(
        cls, head: str, extra: Sequence[Cue], predictions: Predictions, truth: Truth, seed: int
    ) -> tuple["Features", Table]:
        """The features, and their values for these rows, out of fold."""
        cues = [*_standard_cues(predictions, head), *extra]
        panel, readings = Panel.fitted(cues, [head], predictions, truth, seed)
        features = cls(predictions.head(head).without_strings, panel)
        return features, features._table(readings[head], predictions)

    def of(self, predictions: Predictions) -> Table:
        name = self.head.name
        return self._table(self.panel.read([name], predictions)[name], predictions)

    def _table(self, reading: Array, predictions: Predictions) -> Table:
        if self.head.is_text:  # Strings seldom recur, so all are of one class.
            return Table(np.clip(reading, -_REACH, _REACH), np.zeros(len(predictions), np.intp))
        classes = codes_under(self.head, predictions).astype(np.intp)
        if self.head.attributes:
            own = predictions.scores(self.head.name)
            own.take(slice(0)).conformed(self.head)  # Refuses other attributes.
            classes += 2 * np.array([self.head.attributes.index(a) for a in own.head.attributes])
        return Table(np.clip(reading, -_REACH, _REACH), classes)


@dataclass(frozen=True, eq=False)
class Logistic:
    """Log-odds that are linear in the features. The last row of `by_class` is for new classes."""

    intercept: float
    weights: Array
    by_class: Array

    @classmethod
    def fitted(cls, table: Table, events: Array) -> "Logistic":
        """From a flat table, and whether the event came about in each of its slots."""
        from scipy import sparse
        from sklearn.linear_model import LogisticRegression

        (slots, width), leading = table.features.shape, table.leading
        terms = leading.shape[1]
        if events.all() or not events.any():
            odds = (events.sum() + 0.5) / (slots - events.sum() + 0.5)
            return cls(float(np.log(odds)), np.zeros(width), np.zeros((1, terms)))
        spread = _CLASS_SPREAD[:terms]
        columns = table.classes[:, None] * terms + np.arange(terms)
        by_class = sparse.csr_array(
            ((leading * spread).ravel(), columns.ravel(), np.arange(slots + 1) * terms)
        )
        design = sparse.hstack([sparse.csr_array(table.features), by_class], format="csr")
        model = LogisticRegression(solver="newton-cg", tol=0.05 / slots).fit(design, events)
        weights, own = np.split(model.coef_[0], [width])
        own = np.vstack([own.reshape(-1, terms) * spread, np.zeros(terms)])
        return cls(float(model.intercept_[0]), weights, own)

    def log_chance_against(self, table: Table) -> Array:
        """For each slot, log(1 − the probability of the event)."""
        is_fitted = (table.classes >= 0) & (table.classes < len(self.by_class))
        own = self.by_class[np.where(is_fitted, table.classes, -1)]
        odds = (table.features * self.weights).sum(axis=-1) + (table.leading * own).sum(axis=-1)
        return np.asarray(-np.logaddexp(0, self.intercept + odds))


def _standard_cues(predictions: Predictions, name: str) -> list[Cue]:
    """Those that these predictions allow, plain confidence first."""
    head, others = predictions.head(name), [other for other in predictions.heads if other != name]
    cues: list[Cue] = [LowConfidence(name), Margin(name), Entropy(name), Energy(name)]
    if head.is_text and predictions.knowledge and predictions.knowledge.rules:
        cues.append(Violation(predictions.knowledge))
    if len(head.classes) > 2:
        cues.append(Frozen(MaxLogit(name, p=3)))
    cues += [LowConfidence(other) for other in others]
    partners = tuple(
        other
        for other in others
        if not predictions.head(other).shape and predictions.scores(other).has_distribution
    )
    if partners and not head.shape:
        cues.append(HeadConflict(name, partners))
    has_own = predictions.slot_embeddings(name) is not None
    if has_own or isinstance(predictions.embeddings, np.ndarray):
        cues.append(NearestNeighbours(name))
        # Otherwise these would be fitted again for each slot.
        if head.size == 1 or (has_own and not head.attributes):
            cues += [TrustScore(name), RelativeMahalanobis(name)]
    return [cue for cue in cues if not unmet_need(cue, predictions)]
