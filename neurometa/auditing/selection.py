"""What an automatic audit chose on its tuning rows, for the report on the others."""

from collections.abc import Mapping
from dataclasses import dataclass

from neurometa.auditing.abstention import Rankings
from neurometa.core.outcome import Outcome
from neurometa.core.predictions import Predictions
from neurometa.core.truth import Truth
from neurometa.knowledge import Knowledge
from neurometa.proof.sample import Sample
from neurometa.support.arrays import Array
from neurometa.support.results import Undefined


@dataclass(frozen=True, eq=False)
class Detectors:
    """Cues that were fitted on the tuning rows, as detectors of errors on the held-out ones."""

    scores: Mapping[str, Array | Undefined]
    best: str | None = None
    """The first cue, unless another beat it on the tuning rows, out of fold."""
    flagged: Array | None = None
    """Where it fires, if set to fire as often as the model errs."""
    rankings: Rankings | None = None
    """The model's own answers, in the order in which it would accept them."""


@dataclass(frozen=True, eq=False)
class Selection:
    predictions: Predictions
    truth: Truth
    """Of all the rows, for the analyses that involve no choice."""
    held_out: Array
    detectors: Detectors
    rankings: Rankings
    certified: Outcome | None
    """The corrector's answers on the held-out rows, if it has a `min_precision`."""
    sample: Sample | None = None
    suggested: Knowledge | None = None
    """The rules that the tuning rows suggested, where the user brought none."""

    @property
    def is_automatic(self) -> bool:
        """Whether the audit chose the parts, and not the user."""
        return bool(self.detectors.scores)

    @property
    def tuning_rows(self) -> int:
        """How many rows with a true label took part in choosing."""
        return self.rankings.tuning.rank.size
