"""Predictions in the terms of their knowledge's layout: assignments and weights."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from neurometa.core.predictions import Predictions
from neurometa.core.scenes import Scenes
from neurometa.errors import InputError
from neurometa.knowledge import Knowledge
from neurometa.knowledge.grounding import PRESENT, SOFT, Grounding, ground
from neurometa.knowledge.heads import MISSING
from neurometa.knowledge.scenes.clauses import Pairs
from neurometa.knowledge.syntax.mentions import completed, is_unbounded
from neurometa.support.arrays import Array, flat


def grounding_of(predictions: Predictions) -> Grounding:
    """The predictions' knowledge, on their heads."""
    knowledge = predictions.knowledge
    if knowledge is None:
        raise InputError("These predictions have no knowledge: pass `knowledge=` when making them.")
    if predictions.all_heads.items() == knowledge.heads.items():
        return _as_declared(knowledge)
    heads, open_heads = [], set()
    for name, head in sorted(predictions.all_heads.items()):
        if head.inferred and (head.kind == "given" or predictions.scores(name).has_open_classes):
            open_heads.add(name)
        heads.append(completed(head, knowledge) if head.inferred and head.kind == "given" else head)
    unbounded = tuple(
        name
        for name in sorted(open_heads & predictions.given.keys())
        if is_unbounded(name, knowledge) and (predictions.codes(name) == MISSING).any()
    )
    return ground(knowledge, tuple(heads), frozenset(open_heads), unbounded)


@lru_cache(maxsize=64)
def _as_declared(knowledge: Knowledge) -> Grounding:
    heads = tuple(head for _, head in sorted(knowledge.heads.items()))
    return ground(knowledge, heads, frozenset())


def assignment_of(
    predictions: Predictions, grounding: Grounding, codes: Mapping[str, Array] | None = None
) -> Array:
    """The given values, with the model's labels or else with `codes`. All others are unknown."""
    layout = grounding.layout
    assignment = np.empty((len(predictions), len(layout.owners)), dtype=np.int32)
    assignment.fill(MISSING)
    for head in grounding.heads:
        name = head.name
        if head.kind == "given":
            known = (
                head.lookup(predictions.given[name]) if head.inferred else predictions.codes(name)
            )
        elif codes is not None and name in codes:
            known = codes[name]
        elif codes is None and head.kind == "scored":
            known = predictions.codes(name)
        else:
            continue
        assignment[:, layout.slots[name]] = flat(known)
    for at, name in enumerate(grounding.unbounded):
        values = assignment[:, layout.slots[name]]
        assignment[:, layout.slots[PRESENT].start + at] = (values != MISSING).all(axis=1)
        values[values == MISSING] = 0
    return assignment


def scenes_of(predictions: Predictions) -> Scenes:
    """The scenes, for a rule across rows."""
    if predictions.by_scene is None:
        rule = next(iter(grounding_of(predictions).knowledge.scene_rules))
        raise InputError(
            f"Rule {rule!r} reaches across the rows of a scene, but these predictions have no "
            "scenes. Pass `scenes=`, an id for each row's video or image. In a file, name that "
            "array or column `scenes`, or point to it with `columns`."
        )
    return predictions.by_scene


def pairs_of(grounding: Grounding, assignment: Array, starts: Array) -> Pairs:
    """An assignment of whole scenes in order, as the rules across rows read it."""
    slots, codes = grounding.layout.slots, assignment.copy()
    for at, name in enumerate(grounding.unbounded):
        codes[assignment[:, slots[PRESENT].start + at] == 0, slots[name]] = MISSING
    return Pairs.of(codes, starts)


def weights_of(predictions: Predictions, grounding: Grounding, assignment: Array) -> Array:
    """Log-probabilities for scored slots, certainty for known given ones, and 0 for all others."""
    blocks = [
        _log_weights(predictions, grounding, assignment, name) for name in grounding.layout.heads
    ]
    return np.ascontiguousarray(blocks[0] if len(blocks) == 1 else np.hstack(blocks))


def probs_of(predictions: Predictions, grounding: Grounding, assignment: Array) -> Array:
    """`exp(weights_of(...))`, without the detour through logs where it can be avoided."""
    layout = grounding.layout
    probs = np.empty((len(assignment), layout.width))
    for name, head in layout.heads.items():
        columns = layout.columns[name]
        if head.kind == "scored":
            predictions.scores(name).write_probs(probs, columns.start)
        else:
            probs[:, columns] = np.exp(_log_weights(predictions, grounding, assignment, name))
    return probs


def _log_weights(
    predictions: Predictions, grounding: Grounding, assignment: Array, name: str
) -> Array:
    head = grounding.layout.heads[name]
    if head.kind == "scored" and name != SOFT:
        return flat(predictions.scores(name).log_probs())
    known = assignment[:, grounding.layout.slots[name], None]
    return flat(np.where((known < 0) | (known == np.arange(len(head.classes))), 0.0, -np.inf))
