"""What the rules say of a row's other slots, once some of them are labelled.

Codes are (rows, slots), negative where unknown. Probabilities are (rows, slots, classes).
"""

from collections.abc import Mapping

import numpy as np

from neurometa.core.predictions import Predictions
from neurometa.core.scores.slots import Probs
from neurometa.knowledge.heads import MISSING
from neurometa.reasoners.most_probable import MostProbable
from neurometa.support.arrays import Array

# A person may give any class, however sure the model is that it is another.
_LEAST_PROBABILITY = 1e-12


def likely(predictions: Predictions, known: Mapping[str, Array]) -> dict[str, Array]:
    """Each slot's posterior, given the model, the rules and the known labels."""
    weights = {}
    for name, codes in known.items():
        probs = np.exp(predictions.scores(name).log_probs()).reshape(*codes.shape, -1)
        weights[name] = np.maximum(probs, _LEAST_PROBABILITY) * _allowed(codes, probs.shape[-1])
    return _marginals(predictions, weights)


def forced(predictions: Predictions, known: Mapping[str, Array]) -> dict[str, Array]:
    """The code of each unknown slot in which every other class would leave no solution."""
    allowed = {n: _allowed(known[n], len(head.classes)) for n, head in predictions.heads.items()}
    result = {}
    for name, probs in _marginals(predictions, allowed).items():
        is_forced, codes = (known[name] < 0) & ((probs > 0).sum(axis=-1) == 1), probs.argmax(-1)
        # A rare class's share can underflow to 0, so forbid the other and look for a solution.
        for slot in np.flatnonzero(is_forced.any(axis=0)) if probs.shape[-1] > 1 else ():
            rows = np.flatnonzero(is_forced[:, slot])
            others = {head: each[rows] for head, each in allowed.items()}
            others[name][np.arange(len(rows)), slot, codes[rows, slot]] = False
            is_forced[rows, slot] = np.isnan(
                _marginals(predictions[rows], others)[name][:, slot, 0]
            )
        result[name] = np.where(is_forced, codes, MISSING)
    return result


def _allowed(codes: Array, classes: int) -> Array:
    return np.asarray((codes[..., None] < 0) | (codes[..., None] == np.arange(classes)))


def _marginals(predictions: Predictions, weights: Mapping[str, Array]) -> dict[str, Array]:
    """NaN in rows that have no solution, and where the rules have no diagram."""
    scores, rows = {}, len(predictions)
    for name, head in predictions.heads.items():
        probs = weights[name] / weights[name].sum(axis=-1, keepdims=True)
        probs = probs.reshape(rows, *head.shape, -1)
        scores[name] = Probs.of(head, probs[..., 1] if head.attributes else probs)
    assert predictions.knowledge is not None
    found = MostProbable(predictions.knowledge).marginals(predictions.with_scores(scores))
    for name, head in predictions.heads.items():
        probs = np.stack([1 - found[name], found[name]], -1) if head.attributes else found[name]
        found[name] = probs.reshape(rows, head.size, -1)
    return found
