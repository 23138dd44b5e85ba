"""What the cues on embeddings share: which points stand for which slots, and their classes."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from neurometa.core.contracts import name_of, require_fitted, require_needs
from neurometa.core.fingerprint import remembers_rows
from neurometa.core.predictions import Predictions, labelled
from neurometa.cues.shared.slot_cue import SlotCue, chosen_heads
from neurometa.errors import InputError, suggest
from neurometa.knowledge import Head
from neurometa.support.arrays import Array, flat

Model = TypeVar("Model")

ROWS = "the rows"
"""The key of a view that has one point for each row, and serves every head."""


class View(NamedTuple):
    """Points that one model is fitted on: one for each row, or for each of a head's `slots`."""

    key: str
    head: str
    slots: slice
    points: Any

    def pick(self, codes: Array) -> Array:
        return flat(codes)[:, self.slots].ravel()


@remembers_rows
@dataclass
class PointCue(SlotCue, Generic[Model]):
    """A cue that is fitted on embeddings, and scores new ones against them.

    A head's own embeddings are pooled over its slots. Without those the row's embedding stands in,
    and a cue that looks at classes then fits each slot apart, as it does each attribute of a
    multi-label head. `absent_` lists, by head, the classes or attributes that no point had.
    """

    heads_: dict[str, Head] = field(default_factory=dict, init=False, repr=False)
    absent_: dict[str, list[Any]] = field(default_factory=dict, init=False, repr=False)
    widths_: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    models_: dict[str, Model] | None = field(default=None, init=False, repr=False)

    if TYPE_CHECKING:
        # Each cue declares the field itself, so that an adapter's detector can come first.
        @property
        def head(self) -> str | None: ...

    @property
    def needs(self) -> frozenset[str]:
        return frozenset({"embeddings"})

    def fit(self, predictions: Predictions, labels: Any = None) -> Self:
        """Fit on familiar rows. Where the true class is not known, the model's own stands in."""
        require_needs(self, predictions)
        if not len(predictions):
            raise InputError(f"{name_of(self)} cannot be fitted on no rows.")
        predictions, codes = best_known_codes(predictions, labels)
        views = {view.key: view for view in self._views(predictions)}
        self.models_ = {
            key: self._fit(view.points, view.pick(codes[view.head])) for key, view in views.items()
        }
        self.widths_ = {key: _width(view) for key, view in views.items()}
        self.heads_ = {
            name: predictions.head(name) for name in chosen_heads(predictions, self.head)
        }
        self.absent_ = {name: head.absent_from(codes[name]) for name, head in self.heads_.items()}
        return self

    def score_slots(self, predictions: Predictions) -> dict[str, Array]:
        require_fitted(self, "models_")
        require_needs(self, predictions)
        codes = {
            name: codes_under(fitted_head(self, self.heads_, name), predictions)
            for name in chosen_heads(predictions, self.head)
        }
        return self._by_slot(
            predictions,
            lambda view: self._score(self._model(view), view.points, view.pick(codes[view.head])),
        )

    @abstractmethod
    def _fit(self, points: Array, codes: Array) -> Model: ...

    @abstractmethod
    def _score(self, model: Model, points: Array, codes: Array) -> Array:
        """`codes` are the predicted classes as `_fit` knew them, and negative if it did not."""

    @property
    def _uses_classes(self) -> bool:
        return True

    def _views(self, predictions: Predictions) -> Iterator[View]:
        for name in chosen_heads(predictions, self.head):
            head, own = predictions.head(name), predictions.slot_embeddings(name)
            if own is not None and not (head.attributes and self._uses_classes):
                yield View(name, name, slice(None), own.reshape(-1, own.shape[-1]))
            elif own is None and not isinstance(predictions.embeddings, np.ndarray):
                raise InputError(
                    f"{name_of(self)} has no embeddings for head {name!r}. Pass some for it or "
                    f"for the rows, or name one of the heads {list(predictions.embeddings)}."
                )
            elif not self._uses_classes:
                yield View(ROWS, name, slice(None), predictions.embeddings)
            else:
                for slot in range(head.size):
                    points = predictions.embeddings if own is None else own[:, slot]
                    yield View(head.slot_name(slot), name, slice(slot, slot + 1), points)

    def _by_slot(
        self, predictions: Predictions, score: Callable[[View], Array]
    ) -> dict[str, Array]:
        heads = chosen_heads(predictions, self.head)
        result = {name: np.empty(predictions.codes(name).shape) for name in heads}
        done: dict[str, Array] = {}
        for view in self._views(predictions) if len(predictions) else ():
            if view.key not in done:
                done[view.key] = score(view).reshape(len(predictions), -1)
            flat(result[view.head])[:, view.slots] = done[view.key]
        return result

    def _model(self, view: View) -> Model:
        assert self.models_ is not None
        if self.widths_.get(view.key) != _width(view):
            raise InputError(
                f"{name_of(self)} got embeddings of width {_width(view)} for {view.key}, but was "
                f"fitted on the widths {dict(list(self.widths_.items())[:5])}."
            )
        return self.models_[view.key]


def best_known_codes(predictions: Predictions, labels: Any) -> tuple[Predictions, dict[str, Array]]:
    """Each slot's true code, or the model's where that is unknown, and the heads they refer to."""
    true: Any = {}
    if labels is not None:
        predictions, truth = labelled(predictions, labels)
        true = truth.codes
    own = {name: predictions.codes(name) for name in predictions.heads}
    return predictions, {
        name: np.where(true[name] >= 0, true[name], codes) if name in true else codes
        for name, codes in own.items()
    }


def fitted_head(part: object, heads: dict[str, Head], name: str) -> Head:
    if name not in heads:
        raise InputError(f"{name_of(part)} was not fitted on head {name!r}. {suggest(name, heads)}")
    return heads[name]


def codes_under(fitted: Head, predictions: Predictions) -> Array:
    """The model's labels as codes of the head that was fitted on. Negative for a new class."""
    scores = predictions.scores(fitted.name)
    if scores.head.classes == fitted.classes or not len(predictions):
        return scores.codes
    if scores.has_distribution:
        return scores.conformed(fitted).codes
    return np.asarray(fitted.lookup(scores.head.values)[scores.codes])


def _width(view: View) -> int:
    return int(view.points.shape[-1]) if isinstance(view.points, np.ndarray) else 0
