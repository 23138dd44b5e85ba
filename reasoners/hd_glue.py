"""HD-Glue: several networks' embeddings, fused as hypervectors."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

import numpy as np

from neurometa.core.contracts import require_fitted, require_needs
from neurometa.core.explanation import Note
from neurometa.core.fingerprint import remembers_rows
from neurometa.core.outcome import REPAIRED, Outcome
from neurometa.core.predictions import Predictions, labelled
from neurometa.errors import InputError, suggest
from neurometa.knowledge import Head
from neurometa.support.arrays import Array, chunks, flat
from neurometa.support.hypervectors import Encoder, hamming, majority

OWN = "embeddings"
"""The name of the network whose embeddings are the predictions' own."""

_CHUNK_CELLS = 1 << 21


@dataclass(frozen=True, eq=False)
class Memory:
    """What one network has seen. By class value: its rows, and the sum of their hypervectors."""

    encoder: Encoder
    rows: dict[Any, int]
    votes: dict[Any, Array]

    def counting(self, embeddings: Array, classes: Array, head: Head, sign: int) -> "Memory":
        """This memory with the labelled embeddings added, or taken away."""
        rows, votes = dict(self.rows), dict(self.votes)
        for code in np.unique(classes[classes >= 0]):
            value, members = head.classes[code], embeddings[classes == code]
            total = sum(
                self.encoder(members[some]).sum(axis=0).astype(np.int32)
                for some in chunks(len(members), self.encoder.dimensions, _CHUNK_CELLS)
            )
            rows[value] = rows.get(value, 0) + sign * len(members)
            votes[value] = np.asarray(votes.get(value, 0) + sign * total)
            if np.abs(votes[value]).max() > rows[value]:
                raise InputError(f"Some of these rows were never added to the class {value!r}.")
            if not rows[value]:
                del rows[value], votes[value]
        return Memory(self.encoder, rows, votes)


