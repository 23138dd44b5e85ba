"""Which labels are wrong, and whether a learned score finds them better than confidence does."""

from collections.abc import Iterable, Mapping

import numpy as np

from neurometa.core.predictions import Predictions
from neurometa.core.truth import Truth
from neurometa.cues.shared.slot_cue import chosen_heads, pooled
from neurometa.errors import InputError
from neurometa.support.arrays import Array

# One-sided, at 5%.
_STANDARD_ERRORS = 1.645
# With fewer right or wrong rows than this, the normal approximation says nothing.
_FEWEST = 10


def labelled_heads(predictions: Predictions, truth: Truth, head: str | None) -> list[str]:
    """The head asked for, or else every scored head with some true label."""
    asked = chosen_heads(predictions, head)
    heads = [name for name in asked if name in truth.codes and (truth.codes[name] >= 0).any()]
    if not heads:
        raise InputError(f"There are no true labels for any of {asked}.")
    return heads


def wrong_rows(predictions: Predictions, truth: Truth, heads: Iterable[str]) -> tuple[Array, Array]:
    """The rows of which some label is known, and which of those have a wrong one."""
    known: Mapping[str, Array] = {name: truth.codes[name] >= 0 for name in heads}
    wrong = (known[name] & (truth.codes[name] != predictions.codes(name)) for name in known)
    rows = np.flatnonzero(pooled(known.values(), np.logical_or))
    return rows, pooled(wrong, np.logical_or)[rows]


def can_compare(wrong: Array) -> bool:
    return bool(min(wrong.sum(), (~wrong).sum()) >= _FEWEST)


def advantage(scores: Array, baseline: Array, wrong: Array) -> float:
    """The rise in AUROC over the baseline, or 0 if chance could explain it (DeLong's test)."""
    if not can_compare(wrong):
        return 0.0
    of_wrong, of_right = (
        _shares_below(scores, rows) - _shares_below(baseline, rows) for rows in (wrong, ~wrong)
    )
    variance = sum(each.var(ddof=1) / len(each) for each in (of_wrong, of_right))
    rise = float(of_wrong.mean())
    return rise if rise > _STANDARD_ERRORS * np.sqrt(variance) else 0.0


def share_below(ordered: Array, scores: Array) -> Array:
    """For each score, the share of the sorted values below it, ties counting half."""
    ranks = np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")
    return np.asarray(ranks / (2 * len(ordered)))


def _shares_below(scores: Array, rows: Array) -> Array:
    return share_below(np.sort(scores[~rows]), scores[rows])
