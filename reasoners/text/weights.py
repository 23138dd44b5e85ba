"""Learning from labelled rows the weights of soft rules on text, and how far to trust its heads."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np

from neurometa.core.predictions import Predictions
from neurometa.core.text.broken import broken_in
from neurometa.core.text.evidence import Evidence, log_shares, membership
from neurometa.core.text.ties import Tie, text_chunks, ties_of, untied
from neurometa.core.truth import Truth
from neurometa.errors import InputError
from neurometa.reasoners.shared.head_weights import Weights, weighted
from neurometa.support.arrays import Array, flat

_LEAST, _MOST = 1e-6, 25.0
# Standard deviations of Gaussian priors: on the logarithm of a head's weight, and on a rule's.
_HEAD_PRIOR, _RULE_PRIOR = 2.0, 10.0
_LOG_LIMIT = np.log(8)


def fitted_text_weights(
    predictions: Predictions,
    truth: Truth,
    with_rules: bool,
    with_heads: bool,
    under: Callable[[Any], Any],
) -> Weights:
    """The weights under which the true labels are most probable. `under` fits the untied heads."""
    heads: dict[str, float] = {}
    rules: dict[str, float] = {}
    for tie in (tie for tie in ties_of(predictions) if with_heads or tie.soft):
        found = _fitted(tie, predictions, truth, with_rules, with_heads)
        heads, rules = heads | found.heads, rules | (found.rules or {})
    if (rest := untied(predictions)) and rest.knowledge:
        other = under(rest.knowledge)
        other.fit_weights &= any(rule.weight is not None for rule in rest.knowledge.rules.values())
        other.fit(
            rest, {name: each for name, each in truth.labels.items() if name in rest.all_heads}
        )
        heads |= other.head_weights_ or {}
        rules |= other.weights_ if other.fit_weights else {}
    if with_rules and not rules:
        raise InputError("`fit_weights` is set, but no rule has a weight.")
    return Weights(heads, rules)


def _fitted(
    tie: Tie, predictions: Predictions, truth: Truth, with_rules: bool, with_heads: bool
) -> Weights:
    from scipy.optimize import minimize, minimize_scalar

    names = [name for name in (tie.text, *tie.others) if name in predictions.heads]
    broken = broken_in(tie, predictions, truth.codes)
    rows = _usable(tie, names, predictions, truth, broken)
    usable, counts = predictions.bare()[rows], np.array([broken[n][rows].sum() for n in tie.soft])

    @cache
    def fit_of(*logs: float) -> tuple[float, Weights]:
        heads = dict(zip(names, np.exp(logs).tolist(), strict=False))
        scored = weighted(usable, heads)
        loss, prices = _priced(tie, _masses(tie, scored), counts, with_rules)
        for name, log in zip(names, logs, strict=False):
            loss -= scored.scores(name).log_prob(truth.codes[name][rows]).sum()
            loss += log**2 / (2 * _HEAD_PRIOR**2)
        return loss, Weights(
            heads, dict(zip(tie.soft, prices, strict=True)) if with_rules else None
        )

    limits = (-_LOG_LIMIT, _LOG_LIMIT)
    if not with_heads:
        best = []
    elif len(names) == 1:
        best = [minimize_scalar(lambda x: fit_of(x)[0], bounds=limits, options={"xatol": 0.02}).x]
    else:
        options, start = {"eps": 1e-3, "ftol": 1e-4}, np.zeros(len(names))
        bounds = [limits] * len(names)
        best = minimize(lambda x: fit_of(*x)[0], start, bounds=bounds, options=options).x
    return fit_of(*best)[1]


def _priced(tie: Tie, masses: Array, counts: Array, is_free: bool) -> tuple[float, list[float]]:
    """The rules' share of the loss, and the weights at which it is least, or else their own."""
    from scipy.optimize import minimize
    from scipy.special import logsumexp

    has, masses = membership(len(counts)), masses[:, masses[0] > -np.inf]

    def loss(weights: Array) -> tuple[float, Array]:
        terms = log_shares(weights)[:, None] + masses
        totals = logsumexp(terms, axis=0)
        slopes = np.exp(terms - totals).sum(axis=1) @ np.where(has, 1 / np.expm1(weights), -1)
        value = weights @ counts + totals.sum() + weights @ weights / (2 * _RULE_PRIOR**2)
        return float(value), counts + slopes + weights / _RULE_PRIOR**2

    weights = np.clip(list(tie.prices.values()), _LEAST, _MOST)
    if is_free and len(counts):
        start, bounds = np.full(len(counts), 3.0), [(_LEAST, _MOST)] * len(counts)
        weights = minimize(loss, start, jac=True, bounds=bounds).x
    return loss(weights)[0], weights.tolist()


def _usable(
    tie: Tie, names: list[str], predictions: Predictions, truth: Truth, broken: Mapping[str, Array]
) -> Array:
    """A truth that the scores rule out has no probability under any weight, so it tells nothing."""
    is_usable = np.ones(len(predictions), dtype=bool)
    for name in tie.hard:
        is_usable &= ~broken[name]
    for name in names:
        codes = truth.of_head(name)
        is_usable &= flat(codes >= 0).all(axis=1)
        is_usable &= predictions.scores(name).log_prob(np.maximum(codes, 0)) > -np.inf
    if not is_usable.any():
        raise InputError(
            f"No row has a true string for {tie.text!r} that the scores allow and that obeys the "
            "hard rules, to fit weights on."
        )
    return np.flatnonzero(is_usable)


def _masses(tie: Tie, predictions: Predictions) -> Array:
    """(subsets, rows): the log-mass under each set of soft rules, which no weight changes."""
    prices = dict.fromkeys(tie.soft, 12.0)
    masses = np.empty((2 ** len(tie.soft), len(predictions)))
    for rows, some in text_chunks(predictions):
        evidence = Evidence(tie, some, prices)
        masses[:, rows] = [evidence.by_row(mass).known for mass in evidence.masses]
    return masses
