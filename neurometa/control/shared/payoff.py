"""The rule for stopping: whether the last few steps of training were worth what they cost."""

from collections import deque
from typing import Any

import numpy as np

from neurometa.core.outcome import Outcome
from neurometa.core.predictions import Predictions, labelled
from neurometa.errors import InputError
from neurometa.proof.metrics import Accuracy
from neurometa.support.options import require_amount, require_count


class Payoff:
    """Compares the model now with the model of `patience` steps ago, on the same rows.

    With true labels, the gain is that in accuracy. Without, it is the share of labels that changed,
    which the gain in accuracy cannot exceed: so that rule errs towards going on.
    """

    def __init__(self, price: float, patience: int, unit: str) -> None:
        require_amount("The price", price)
        require_count("patience", patience)
        self._price, self._unit = price, unit
        self._history: deque[tuple[int, Predictions]] = deque(maxlen=patience + 1)

    def reason_to_stop(
        self, spent: int, predictions: Predictions, labels: Any = None
    ) -> str | None:
        """Record the model that `spent` units have bought, and say if more would not pay."""
        self._history.append((spent, predictions.bare()))
        if len(self._history) != self._history.maxlen:
            return None
        spent_before, before = self._history[0]
        if labels is None:
            gain, measure = 1 - _accuracy(before, predictions.labels), "at most "
        else:
            gain, measure = _accuracy(predictions, labels) - _accuracy(before, labels), ""
        cost = self._price * (spent - spent_before)
        if gain > cost:
            return None
        return (
            f"the last {spent - spent_before:,} {self._unit} gained {measure}{gain:.4f} in "
            f"accuracy, and cost {cost:.4f}"
        )


def _accuracy(predictions: Predictions, labels: Any) -> float:
    predictions, truth = labelled(predictions, labels)
    accuracy = Accuracy().value(Outcome.from_codes(predictions, {}), truth)
    if np.isnan(accuracy):
        raise InputError("Accuracy cannot be measured: no row has a label.")
    return accuracy