@remembers_rows
@dataclass
class HDGlue:
    """Answers with the class whose prototype is nearest, by Hamming distance.

    A network's prototype for a class bundles the hypervectors of its rows. Each network's vectors
    are bound to a tag of its own, and bundled across networks. Votes are kept as integers, so rows,
    classes and networks come and go exactly, with no retraining.
    In the manner of Sutor et al. 2022.

    Args:
        networks: Names in the context, each of embeddings or of Predictions that have some.
            "embeddings" stands for the predictions' own.
        head: The head to answer. If it has a shape, the embeddings must be per slot.
        dimensions: The length of a hypervector.
        levels: How many levels each coordinate is quantised to, over its range when it was added.
    """

    networks: Sequence[str] = (OWN,)
    head: str | None = None
    _: KW_ONLY
    dimensions: int = 8192
    levels: int = 16
    seed: int = 0
    memories_: dict[str, Memory] | None = field(default=None, init=False, repr=False)

    @property
    def needs(self) -> frozenset[str]:
        return frozenset(name if name == OWN else f"context.{name}" for name in self._names)

    @property
    def classes(self) -> list[Any]:
        """The classes that have a prototype."""
        return list(dict.fromkeys(value for each in self._memories.values() for value in each.rows))

    def fit(self, predictions: Predictions, labels: Any = None) -> Self:
        """Start afresh from these rows."""
        if not self._names or not 2 <= self.levels <= self.dimensions:
            raise InputError("HDGlue needs a network, and from 2 levels to as many as dimensions.")
        self.memories_ = {name: self._memory(name, predictions, labels) for name in self._names}
        return self

    def add_rows(self, predictions: Predictions, labels: Any) -> Self:
        """Learn from more rows. A class that is new gets a prototype."""
        return self._count(predictions, labels, 1)

    def remove_rows(self, predictions: Predictions, labels: Any) -> Self:
        """Forget rows that every network was given. A class goes with its last row."""
        return self._count(predictions, labels, -1)

    def remove_class(self, value: Any) -> Self:
        if value not in self.classes:
            raise InputError(f"There is no prototype for {value!r}. {suggest(value, self.classes)}")
        self.memories_ = {
            name: replace(each, rows=_without(each.rows, value), votes=_without(each.votes, value))
            for name, each in self._memories.items()
        }
        return self

    def add_network(self, name: str, predictions: Predictions, labels: Any) -> Self:
        """Glue on another network, from its embeddings of some rows of every class."""
        if name in self._memories:
            raise InputError(f"The network {name!r} is there already.")
        memory = self._memory(name, predictions, labels)
        for value in set(self.classes) ^ set(memory.rows):
            raise InputError(
                f"The network {name!r} must be given the classes that the others have, "
                f"and they differ in {value!r}."
            )
        self.memories_ = {**self._memories, name: memory}
        self.networks = tuple(self.memories_)
        return self

    def remove_network(self, name: str) -> Self:
        if name not in self._memories:
            raise InputError(f"There is no network {name!r}. {suggest(name, self._memories)}")
        if len(self._memories) == 1:
            raise InputError(f"{name!r} is the only network, so it cannot be removed.")
        self.memories_ = _without(self._memories, name)
        self.networks = tuple(self.memories_)
        return self

    def distances(self, predictions: Predictions) -> Array:
        """(rows, *shape, classes) Hamming distances from 0 to 1; 1 where there is no prototype."""
        memories, head = self._memories, predictions.head(self.head)
        require_needs(self, predictions)
        result = np.ones((len(predictions) * head.size, len(head.classes)))
        known = {head.code(value): value for value in self.classes if head.code(value) >= 0}
        if len(result) and not known:
            raise InputError(f"HDGlue has a prototype for no class of head {head.name!r}.")
        if len(result):
            prototypes = np.array([self._prototype(value) for value in known.values()])
            points = {name: self._points(name, predictions) for name in memories}
            for some in chunks(len(result), self.dimensions, _CHUNK_CELLS):
                tagged = (m.encoder(points[n][some]) * m.encoder.tag for n, m in memories.items())
                result[some, list(known)] = hamming(self._bundle(sum(tagged)), prototypes)
        return result.reshape(len(predictions), *head.shape, len(head.classes))

    def repair(
        self, predictions: Predictions, suspect: Mapping[str, Array] | None = None
    ) -> Outcome:
        """The nearest class in each slot, or in each `suspect` one."""
        name, distances = predictions.head(self.head).name, self.distances(predictions)
        if not len(predictions):
            return Outcome.unchanged(predictions)
        codes = distances.argmin(axis=-1)
        if suspect is not None:
            codes = np.where(suspect.get(name, False), codes, predictions.codes(name))
        outcome = Outcome.from_codes(predictions, {name: codes})
        because = f"that is the nearest prototype over {', '.join(self._names)}"
        return replace(outcome, notes=(Note.where(outcome.status_codes == REPAIRED, because),))

    @property
    def _names(self) -> list[str]:
        return [self.networks] if isinstance(self.networks, str) else list(self.networks)

    @property
    def _memories(self) -> dict[str, Memory]:
        require_fitted(self, "memories_")
        return self.memories_ or {}

    def _memory(self, name: str, predictions: Predictions, labels: Any) -> Memory:
        head, codes = self._true_codes(predictions, labels)
        if not (codes >= 0).any():
            raise InputError(f"HDGlue has no true labels for head {head.name!r}.")
        points = _points(name, predictions, head)
        encoder = Encoder.fit(f"{self.seed}/{name}", self.dimensions, self.levels, points)
        return Memory(encoder, {}, {}).counting(points, codes, head, 1)

    def _count(self, predictions: Predictions, labels: Any, sign: int) -> Self:
        head, codes = self._true_codes(predictions, labels)
        self.memories_ = {
            name: memory.counting(self._points(name, predictions), codes, head, sign)
            for name, memory in self._memories.items()
        }
        return self

    def _true_codes(self, predictions: Predictions, labels: Any) -> tuple[Head, Array]:
        predictions, truth = labelled(predictions, labels)
        head = predictions.head(self.head)
        if head.attributes:
            raise InputError(f"HDGlue answers one class for a slot, unlike head {head.name!r}.")
        return head, truth.of_head(head.name).ravel()

    def _points(self, name: str, predictions: Predictions) -> Array:
        points = _points(name, predictions, predictions.head(self.head))
        if points.shape[1] != (width := self._memories[name].encoder.edges.shape[1]):
            raise InputError(f"Network {name!r} had {width} coordinates, not {points.shape[1]}.")
        return points

    def _prototype(self, value: Any) -> Array:
        # Each network has one vote, however many rows it saw. The order fixes the rounding.
        memories = (each for _, each in sorted(self._memories.items()) if value in each.rows)
        return self._bundle(sum(m.votes[value] / m.rows[value] * m.encoder.tag for m in memories))

    def _bundle(self, votes: Any) -> Array:
        return majority(votes, str(self.seed))


def _points(name: str, predictions: Predictions, head: Head) -> Array:
    """(slots, coordinates): one network's embedding of every slot of every row."""
    if name != OWN and name not in predictions.context:
        raise InputError(f"The context has no {name!r}. {suggest(name, predictions.context)}")
    points = predictions if name == OWN else predictions.context[name]
    if isinstance(points, Predictions):
        own = points.slot_embeddings(head.name) if head.name in points.heads else None
        points = points.embeddings if own is None else own
    lead = (len(predictions), *head.shape)
    if not isinstance(points, np.ndarray) or points.shape[:-1] != lead:
        layout = ", ".join(map(str, lead))
        raise InputError(f"Network {name!r} must have embeddings of shape ({layout}, d).")
    if not (is_finite := flat(np.isfinite(points)).all(axis=1)).all():
        raise InputError(f"Found NaN or infinity in network {name!r}, row {np.argmin(is_finite)}.")
    return points.reshape(-1, points.shape[-1])


def _without(items: Mapping[Any, Any], key: Any) -> dict[Any, Any]:
    return {each: value for each, value in items.items() if each != key}
