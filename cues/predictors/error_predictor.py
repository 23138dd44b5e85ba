"""The error predictor: a model of when the model is wrong."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

import numpy as np

from neurometa.core.contracts import (
    Cue,
    checked_parts,
    joint_needs,
    require_fitted,
    require_needs,
)
from neurometa.core.fingerprint import remembers_rows
from neurometa.core.predictions import Predictions, labelled
from neurometa.core.truth import Truth
from neurometa.core.wrappers import Wrapper
from neurometa.cues.predictors.slot_model import Features, Logistic, Table
from neurometa.cues.shared.advantage import advantage, can_compare, labelled_heads, wrong_rows
from neurometa.cues.shared.slot_cue import pooled
from neurometa.proof.splits import folds
from neurometa.support.arrays import Array


@remembers_rows
@dataclass
class ErrorPredictor(Wrapper):
    """The probability that a label is wrong, by logistic regression. Higher is more suspect.

    A slot's features are its predicted class, whatever the scores, the other heads and the
    embeddings can tell, and any further `cues`. Features that learn are scored out of fold
    (stacking, Wolpert 1992). A row scores 1 − Π(1 − p) over its slots.

    The model is kept only if cross-validation shows that it finds errors better than plain
    confidence does. Otherwise `learned` is false, and the scores are those of `LowConfidence`.
    """

    head: str | None = None
    cues: Sequence[Cue] = ()
    _: KW_ONLY
    seed: int = 0
    heads_: tuple[str, ...] | None = field(default=None, init=False, repr=False)
    models_: dict[str, tuple[Features, Logistic]] = field(
        default_factory=dict, init=False, repr=False
    )
    advantage_: float = field(default=0.0, init=False, repr=False)
    """The cross-validated rise in AUROC over plain confidence, and 0 if none was shown."""
    absent_: dict[str, list[Any]] = field(default_factory=dict, init=False, repr=False)
    """By head, the classes that no fitting row truly had."""

    _HOLDS = ("cues",)
    reads_text = True

    @property
    def learned(self) -> bool:
        """Whether the model beat plain confidence, and is in use."""
        require_fitted(self, "heads_")
        return bool(self.models_)

    @property
    def needs(self) -> frozenset[str]:
        """Once it is fitted, only what the features in use need."""
        used = [cue for features, _ in self.models_.values() for cue in features.panel.cues]
        return joint_needs(used if self.heads_ else self._members) | {"confidence"}

    def fit(self, predictions: Predictions, labels: Any = None) -> Self:
        require_needs(replace(self), predictions)  # Unfitted, it needs all that `fit` reads.
        predictions, truth = labelled(predictions, labels)
        heads = labelled_heads(predictions, truth, self.head)
        self.advantage_, self.models_ = self._learned(predictions, truth, heads)
        self.heads_ = tuple(heads)
        self.absent_ = {name: truth.heads[name].absent_from(truth.codes[name]) for name in heads}
        return self

    def score(self, predictions: Predictions) -> Array:
        return np.asarray(-np.expm1(pooled(self._log_right(predictions).values(), np.add)))

    def score_slots(self, predictions: Predictions) -> dict[str, Array]:
        return {name: -np.expm1(logs) for name, logs in self._log_right(predictions).items()}

    def _log_right(self, predictions: Predictions) -> dict[str, Array]:
        require_fitted(self, "heads_")
        require_needs(self, predictions)
        if not self.learned:
            return {name: predictions.scores(name).log_confidence() for name in self.heads_ or ()}
        return {
            name: model.log_chance_against(features.of(predictions))
            for name, (features, model) in self.models_.items()
        }

    def _learned(
        self, predictions: Predictions, truth: Truth, heads: list[str]
    ) -> tuple[float, dict[str, tuple[Features, Logistic]]]:
        """The advantage over plain confidence, and the models if there is any."""
        rows, wrong = wrong_rows(predictions, truth, heads)
        if not can_compare(wrong):
            return 0.0, {}
        models, held_out = {}, []
        for name in heads:
            own, true = predictions.codes(name), truth.codes[name]
            extra = checked_parts("cues", self.cues, "score")
            features, table = Features.fitted(name, extra, predictions, truth, self.seed)
            models[name] = features, _fitted(table, own, true)
            held_out.append(np.empty(true.shape))
            for others, fold in folds(len(predictions), predictions.groups, self.seed):
                model = _fitted(table[others], own[others], true[others])
                held_out[-1][fold] = model.log_chance_against(table[fold])
        plain = pooled((predictions.scores(name).log_confidence() for name in heads), np.add)
        rise = advantage(-pooled(held_out, np.add)[rows], -plain[rows], wrong)
        return rise, models if rise else {}


def _fitted(table: Table, own: Array, true: Array) -> Logistic:
    return Logistic.fitted(table[true >= 0], (own != true)[true >= 0])
