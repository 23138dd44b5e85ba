"""Which rules the model breaks, and whether the true labels keep them."""

from dataclasses import dataclass

import numpy as np

from neurometa.core.predictions import Predictions
from neurometa.core.truth import Truth
from neurometa.core.violations import broken_rules
from neurometa.knowledge.heads import MISSING
from neurometa.proof.correctness import Marks
from neurometa.support.arrays import Array
from neurometa.support.results import Result, Table, ratio


@dataclass(frozen=True)
class RuleUse(Result):
    """Counts of rows. `fixed` and `broken` are among those on which the model breaks the rule."""

    model_breaks: int
    wrong_if_broken: float
    fixed: int
    broken: int
    truth_breaks: int


def broken_by_truth(predictions: Predictions, truth: Truth) -> dict[str, Array]:
    """For each rule, the rows whose true labels break it, whatever the unknown ones are."""
    if not (predictions.knowledge and predictions.knowledge.rules):
        return {}
    unknown = {name: np.full_like(predictions.codes(name), MISSING) for name in predictions.heads}
    return dict(broken_rules(predictions, {**unknown, **truth.codes}))


def rule_use(
    predictions: Predictions, by_truth: dict[str, Array], marks: Marks, changes: Array
) -> Table[RuleUse]:
    """Every rule, the most often broken first."""
    if not by_truth:
        return Table(("rule",), reason="there are no rules")
    wrong = marks.known & ~marks.right
    uses = {
        name: RuleUse(
            int(rows.sum()),
            ratio(
                int(wrong[rows].sum()), int(marks.known[rows].sum()), "no labelled row breaks it"
            ),
            int((changes[rows] > 0).sum()),
            int((changes[rows] < 0).sum()),
            int(by_truth[name].sum()),
        )
        for name, rows in broken_rules(predictions).items()
    }
    order = sorted(uses, key=lambda name: -uses[name].model_breaks - uses[name].truth_breaks)
    return Table(("rule",), {name: uses[name] for name in order})
