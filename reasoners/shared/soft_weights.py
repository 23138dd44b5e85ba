"""Learning the weights of soft rules from labelled rows."""

import numpy as np

from neurometa.core.evidence import grounding_of
from neurometa.core.predictions import Predictions
from neurometa.core.truth import Truth
from neurometa.core.violations import broken_rules
from neurometa.errors import InputError
from neurometa.knowledge.grounding import SOFT, Grounding
from neurometa.reasoners.engines.batch import Batch
from neurometa.support.arrays import Array, chunks, flat

# The standard deviation of a Gaussian prior, which keeps a rule that was never broken finite.
_PRIOR = 10.0


def fitted_weights(predictions: Predictions, truth: Truth) -> dict[str, float]:
    """The weights under which the true labels are most probable, given the scores.

    That takes exact posteriors. Without them, a weight is the log of the odds that the model's
    labels break the rule over the odds that the true ones do.
    """
    from scipy.optimize import minimize

    grounding = grounding_of(predictions)
    if not grounding.soft:
        raise InputError("`fit_weights` is set, but no rule has a weight.")
    by_truth = broken_rules(predictions, truth.codes)
    is_usable = np.ones(len(predictions), dtype=bool)
    for name in grounding.hard:
        is_usable &= ~by_truth[name]
    slots = {slot for name in grounding.soft for slot in grounding.conditions[name].slots}
    for name in {grounding.layout.owners[slot].name for slot in slots} & predictions.heads.keys():
        is_usable &= (flat(truth.of_head(name)) >= 0).all(axis=1)
    usable = predictions[is_usable]
    if not len(usable):
        raise InputError(
            "No row has complete true labels that obey the hard rules, to fit weights on."
        )

    def counts(broken: dict[str, Array]) -> Array:
        return np.array([(broken[name] & is_usable).sum() for name in grounding.soft])

    def loss(weights: Array) -> tuple[float, Array]:
        log_normaliser, expected = _posterior_totals(usable, grounding, weights)
        value = weights @ counts(by_truth) + log_normaliser + weights @ weights / (2 * _PRIOR**2)
        return float(value), counts(by_truth) - expected + weights / _PRIOR**2

    own, true = counts(broken_rules(predictions)) + 0.5, counts(by_truth) + 0.5
    weights = np.maximum(
        np.log(own / (len(usable) + 1 - own)) - np.log(true / (len(usable) + 1 - true)), 0
    )
    if np.isfinite(loss(weights)[0]):
        weights = minimize(loss, weights, jac=True, bounds=[(0, None)] * len(weights)).x
    return dict(zip(grounding.soft, weights.tolist(), strict=True))


def _posterior_totals(
    predictions: Predictions, grounding: Grounding, weights: Array
) -> tuple[float, Array]:
    """Summed over rows: the log-normaliser, and the posterior probability of breaking each rule."""
    prices = dict(zip(grounding.soft, weights.tolist(), strict=True))
    log_normaliser, expected = 0.0, np.zeros(len(weights))
    for rows in chunks(len(predictions), grounding.layout.width):
        batch = Batch(predictions[rows], grounding, prices, "auto", np.inf)
        is_possible = ~np.isneginf(batch.log_normaliser)
        log_normaliser += batch.log_normaliser[is_possible].sum()
        expected += batch.marginals()[is_possible, grounding.layout.columns[SOFT]][:, ::2].sum(
            axis=0
        )
    return log_normaliser, expected
