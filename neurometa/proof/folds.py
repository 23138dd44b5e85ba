"""Out-of-fold answers: each row is answered by a copy of a part that was fitted on the others."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from neurometa.core.contracts import (
    Cue,
    Part,
    Reasoner,
    assessed,
    checked_repair,
    checked_score,
    checked_slot_scores,
    fitted_copy,
    offers,
)
from neurometa.core.outcome import Outcome
from neurometa.core.predictions import Predictions
from neurometa.core.truth import Truth
from neurometa.core.wrappers import snapshot
from neurometa.proof.splits import folds
from neurometa.support.arrays import Array


@dataclass(frozen=True, eq=False)
class Folds:
    """Rows to fit parts on, and to judge those parts on without flattering them."""

    predictions: Predictions
    truth: Truth | None
    seed: int

    def fitted(self, part: Part) -> Part:
        """A copy of the part that is fitted on all the rows."""
        return snapshot(fitted_copy(part, self.predictions, self.truth))

    def of(self, part: Part) -> Iterator[tuple[Array, Predictions, Part]]:
        """Each fold's positions and rows, with a copy of the part fitted on the other folds."""
        predictions, truth = self.predictions, self.truth
        if not offers(part, "fit"):
            yield np.arange(len(predictions)), predictions, part
            return
        for others, rows in folds(len(predictions), predictions.groups, self.seed):
            known = None if truth is None else truth[others]
            yield rows, predictions[rows], fitted_copy(part, predictions[others], known)

    def scores(self, cue: Cue) -> Array:
        scores = np.zeros(len(self.predictions))
        for rows, fold, fitted in self.of(cue):
            scores[rows] = checked_score(fitted, fold)
        return scores

    def slot_scores(self, cue: Cue) -> dict[str, Array]:
        by_head: dict[str, Array] = {}
        for rows, fold, fitted in self.of(cue):
            for name, part in checked_slot_scores(fitted, fold).items():
                by_head.setdefault(name, np.zeros(self.predictions.codes(name).shape))[rows] = part
        return by_head

    def repairs(self, reasoner: Reasoner) -> Outcome:
        repaired = Outcome.unchanged(self.predictions)
        for rows, fold, fitted in self.of(reasoner):
            repaired = repaired.patched(rows, checked_repair(fitted, fold))
        return repaired

    def answers(
        self, reasoner: Reasoner, suspect: Mapping[str, Array] | None
    ) -> tuple[Outcome, Outcome]:
        """What each row gets from the reasoner if no cue fires on it, and if one does."""
        kept = repaired = Outcome.unchanged(self.predictions)
        for rows, fold, fitted in self.of(reasoner):
            masks = suspect and {name: mask[rows] for name, mask in suspect.items()}
            kept = kept.patched(rows, assessed(fitted, fold))
            repaired = repaired.patched(rows, checked_repair(fitted, fold, masks))
        return kept, repaired
