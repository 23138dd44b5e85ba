"""Head conflict: whether the other heads bear a label out."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from neurometa.core.contracts import require_fitted
from neurometa.core.fingerprint import remembers_rows
from neurometa.core.predictions import Predictions
from neurometa.cues.shared.points import best_known_codes
from neurometa.errors import InputError
from neurometa.knowledge import Head
from neurometa.support.arrays import Array, chunks

# Each class is credited with this many rows, spread over the other head as all rows are.
_PRIOR_ROWS = 1.0


@remembers_rows
@dataclass
class HeadConflict:
    """1 − P(own label), once the other heads' scores are weighed in. Higher is more suspect.

    P(f) ∝ p(f) Π Σ p(g) P(g | f) / P(g), the product being over the `others` and the sum over
    their classes g. Which classes go together, P(g | f), is counted on the fitting rows, so it
    needs no rules. All these heads have one slot and a distribution. A feature of the learned cues.
    """

    head: str
    others: tuple[str, ...]
    heads_: dict[str, Head] = field(default_factory=dict, init=False, repr=False)
    lifts_: dict[str, Array] | None = field(default=None, init=False, repr=False)
    needs: ClassVar[frozenset[str]] = frozenset({"probs"})

    def fit(self, predictions: Predictions, labels: Any = None) -> Self:
        predictions, codes = best_known_codes(predictions, labels)
        self.heads_ = {name: predictions.head(name) for name in (self.head, *self.others)}
        for name in (name for name, head in self.heads_.items() if head.shape):
            raise InputError(f"HeadConflict takes heads with one slot, unlike {name!r}.")
        self.lifts_ = {}
        for other in self.others:
            counts = np.zeros([len(self.heads_[name].classes) for name in (other, self.head)])
            np.add.at(counts, (codes[other], codes[self.head]), 1)
            overall = (counts.sum(axis=1, keepdims=True) + 1) / (counts.sum() + len(counts))
            given = (counts + _PRIOR_ROWS * overall) / (counts.sum(axis=0) + _PRIOR_ROWS)
            self.lifts_[other] = given / overall
        return self

    def score(self, predictions: Predictions) -> Array:
        require_fitted(self, "lifts_")
        predictions = predictions.bare().with_heads(self.heads_)
        result = np.empty(len(predictions))
        for rows in chunks(len(result), sum(len(head.classes) for head in self.heads_.values())):
            part = predictions[rows]
            weights = part.probs(self.head).astype(np.float64)
            for other, lifts in (self.lifts_ or {}).items():
                weights *= part.probs(other) @ lifts
            total = weights.sum(axis=1)
            np.put_along_axis(weights, part.codes(self.head)[:, None], 0, 1)
            result[rows] = weights.sum(axis=1) / total
        return result
