"""The weights of suggested soft rules."""

from typing import Any

from neurometa.core.predictions import Predictions
from neurometa.errors import InputError
from neurometa.knowledge import Knowledge
from neurometa.reasoners.most_probable import MostProbable


def soft_weights(knowledge: Knowledge, predictions: Predictions, labels: Any) -> dict[str, float]:
    """By likelihood. Empty if no rule is soft, or no row has all the labels that they name."""
    try:
        return MostProbable(knowledge, fit_weights=True).fit(predictions, labels).weights_ or {}
    except InputError:
        return {}
