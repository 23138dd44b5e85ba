"""The gain predictor: a model of when a reasoner helps."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

import numpy as np

from neurometa.contracts import (
    Cue,
    Reasoner,
    checked_repair,
    knowledge_of,
    out_of_fold,
    require_fitted,
    require_needs,
)
from neurometa.cues.base import SlotCue
from neurometa.cues.learned import Features, Logistic
from neurometa.cues.panel import checked_cues, joint_needs
from neurometa.cues.selection import labelled_heads
from neurometa.errors import InputError
from neurometa.knowledge import Knowledge
from neurometa.outcome import Outcome
from neurometa.predictions import Predictions
from neurometa.support.arrays import Array
from neurometa.truth import labelled


@dataclass
class GainPredictor(SlotCue):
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
    _pool = np.add

    @property
    def needs(self) -> frozenset[str]:
        """Once it is fitted, only what the features need."""
        if self.models_ is None:
            return joint_needs([self.reasoner, *checked_cues(self.cues)])
        return joint_needs(cue for each, _, _ in self.models_.values() for cue in each.panel.cues)

    @property
    def knowledge(self) -> Knowledge | None:
        return knowledge_of(self.reasoner, *checked_cues(self.cues))

    def fit(self, predictions: Predictions, labels: Any = None) -> Self:
        if isinstance(self.reasoner, type) or not hasattr(self.reasoner, "repair"):
            raise InputError(f"`reasoner` must have a `repair` method, unlike {self.reasoner!r}.")
        require_needs(replace(self), predictions)  # Unfitted, it needs all that `fit` reads.
        predictions, truth = labelled(predictions, labels)
        heads = labelled_heads(predictions, truth, self.head)
        outcome = Outcome.from_codes(predictions, {})
        for rows, reasoner in out_of_fold(self.reasoner, predictions, truth, self.seed):
            outcome = outcome.patched(rows, checked_repair(reasoner, predictions[rows]))
        models = {}
        for name in heads:
            features, table = Features.fitted(
                name, checked_cues(self.cues), predictions, truth, self.seed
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
