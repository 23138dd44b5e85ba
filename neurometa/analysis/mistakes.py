"""Where to look first: the classes that get confused, and the true labels that may be wrong."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from neurometa.analysis.shared.labelled_slots import Slots, one_head
from neurometa.core.predictions import Predictions
from neurometa.support.arrays import chunks, flat
from neurometa.support.results import Result, Table, Undefined

_UNSTATED = Undefined("the model states only the confidence of its own label")


@dataclass(frozen=True)
class Confusion(Result):
    count: int
    share_of_class: float
    """The share of the true class that is mistaken in this way."""
    share_of_errors: float


@dataclass(frozen=True)
class LabelError(Result):
    label: Any
    predicted: Any
    label_probability: float
    predicted_probability: float


def confusions(
    predictions: Predictions, labels: Any, *, head: str | None = None
) -> Table[Confusion]:
    """Each (true, predicted) pair that the model mixes up, commonest first."""
    keys = ("true", "predicted")
    slots = Slots.of(predictions, labels, head)
    if slots.head.attributes:
        return Table(keys, reason="the attributes of a multi-label head are not alternatives")
    wrong = slots.before != slots.true
    mixed = wrong & (slots.before >= 0) & (slots.true >= 0)
    pairs = Counter(
        sorted(zip(slots.true[mixed].tolist(), slots.before[mixed].tolist(), strict=True))
    )
    actual, errors = slots.count(slots.true).tolist(), int(wrong.sum())
    records = {
        (slots.classes[true], slots.classes[said]): Confusion(n, n / actual[true], n / errors)
        for (true, said), n in pairs.most_common()
    }
    return Table(keys, records)


def label_errors(
    predictions: Predictions, labels: Any, *, head: str | None = None
) -> Table[LabelError]:
    """The (row, slot) pairs whose true label deserves a second look, the most doubtful first.

    In the manner of confident learning: the model gives another class at least the probability
    that it gives that class, on average, where it is the label. The scores must be out of sample.
    """
    keys = ("row", "slot")
    outcome, truth, declared = one_head(predictions, labels, head)
    scores = outcome.predictions.scores(declared.name)
    if not scores.has_confidence:
        return Table(keys, reason="the model states no confidence")
    said, true = flat(scores.codes), flat(truth.codes[declared.name])
    known, wrong = true >= 0, (true >= 0) & (true != said)
    confidence = np.exp(flat(scores.log_confidence()))
    belief, rows = confidence.copy(), np.flatnonzero(wrong.any(axis=1))
    for part in chunks(len(rows), declared.size * len(declared.classes)):
        some = rows[part]
        log_probs = scores.take(some).log_probs().reshape(len(some), declared.size, -1)
        at_label = np.take_along_axis(log_probs, np.maximum(true[some], 0)[..., None], -1)
        belief[some] = np.where(wrong[some], np.exp(at_label[..., 0]), belief[some])
    counts, totals = (
        np.bincount(true[known], weights, len(declared.classes))
        for weights in (None, belief[known])
    )
    usual = np.where(counts > 0, totals / np.maximum(counts, 1), np.inf)
    doubted = wrong & (confidence >= usual[said])
    order = np.argsort((belief - confidence)[doubted], kind="stable")
    is_stated = scores.has_distribution or bool(declared.attributes)
    records = {
        (row, declared.slot_name(slot)): LabelError(
            declared.classes[true[row, slot]],
            declared.classes[said[row, slot]],
            float(belief[row, slot]) if is_stated else _UNSTATED,
            float(confidence[row, slot]),
        )
        for row, slot in np.argwhere(doubted)[order].tolist()
    }
    return Table(keys, records)
