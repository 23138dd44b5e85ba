"""A plain function as a cue."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from neurometa.core.contracts import require_needs
from neurometa.core.predictions import Predictions
from neurometa.cues.shared.slot_cue import pooled, spread
from neurometa.errors import InputError
from neurometa.support.arrays import Array, to_numpy


@dataclass
class Function:
    """A cue made from a function of your own.

    Whatever `function(predictions)` returns. Higher must be more suspect. It returns a number for
    each row, which then stands for all of its slots; or one for each slot, as a mapping from head
    name or as a bare array for one head. A row then scores as its worst slot. `needs` says what it
    reads, such as "embeddings" or "context.NAME".

    Examples:
        >>> scores = nm.cues.Function(lambda rows: -rows.logits().max(axis=-1)).score(predictions)
    """

    function: Callable[[Predictions], Any]
    needs: Collection[str] = ()
    reads_text: ClassVar[bool] = True

    def score(self, predictions: Predictions) -> Array:
        return pooled(self.score_slots(predictions).values(), np.maximum)

    def score_slots(self, predictions: Predictions) -> dict[str, Array]:
        require_needs(self, predictions)
        result = self.function(predictions)
        if not isinstance(result, Mapping):
            result = dict.fromkeys(predictions.heads, result)
        if not result:
            raise InputError("The cue's function returned scores for no head.")
        return {name: _slot_scores(values, predictions, name) for name, values in result.items()}


def _slot_scores(values: Any, predictions: Predictions, head: str) -> Array:
    array, shape = to_numpy(values, "the function's scores"), predictions.scores(head).codes.shape
    if array.dtype.kind not in "fiub" or array.shape not in (shape, shape[:1]):
        raise InputError(
            f"The cue's function must return numbers of shape {shape[:1]}, or {shape} for the "
            f"slots of head {head!r}, not {array.dtype} of shape {array.shape}."
        )
    array = array.astype(np.float64)
    for place in np.argwhere(np.isnan(array)):
        raise InputError(f"The cue's function returned NaN for row {place[0]}.")
    return array if array.shape == shape else spread(array, predictions, head)
