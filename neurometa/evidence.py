"""Predictions in the terms of their knowledge's layout: assignments and weights."""

from collections.abc import Mapping

import numpy as np

from neurometa.errors import InputError
from neurometa.knowledge.grounding import SOFT, Grounding, ground
from neurometa.knowledge.heads import MISSING
from neurometa.knowledge.language.mentions import completed
from neurometa.predictions import Predictions
from neurometa.support.arrays import Array, flat


def grounding_of(predictions: Predictions) -> Grounding:
    """The predictions' knowledge, on their heads."""
    knowledge = predictions.knowledge
    if knowledge is None:
        raise InputError("These predictions have no knowledge: pass `knowledge=` when making them.")
    heads, open_heads = [], set()
    for name, head in sorted(predictions.all_heads.items()):
        if head.inferred and (head.kind == "given" or predictions.scores(name).form == "labels"):
            open_heads.add(name)
        heads.append(completed(head, knowledge) if head.inferred and head.kind == "given" else head)
    return ground(knowledge, tuple(heads), frozenset(open_heads))


def assignment_of(
    predictions: Predictions, grounding: Grounding, codes: Mapping[str, Array] | None = None
) -> Array:
    """The given values, with the model's labels or else with `codes`. All others are unknown."""
    layout = grounding.layout
    assignment = np.full((len(predictions), len(layout.owners)), MISSING, dtype=np.int32)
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
    return assignment


def weights_of(predictions: Predictions, grounding: Grounding, assignment: Array) -> Array:
    """Log-probabilities for scored slots, certainty for given ones, and 0 for all others."""
    layout = grounding.layout
    blocks = []
    for name, head in layout.heads.items():
        if name == SOFT:
            blocks.append(np.zeros((len(predictions), 2 * head.size)))
        elif head.kind == "scored":
            blocks.append(flat(predictions.scores(name).log_probs()))
        else:
            known = assignment[:, layout.slots[name], None]
            blocks.append(
                flat(np.where((known < 0) | (known == np.arange(len(head.classes))), 0.0, -np.inf))
            )
    return np.ascontiguousarray(blocks[0] if len(blocks) == 1 else np.hstack(blocks))
