"""Learning the weights of soft rules, when some reach across rows, from labelled scenes."""

from collections.abc import Mapping

import numpy as np

from neurometa.core.evidence import assignment_of, grounding_of, scenes_of
from neurometa.core.predictions import Predictions
from neurometa.core.truth import Truth
from neurometa.core.violations import broken_rules
from neurometa.errors import InputError
from neurometa.reasoners.engines.batch import Batch
from neurometa.reasoners.engines.chunk import Solver
from neurometa.reasoners.scenes.scene_batch import SceneBatch
from neurometa.reasoners.scenes.solver import parts_of
from neurometa.support.arrays import Array

# The standard deviation of a Gaussian prior. It is wide, since a cost of changing label has to
# outweigh whole runs of wrong rows.
_PRIOR = 30.0
_STEP = 1e-4
_MASKED = -1e6


def fitted_scene_weights(
    predictions: Predictions, truth: Truth, solver: Solver
) -> dict[str, float]:
    """The weights under which the true labels are most probable, given the scores.

    The posterior then breaks each rule as often as the truth does. Rows without a true label are
    summed out. Without exact posteriors, a weight is the log of the odds that the model's labels
    break the rule over the odds that the true ones do.
    """
    from scipy.optimize import minimize

    grounding = grounding_of(predictions)
    names = [*grounding.soft, *grounding.across.soft]
    if not names:
        raise InputError("`fit_weights` is set, but no rule has a weight.")
    bare, known = predictions.bare(), known_codes(predictions, truth)
    parts = [(bare[rows], starts, known[rows]) for rows, starts in parts_of(predictions)]

    def surprises_at(weights: Array) -> Array:
        priced = solver._replace(weights=dict(zip(names, weights.tolist(), strict=True)))
        return np.concatenate([surprises(*part, priced) for part in parts])

    weights = _from_counts(predictions, broken_rules(predictions, truth.codes), names)
    first = surprises_at(weights)
    if (known < 0).all() or np.isinf(first).all():
        raise InputError("No scene has true labels that obey the hard rules, to fit weights on.")
    if np.isnan(first).any():
        return dict(zip(names, weights.tolist(), strict=True))
    is_usable = np.isfinite(first)

    def loss(weights: Array) -> float:
        gain = surprises_at(weights)[is_usable] - first[is_usable]
        return float(gain.sum() + weights @ weights / (2 * _PRIOR**2))

    options = {"eps": _STEP, "ftol": 1e-6, "gtol": 1e-2}
    fit = minimize(loss, weights, bounds=[(0, None)] * len(names), options=options)
    return dict(zip(names, fit.x.tolist(), strict=True))


def known_codes(predictions: Predictions, truth: Truth) -> Array:
    """The true labels as an assignment. Those of a row that breaks a hard rule are unknown."""
    grounding, broken = grounding_of(predictions), broken_rules(predictions, truth.codes)
    known = np.where(
        grounding.layout.is_label, assignment_of(predictions, grounding, truth.codes), -1
    )
    for name in (*grounding.hard, *grounding.across.hard):
        known[broken[name]] = -1
    return known


def surprises(predictions: Predictions, starts: Array, known: Array, solver: Solver) -> Array:
    """Minus the log-posterior of each scene's known labels. Infinite if the rules forbid them.

    A label that the scores rule out counts as if they were certain of it.
    """
    free = SceneBatch(predictions, starts, solver)
    whole, held = (each.log_totals(only_hard=False) for each in (free, free.knowing(known)))
    held += np.add.reduceat(log_weight_of(free.batch, known), starts[:-1])
    with np.errstate(invalid="ignore"):
        return np.where(np.isneginf(whole) | np.isneginf(held), np.inf, whole - held)


def log_weight_of(batch: Batch, known: Array) -> Array:
    """For each row, the log-probability of its known codes, bar any that the scores rule out."""
    logs = np.take_along_axis(batch.weights, batch.layout.offsets[:-1] + known.clip(0), axis=1)
    return np.asarray(logs.sum(axis=1, where=(known >= 0) & (logs > _MASKED)))


def _from_counts(
    predictions: Predictions, by_truth: Mapping[str, Array], names: list[str]
) -> Array:
    """A rule of the whole scene has one chance to be broken in each, and others one in each row."""
    scenes, rules = scenes_of(predictions), grounding_of(predictions).across
    of_scene = {clause.rule for clause in rules.clauses(rules.soft) if clause.aggregates}

    def log_odds(broken: Mapping[str, Array], name: str) -> float:
        marks = broken[name]
        if name in of_scene:
            marks = np.bincount(scenes.numbers, marks) > 0
        return float(np.log((marks.sum() + 0.5) / ((~marks).sum() + 0.5)))

    by_model = broken_rules(predictions)
    return np.maximum([log_odds(by_model, name) - log_odds(by_truth, name) for name in names], 0)
