"""Recovering from drift without labels, by changing only the scores."""

import copy

import numpy as np

from neurometa.core.calibration import Calibration
from neurometa.core.contracts import Reasoner, checked_repair, name_of, require_fitted
from neurometa.core.outcome import Outcome
from neurometa.core.predictions import Predictions
from neurometa.errors import InputError, require_probability
from neurometa.support.arrays import Array
from neurometa.support.options import require_count

_MOST_STEPS = 1000
_TOLERANCE = 1e-6
# No class is ruled out, since one that is absent now may come back.
_LEAST_PRIOR = 1e-6


def adapt_priors(
    calibration: Calibration, reference: Predictions, recent: Predictions
) -> Calibration:
    """A copy of the calibration for the class priors of the recent rows, which need no labels.

    `reference` holds the rows that it was fitted on. The priors are found by expectation and
    maximisation, in the manner of Saerens et al. 2002, which assumes that each class looks as it
    did. They are the mean of the adapted probabilities over the recent rows.

    Returns:
        A `Calibration`, to call on later predictions.

    Examples:
        >>> calibration = nm.Calibration().fit(predictions, labels)
        >>> recent, _ = nm.testing.example(seed=1)
        >>> adapted = nm.control.adapt_priors(calibration, predictions, recent)(recent)
    """
    require_fitted(calibration, "heads_")
    if not len(reference) or not len(recent):
        raise InputError("Priors cannot be estimated from no rows.")
    adapted, heads = copy.deepcopy(calibration), calibration.heads_ or {}
    before, now = (calibration(each).with_heads(heads) for each in (reference, recent))
    for name, head in heads.items():
        shift = np.log(_prior_ratios(_choices(before, name), _choices(now, name)))
        adapted.bias_[name] += shift[:, 1] - shift[:, 0] if head.attributes else shift[0]
    return adapted


def recalibrate(
    recent: Predictions, reasoner: Reasoner, *, min_confidence: float = 0.5, rounds: int = 3
) -> Calibration:
    """A calibration fitted to the reasoner's confident answers on the recent rows.

    Each round repairs the rows under the last round's calibration.

    Returns:
        A `Calibration`, to call on later predictions.

    Examples:
        >>> calibration = nm.control.recalibrate(codes, nm.reasoners.MostProbable(knowledge))
    """
    require_count("rounds", rounds)
    current = recent
    for _ in range(rounds):
        rows, outcome = confident_rows(current, reasoner, min_confidence)
        calibration = Calibration().fit(recent[rows], outcome[rows].labels)
        current = calibration(recent)
    return calibration


def confident_rows(
    predictions: Predictions, reasoner: Reasoner | None, min_confidence: float
) -> tuple[Array, Outcome]:
    """The rows whose answers are sure enough to learn from, and the answers of all."""
    require_probability("min_confidence", min_confidence)
    if reasoner is None:
        outcome, source = Outcome.unchanged(predictions), "The model"
    else:
        outcome, source = checked_repair(reasoner, predictions), name_of(reasoner)
    rows = np.flatnonzero(outcome.accepted & (outcome.confidence >= min_confidence))
    if not len(rows):
        raise InputError(
            f"{source} gave none of {len(predictions):,} rows a confidence of {min_confidence:g}, "
            "so there is nothing to learn from."
        )
    return rows, outcome


def _choices(predictions: Predictions, name: str) -> Array:
    """(slots, priors, classes) probabilities. Each attribute has a prior of its own."""
    probs = predictions.probs(name)
    if predictions.head(name).attributes:
        return np.stack([1 - probs, probs], axis=-1)
    return probs.reshape(-1, 1, probs.shape[-1])


def _prior_ratios(before: Array, now: Array) -> Array:
    old = new = np.maximum(before.mean(axis=0), _LEAST_PRIOR)
    for _ in range(_MOST_STEPS):
        ratios, last = new / old, new
        evidence = np.einsum("nak,ak->na", now, ratios)
        new = ratios * np.einsum("nak,na->ak", now, 1 / evidence) / len(now)
        new = np.maximum(new, _LEAST_PRIOR)
        if np.abs(new - last).max() < _TOLERANCE:
            break
    return np.asarray(new / old)
