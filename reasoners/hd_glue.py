"""HD-Glue: several networks' embeddings, fused as hypervectors."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

import numpy as np

from neurometa.core.contracts import require_fitted, require_needs, require_no_text
from neurometa.core.explanation import Note
from neurometa.core.fingerprint import remembers_rows
from neurometa.core.outcome import REPAIRED, Outcome
from neurometa.core.predictions import Predictions, labelled
from neurometa.errors import InputError, suggest
from neurometa.knowledge import Head
from neurometa.reasoners.shared.prototypes import learn_prototypes, packed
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
    passes: int = 0
    kept: dict[Any, Array] = field(default_factory=dict)
    """With passes, the hypervectors themselves, packed, so that they can be learned from again."""
    prototypes: dict[Any, Array] = field(default_factory=dict)
    """What the passes made of them."""

    def counting(self, embeddings: Array, classes: Array, head: Head, sign: int) -> "Memory":
        """This memory with the labelled embeddings added, or taken away."""
        rows, votes = dict(self.rows), dict(self.votes)
        kept = dict(self.kept) if self.passes else {}
        for code in np.unique(classes[classes >= 0]):
            value, members = head.classes[code], embeddings[classes == code]
            rows[value], bits = rows.get(value, 0) + sign * len(members), []
            for some in chunks(len(members), self.encoder.dimensions, _CHUNK_CELLS):
                vectors = self.encoder(members[some])
                total = vectors.sum(axis=0).astype(np.int32)
                votes[value] = np.asarray(votes.get(value, 0) + sign * total)
                bits += [packed(vectors)] if self.passes else []
            if self.passes:
                kept[value] = _merged(kept.get(value, bits[0][:0]), np.concatenate(bits), sign)
            is_short = self.passes and len(kept[value]) != rows[value]
            if is_short or np.abs(votes[value]).max() > rows[value]:
                raise InputError(f"Some of these rows were never added to the class {value!r}.")
        counted = Memory(self.encoder, rows, votes, self.passes, kept)
        return counted.of_classes([value for value, count in rows.items() if count])

    def of_classes(self, values: Sequence[Any]) -> "Memory":
        """This memory as if it had seen only these classes."""
        rows, votes = {v: self.rows[v] for v in values}, {v: self.votes[v] for v in values}
        if not (self.passes and values):
            return Memory(self.encoder, rows, votes, self.passes)
        kept = {value: self.kept[value] for value in sorted(values, key=repr)}
        learned = learn_prototypes(list(kept.values()), self.encoder.dimensions, self.passes)
        prototypes = dict(zip(kept, learned, strict=True))
        return Memory(self.encoder, rows, votes, self.passes, kept, prototypes)

    def scores(self, embeddings: Array, values: Sequence[Any]) -> Array:
        """(rows, values) logits. A class that it has not seen gets 0, as an average class does."""
        unseen = np.zeros(self.encoder.dimensions, np.float32)
        prototypes = np.array([self.prototypes.get(value, unseen) for value in values])
        # In single precision, the rounding would depend on the other rows of a batch.
        return np.asarray(self.encoder(embeddings) @ prototypes.T.astype(np.float64))


@remembers_rows
@dataclass
class HDGlue:
    """Fuses several networks' embeddings, and answers with the class whose prototype is nearest.

    A network's prototype for a class bundles the hypervectors of its rows, and then learns from its
    mistakes on them. No network depends on another, and rows, classes and networks come and go
    exactly. With `passes=0` it is in the manner of Sutor et al. 2022.

    Args:
        networks: Names in the context, each of embeddings or of Predictions that have some.
            "embeddings" stands for the predictions' own.
        head: The head to answer. If it has a shape, the embeddings must be per slot.
        dimensions: The length of a hypervector.
        levels: How many levels each coordinate is quantised to, over its range when it was added.
        passes: Over each network's rows, to move prototypes on those that are wrong or nearly so.
            With 0, prototypes are class means, and no row is kept.
        seed: Of the random hypervectors.
    """

    networks: Sequence[str] = (OWN,)
    head: str | None = None
    _: KW_ONLY
    dimensions: int = 8192
    levels: int = 16
    passes: int = 10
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
        require_no_text(self, predictions)
        if not self._names or not 2 <= self.levels <= self.dimensions:
            raise InputError("HDGlue needs a network, and from 2 levels to as many as dimensions.")
        if not isinstance(self.passes, int | np.integer) or self.passes < 0:
            raise InputError(f"passes must be a whole number of at least 0, not {self.passes!r}.")
        self.memories_ = {
            name: self._memory(name, predictions, labels, int(self.passes)) for name in self._names
        }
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
            name: each.of_classes([other for other in each.rows if other != value])
            for name, each in self._memories.items()
        }
        return self

    def add_network(self, name: str, predictions: Predictions, labels: Any) -> Self:
        """Glue on another network, from its embeddings of some rows of every class."""
        if name in self._memories:
            raise InputError(f"The network {name!r} is there already.")
        memory = self._memory(name, predictions, labels, self._passes)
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
        """(rows, *shape, classes) distances from 0 to 1; 1 where there is no prototype."""
        memories, head = self._memories, predictions.head(self.head)
        require_needs(self, predictions)
        result = np.ones((len(predictions) * head.size, len(head.classes)))
        known = {head.code(value): value for value in self.classes if head.code(value) >= 0}
        if len(result) and not known:
            raise InputError(f"HDGlue has a prototype for no class of head {head.name!r}.")
        if len(result):
            points = {name: self._points(name, predictions) for name in sorted(memories)}
            measure = self._learned_distances if self._passes else self._hamming_distances
            result[:, list(known)] = np.concatenate(list(measure(points, list(known.values()))))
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

    @property
    def _passes(self) -> int:
        """As it was fitted, which for a file from before there were passes is with none."""
        return next(iter(self._memories.values())).passes

    def _memory(self, name: str, predictions: Predictions, labels: Any, passes: int) -> Memory:
        head, codes = self._true_codes(predictions, labels)
        if not (codes >= 0).any():
            raise InputError(f"HDGlue has no true labels for head {head.name!r}.")
        points = _points(name, predictions, head)
        encoder = Encoder.fit(f"{self.seed}/{name}", self.dimensions, self.levels, points)
        return Memory(encoder, {}, {}, passes).counting(points, codes, head, 1)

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

    def _learned_distances(self, points: dict[str, Array], values: list[Any]) -> Iterator[Array]:
        """The networks' mean logit, turned into a distance that keeps its order."""
        from scipy.special import expit

        for some in self._chunks(points):
            scores = [self._memories[n].scores(each[some], values) for n, each in points.items()]
            yield expit(-np.mean(scores, axis=0))

    def _hamming_distances(self, points: dict[str, Array], values: list[Any]) -> Iterator[Array]:
        """Each network's vectors are bound to its tag, and bundled across networks."""
        prototypes = np.array([self._prototype(value) for value in values])
        encoders = {name: each.encoder for name, each in self._memories.items()}
        for some in self._chunks(points):
            tagged = (each(points[name][some]) * each.tag for name, each in encoders.items())
            yield hamming(self._bundle(sum(tagged)), prototypes)

    def _chunks(self, points: dict[str, Array]) -> Iterable[slice]:
        return chunks(len(next(iter(points.values()))), self.dimensions, _CHUNK_CELLS)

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


def _merged(kept: Array, rows: Array, sign: int) -> Array:
    """With the rows added, or with one copy of each taken away, if it is there."""
    if sign > 0:
        return np.concatenate([kept, rows])
    left = Counter(map(bytes, kept)) - Counter(map(bytes, rows))
    return np.frombuffer(b"".join(left.elements()), np.uint8).reshape(-1, kept.shape[1])


def _without(items: Mapping[Any, Any], key: Any) -> dict[Any, Any]:
    return {each: value for each, value in items.items() if each != key}
