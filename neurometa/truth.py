"""True labels, checked against the heads and turned into codes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from neurometa.errors import InputError, suggest
from neurometa.knowledge import Head, Hierarchy
from neurometa.knowledge.heads import UNDECLARED, class_values, distinct_values
from neurometa.predictions import Predictions
from neurometa.support.arrays import Array, Rows


@dataclass(frozen=True, eq=False)
class Truth:
    """`codes[head]` is negative where the class is unknown, and absent if it always is.

    Where only an ancestor of the class is known, `general[head]` holds it, and None elsewhere.
    """

    heads: Mapping[str, Head]
    codes: Mapping[str, Array]
    general: Mapping[str, Array] = field(default_factory=dict)

    @classmethod
    def of(
        cls, predictions: Predictions, labels: Any, hierarchy: Hierarchy | None = None
    ) -> "Truth":
        """Check users' labels: a mapping from head name to class values, or a bare array."""
        if hierarchy is None and predictions.knowledge:
            hierarchy = predictions.knowledge.hierarchy
        codes, general = {}, {}
        for head, array in _by_head(predictions, labels):
            codes[head.name] = head.lookup(array)
            is_unknown = codes[head.name] == UNDECLARED
            if hierarchy is not None and is_unknown.any():
                nodes = np.full(array.shape, None, dtype=object)
                nodes[is_unknown] = [
                    hierarchy.node(value) if value in hierarchy else None
                    for value in array[is_unknown].tolist()
                ]
                general[head.name] = nodes
                is_unknown &= nodes == None  # noqa: E711
            head.refuse(array, is_unknown, "the true labels")
        return cls({name: predictions.all_heads[name] for name in codes}, codes, general)

    def __getitem__(self, rows: Rows) -> "Truth":
        return Truth(
            self.heads,
            {name: codes[rows] for name, codes in self.codes.items()},
            {name: nodes[rows] for name, nodes in self.general.items()},
        )

    @property
    def labels(self) -> dict[str, Array]:
        """The truth as users pass it: class values by head, masked where unknown."""
        result = {}
        for name, codes in self.codes.items():
            values = self.heads[name].decode(codes)
            if name in self.general:
                is_general = self.general[name] != None  # noqa: E711
                values = values.astype(object)
                values[is_general] = self.general[name][is_general]
            result[name] = values if np.ma.is_masked(values) else np.ma.getdata(values)
        return result

    def of_head(self, name: str) -> Array:
        """The codes of a head that must have true labels."""
        if name not in self.codes:
            raise InputError(f"There are no true labels for {name!r}. {suggest(name, self.codes)}")
        return self.codes[name]


def labelled(
    predictions: Predictions, labels: Any, hierarchy: Hierarchy | None = None
) -> tuple[Predictions, Truth]:
    """Predictions and their truth, on the same classes.

    Where a head's classes are only the labels that the model happened to give, it gains the true
    classes that were never predicted.
    """
    if hierarchy is None and predictions.knowledge:
        hierarchy = predictions.knowledge.hierarchy
    inner = {str(parent) for _, parent in hierarchy.edges} if hierarchy else set()
    wider = {}
    for head, array in _by_head(predictions, labels):
        if head.inferred and predictions.scores(head.name).form == "labels":
            unseen = distinct_values(array[head.lookup(array) == UNDECLARED])
            if leaves := [value for value in unseen if str(value) not in inner]:
                classes = distinct_values(np.array([*head.classes, *leaves], dtype=object))
                wider[head.name] = replace(head, classes=class_values(head.name, classes))
    if wider:
        predictions = predictions.with_heads(wider)
    return predictions, Truth.of(predictions, labels, hierarchy)


def positions_named(head: str, classes: Any, labels: Array) -> Array:
    """The labels with names for positions, which knowledge in another order would misread."""
    if classes is None or labels.dtype.kind == "U":
        return labels
    own = Head(head, classes=class_values(head, classes))
    if not any(isinstance(value, str) for value in own.classes):
        return labels
    codes = own.lookup(labels)
    if (is_known := codes >= 0).all():
        return np.asarray(own.values[codes])
    named = labels.astype(object)
    named[is_known] = own.values[codes[is_known]]
    return named


def _by_head(predictions: Predictions, labels: Any) -> list[tuple[Head, Array]]:
    if labels is None:
        raise InputError("This needs true labels, and there are none.")
    if isinstance(labels, Truth):
        labels = labels.labels
    if not isinstance(labels, Mapping):
        if len(predictions.heads) > 1:
            raise InputError(f"Pass labels as a mapping from the heads {list(predictions.heads)}.")
        labels = {predictions.head().name: labels}
    heads = {name: head for name, head in predictions.all_heads.items() if head.kind != "given"}
    for name in labels:
        if name not in predictions.all_heads:
            raise InputError(f"The labels name the unknown head {name!r}. {suggest(name, heads)}")
    pairs = []
    for name, head in heads.items():
        if labels.get(name) is not None:
            array = head.shaped(labels[name], f"the true labels of head {name!r}", len(predictions))
            stated = predictions.as_stated.get(name)
            pairs.append((head, positions_named(name, stated and stated.classes, array)))
    return pairs
