"""Repair with only the doubted slots free, and with more of them until it succeeds."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from neurometa.core.evidence import assignment_of, grounding_of
from neurometa.core.outcome import Outcome
from neurometa.core.predictions import Predictions
from neurometa.learning.nasr.mask_and_solver import as_scores
from neurometa.reasoners.most_probable import MostProbable
from neurometa.support.arrays import Array, flat

_MASKED_ATTEMPTS = 3


class Repair(NamedTuple):
    outcome: Outcome
    """On the scores that the reasoner was given."""
    freed: Array
    """The number of slots that were free in each row's last attempt."""
    work: Array
    """One for each attempt, and one for each slot free in it."""


def repair_widening(
    reasoner: MostProbable,
    predictions: Predictions,
    doubt: Array,
    free: Array,
    patience: float,
    widen: bool,
) -> Repair:
    """`doubt` and `free` are (rows, slots), over the scored heads in order.

    After each failure the mask doubles, by falling doubt. The last attempt frees every slot. Only
    that one gets more than `patience` seconds for a row.
    """
    hasty = replace(reasoner, time_limit=min(patience, reasoner.time_limit))
    # A free slot ranks first whatever its doubt.
    rank = np.lexsort((-doubt, ~free), axis=1).argsort(axis=1)
    freed, work = free.sum(axis=1), np.zeros(len(free))
    outcome, rows = Outcome.unchanged(predictions), np.arange(len(free))
    for attempt in range(_MASKED_ATTEMPTS + 1 if widen else 1):
        if attempt:
            freed[rows] = 2 * freed[rows] + 1 if attempt < _MASKED_ATTEMPTS else free.shape[1]
            freed = np.minimum(freed, free.shape[1])
        work[rows] += 1 + freed[rows]
        whole, masked = rows[freed[rows] == free.shape[1]], rows[freed[rows] < free.shape[1]]
        if len(whole):
            outcome = outcome.patched(whole, reasoner.repair(predictions[whole]))
        if len(masked):
            pinned = _pinned(predictions.bare()[masked], rank[masked] < freed[masked, None])
            outcome = outcome.patched(masked, hasty.repair(pinned))
        rows = masked[~_is_settled(outcome[masked])] if len(masked) else masked
    return Repair(outcome, freed, work)


def joined(by_head: dict[str, Array], predictions: Predictions) -> Array:
    """Each scored head's slots side by side."""
    return np.hstack([flat(by_head[name]) for name in predictions.heads])


def _is_settled(outcome: Outcome) -> Array:
    """A soft rule never makes an attempt fail, yet a wider mask might find a way to obey it."""
    grounding = grounding_of(outcome.predictions)
    if not grounding.soft:
        return outcome.accepted
    assignment = assignment_of(outcome.predictions, grounding, outcome.codes)
    return np.asarray(outcome.accepted & grounding.holds(grounding.soft, assignment))


def _pinned(predictions: Predictions, free: Array) -> Predictions:
    """The same rows, certain of their own label in each slot that is not free."""
    ends = np.cumsum([head.size for head in predictions.heads.values()])[:-1]
    scores = {}
    for (name, head), mask in zip(predictions.heads.items(), np.hsplit(free, ends), strict=True):
        own = predictions.scores(name)
        is_own = own.codes[..., None] == np.arange(len(head.classes))
        is_allowed = is_own | mask.reshape(*own.codes.shape, 1)
        scores[name] = as_scores(head, np.where(is_allowed, own.log_probs(), -np.inf))
    return predictions.with_scores(scores)
