"""Learning the weights of soft rules, when some reach across rows, from labelled scenes."""

from collections.abc import Mapping

import numpy as np

from neurometa.core.evidence import assignment_of, grounding_of, scenes_of
from neurometa.core.predictions import Predictions
from neurometa.core.truth import Truth
from neurometa.core.violations import broken_rules
from neurometa.errors import InputError
from neurometa.reasoners.engines.chunk import Solver
from neurometa.reasoners.scenes.scene_batch import SceneBatch
from neurometa.reasoners.scenes.solver import parts_of
from neurometa.support.arrays import Array

# The standard deviation of a Gaussian prior. It is wide, since a cost of changing label has to
# outweigh whole runs of wrong rows.
_PRIOR = 30.0
_STEP = 1e-4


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
    by_truth = broken_rules(predictions, truth.codes)
    known = np.where(
        grounding.layout.is_label, assignment_of(predictions, grounding, truth.codes), -1
    )
    for name in (*grounding.hard, *grounding.across.hard):
        known[by_truth[name]] = -1
    bare = predictions.bare()
    parts = [(bare[rows], starts, known[rows]) for rows, starts in parts_of(predictions)]

    def surprises(weights: Array) -> Array:
        """Minus the log-probability of each scene's true labels, but for a constant."""
        priced = solver._replace(weights=dict(zip(names, weights.tolist(), strict=True)))
        return np.concatenate([_surprises(*part, priced) for part in parts])

    weights = _from_counts(predictions, by_truth, names)
    first = surprises(weights)
    if (known < 0).all() or np.isinf(first).all():
        raise InputError("No scene has true labels that obey the hard rules, to fit weights on.")
    if np.isnan(first).any():
        return dict(zip(names, weights.tolist(), strict=True))
    is_usable = np.isfinite(first)

    def loss(weights: Array) -> float:
        gain = surprises(weights)[is_usable] - first[is_usable]
        return float(gain.sum() + weights @ weights / (2 * _PRIOR**2))

    options = {"eps": _STEP, "ftol": 1e-6, "gtol": 1e-2}
    fit = minimize(loss, weights, bounds=[(0, None)] * len(names), options=options)
    return dict(zip(names, fit.x.tolist(), strict=True))


def _surprises(predictions: Predictions, starts: Array, known: Array, solver: Solver) -> Array:
    """Infinite for a scene whose true labels no labelling that obeys the hard rules can have."""
    free = SceneBatch(predictions, starts, solver)
    whole, held = (each.log_totals(only_hard=False) for each in (free, free.knowing(known)))
    with np.errstate(invalid="ignore"):
        return np.where(np.isneginf(whole) | np.isneginf(held), np.inf, whole - held)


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
