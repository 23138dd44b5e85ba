"""Learning how far to trust each head's scores, from labelled rows.

A head's weight multiplies its log-probabilities, so 1 takes them as they are and 0 ignores them.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from neurometa.core.evidence import grounding_of
from neurometa.core.predictions import Predictions
from neurometa.core.truth import Truth
from neurometa.errors import InputError
from neurometa.knowledge import Knowledge
from neurometa.knowledge.grounding import SOFT
from neurometa.reasoners.engines.chunk import Solver
from neurometa.reasoners.scenes.solver import parts_of
from neurometa.reasoners.scenes.weights import known_codes, log_weight_of, surprises
from neurometa.support.arrays import Array, chunks

# Standard deviations of Gaussian priors: on the logarithm of a head's weight, and on a rule's.
_HEAD_PRIOR, _RULE_PRIOR = 2.0, 30.0
_LOG_LIMIT = np.log(1000)
# A true label this improbable was masked out, and tells nothing of how far to trust the scores.
_MASKED = 1e6
_STEP = 1e-5


class Weights(NamedTuple):
    heads: dict[str, float]
    rules: dict[str, float] | None


class _Fit(NamedTuple):
    """How badly some weights explain each row, or each scene."""

    surprise: Array
    """Minus the log-posterior of its true labels. NaN where there is no exact posterior."""
    slopes: Array | None = None
    """Its derivatives in the log of each head's weight, and in each rule's weight."""


def weighted(predictions: Predictions, weights: Mapping[str, float] | None) -> Predictions:
    """The same labels, with each head's log-probabilities multiplied by its weight."""
    if not weights or not len(predictions):
        return predictions
    scores = {name: predictions.scores(name).tempered(1 / w) for name, w in weights.items()}
    return predictions.with_scores(scores)


def fitted_head_weights(
    predictions: Predictions, truth: Truth, solver: Solver, with_rules: bool
) -> Weights:
    """The weights under which the true labels are most probable, given the scores and the rules.

    Those of the soft rules start from the solver's, and are learned too if `with_rules`. Without
    exact posteriors they stay, and each head is weighed on its own scores alone.
    """
    start = Weights(
        dict.fromkeys(predictions.heads, 1.0), dict(solver.weights or {}) if with_rules else None
    )
    likelihood = _of_scenes if grounding_of(predictions).links else _of_rows
    fit_of = likelihood(predictions, truth, solver)
    first = fit_of(start)
    if np.isnan(first.surprise).all():
        alone = replace(predictions, knowledge=_without_rules(predictions))
        return fitted_head_weights(alone, truth, solver, False)._replace(rules=start.rules)
    is_usable = np.isfinite(first.surprise)
    if not is_usable.any() or (known_codes(predictions, truth) < 0).all():
        raise InputError(
            "No row has true labels that obey the hard rules and that the scores allow, to fit "
            "the heads' weights on."
        )
    return _optimum(fit_of, start, is_usable, first.slopes is not None)


def _optimum(
    fit_of: Callable[[Weights], _Fit], start: Weights, is_usable: Array, has_slopes: bool
) -> Weights:
    from scipy.optimize import minimize

    heads, rules, units = list(start.heads), start.rules or {}, is_usable.sum()
    precision = np.repeat([_HEAD_PRIOR, _RULE_PRIOR], [len(heads), len(rules)]) ** -2.0

    def weights(point: Array) -> Weights:
        logs, prices = np.split(point, [len(heads)])
        return Weights(
            dict(zip(heads, np.exp(logs).tolist(), strict=True)),
            dict(zip(rules, prices.tolist(), strict=True)) or None,
        )

    def loss(point: Array) -> float | tuple[float, Array]:
        surprise, slopes = fit_of(weights(point))
        value = float((surprise[is_usable].sum() + precision @ point**2 / 2) / units)
        if slopes is None:
            return value
        return value, (slopes[is_usable].sum(axis=0) + precision * point) / units

    point = np.array([0.0] * len(heads) + list(rules.values()))
    # Limits on both sides of every variable would make the first step as long as the slope.
    found = minimize(
        lambda free: loss(_limited(free, len(heads))),
        point,
        jac=has_slopes or None,
        bounds=[(None, None)] * len(heads) + [(0, None)] * len(rules),
        options={"eps": _STEP, "ftol": 1e-7, "gtol": 1e-4},
    )
    return weights(_limited(found.x, len(heads)))


def _limited(point: Array, heads: int) -> Array:
    return np.concatenate([point[:heads].clip(-_LOG_LIMIT, _LOG_LIMIT), point[heads:]])


def _of_rows(predictions: Predictions, truth: Truth, solver: Solver) -> Callable[[Weights], _Fit]:
    grounding, known = grounding_of(predictions), known_codes(predictions, truth)
    layout, bare = grounding.layout, predictions.bare()
    parts = [(bare[rows], known[rows]) for rows in chunks(len(bare), layout.width)]

    def of_part(part: Predictions, known: Array, weights: Weights) -> _Fit:
        free = _priced(solver, weights).batch(weighted(part, weights.heads))
        is_known = np.repeat(known >= 0, layout.sizes, axis=1)
        held = free.weighing(np.where(is_known, layout.pinned(known), free.weights))
        with np.errstate(invalid="ignore"):
            surprise = free.log_normaliser - held.log_normaliser - log_weight_of(free, known)
        is_masked = (is_known & (held.weights == 0) & (free.weights < -_MASKED)).any(axis=1)
        surprise[is_masked | np.isneginf(free.log_normaliser)] = np.inf
        excess = np.nan_to_num(free.marginals() - held.marginals())
        by_column = excess * np.where(excess != 0, free.weights.clip(-_MASKED), 0)
        slopes = [by_column[:, layout.columns[name]].sum(axis=1) for name in weights.heads]
        if weights.rules:
            breaks = dict(zip(grounding.soft, excess[:, layout.columns[SOFT]].T[::2], strict=True))
            slopes += [-breaks[name] for name in weights.rules]
        return _Fit(surprise, np.column_stack(slopes))

    def fit_of(weights: Weights) -> _Fit:
        pieces = [of_part(*part, weights) for part in parts]
        return _Fit(*map(np.concatenate, zip(*pieces, strict=True)))

    return fit_of


def _of_scenes(predictions: Predictions, truth: Truth, solver: Solver) -> Callable[[Weights], _Fit]:
    bare, known = predictions.bare(), known_codes(predictions, truth)
    parts = [(bare[rows], starts, known[rows]) for rows, starts in parts_of(predictions)]

    def fit_of(weights: Weights) -> _Fit:
        priced = _priced(solver, weights)
        pieces = [
            surprises(weighted(part, weights.heads), starts, codes, priced)
            for part, starts, codes in parts
        ]
        return _Fit(np.concatenate(pieces))

    return fit_of


def _priced(solver: Solver, weights: Weights) -> Solver:
    return solver._replace(weights=weights.rules or solver.weights)


def _without_rules(predictions: Predictions) -> Knowledge:
    assert predictions.knowledge
    return Knowledge(**predictions.knowledge.to_dict() | {"rules": None})
