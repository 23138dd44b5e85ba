"""The Part contract: what a cue or a reasoner may offer, and the checked way of calling each.

Nothing else looks into a part. Built-in parts are dataclasses. Their constructors only store, and
`fit` sets attributes whose names end in an underscore and returns the part. All their state is
plain data, so that it can be saved without pickle.
"""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeAlias, TypeVar, runtime_checkable

import numpy as np

from neurometa.core.fingerprint import Fingerprint
from neurometa.core.outcome import Outcome
from neurometa.core.predictions import Predictions
from neurometa.core.truth import Truth
from neurometa.errors import InputError, NotFittedError, suggest
from neurometa.knowledge import Knowledge
from neurometa.support.arrays import Array, to_numpy

Part = TypeVar("Part")

Method: TypeAlias = Literal[
    "fit", "score", "score_slots", "repair", "assess", "marginals", "k_best", "live"
]

_OF_SCORES = ("logits", "probs", "confidence")
_NEEDS = (*_OF_SCORES, "embeddings", "groups", "context.NAME")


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

    It may also have `fit(predictions, labels)`, `needs`, `marginals(predictions)`,
    `k_best(predictions, k)`, and `assess(predictions)`, which returns an outcome that keeps the
    model's labels and gives the reasoner's confidence in them.

    Any part may have a `knowledge`, a `head` that it works on, and a `metric` that it learns
    towards. If that is None, it is given the corrector's. A built-in part refuses a text head
    unless it says that it `reads_text`.
    """

    def repair(
        self, predictions: Predictions, suspect: Mapping[str, Array] | None = None
    ) -> Outcome: ...


@dataclass
class Frozen:
    """A cue or reasoner that is already fitted, and that nothing should fit again."""

    part: Any
    seen_: Fingerprint | None = field(default=None, init=False, repr=False, compare=False)
    """Of the rows that a built-in part was fitted on. A saved part does not keep its own."""

    def __post_init__(self) -> None:
        self.seen_ = getattr(self.part, "seen_", self.seen_)

    def __getattr__(self, name: str) -> Any:
        if name in ("fit", "part") or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.part, name)


def name_of(part: object) -> str:
    """What reports and errors call a cue or a reasoner."""
    return name_of(part.part) if isinstance(part, Frozen) else type(part).__name__


def offers(part: object, method: Method) -> bool:
    """Whether a part has one of the contract's methods. A class is no part."""
    return hasattr(part, method) and not isinstance(part, type | Mapping)


def listed(given: Any) -> list[Any]:
    """None, one part, or a list of them, as a list."""
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def checked_parts(role: str, given: Any, method: Method) -> list[Any]:
    """`listed`, for the argument `role`, whose parts must all have the method."""
    for part in (parts := listed(given)):
        if not offers(part, method):
            raise InputError(f"`{role}` must be an object with a `{method}` method, not {part!r}.")
    return parts


def head_of(part: object) -> str | None:
    """The one head that a part works on, if it names any."""
    head = getattr(part, "head", None)
    return head if isinstance(head, str) else None


def needs_of(part: object) -> frozenset[str] | None:
    """What a part reads besides the labels. None if it does not say."""
    needs = getattr(part, "needs", None)
    return None if needs is None else frozenset([needs] if isinstance(needs, str) else needs)


def joint_needs(parts: Iterable[object], head: str | None = None) -> frozenset[str]:
    """What any of the parts needs. What one needs of another head, it checks for itself."""
    return frozenset(
        need
        for part in parts
        for need in needs_of(part) or ()
        if need not in _OF_SCORES or head_of(part) in (None, head)
    )


def absent_classes(part: object) -> dict[str, list[Any]]:
    """By head, the classes of which a part was fitted on no row, as far as it tells."""
    return getattr(part, "absent_", {})


