"""Where to look first: the classes that get confused, and the true labels that may be wrong."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from neurometa.analysis.shared.labelled_slots import Slots, one_head
from neurometa.core.predictions import Predictions
from neurometa.support.arrays import Array, chunks, flat
from neurometa.support.edits import edits
from neurometa.support.results import Result, Table, Undefined

_UNSTATED = Undefined("the model states only the confidence of its own label")
_SELDOM = 0.01
_ROUNDING = 1e-15
_MOST_WRONG_LABELS = 0.3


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
    """Each (true, predicted) pair that the model mixes up, commonest first.

    For a text head the pairs are characters, with '' where one was missed or added.
    """
    keys = ("true", "predicted")
    slots = Slots.of(predictions, labels, head)
    if slots.head.is_text:
        return Table(keys, _of_characters(slots))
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

    These are the labels that the model disputes at a confidence at which it is seldom wrong
    itself: less often than labels are, or than once in a hundred. A weak model is seldom that
    sure, so its list is short. The scores must be out of sample.
    """
    keys = ("row", "slot")
    outcome, truth, declared = one_head(predictions, labels, head)
    scores = outcome.predictions.scores(declared.name)
    if not scores.has_confidence:
        return Table(keys, reason="the model states no confidence")
    said, true = flat(scores.codes), flat(truth.codes[declared.name])
    known, wrong = true >= 0, (true >= 0) & (true != said)
    confidence = np.exp(flat(scores.log_confidence()))
    doubted = wrong.copy()
    doubted[known] &= _is_seldom_wrong(flat(scores.log_confidence())[known], wrong[known])
    belief, rows = np.zeros(confidence.shape), np.flatnonzero(doubted.any(axis=1))
    if declared.is_text:
        belief[rows, 0], rows = np.exp(scores.take(rows).log_prob(true[rows, 0])), rows[:0]
    for part in chunks(len(rows), declared.size * len(declared.classes)):
        some = rows[part]
        log_probs = scores.take(some).log_probs().reshape(len(some), declared.size, -1)
        at_label = np.take_along_axis(log_probs, np.maximum(true[some], 0)[..., None], -1)
        belief[some] = np.exp(at_label[..., 0])
    order = np.argsort((belief - confidence)[doubted], kind="stable")
    is_stated = scores.has_distribution or bool(declared.attributes) or declared.is_text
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


def _of_characters(slots: Slots) -> dict[tuple[str, str], Confusion]:
    """An added character has no true class, so its share is of the rows."""
    true, said = (slots.head.values[codes].tolist() for codes in (slots.true, slots.before))
    found = (edits(a, b) for a, b in zip(true, said, strict=True) if a != b)
    pairs = Counter(sorted((edit.old, edit.new) for each in found for edit in each))
    actual, errors = Counter("".join(true)) + Counter({"": len(true)}), pairs.total()
    return {pair: Confusion(n, n / actual[pair[0]], n / errors) for pair, n in pairs.most_common()}


def _is_seldom_wrong(log_confidence: Array, is_disputed: Array) -> Array:
    """Part the disputes into the model's errors and the labels', by maximum likelihood.

    The model's errors fade as a logistic curve of its log-odds. Wrong labels do not fade, so they
    are the floor that is left: P(disputed) = floor + (1 − floor) · P(the model errs).
    """
    from scipy.optimize import minimize
    from scipy.special import expit, logit

    if not is_disputed.any():
        return is_disputed
    odds = logit(np.clip(np.exp(log_confidence), _ROUNDING, 1 - _ROUNDING))
    # In units of their spread, so that a model that is merely overconfident gets the same list.
    levels, level = np.unique((odds / (odds.std() or 1)).round(2), return_inverse=True)
    disputed, agreed = (
        np.bincount(level, each, len(levels)) for each in (is_disputed, ~is_disputed)
    )

    def chances(guess: Array) -> tuple[Array, Array]:
        return expit(guess[0]), expit(guess[1] - guess[2] * levels)

    def surprise(guess: Array) -> float:
        floor, errs = chances(guess)
        chance = np.clip(floor + (1 - floor) * errs, 1e-12, 1 - 1e-12)
        return float(-disputed @ np.log(chance) - agreed @ np.log1p(-chance))

    # With no least slope, a curve that is flat could pass for the floor.
    floor, errs = chances(minimize(surprise, [-4, 0, 2], bounds=[(-15, 0), (-50, 50), (1, 20)]).x)
    # A floor that high says more of the model's confidence than of the labels.
    return np.asarray(errs < (max(floor, _SELDOM) if floor < _MOST_WRONG_LABELS else 0))[level]
