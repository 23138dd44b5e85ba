"""Made-up predictions to check parts on, and variants of real ones."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import numpy as np

from neurometa.core.predictions import Predictions
from neurometa.core.scores.validation import float_copy
from neurometa.errors import InputError
from neurometa.knowledge import Head, Knowledge
from neurometa.knowledge.heads import DEFAULT_HEAD
from neurometa.support.arrays import Array, read_only

_CLASSES = 5
_WIDTH = 8
_WRONG_ROWS = 0.25
_SCENE_ROWS = 4


def example(
    knowledge: Knowledge | None = None, head: str | None = None, rows: int = 400, seed: int = 0
) -> tuple[Predictions, dict[str, Array]]:
    """Logits and embeddings from an imaginary model, and the true labels.

    The heads are those of the knowledge, whose rules the truth obeys where it can, or else one
    `head` with five classes. About a quarter of the rows are wrong, and show it: their logits are
    low and close, and their embeddings are scattered about the true class.

    Returns:
        The `Predictions`, and the true labels by head.

    Examples:
        >>> nm.testing.example(rows=100)[0]
        Predictions(100 rows, heads=['label'])
    """
    rng = np.random.default_rng(seed)
    heads = _heads(knowledge, head)
    scored = [each for each in heads if each.kind == "scored"]
    given = {
        each.name: rng.choice(each.values, (rows, *each.shape))
        for each in heads
        if each.kind == "given"
    }
    true = {each.name: _drawn(each, rows, rng) for each in scored}
    scenes = np.arange(rows) // _SCENE_ROWS if knowledge and knowledge.scene_rules else None
    if knowledge is not None and knowledge.rules:
        from neurometa.reasoners.most_probable import MostProbable

        nearest = {each.name: _logits(each, true[each.name], 2.0, rng) for each in scored}
        loose = Predictions.from_logits(nearest, knowledge=knowledge, given=given, scenes=scenes)
        true = dict(MostProbable(knowledge).repair(loose).codes)

    error_rate = 1 - (1 - _WRONG_ROWS) ** (1 / sum(each.size for each in scored))
    logits, embeddings = {}, {}
    for each in scored:
        codes, count = true[each.name], len(each.classes)
        is_wrong = rng.random(codes.shape) < error_rate
        said = np.where(
            is_wrong, (codes + rng.integers(1, max(count, 2), codes.shape)) % count, codes
        )
        lead = rng.gamma(4, np.where(is_wrong, 0.3, 1.2))
        logits[each.name] = _logits(each, said, lead, rng, runner_up=codes)
        noise = rng.normal(size=(*codes.shape, _WIDTH)) * np.where(is_wrong, 1.0, 0.4)[..., None]
        embeddings[each.name] = rng.normal(size=(count, _WIDTH))[codes] + noise
    by_row = sum(each.reshape(rows, -1, _WIDTH).mean(axis=1) for each in embeddings.values())
    own = {each.name: embeddings[each.name] for each in scored if each.shape}
    predictions = Predictions.from_logits(
        logits, knowledge=knowledge, given=given, scenes=scenes, embeddings={None: by_row, **own}
    )
    return predictions, {each.name: each.values[true[each.name]] for each in scored}


def rebuilt(
    predictions: Predictions,
    cast: Callable[[Array], Any] = np.asarray,
    only: Collection[str] | None = None,
) -> Predictions:
    """The same rows with their numbers cast. Of embeddings, groups and context, `only` stay."""

    def keeps(need: str) -> bool:
        return only is None or need in only

    scores = {
        name: replace(own, values=read_only(float_copy(cast(own.values), "the scores")))
        for name in predictions.heads
        if (own := predictions.scores(name)).values is not None
    }
    by_slot = {name: predictions.slot_embeddings(name) for name in predictions.heads}
    found = {None: predictions.embeddings} | by_slot
    embeddings = {
        name: read_only(cast(a)) for name, a in found.items() if isinstance(a, np.ndarray)
    }
    return replace(
        predictions.with_scores(scores),
        _embeddings=embeddings if keeps("embeddings") else {},
        groups=predictions.groups if keeps("groups") else None,
        context={
            name: each for name, each in predictions.context.items() if keeps(f"context.{name}")
        },
    )


def _heads(knowledge: Knowledge | None, head: str | None) -> list[Head]:
    if knowledge is None:
        return [Head(head or DEFAULT_HEAD, (), tuple(range(_CLASSES)))]
    heads = list(knowledge.heads.values())
    has_scored = any(each.kind == "scored" for each in heads)
    if not has_scored or any(each.unique or not each.classes for each in heads):
        raise InputError(
            "Rows cannot be made up for knowledge with a unique head, or that leaves heads or "
            "classes to the predictions: pass predictions and labels of your own."
        )
    return heads


def _drawn(head: Head, rows: int, rng: np.random.Generator) -> Array:
    if head.pad_code is None:
        return rng.integers(len(head.classes), size=(rows, *head.shape))
    letters = rng.choice(np.delete(np.arange(len(head.classes)), head.pad_code), (rows, head.size))
    is_used = np.arange(head.size) < rng.integers(1, head.size + 1, (rows, 1))
    return np.where(is_used, letters, head.pad_code)


def _logits(
    head: Head, said: Array, lead: Any, rng: np.random.Generator, runner_up: Array | None = None
) -> Array:
    """Logits in which the class `said` wins by at least `lead`."""
    if head.attributes:
        return np.asarray((2 * said - 1) * lead * rng.uniform(1, 1.2, said.shape))
    logits = -rng.uniform(0, 3, (*said.shape, len(head.classes)))
    if runner_up is not None:
        np.put_along_axis(logits, runner_up[..., None], 0, -1)
    np.put_along_axis(logits, said[..., None], np.asarray(lead)[..., None], -1)
    return logits
