"""Predictions: what a model said about many rows, and whatever else is known of them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Unpack

import numpy as np

from neurometa.core import storage
from neurometa.core.detections import Detections, classes_apart
from neurometa.core.keywords import (
    Options,
    keyword_by_head,
    keyword_columns,
    named_by_head,
    sole_head,
)
from neurometa.core.metadata import Given, checked_column, checked_embeddings
from neurometa.core.scenes import Scenes, checked_scenes, scenes_in_context
from neurometa.core.scores.base import Scores
from neurometa.core.scores.candidates import Candidates
from neurometa.core.scores.ctc import Ctc
from neurometa.core.scores.kinds import KINDS, Form
from neurometa.core.truth import Truth, by_head, is_random, widened
from neurometa.errors import InputError, suggest
from neurometa.knowledge import Head, Hierarchy, Knowledge
from neurometa.knowledge.base import require_knowledge
from neurometa.knowledge.heads import DEFAULT_HEAD, class_values
from neurometa.support import zipped_arrays
from neurometa.support.arrays import Array, as_rows, flat, read_only, to_numpy
from neurometa.support.atomic import PathLike
from neurometa.support.rows import FrozenMap, LazyRows

_BY_ROW = ("groups", "scenes", "order", "ids", "model_id")
_OF_HEADS = frozenset({"knowledge", "classes", "given"})
_NO_EXTRAS: dict[str, Any] = {"context": FrozenMap({})}


@dataclass(frozen=True, eq=False, repr=False)
class Predictions:
    """A model's output on many rows. Immutable. Build it with one of the `from_` methods.

    Wherever a method takes a head, it may be left out if there is only one.
    """

    _scores: Mapping[str, Scores]
    _given: Mapping[str, Given] = field(default_factory=dict)
    _embeddings: Mapping[str | None, Array] = field(default_factory=dict)
    knowledge: Knowledge | None = None
    groups: Array | None = None
    ids: Array | None = None
    model_id: str | None = None
    context: Mapping[str, Any] = field(default_factory=dict)
    as_stated: Mapping[str, Head] = field(default_factory=dict)
    """Heads as they first came, if their classes were since reordered. Truth counts by these."""
    scenes: Array | None = None
    order: Array | None = None
    heads: Mapping[str, Head] = field(init=False)
    """The heads that the model scored."""
    all_heads: Mapping[str, Head] = field(init=False)
    """The scored heads, then the given ones, then the knowledge's hidden ones."""

    def __post_init__(self) -> None:
        scored = FrozenMap({name: scores.head for name, scores in self._scores.items()})
        others = {name: given.head for name, given in self._given.items()} if self._given else {}
        for head in self.knowledge.heads.values() if self.knowledge else ():
            if head.kind == "hidden":
                others[head.name] = head
        every = FrozenMap(dict(scored.items()) | others) if others else scored
        vars(self).update(heads=scored, all_heads=every)

    @classmethod
    def from_logits(cls, logits: Any, **options: Unpack[Options]) -> "Predictions":
        """From (rows, *shape, classes) logits: one array, or a mapping from head name to array."""
        return _from_one_form("logits", logits, None, options)

    @classmethod
    def from_probs(cls, probs: Any, **options: Unpack[Options]) -> "Predictions":
        """From probabilities, laid out as for `from_logits`."""
        return _from_one_form("probs", probs, None, options)

    @classmethod
    def from_labels(
        cls, pred: Any, confidence: Any = None, **options: Unpack[Options]
    ) -> "Predictions":
        """From (rows, *shape) class values, and optionally a confidence for each."""
        return _from_one_form("labels", pred, confidence, options)

    @classmethod
    def from_ctc(
        cls,
        frames: Any,
        *,
        blank: Any = None,
        lengths: Any = None,
        probs: bool = False,
        time_major: bool = False,
        **options: Unpack[Options],
    ) -> "Predictions":
        """From a text recogniser's (rows, frames, classes) logits or log-probabilities.

        `classes` has the text of each column. Those with one name are one class, and '' is a blank.

        Args:
            frames: One array or a list of each row's, or a mapping from head name to those.
            blank: The column of the blank, if its class is not ''.
            lengths: How many of each row's frames count. By default, all.
            probs: Whether the frames are probabilities.
            time_major: Whether they are (frames, rows, classes).
        """
        arrays, classes = named_by_head(frames, options, is_text=True), options.get("classes")
        stated = {"classes": classes, "blank": blank, "lengths": lengths}
        options["classes"] = classes if isinstance(classes, Mapping) else None
        return assemble(Ctc.by_head(arrays, probs, time_major, **stated), options)

    @classmethod
    def from_candidates(
        cls, strings: Any, logprobs: Any, **options: Unpack[Options]
    ) -> "Predictions":
        """From (rows, k) strings, such as beams, and their log-probabilities. Rows may differ."""
        lists = named_by_head(strings, options, is_text=True)
        logs = keyword_by_head(logprobs, list(lists), "logprobs", list(lists))
        scores = {n: Candidates.of(Head(n), each, logs.get(n)) for n, each in lists.items()}
        return assemble(scores, options)

    @classmethod
    def from_detections(cls, outputs: Any, **options: Unpack[Options]) -> "Predictions":
        """From a detector: each box is a row, each image a scene, and `none` is no object.

        Args:
            outputs: For each image, a dict of `boxes` with `labels` and `scores`, or with `probs`
                for each class. Or a mapping from one head's name to that list.
            options: `scenes`, `groups`, `ids`, `given` and `context` have a value for each image.
                `order` is "x" or "y", for the centres of the boxes, or a number for each box.

        Examples:
            >>> found = [{"boxes": [[0, 0, 9, 9]], "labels": [1], "scores": [0.75]}]
            >>> nm.Predictions.from_detections(found, classes=["cat", "dog"]).probs().tolist()
            [[0.0, 0.75, 0.25]]
        """
        knowledge = options.get("knowledge")
        named = outputs if isinstance(outputs, Mapping) and len(outputs) == 1 else None
        [(name, listed)] = (named or {sole_head(knowledge): outputs}).items()
        found, declared = Detections.of(listed), knowledge.heads.get(name) if knowledge else None
        classes, of_given = classes_apart(options.get("classes"), keyword_columns(options, "given"))
        by_box: Any = found.options({**options, "classes": of_given})
        return assemble({name: found.scored(declared or Head(name), classes)}, by_box)

    def __len__(self) -> int:
        for scores in self._scores.values():
            return len(scores.codes)
        return 0

    def __getitem__(self, rows: Any) -> "Predictions":
        index = as_rows(rows, len(self))
        return Predictions(
            {name: scores.take(index) for name, scores in self._scores.items()},
            {
                name: Given(given.head, read_only(given.values[index]), given.codes[index])
                for name, given in self._given.items()
            },
            {name: read_only(array[index]) for name, array in self._embeddings.items()},
            self.knowledge,
            None if self.groups is None else read_only(self.groups[index]),
            None if self.ids is None else read_only(self.ids[index]),
            self.model_id,
            FrozenMap({name: value[index] for name, value in self.context.items()}),
            self.as_stated,
            None if self.scenes is None else read_only(self.scenes[index]),
            None if self.order is None else read_only(self.order[index]),
        )

    def __repr__(self) -> str:
        return f"Predictions({len(self):,} rows, heads={list(self._scores)})"

    @cached_property
    def labels(self) -> Mapping[str, Array]:
        """The model's own labels, as class values."""
        return FrozenMap(
            {name: read_only(head.values[self.codes(name)]) for name, head in self.heads.items()}
        )

    @cached_property
    def text_heads(self) -> tuple[str, ...]:
        """The heads whose labels are strings of any length."""
        return tuple(name for name, scores in self._scores.items() if scores.head.is_text)

    @cached_property
    def by_scene(self) -> Scenes | None:
        """The rows of each scene, in order. None if there are no scenes."""
        return None if self.scenes is None else Scenes.of(self.scenes, self.order)

    @property
    def given(self) -> Mapping[str, Array]:
        """The values of the given heads, as they were passed."""
        return FrozenMap({name: given.values for name, given in self._given.items()})

    @property
    def embeddings(self) -> Any:
        """The per-row array; if there are only per-slot ones, a mapping of those; else None."""
        return self._embeddings.get(None, dict(self._embeddings) or None)

    def slot_embeddings(self, head: str | None = None) -> Array | None:
        """The (rows, *shape, d) embeddings of a head, if it has its own."""
        return self._embeddings.get(self.head(head).name)

    def head(self, name: str | None = None) -> Head:
        """A scored head, by name."""
        return self.scores(name).head

    def scores(self, head: str | None = None) -> Scores:
        """What the model said about a head, in the form in which it was given."""
        if head is None:
            if len(self._scores) > 1:
                raise InputError(f"Name one of the heads {list(self._scores)}.")
            head = next(iter(self._scores))
        if head not in self._scores:
            raise InputError(f"There is no scored head {head!r}. {suggest(head, self._scores)}")
        return self._scores[head]

    def codes(self, head: str | None = None) -> Array:
        """The own labels, or a given head's values, as positions in the head's classes."""
        if head is not None and head in self._given:
            return self._given[head].codes
        return self.scores(head).codes

    def probs(self, head: str | None = None) -> Array:
        """(rows, *shape, classes) probabilities; for a multi-label head, (rows, attributes)."""
        return self.scores(head).probs()

    def logits(self, head: str | None = None) -> Array:
        """The logits as they were given. If probabilities were given, their logarithms."""
        return self.scores(head).logits()

    def confidence(self, head: str | None = None) -> Array:
        """Per row, the model's probability that all its labels are right: of one head, or all."""
        if head is not None or len(self._scores) == 1:
            return self.scores(head).confidence()
        return np.asarray(np.exp(self.log_confidence(head)))

    def log_confidence(self, head: str | None = None) -> Array:
        """The logarithm of `confidence`, which stays precise near certainty."""
        chosen = self._scores.values() if head is None else [self.scores(head)]
        return np.asarray(sum(flat(scores.log_confidence()).sum(axis=1) for scores in chosen))

    def with_knowledge(self, knowledge: Knowledge | None) -> "Predictions":
        """These predictions under the knowledge's heads, with its classes in its order."""
        require_knowledge(knowledge)
        if knowledge is not None and knowledge.scene_rules:
            placed = self.scenes, self.order, self.groups
            if found := scenes_in_context(self.context, *placed, knowledge.needs_order):
                return replace(self, **found).with_knowledge(knowledge)
        if knowledge is None or knowledge is self.knowledge:
            return self
        named = [name for name, head in knowledge.heads.items() if head.kind == "scored"]
        if self.text_heads and not named:
            named = knowledge.undeclared
        elif not named and knowledge.scene_rules and "boxes" in self.context:
            # A detector's output names no head, so the rules do.
            named = [name for name in knowledge.undeclared if name not in self._given]
        renamed = self
        if list(self._scores) == [DEFAULT_HEAD] and len(named) == 1:
            renamed = self._renamed(named[0])
        return replace(renamed.with_heads(knowledge.heads), knowledge=knowledge)

    def with_heads(self, heads: Mapping[str, Head]) -> "Predictions":
        """These predictions under other declarations of some of their heads."""
        scores, given, as_stated = dict(self._scores), dict(self._given), dict(self.as_stated)
        for name, head in heads.items():
            own = self.all_heads.get(name)
            if head.kind == "hidden" and (name in scores or name in given):
                raise InputError(f"Head {name!r} is declared hidden, so it takes no values.")
            if head.kind == "hidden" or own == head:
                continue
            if own is None or own.kind != head.kind:
                raise InputError(_absent(head, self.all_heads))
            if head.kind == "scored":
                scores[name] = scores[name].conformed(head)
                if not own.inferred and own.classes != scores[name].head.classes:
                    as_stated.setdefault(name, own)
            else:
                stated = replace(head, classes=own.classes, inferred=own.inferred)
                given[name] = Given.of(
                    head if head.classes else stated, given[name].values, len(self)
                )
        return replace(self, _scores=scores, _given=given, as_stated=as_stated)

    def with_scores(self, scores: Mapping[str, Scores]) -> "Predictions":
        """The same rows with other scores for some heads, as calibration makes them."""
        return replace(self, _scores={**self._scores, **scores})

    def with_context(self, **context: Any) -> "Predictions":
        """The same rows with more context."""
        return replace(self, context=FrozenMap({**self.context, **_context(context, len(self))}))

    def bare(self) -> "Predictions":
        """Only what rules can see, and the knowledge: cheap to slice and to send."""
        placed: dict[str, Any] = {"scenes": self.scenes, "order": self.order}
        return Predictions(self._scores, self._given, knowledge=self.knowledge, **placed)

    def only(self, heads: Iterable[str], knowledge: Knowledge | None) -> "Predictions":
        """Some of the scored heads, under knowledge that declares them as they are."""
        return replace(self.bare(), _scores={n: self.scores(n) for n in heads}, knowledge=knowledge)

    def save(self, path: PathLike, labels: Any = None) -> None:
        """Write an `.npz` file that `neurometa.read` reads, with the true labels if given."""
        rows, truth = (self, None) if labels is None else labelled(self, labels)
        arrays = rows._arrays()
        for name, values in truth.labels.items() if truth else ():
            arrays[storage.key(self.all_heads, name, "labels")] = values
            arrays |= {} if is_random(labels) else {storage.PICKED: np.array(True)}
        zipped_arrays.store(path, arrays)

    def _arrays(self) -> dict[str, Array]:
        fields: dict[str, Any] = {name: {"values": each} for name, each in self.given.items()}
        for name, scores in self._scores.items():
            fields[name] = scores.arrays() | {"embeddings": self._embeddings.get(name)}
        by_row = {name: getattr(self, name) for name in _BY_ROW}
        models = {n: c._arrays() for n, c in self.context.items() if isinstance(c, Predictions)}
        by_row = {"embeddings": self._embeddings.get(None)} | by_row
        return storage.arrays(self.all_heads, fields, by_row, self.context, models)

    def _renamed(self, name: str) -> "Predictions":
        scores = self.scores()
        return replace(
            self,
            _scores={name: replace(scores, head=replace(scores.head, name=name))},
            _embeddings={key and name: array for key, array in self._embeddings.items()},
        )


