"""Which rows of a scene the rules across rows count against: by labels, and by scores."""

from collections.abc import Mapping

import numpy as np

from neurometa.core.evidence import assignment_of, grounding_of, pairs_of, scenes_of, weights_of
from neurometa.core.predictions import Predictions
from neurometa.errors import LimitError
from neurometa.knowledge.scenes.automata import TooManyStatesError
from neurometa.knowledge.scenes.clauses import Clause, Pairs
from neurometa.knowledge.scenes.links import Link
from neurometa.knowledge.scenes.rules import SceneRules
from neurometa.support.arrays import Array

_PART_CELLS = 1 << 18
# Up to this many classes, `distinct` has a trellis that is quick to walk.
_FEW_CLASSES = 8


def clause_faults(
    predictions: Predictions, codes: Mapping[str, Array] | None = None
) -> dict[Clause, Array]:
    """By clause across rows, the rows at fault: in the model's own labels, or else in `codes`."""
    if not (predictions.knowledge and predictions.knowledge.scene_rules and len(predictions)):
        return {}
    grounding, scenes = grounding_of(predictions), scenes_of(predictions)
    assignment = assignment_of(predictions, grounding, codes)[scenes.sequence]
    pairs = pairs_of(grounding, assignment, scenes.starts)
    clauses = grounding.across.clauses(predictions.knowledge.scene_rules)
    return {clause: scenes.restored(clause.faults(pairs)) for clause in clauses}


def scene_faults(
    predictions: Predictions, codes: Mapping[str, Array] | None = None
) -> dict[str, Array]:
    """`clause_faults`, by rule."""
    names = predictions.knowledge.scene_rules if predictions.knowledge else ()
    broken = {name: np.zeros(len(predictions), dtype=bool) for name in names}
    for clause, faults in clause_faults(predictions, codes).items():
        broken[clause.rule] |= faults
    return broken


def kept_mass(predictions: Predictions) -> Array:
    """(rows, slots): the share of a row's belief that the hard and flagging rules leave standing.

    It is the overlap of the row's own distribution with its posterior, which for a rule of one row
    would be the valid mass. Each clause is taken alone, and shared evenly among its slots.
    """
    grounding, bare = grounding_of(predictions), predictions.bare()
    kept = np.ones((len(bare), len(grounding.layout.owners)))
    for rows, starts in scenes_of(predictions).parts(_PART_CELLS // grounding.layout.width):
        own = assignment_of(bare[rows], grounding)
        weights, pairs = weights_of(bare[rows], grounding, own), pairs_of(grounding, own, starts)
        pooled = weights.copy()
        average(pooled, grounding.across, pairs)
        for link in (each for each in grounding.across.lone_links if each.slots):
            shares = _kept(link, pairs, np.exp(link.evidence(weights)), link.evidence(pooled))
            kept[rows[:, None], link.slots] *= shares[:, None] ** (1 / len(link.slots))
    return kept


def average(weights: Array, rules: SceneRules, pairs: Pairs) -> None:
    """Divide the log-weights of the slots under `same` by their scene's number of rows."""
    if rules.averaged:
        sizes = np.diff(pairs.starts)[pairs.scene, None]
        weights[:, rules.layout.columns_of(rules.averaged)] /= sizes


def _kept(link: Link, pairs: Pairs, probs: Array, weights: Array) -> Array:
    [clause] = link.clauses
    if clause.is_plain_distinct and clause.aggregates[0].size > _FEW_CLASSES:
        return _unshared(link.terms(clause), pairs, probs)
    try:
        trellis, contexts = link.trellis(pairs)
    except TooManyStatesError:
        raise LimitError(
            f"InvalidMass needs a trellis, and the rule {clause.rule!r} has too many states. "
            "`Violation` works for any rules."
        ) from None
    posterior = trellis.priced().posterior(weights, contexts, pairs.starts)[1]
    return np.asarray(np.minimum(probs, np.nan_to_num(posterior)).sum(axis=1).clip(max=1))


def _unshared(terms: Array, pairs: Pairs, probs: Array) -> Array:
    """The chance that no other row takes a row's class, since the posterior is out of reach."""
    by_term = probs @ (terms[:, None] == np.arange(terms.max() + 1))
    log_spared = np.log1p(-by_term.clip(max=1 - 1e-15))
    log_spared[:, 0] = 0
    by_others = np.add.reduceat(log_spared, pairs.starts[:-1])[pairs.scene] - log_spared
    return np.asarray((by_term * np.exp(by_others)).sum(axis=1).clip(max=1))
