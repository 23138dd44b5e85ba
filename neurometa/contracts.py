"""What a cue and a reasoner must do, and the checked way of calling each.

Built-in parts are dataclasses. Their constructors only store, and `fit` sets attributes whose
names end in an underscore and returns the part. All their state is plain data, so that it can be
saved without pickle.
"""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar, runtime_checkable

import numpy as np

from neurometa.errors import InputError, NotFittedError, suggest
from neurometa.knowledge import Knowledge
from neurometa.outcome import Outcome
from neurometa.predictions import Predictions
from neurometa.support.arrays import Array, to_numpy
from neurometa.support.splits import folds
from neurometa.truth import Truth

Part = TypeVar("Part")

_NEEDS = ("logits", "probs", "confidence", "embeddings", "groups", "context.NAME")


@runtime_checkable
class Cue(Protocol):
    """Gives each row a float: higher is more suspect, whatever else is in the batch.

    It may also have `fit(predictions, labels=None)`, `score_slots(predictions)`, which returns a
    (rows, *shape) array for each head, and `needs`: any of "logits", "probs", "confidence",
    "embeddings", "groups" and "context.NAME".
    """

    def score(self, predictions: Predictions) -> Array: ...


@runtime_checkable
class Reasoner(Protocol):
    """Gives rows new labels. `suspect` marks, for each head, the slots to doubt first.

    It may also have `fit(predictions, labels)`, `needs`, and `assess(predictions)`, which returns
    an outcome that keeps the model's labels and gives the reasoner's confidence in them.
    """

    def repair(
        self, predictions: Predictions, suspect: Mapping[str, Array] | None = None
    ) -> Outcome: ...


@dataclass
class Frozen:
    """A cue or reasoner that is already fitted, and that nothing should fit again."""

    part: Any

    def __getattr__(self, name: str) -> Any:
        if name in ("fit", "part") or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.part, name)


def name_of(part: object) -> str:
    """What reports and errors call a cue or a reasoner."""
    return name_of(part.part) if isinstance(part, Frozen) else type(part).__name__


def knowledge_of(*parts: object) -> Knowledge | None:
    """The knowledge of the first part that has any. Lists of candidates are looked into."""
    found = (
        knowledge_of(*part) if isinstance(part, list | tuple) else getattr(part, "knowledge", None)
        for part in parts
    )
    return next((each for each in found if isinstance(each, Knowledge)), None)


def require_fitted(part: object, attribute: str) -> None:
    if getattr(part, attribute, None) is None:
        raise NotFittedError(f"{name_of(part)} must be fitted before it is used.")


def unmet_need(part: object, predictions: Predictions) -> str | None:
    """The first of the part's `needs` that the predictions lack. A part's `head` narrows them."""
    needs = getattr(part, "needs", ())
    if not needs:
        return None
    head = getattr(part, "head", None)
    scores = [
        predictions.scores(name)
        for name in ([head] if isinstance(head, str) else predictions.heads)
    ]
    available = {
        "logits": all(each.form == "logits" for each in scores),
        "probs": all(each.form != "labels" for each in scores),
        "confidence": all(each.values is not None for each in scores),
        "embeddings": predictions.embeddings is not None,
        "groups": predictions.groups is not None,
    }
    for need in [needs] if isinstance(needs, str) else sorted(needs):
        if need.startswith("context."):
            available[need] = need.removeprefix("context.") in predictions.context
        if need not in available:
            raise InputError(
                f"{name_of(part)} has the unknown need {need!r}. {suggest(need, _NEEDS)}"
            )
        if not available[need]:
            return str(need)
    return None


def require_needs(part: object, predictions: Predictions) -> None:
    if need := unmet_need(part, predictions):
        raise InputError(f"{name_of(part)} needs {need}, which these predictions do not have.")


def fitted_copy(part: Part, predictions: Predictions, truth: Truth | None) -> Part:
    """A fitted copy of a part, or the part itself if it has nothing to fit."""
    if not hasattr(part, "fit"):
        return part
    require_needs(part, predictions)
    fitted: Any = copy.deepcopy(part)
    fitted.fit(predictions, None if truth is None else truth.labels)
    return fitted  # type: ignore[no-any-return]


def out_of_fold(
    part: Part, predictions: Predictions, truth: Truth | None, seed: int
) -> Iterator[tuple[Array, Part]]:
    """Disjoint sets of rows, each with a copy of the part that was fitted on the others."""
    if not hasattr(part, "fit"):
        yield np.arange(len(predictions)), part
        return
    for others, rows in folds(len(predictions), predictions.groups, seed):
        yield rows, fitted_copy(part, predictions[others], None if truth is None else truth[others])


def checked_score(cue: Cue, predictions: Predictions) -> Array:
    """`cue.score`, held to the contract."""
    require_needs(cue, predictions)
    return _checked_floats(cue.score(predictions), (len(predictions),), name_of(cue))


def checked_slot_scores(cue: Any, predictions: Predictions) -> dict[str, Array]:
    """`cue.score_slots`, held to the contract."""
    if not hasattr(cue, "score_slots"):
        raise InputError(f"{name_of(cue)} cannot score slots: it has no `score_slots`.")
    require_needs(cue, predictions)
    return {
        name: _checked_floats(scores, predictions.scores(name).codes.shape, name_of(cue))
        for name, scores in cue.score_slots(predictions).items()
    }


def checked_repair(
    reasoner: Reasoner, predictions: Predictions, suspect: Mapping[str, Array] | None = None
) -> Outcome:
    """`reasoner.repair`, held to the contract."""
    require_needs(reasoner, predictions)
    outcome: object = (
        reasoner.repair(predictions)
        if suspect is None
        else reasoner.repair(predictions, suspect=suspect)
    )
    if not isinstance(outcome, Outcome):
        raise InputError(
            f"{name_of(reasoner)}.repair returned {type(outcome).__name__}, not an Outcome. "
            "Wrap labels with `Outcome.from_labels(predictions, labels)`."
        )
    if len(outcome) != len(predictions):
        raise InputError(f"{name_of(reasoner)} answered {len(outcome)} of {len(predictions)} rows.")
    return outcome.with_heads_of(predictions)


def _checked_floats(scores: Any, shape: tuple[int, ...], cue: str) -> Array:
    array = to_numpy(scores, f"the scores of {cue}").astype(np.float64, copy=False)
    if array.shape != shape:
        raise InputError(f"{cue} returned scores of shape {array.shape}, not {shape}.")
    if np.count_nonzero(np.isnan(array)):
        raise InputError(f"{cue} returned NaN for row {np.argwhere(np.isnan(array))[0, 0]}.")
    return array