def assemble(
    outputs: Mapping[str, Scores | tuple[Form, Any, Any]],
    options: Options,
    heads: Mapping[str, Head] = FrozenMap({}),
) -> Predictions:
    """Predictions from each head's scores or (form, array, confidence), so that forms may differ.

    `heads` declares any that the knowledge does not.
    """
    for key in options.keys() - Options.__annotations__.keys():
        raise TypeError(f"Unknown keyword {key!r}. {suggest(key, Options.__annotations__)}")
    if not outputs:
        raise InputError("Predictions need at least one head.")
    knowledge, given = options.get("knowledge"), keyword_columns(options, "given")
    require_knowledge(knowledge)
    wanted = knowledge.heads if knowledge else {}
    classes = keyword_by_head(options.get("classes"), list(outputs), "classes", [*outputs, *given])

    def declare(name: str, kind: Any, shape: tuple[int, ...]) -> Head:
        head = wanted.get(name) or heads.get(name) or Head(name, shape, kind=kind)
        if heads.get(name, head).attributes not in ((), head.attributes):
            raise InputError(f"Head {name!r} should have the attributes {head.attributes}.")
        if head.kind != kind:
            raise InputError(f"Head {name!r} is declared {head.kind}, but was passed as {kind}.")
        if name in classes and not head.attributes:
            return replace(head, classes=class_values(name, classes[name]), inferred=False)
        return head

    scores = {}
    for name, output in outputs.items():
        if isinstance(output, Scores):
            scores[name] = output
            continue
        form, data, confidence = output
        array = to_numpy(data, f"head {name!r}")
        head = declare(name, "scored", KINDS[form].slot_shape(array))
        if form != "labels" or head.attributes:
            array = head.by_column_names(data, array)
        scores[name] = KINDS[form].of(head, array, confidence)
    counts = {name: len(each.codes) for name, each in scores.items()}
    if (rows := max(counts.values())) != min(counts.values()):
        raise InputError(f"The heads differ in their number of rows: {counts}.")
    known = {}
    for name, data in given.items():
        array = to_numpy(data, f"the given head {name!r}")
        known[name] = Given.of(declare(name, "given", array.shape[1:]), array, rows)
    # Heads that are already as the knowledge declares them need no conforming.
    conforms = True
    for name, head in wanted.items():
        own = known.get(name) or scores.get(name)
        conforms &= head.kind == "hidden" or (own is not None and own.head is head)
    extras = _NO_EXTRAS if options.keys() <= _OF_HEADS else _extras(options, scores, rows)
    predictions = Predictions(scores, known, knowledge=knowledge if conforms else None, **extras)
    return predictions.with_knowledge(knowledge)


