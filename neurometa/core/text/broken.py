"""Which of the rules on text heads a labelling breaks."""

from collections.abc import Mapping

import numpy as np

from neurometa.core.predictions import Predictions
from neurometa.core.text.cases import Cases, asked, numbered
from neurometa.core.text.ties import Tie, ties_of
from neurometa.knowledge.text.conditions import Condition
from neurometa.support.arrays import Array


def broken_text_rules(
    predictions: Predictions, codes: Mapping[str, Array] | None = None
) -> dict[str, Array]:
    """As `broken_rules`, for the rules that are tied to a text. An unknown string breaks none."""
    if codes is None:
        codes = {name: predictions.codes(name) for name in predictions.heads}
    return {
        rule: rows
        for tie in ties_of(predictions)
        for rule, rows in broken_in(tie, predictions, codes).items()
    }


def broken_in(tie: Tie, predictions: Predictions, codes: Mapping[str, Array]) -> dict[str, Array]:
    """Where hard rules only fail together, for want of a hidden value, all are blamed."""
    broken = {rule: np.zeros(len(predictions), dtype=bool) for rule in tie.rules}
    if tie.text not in codes:
        return broken
    classes, own = predictions.head(tie.text).classes, codes[tie.text]
    for ways, rows in Cases.of_labels(tie, predictions, codes).groups.items():
        rows = rows[own[rows] >= 0] if ways else rows[:0]
        strings = [str(classes[code]) for code in own[rows].tolist()]
        for rule in tie.rules:
            broken[rule][rows] = ~holds(asked(ways, [rule]), strings)
        if len(ways) > 1:
            is_blamed = np.any([broken[rule][rows] for rule in tie.hard], axis=0)
            unexplained = rows[~is_blamed & ~holds(asked(ways, tie.hard), strings)]
            for rule in tie.hard:
                broken[rule][unexplained] = True
    return broken


def holds(condition: Condition, strings: list[str]) -> Array:
    """`condition.holds`, asked once for each distinct string."""
    distinct, which = numbered(strings)
    return np.asarray(condition.holds(distinct)[which])
