"""Pooling several opinions of a slot's class, each as far as held-out rows bear it out."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from neurometa.support.arrays import Array

# The standard deviation of a Gaussian prior on each weight, about trusting the first opinion alone.
_PRIOR = 0.5


def pooled(opinions: Array, weights: Array) -> Array:
    """The weighted sum of (opinions, ..., classes) log-probabilities, normalised.

    A class that the first opinion rules out stays impossible.
    """
    is_possible = opinions[0] > -np.inf
    total = np.tensordot(weights, np.where(is_possible, opinions, 0), axes=1)
    return np.asarray(log_softmax(np.where(is_possible, total, -np.inf), axis=-1))


def fitted_pool(opinions: Array, truth: Array) -> Array:
    """The weights, none below 0, under which the true classes are most probable."""
    is_true = truth[..., None] == np.arange(opinions.shape[-1])
    is_telling = (is_true & (opinions[0] > -np.inf)).any(axis=-1)
    opinions, is_true = opinions[:, is_telling], is_true[is_telling]
    finite, start = np.where(opinions[0] > -np.inf, opinions, 0), np.eye(len(opinions))[0]

    def loss(weights: Array) -> tuple[float, Array]:
        logs, moved = pooled(opinions, weights), (weights - start) / _PRIOR
        slopes = np.tensordot(finite, np.exp(logs) - is_true, axes=2)
        return moved @ moved / 2 - logs[is_true].sum(), slopes + moved / _PRIOR

    return np.asarray(minimize(loss, start, jac=True, bounds=[(0, None)] * len(start)).x)