def _extras(options: Options, scores: Mapping[str, Scores], rows: int) -> dict[str, Any]:
    """The fields that say more of the rows than their scores and given values."""
    groups = checked_column(options.get("groups"), "groups", rows)
    return {
        "_embeddings": checked_embeddings(options.get("embeddings"), scores, rows),
        "ids": checked_column(options.get("ids"), "ids", rows),
        "model_id": options.get("model_id"),
        "context": FrozenMap(_context(keyword_columns(options, "context"), rows)),
        **checked_scenes(options.get("scenes"), options.get("order"), groups, rows),
    }


def truth_of(predictions: Predictions, labels: Any) -> Truth:
    """Users' true labels, checked against the heads as they stand."""
    heads, knowledge = predictions.all_heads, predictions.knowledge
    arrays = by_head(labels, heads, predictions.as_stated, len(predictions))
    return Truth.of(heads, arrays, knowledge.hierarchy if knowledge else None, is_random(labels))


def labelled(
    predictions: Predictions, labels: Any, hierarchy: Hierarchy | None = None
) -> tuple[Predictions, Truth]:
    """Predictions and their truth, on the same classes.

    Where a head's classes are only the labels that the model happened to give, it gains the true
    classes that were never predicted.
    """
    if hierarchy is None and predictions.knowledge:
        hierarchy = predictions.knowledge.hierarchy
    arrays = by_head(labels, predictions.all_heads, predictions.as_stated, len(predictions))
    wider = {
        name: widened(head, arrays[name], hierarchy)
        for name, head in predictions.heads.items()
        if name in arrays and predictions.scores(name).has_open_classes
    }
    if any(head is not predictions.heads[name] for name, head in wider.items()):
        predictions = predictions.with_heads(wider)
    return predictions, Truth.of(predictions.all_heads, arrays, hierarchy, is_random(labels))


