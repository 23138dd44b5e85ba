"""Predictions in the terms of their knowledge's layout: assignments and weights."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from neurometa.core.predictions import Predictions
from neurometa.core.scenes import Scenes
from neurometa.errors import InputError
from neurometa.knowledge import Knowledge
from neurometa.knowledge.compiler.translation import compile_paths
from neurometa.knowledge.given import Digits
from neurometa.knowledge.grounding import PRESENT, SOFT, Grounding, ground
from neurometa.knowledge.heads import MISSING, Head
from neurometa.knowledge.scenes.clauses import Pairs
from neurometa.knowledge.syntax.mentions import completed, is_unbounded, warn_of_unlisted
from neurometa.knowledge.syntax.uses import as_listed, is_only_a_number
from neurometa.support.arrays import Array, flat

_DIGIT_CELLS = 200_000


def grounding_of(predictions: Predictions, *, as_seen: bool = False) -> Grounding:
    """The predictions' knowledge, on their heads.

    With `as_seen`, each value of a given head is a class, though new ones then compile anew.
    """
    knowledge = predictions.knowledge
    if knowledge is None:
        raise InputError("These predictions have no knowledge: pass `knowledge=` when making them.")
    for name in predictions.text_heads:
        raise InputError(f"This works on slots with fixed classes, and head {name!r} is text.")
    if predictions.all_heads.items() == knowledge.heads.items():
        return _as_declared(knowledge)
    heads, open_heads = [], set()
    for name, head in sorted(predictions.all_heads.items()):
        if head.inferred and (head.kind == "given" or predictions.scores(name).has_open_classes):
            open_heads.add(name)
        if head.inferred and head.kind == "given":
            warn_of_unlisted(head, knowledge)
            heads.append(completed(head, knowledge) if as_seen else _steady(head, knowledge))
        else:
            heads.append(head)
    unbounded = tuple(
        name
        for name in sorted(open_heads & predictions.given.keys())
        if is_unbounded(name, knowledge) and (predictions.codes(name) == MISSING).any()
    )
    if any(isinstance(head, Digits) for head in heads):
        if grounding := _in_digits(knowledge, tuple(heads), frozenset(open_heads), unbounded):
            return grounding
        seen = predictions.all_heads
        heads = [completed(seen[h.name], knowledge) if isinstance(h, Digits) else h for h in heads]
    return ground(knowledge, tuple(heads), frozenset(open_heads), unbounded)


def _steady(head: Head, knowledge: Knowledge) -> Head:
    """A given head without classes, in a form that other rows' values change the least."""
    if listed := as_listed(knowledge, head.name, head.shape):
        return listed
    is_number = is_only_a_number(knowledge, head.name, head.shape)
    return (Digits.holding(head) if is_number else None) or completed(head, knowledge)


@lru_cache(maxsize=64)
def _in_digits(
    knowledge: Knowledge,
    heads: tuple[Head, ...],
    open_heads: frozenset[str],
    unbounded: tuple[str, ...],
) -> Grounding | None:
    """None unless the rules compile small for every number, as sums do and products do not."""
    try:
        grounding = Grounding(knowledge, heads, open_heads, unbounded)
    except InputError:  # if the rule is at fault, it is again with a class for each value
        return None
    layout = grounding.layout
    for component in grounding.components(grounding.conditions):
        has_digits = any(isinstance(layout.owners[slot], Digits) for slot in component.given)
        if has_digits and not compile_paths(component.conditions, layout, _DIGIT_CELLS):
            return None
    return grounding


@lru_cache(maxsize=64)
def _as_declared(knowledge: Knowledge) -> Grounding:
    heads = tuple(head for _, head in sorted(knowledge.heads.items()))
    return ground(knowledge, heads, frozenset())


def assignment_of(
    predictions: Predictions, grounding: Grounding, codes: Mapping[str, Array] | None = None
) -> Array:
    """The given values, with the model's labels or else with `codes`. All others are unknown."""
    layout = grounding.layout
    if codes is None and len(layout.heads) == 1 and layout.is_all_scored:
        own = predictions.codes(grounding.heads[0].name)
        return own.reshape(len(own), len(layout.owners)).astype(np.int32, order="C")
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
            probs[:, columns] = _is_possible(grounding, assignment, name)
    return probs


def _log_weights(
    predictions: Predictions, grounding: Grounding, assignment: Array, name: str
) -> Array:
    head = grounding.layout.heads[name]
    if head.kind == "scored" and name != SOFT:
        return flat(predictions.scores(name).log_probs())
    return np.where(_is_possible(grounding, assignment, name), 0.0, -np.inf)


def _is_possible(grounding: Grounding, assignment: Array, name: str) -> Array:
    """For the columns of a head with no scores: the class of a known slot, and all of any other."""
    known = assignment[:, grounding.layout.slots[name], None]
    return flat((known < 0) | (known == np.arange(len(grounding.layout.heads[name].classes))))
