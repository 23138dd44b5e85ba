"""Calibration: a temperature and per-class biases that make a head's probabilities honest."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from neurometa.core.contracts import require_fitted
from neurometa.core.predictions import Predictions, labelled
from neurometa.core.scores.base import Scores
from neurometa.core.scores.labels import Labels
from neurometa.core.scores.slots import Logits
from neurometa.core.scores.text import Text
from neurometa.errors import InputError
from neurometa.knowledge import Head
from neurometa.support.arrays import Array, chunks, read_only

# A stated confidence of 0 or 1 is read as this far from it.
_ROUNDING = 1e-7
# A logit this far below the largest rules its class out.
_MASKED = -1e8
# Fitting stops this many standard errors from the optimum.
_TOLERANCE = 0.01


@dataclass
class Calibration:
    """Temperature and bias scaling, so that a model's confidence matches its accuracy.

    Turns each logit z into z / T + b, with T and b fitted by likelihood for each head. There is a
    bias b for each class, or for each attribute of a multi-label head. Biases are shrunk by as much
    as their spread is explained by chance, so that many classes and few rows do no harm. They can
    change labels; with `bias=False` this is temperature scaling, which cannot, unless a multi-label
    head has thresholds of its own. In the manner of Guo et al. 2017 and Alexandari et al. 2020.

    A head with only labels keeps them. Its confidence is calibrated, with a bias for each
    predicted class. A text head keeps its readings too, and gets only a temperature, on its frames
    or candidates. An impossible class stays so, and heads without true labels are left alone.

    Args:
        head: The one head to calibrate. By default, all.
        bias: Whether to fit a bias for each class too.

    Examples:
        >>> calibrated = nm.Calibration().fit(predictions, labels)(predictions)
    """

    head: str | None = None
    bias: bool = True
    heads_: dict[str, Head] | None = field(default=None, init=False, repr=False)
    labels_only_: frozenset[str] = field(default=frozenset(), init=False, repr=False)
    temperature_: dict[str, float] = field(default_factory=dict, init=False, repr=False)
    bias_: dict[str, Array] = field(default_factory=dict, init=False, repr=False)

    def fit(self, predictions: Predictions, labels: Any = None) -> Self:
        predictions, truth = labelled(predictions, labels)
        asked = list(predictions.heads) if self.head is None else [predictions.head(self.head).name]
        names = [name for name in asked if name in truth.codes and (truth.codes[name] >= 0).any()]
        if not names:
            raise InputError(f"Calibration has no true labels for any of {asked}.")
        fits = {
            name: _fitted_text(scores, truth.codes[name])
            if isinstance(scores := predictions.scores(name), Text)
            else _fitted(*_likelihood(predictions, name, truth.codes[name]), self.bias)
            for name in names
        }
        self.heads_ = {name: predictions.head(name).without_strings for name in names}
        self.labels_only_ = frozenset(
            n for n in names if not predictions.scores(n).has_distribution
        )
        self.temperature_ = {name: 1 / slope for name, (slope, _) in fits.items()}
        self.bias_ = {name: bias for name, (_, bias) in fits.items()}
        return self

    def __call__(self, predictions: Predictions) -> Predictions:
        """The same rows, with calibrated scores."""
        require_fitted(self, "heads_")
        heads = self.heads_ or {}
        return predictions.with_scores(
            {name: self._calibrated(predictions, head) for name, head in heads.items()}
        )

    def _calibrated(self, predictions: Predictions, fitted: Head) -> Scores:
        scores, name = predictions.scores(fitted.name), fitted.name
        if scores.has_distribution == (name in self.labels_only_) or (
            scores.head.is_text != fitted.is_text
        ):
            was = "labels" if name in self.labels_only_ else "a distribution"
            was = "text" if fitted.is_text else was
            raise InputError(f"Calibration was fitted on {was} for head {name!r}, unlike this.")
        if fitted.is_text:
            return scores.tempered(self.temperature_[name])
        slope, bias = 1 / self.temperature_[name], self._aligned_bias(scores, fitted)
        if scores.has_distribution:
            with np.errstate(over="ignore"):  # A logit masked with the lowest float becomes −inf.
                logits = predictions.logits(name) * slope + bias
            return Logits.of(scores.head, logits)
        odds = _stated_odds(scores) * slope + (bias if fitted.attributes else bias[scores.codes])
        return Labels(scores.head, scores.codes, read_only(_sigmoid(odds)))

    def _aligned_bias(self, scores: Scores, fitted: Head) -> Array:
        """The biases in the order of these scores. A class that is new gets their mean."""
        bias, head = self.bias_[fitted.name], scores.head
        if scores.has_distribution or fitted.attributes:
            # Refuses other classes or attributes, and names the difference.
            scores.take(slice(0)).conformed(fitted)
        if fitted.attributes:
            return bias[[fitted.attributes.index(each) for each in head.attributes]]
        if scores.has_distribution and head.inferred:
            return bias
        codes = fitted.lookup(head.values)
        return np.where(codes < 0, bias.mean(), bias[np.maximum(codes, 0)])


class _Loss(NamedTuple):
    """The negative log-likelihood, its derivatives, and its curvature in each bias."""

    value: float
    by_slope: float
    by_bias: Array
    curvature: Array


_Likelihood = Callable[[float, Array], _Loss]


def _likelihood(predictions: Predictions, name: str, true: Array) -> tuple[_Likelihood, int]:
    """The loss as a function of 1 / T and the biases, and the number of those."""
    scores, known = predictions.scores(name), true >= 0
    head = scores.head
    count = head.size if head.attributes else len(head.classes)
    groups = np.broadcast_to(np.arange(count), true.shape) if head.attributes else scores.codes
    if not scores.has_distribution:
        odds, hits = _stated_odds(scores), true == scores.codes
    elif head.attributes:
        odds, hits = predictions.logits(name).astype(np.float64), true == 1
    else:
        return _softmax_likelihood(predictions.logits(name)[known], true[known]), count
    # No temperature moves infinite odds, so they say nothing about it.
    known &= np.isfinite(odds)
    return partial(_binary_loss, odds[known], hits[known], groups[known]), count


def _softmax_likelihood(logits: Array, true: Array) -> _Likelihood:
    logits -= logits.max(axis=1, keepdims=True)
    is_possible = logits[np.arange(len(true)), true] > _MASKED
    if not is_possible.all():
        logits, true = logits[is_possible], true[is_possible]
    # Finite, so that an impossible class adds 0 × logit to the gradient, and not NaN.
    return partial(_softmax_loss, np.maximum(logits, _MASKED, out=logits), true)


def _softmax_loss(logits: Array, true: Array, slope: float, bias: Array) -> _Loss:
    own = logits[np.arange(len(true)), true].astype(np.float64)
    value, by_slope = -(slope * own + bias[true]).sum(), -own.sum()
    by_bias = -np.bincount(true, minlength=len(bias)).astype(np.float64)
    curvature = np.zeros(len(bias))
    # The largest logit is 0, so with this shift nothing overflows.
    shifted = (bias - bias.max()).astype(logits.dtype)
    for rows in chunks(*logits.shape):
        probs = np.exp(logits[rows] * slope + shifted)
        totals = np.einsum("nk->n", probs)
        probs /= totals[:, None]
        value += np.log(totals, dtype=np.float64).sum() + len(totals) * bias.max()
        by_slope += np.einsum("nk,nk->n", probs, logits[rows]).sum(dtype=np.float64)
        expected = np.einsum("nk->k", probs)
        by_bias += expected
        curvature += expected - np.einsum("nk,nk->k", probs, probs)
    return _Loss(value, by_slope, by_bias, np.maximum(curvature, 0))


def _binary_loss(odds: Array, hits: Array, groups: Array, slope: float, bias: Array) -> _Loss:
    calibrated = slope * odds + bias[groups]
    probs = _sigmoid(calibrated)
    return _Loss(
        np.logaddexp(0, np.where(hits, -calibrated, calibrated)).sum(),
        (probs - hits) @ odds,
        np.bincount(groups, probs - hits, len(bias)),
        np.bincount(groups, probs * (1 - probs), len(bias)),
    )


def _fitted(loss: _Likelihood, count: int, with_bias: bool) -> tuple[float, Array]:
    """1 / T and the biases. The spread of the biases is estimated from a fit without them."""
    start = np.zeros(count + 2)
    at_start = loss(1.0, start[2:])
    # The parameters are log(1 / T), a bias that all share, and each one's own.
    prior = np.array([1.0, 4.0 if with_bias else 0.0, *np.zeros(count)])
    found, left = _most_probable(loss, start, prior, at_start.curvature)
    excess = (left.by_bias**2 - left.curvature).sum() / max((left.curvature**2).sum(), 1.0)
    if with_bias and excess > 0:
        prior[2:] = min(excess, 25.0)
        found, _ = _most_probable(loss, found, prior, left.curvature)
    return float(np.exp(found[0])), found[1] + found[2:]


def _fitted_text(scores: Text, true: Array) -> tuple[float, Array]:
    """1 / T, and no bias. A truth that is not among the candidates has the mass that they leave."""
    from scipy.optimize import minimize_scalar

    known = scores.take(np.flatnonzero(true >= 0))

    def loss(log_slope: float) -> float:
        tempered = known.tempered(np.exp(-log_slope))
        logs = tempered.log_prob(true[true >= 0])
        logs = np.where(logs > -np.inf, logs, tempered.unlisted)
        return float(log_slope**2 / 2 - logs[logs > _MASKED].sum())

    log_slope = minimize_scalar(loss, bounds=(-3, 3), options={"xatol": _TOLERANCE}).x
    return float(np.exp(log_slope)), np.zeros(0)


def _most_probable(
    loss: _Likelihood, start: Array, prior: Array, curvature: Array
) -> tuple[Array, _Loss]:
    """The parameters under Gaussian priors with these variances, 0 holding one at 0."""
    from scipy.optimize import minimize

    precision = np.divide(1, prior, out=np.zeros(len(prior)), where=prior > 0)
    # Steps in units of about a standard error take a fraction of the passes over the data.
    information = np.array([curvature.sum(), curvature.sum(), *curvature]) + precision
    unit = np.divide(1, np.sqrt(information), out=np.zeros(len(prior)), where=prior > 0)
    latest: list[_Loss] = []

    def objective(steps: Array) -> tuple[float, Array]:
        at = start + unit * steps
        slope = float(np.exp(at[0]))
        latest[:] = [result := loss(slope, at[1] + at[2:])]
        gradient = np.array([slope * result.by_slope, result.by_bias.sum(), *result.by_bias])
        return result.value + precision @ at**2 / 2, unit * (gradient + precision * at)

    # Within these limits no probability underflows for a whole row.
    limits = np.array([10.0, *np.full(len(start) - 1, 15.0)])
    reach = np.where(unit > 0, unit, 1)
    bounds = np.stack([(-limits - start) / reach, (limits - start) / reach], axis=1)
    options = {"gtol": _TOLERANCE, "ftol": 1e-12}
    steps = minimize(objective, 0 * start, jac=True, bounds=bounds, options=options).x
    return start + unit * steps, latest[0]


def _stated_odds(scores: Scores) -> Array:
    """The log-odds of a label's confidence, and 0 for a label that has none."""
    if scores.values is None:
        return np.zeros(scores.codes.shape)
    confidence = np.clip(scores.values.astype(np.float64), _ROUNDING, 1 - _ROUNDING)
    return np.asarray(np.log(confidence) - np.log1p(-confidence))


def _sigmoid(odds: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -odds)))
