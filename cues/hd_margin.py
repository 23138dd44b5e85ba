"""HD margin: how clearly HD-Glue's prototypes side with the model's label."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from neurometa.core.contracts import fitted_copy
from neurometa.core.fingerprint import remembers_rows
from neurometa.core.predictions import Predictions, labelled
from neurometa.cues.shared.slot_cue import SlotCue
from neurometa.support.arrays import Array


@remembers_rows
@dataclass
class HDMargin(SlotCue):
    """The distance to the prototype of the model's label, less that to the nearest other.

    Higher is more suspect: it is negative where the glue agrees with the model, and positive where
    it would change the label. A row scores as its worst slot.

    Args:
        glue: A `reasoners.HDGlue`. `fit` fits a copy; one that is fitted already is used as it is.
    """

    glue: Any
    glue_: Any = field(default=None, init=False, repr=False)

    @property
    def needs(self) -> frozenset[str]:
        return frozenset((self.glue_ or self.glue).needs)

    def fit(self, predictions: Predictions, labels: Any = None) -> Self:
        self.glue_ = fitted_copy(self.glue, *labelled(predictions, labels))
        return self

    def score_slots(self, predictions: Predictions) -> dict[str, Array]:
        glue = self.glue_ or self.glue
        name, distances = predictions.head(glue.head).name, glue.distances(predictions)
        is_own = predictions.codes(name)[..., None] == np.arange(distances.shape[-1])
        own, rival = (distances.min(axis=-1, where=each, initial=1) for each in (is_own, ~is_own))
        return {name: own - rival}
