"""What a condition can read of a row, by name.

A *source* is a head (`coarse`), something about one (`coarse.confidence`, `coarse.runner_up`), an
array of the context (`context.speed`) or a head of another model there (`context.big.coarse`,
`context.big.coarse.agrees`). A *column* is one slot of a source (`digit.confidence[3]`).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from neurometa.core.predictions import Predictions
from neurometa.core.scores.base import Scores
from neurometa.errors import InputError, suggest
from neurometa.knowledge import Head
from neurometa.support.arrays import Array, flat, is_missing

# Anything wider is more likely an input, such as an image, than a set of facts.
_WIDEST_BY_DEFAULT = 32


class Column(NamedTuple):
    values: Array
    present: Array
    is_label: bool

    def take(self, rows: Array) -> "Column":
        return Column(self.values[rows], self.present[rows], self.is_label)


@dataclass(eq=False)
class Source:
    """`head` gives the name, the shape, and any classes. The values are read on first use."""

    head: Head
    read: Callable[[], Array]
    is_label: bool = False
    about: str | None = None
    """The scored head whose slots it describes, one for one."""

    @cached_property
    def slots(self) -> dict[str, int]:
        return {self.head.slot_name(slot): slot for slot in range(self.head.size)}

    @cached_property
    def table(self) -> Array:
        return flat(self.read())


class Columns:
    """The columns of some predictions."""

    def __init__(self, predictions: Predictions) -> None:
        self.predictions = predictions
        self.sources = {source.head.name: source for source in _sources(predictions)}
        self._read: dict[str, Column] = {}

    def locate(self, name: str) -> tuple[Source, int]:
        """The source of a column, and its slot there."""
        source = self.sources.get(name) or self.sources.get(name.partition("[")[0])
        if source is None or name not in source.slots:
            hint = suggest(name, source.slots if source else self.sources)
            raise InputError(f"A condition reads {name!r}, which these predictions lack. {hint}")
        return source, source.slots[name]

    def __getitem__(self, name: str) -> Column:
        if name not in self._read:
            source, slot = self.locate(name)
            cells = source.table[:, slot]
            values, present = np.ma.getdata(cells), ~np.ma.getmaskarray(cells)
            if values.dtype.kind == "f":
                values, present = values.astype(np.float64), present & ~np.isnan(values)
            elif values.dtype == object:
                present &= np.array([np.isscalar(v) and not is_missing(v) for v in values], bool)
            self._read[name] = Column(values, present, source.is_label)
        return self._read[name]

    def offered(self, head: str, slot: int) -> list[str]:
        """The columns tried for a slot by default: its own, and those of other narrow sources.

        One attribute bears on another, but the other places of a number would mostly be noise.
        """
        names: list[str] = []
        for source in self.sources.values():
            is_own = source.about == head
            if source.head.size <= _WIDEST_BY_DEFAULT and (source.head.attributes or not is_own):
                names += source.slots
            elif is_own and source.head.shape == self.sources[head].head.shape:
                names.append(source.head.slot_name(slot))
        return names


def _sources(predictions: Predictions) -> Iterator[Source]:
    yield from _of_model(predictions, "")
    for name, values in predictions.given.items():
        yield Source(predictions.all_heads[name], values.view)
    for name, value in predictions.context.items():
        if isinstance(value, np.ndarray) and value.dtype.kind in "biufUO":
            yield Source(Head(f"context.{name}", value.shape[1:]), value.view)
        elif isinstance(value, Predictions):
            yield from _of_model(value, f"context.{name}.")
            for head in value.heads.values():
                own = predictions.heads.get(head.name)
                if own and (own.shape, own.attributes) == (head.shape, head.attributes):
                    agrees = _about(head, f"context.{name}.{head.name}.agrees")
                    yield Source(agrees, partial(_agrees, predictions, value, own), about=own.name)


def _of_model(model: Predictions, prefix: str) -> Iterator[Source]:
    for name, head in model.heads.items():
        scores, title = model.scores(name), prefix + name
        yield Source(replace(head, name=title), partial(_labels, scores), True, name)
        if scores.has_confidence:
            yield Source(
                _about(head, f"{title}.confidence"), partial(_confidence, scores), about=name
            )
        if scores.has_distribution and len(head.classes) > 2:
            second = replace(head, name=f"{title}.runner_up")
            yield Source(second, partial(_runner_up, scores), True, name)


def _about(head: Head, name: str) -> Head:
    return Head(name, head.shape, attributes=head.attributes)


def _labels(scores: Scores) -> Array:
    return np.asarray(scores.head.values[scores.codes])


def _confidence(scores: Scores) -> Array:
    if not scores.has_distribution and scores.values is not None:
        return scores.values
    return np.asarray(np.exp(scores.log_confidence()))


def _runner_up(scores: Scores) -> Array:
    assert scores.values is not None
    rivals = np.nan_to_num(scores.values)
    np.put_along_axis(rivals, scores.codes[..., None], -np.inf, -1)
    return np.asarray(scores.head.values[rivals.argmax(-1)])


def _agrees(predictions: Predictions, other: Predictions, head: Head) -> Array:
    return np.asarray(head.lookup(other.labels[head.name]) == predictions.codes(head.name))
