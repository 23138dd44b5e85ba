"""Columns of the context that give the truth away, as a copy of the label or a loss does."""

import numpy as np

from neurometa.core.outcome import Outcome
from neurometa.core.predictions import Predictions
from neurometa.core.truth import Truth
from neurometa.proof.correctness import label_marks
from neurometa.proof.splits import units
from neurometa.support.arrays import Array

_FEWEST_ERRORS = 20
# With the errors in fewer groups, any column that names the groups might line up with them.
_FEWEST_GROUPS = 4
# A column leaks if it leaves under this share of what the model itself gets wrong.
_LEFT = 0.1
_SUSPICIOUS_AUROC = 0.97


def leaking_columns(predictions: Predictions, truth: Truth) -> list[str]:
    """Those that alone tell the true class, or whether the model is right, all but perfectly."""
    columns = {n: c for n, c in predictions.context.items() if isinstance(c, np.ndarray)}
    return [name for name, each in columns.items() if _leaks(each, predictions, truth)]


def leak_caveat(columns: list[str], consequence: str) -> str:
    names = " and ".join(f"`{name}`" for name in columns)
    return (
        f"The context's {names} tells the true label, or the model's errors, almost perfectly, as "
        f"a column made from the truth would. {consequence}"
    )


def _leaks(column: Array, predictions: Predictions, truth: Truth) -> bool:
    model, unit = Outcome.from_codes(predictions, {}), units(len(predictions), predictions.groups)
    for name in truth.codes.keys() & predictions.heads.keys():
        true = truth.codes[name]
        if column.shape == true.shape:
            known = true >= 0
            wrong, of_slots = (true != predictions.codes(name))[known], unit[known.nonzero()[0]]
            copied = truth.heads[name].lookup(column[known]) == true[known]
            misses = min((~copied).sum(), _misses(column[known], true[known], of_slots))
            if _are_many(wrong, of_slots) and misses <= _LEFT * wrong.sum():
                return True
        right, known = label_marks(model, truth, name).by_row()
        confidence = predictions.confidence(name)[known]
        if column.ndim == 1 and _tells_errors(
            column[known], ~right[known], confidence, unit[known]
        ):
            return True
    return False


def _are_many(marked: Array, unit: Array) -> bool:
    return bool(marked.sum() >= _FEWEST_ERRORS and len(np.unique(unit[marked])) >= _FEWEST_GROUPS)


def _tells_errors(values: Array, wrong: Array, confidence: Array, unit: Array) -> bool:
    if not (_are_many(wrong, unit) and _are_many(~wrong, unit)):
        return False
    if _misses(values, wrong, unit) <= _LEFT**2 * min(wrong.sum(), (~wrong).sum()):
        return True
    if values.dtype.kind != "f":
        return False
    disorder, usual = (_disorder(each, wrong) for each in (values, confidence))
    return disorder <= min(1 - _SUSPICIOUS_AUROC, _LEFT * usual)


def _misses(values: Array, targets: Array, unit: Array) -> int:
    """The rows whose target is not that of most rows with the same value in other groups."""
    value = np.unique(values.astype(str), return_inverse=True)[1]
    pair = np.unique(value * (int(targets.max(initial=0)) + 1) + targets, return_inverse=True)[1]

    def elsewhere(kind: Array) -> Array:
        own = np.unique(unit * len(kind) + kind, return_inverse=True)[1]
        return np.asarray(np.bincount(kind)[kind] - np.bincount(own)[own])

    return int((2 * elsewhere(pair) <= elsewhere(value)).sum())


def _disorder(values: Array, wrong: Array) -> float:
    """How far the AUROC for errors is from perfect, in whichever direction."""
    values = np.nan_to_num(values)
    others = np.sort(values[~wrong])
    below = sum(np.searchsorted(others, values[wrong], side) for side in ("left", "right"))
    auroc = float(np.mean(below)) / (2 * len(others))
    return min(auroc, 1 - auroc)