def require_predictions(value: object, taker: str) -> None:
    if not isinstance(value, Predictions):
        raise InputError(
            f"{taker} takes Predictions, not {type(value).__name__}: "
            "use `Predictions.from_logits` or `from_probs`."
        )


def _from_one_form(form: Form, data: Any, confidence: Any, options: Options) -> Predictions:
    arrays = named_by_head(data, options)
    stated = keyword_by_head(confidence, list(arrays), "confidence", list(arrays))
    return assemble({name: (form, a, stated.get(name)) for name, a in arrays.items()}, options)


def _absent(head: Head, present: Mapping[str, Head]) -> str:
    if head.kind == "given":
        return f"The given head {head.name!r} has no values: pass `given={{{head.name!r}: ...}}`."
    return f"The predictions have no scores for head {head.name!r}. {suggest(head.name, present)}"


def _context(context: Mapping[str, Any], rows: int) -> dict[str, Any]:
    result = {}
    for name, value in context.items():
        if not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0 or len(value) != rows:
            raise InputError(f"Context {name!r} must have one entry for each of the {rows} rows.")
        is_plain = isinstance(value, list | tuple) and all(map(np.isscalar, value))
        if is_plain or hasattr(value, "__array__"):
            value = read_only(to_numpy(value, f"context {name!r}").copy())
        elif not isinstance(value, Predictions | LazyRows):
            value = LazyRows(value)
        result[name] = value
    return result
