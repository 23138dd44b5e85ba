"""The gain predictor: a model of when a reasoner helps."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

import numpy as np

from neurometa.core.contracts import (
    Cue,
    Reasoner,
    checked_parts,
    joint_needs,
    offers,
    require_fitted,
    require_needs,
)
from neurometa.core.fingerprint import remembers_rows
from neurometa.core.predictions import Predictions, labelled
from neurometa.core.wrappers import Wrapper
from neurometa.cues.predictors.slot_model import Features, Logistic
from neurometa.cues.shared.advantage import labelled_heads
from neurometa.cues.shared.slot_cue import SlotCue
from neurometa.errors import InputError
from neurometa.proof.folds import Folds
from neurometa.support.arrays import Array


@remembers_rows
@dataclass
class GainPredictor(SlotCue, Wrapper):
    """P(the reasoner fixes a label) − P(it breaks it), in the manner of Jitkrittum et al. 2023.

    Higher is more worth handing over, and below 0 the reasoner is expected to harm. An error that
    the reasoner would also make scores low, which no error detector can tell. A row scores the sum
    over its slots: the number that it is expected to gain.

    Both probabilities are logistic in the features of `ErrorPredictor`. The reasoner runs only in
    `fit`, out of fold if it learns, and never when scoring.
    """

    reasoner: Reasoner
    head: str | None = None
    cues: Sequence[Cue] = ()
    _: KW_ONLY
    seed: int = 0
    models_: dict[str, tuple[Features, Logistic, Logistic]] | None = field(
        default=None, init=False, repr=False
    )
    _HOLDS = ("reasoner", "cues")
    _pool = np.add

    @property
    def needs(self) -> frozenset[str]:
        """Once it is fitted, only what the features need."""
        if self.models_ is None:
            return joint_needs(self._members)
        return joint_needs(cue for each, _, _ in self.models_.values() for cue in each.panel.cues)

    def fit(self, predictions: Predictions, labels: Any = None) -> Self:
        if not offers(self.reasoner, "repair"):
            raise InputError(f"`reasoner` must have a `repair` method, unlike {self.reasoner!r}.")
        require_needs(replace(self), predictions)  # Unfitted, it needs all that `fit` reads.
        predictions, truth = labelled(predictions, labels)
        heads = labelled_heads(predictions, truth, self.head)
        outcome = Folds(predictions, truth, self.seed).repairs(self.reasoner)
        models = {}
        for name in heads:
            features, table = Features.fitted(
                name, checked_parts("cues", self.cues, "score"), predictions, truth, self.seed
            )
            true, known = truth.codes[name], truth.codes[name] >= 0
            before, after = (predictions.codes(name) == true), (outcome.codes[name] == true)
            fixed = Logistic.fitted(table[known], (after & ~before)[known])
            models[name] = features, fixed, Logistic.fitted(table[known], (before & ~after)[known])
        self.models_ = models
        return self

    def score_slots(self, predictions: Predictions) -> dict[str, Array]:
        require_fitted(self, "models_")
        require_needs(self, predictions)
        result = {}
        for name, (features, *models) in (self.models_ or {}).items():
            table = features.of(predictions)
            fixed, broken = (-np.expm1(model.log_chance_against(table)) for model in models)
            result[name] = fixed - broken
        return result