def has_learned(part: object) -> bool:
    """Whether a part that went through `fit` may owe anything to the rows."""
    return offers(part, "fit") and not (_is_built_in(part) and getattr(part, "seen_", True) is None)


def lacks_metric(part: object) -> bool:
    """Whether a part learns towards a metric, and names none."""
    return offers(part, "fit") and getattr(part, "metric", "") is None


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
    if not (needs := needs_of(part)) and not predictions.text_heads:
        return None
    head, reads_text = head_of(part), getattr(part, "reads_text", False)
    if name := _refused_text(part, predictions):
        return f"fixed classes for head {name!r}"
    if not needs:
        return None
    scores = [predictions.scores(name) for name in ([head] if head else predictions.heads)]
    if reads_text:
        scores = [each for each in scores if not each.head.is_text]
    available = {
        "logits": all(each.has_logits for each in scores),
        "probs": all(each.has_distribution for each in scores),
        "confidence": all(each.has_confidence for each in scores),
        "embeddings": predictions.embeddings is not None,
        "groups": predictions.groups is not None,
    }
    for need in sorted(needs):
        if need.startswith("context."):
            available[need] = need.removeprefix("context.") in predictions.context
        if need not in available:
            raise InputError(
                f"{name_of(part)} has the unknown need {need!r}. {suggest(need, _NEEDS)}"
            )
        if not available[need]:
            return str(need)
    return None


def require_no_text(part: object, predictions: Predictions) -> None:
    """The part of `require_needs` that holds before a part is fitted."""
    if name := _refused_text(part, predictions):
        raise InputError(
            f"{name_of(part)} works on fixed classes, so it cannot take the text head {name!r}."
        )


def require_needs(part: object, predictions: Predictions) -> None:
    if need := unmet_need(part, predictions):
        require_no_text(part, predictions)
        raise InputError(f"{name_of(part)} needs {need}, which these predictions do not have.")


def fitted_copy(part: Part, predictions: Predictions, truth: Truth | None) -> Part:
    """A fitted copy of a part, or the part itself if it has nothing to fit."""
    if not offers(part, "fit"):
        return part
    require_needs(part, predictions)
    fitted: Any = copy.deepcopy(part)
    fitted.fit(predictions, None if truth is None else truth.labels)
    return fitted  # type: ignore[no-any-return]


def checked_score(cue: Cue, predictions: Predictions) -> Array:
    """`cue.score`, held to the contract."""
    require_needs(cue, predictions)
    return _checked_floats(cue.score(predictions), (len(predictions),), name_of(cue))


def checked_slot_scores(cue: Any, predictions: Predictions) -> dict[str, Array]:
    """`cue.score_slots`, held to the contract."""
    if not offers(cue, "score_slots"):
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


def assessed(reasoner: Any, predictions: Predictions) -> Outcome:
    """The model's own labels, with the reasoner's confidence in them if it offers one."""
    if not offers(reasoner, "assess"):
        return Outcome.unchanged(predictions)
    outcome: Outcome = reasoner.assess(predictions)
    return outcome.with_heads_of(predictions)


def _refused_text(part: object, predictions: Predictions) -> str | None:
    if getattr(part, "reads_text", False) or not (predictions.text_heads and _is_built_in(part)):
        return None
    return next((name for name in predictions.text_heads if head_of(part) in (None, name)), None)


def _is_built_in(part: object) -> bool:
    if isinstance(part, Frozen):
        return _is_built_in(part.part)
    return type(part).__module__.startswith("neurometa.")


def _checked_floats(scores: Any, shape: tuple[int, ...], cue: str) -> Array:
    array = to_numpy(scores, f"the scores of {cue}").astype(np.float64, copy=False)
    if array.shape != shape:
        raise InputError(f"{cue} returned scores of shape {array.shape}, not {shape}.")
    if np.count_nonzero(np.isnan(array)):
        raise InputError(f"{cue} returned NaN for row {np.argwhere(np.isnan(array))[0, 0]}.")
    return array
