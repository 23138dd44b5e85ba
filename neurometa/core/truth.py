"""True labels, checked against the heads and turned into codes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from neurometa.core.unlabelled import without_marks
from neurometa.errors import InputError, suggest
from neurometa.knowledge import Head, Hierarchy
from neurometa.knowledge.heads import UNDECLARED, class_values, distinct_values
from neurometa.support.arrays import Array, Rows


class Picked(np.ma.MaskedArray[Any, Any]):
    """Labels that are no random sample. Slices, copies, pickles and joins keep the type."""


@dataclass(frozen=True, eq=False)
class Truth:
    """`codes[head]` is negative where the class is unknown, and absent if it always is.

    Where only an ancestor of the class is known, `general[head]` holds it, and None elsewhere.
    """

    heads: Mapping[str, Head]
    codes: Mapping[str, Array]
    general: Mapping[str, Array] = field(default_factory=dict)
    is_random: bool = True
    """False for labels of rows that were picked, as for review. They can prove nothing."""

    @classmethod
    def of(
        cls,
        heads: Mapping[str, Head],
        arrays: Mapping[str, Array],
        hierarchy: Hierarchy | None,
        is_random: bool = True,
    ) -> "Truth":
        """Encode the class values that `by_head` gives."""
        codes, general = {}, {}
        for name, array in arrays.items():
            head = heads[name]
            codes[name] = head.lookup(array)
            is_unknown = codes[name] == UNDECLARED
            if hierarchy is not None and is_unknown.any():
                nodes = np.full(array.shape, None, dtype=object)
                nodes[is_unknown] = [
                    hierarchy.node(value) if value in hierarchy else None
                    for value in array[is_unknown].tolist()
                ]
                general[name] = nodes
                is_unknown &= nodes == None  # noqa: E711
            head.refuse(array, is_unknown, "the true labels")
        return cls({name: heads[name] for name in codes}, codes, general, is_random)

    def __getitem__(self, rows: Rows) -> "Truth":
        return Truth(
            self.heads,
            {name: codes[rows] for name, codes in self.codes.items()},
            {name: nodes[rows] for name, nodes in self.general.items()},
            self.is_random,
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
        return result if self.is_random else {name: Picked(a) for name, a in result.items()}

    def of_head(self, name: str) -> Array:
        """The codes of a head that must have true labels."""
        if name not in self.codes:
            raise InputError(f"There are no true labels for {name!r}. {suggest(name, self.codes)}")
        return self.codes[name]


def is_random(labels: Any) -> bool:
    """Whether users' labels bear no mark of being picked, in any head."""
    if isinstance(labels, Truth):
        return labels.is_random
    arrays = labels.values() if isinstance(labels, Mapping) else [labels]
    return not any(isinstance(each, Picked) for each in arrays)


def widened(head: Head, labels: Array, hierarchy: Hierarchy | None) -> Head:
    """The head with the true classes that it lacks. An ancestor is no class."""
    inner = {str(parent) for _, parent in hierarchy.edges} if hierarchy else set()
    unseen = distinct_values(labels[head.lookup(labels) == UNDECLARED])
    if head.is_text and unseen:
        return head.including(unseen)
    if not (leaves := [value for value in unseen if str(value) not in inner]):
        return head
    classes = distinct_values(np.array([*head.classes, *leaves], dtype=object))
    return replace(head, classes=class_values(head.name, classes))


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


def by_head(
    labels: Any, heads: Mapping[str, Head], as_stated: Mapping[str, Head], rows: int
) -> dict[str, Array]:
    """Users' labels, a mapping from head name or a bare array, in the shape of each head."""
    if labels is None:
        raise InputError("This needs true labels, and there are none.")
    if isinstance(labels, Truth):
        labels = labels.labels
    if not isinstance(labels, Mapping):
        scored = [name for name, head in heads.items() if head.kind == "scored"]
        if len(scored) > 1:
            raise InputError(f"Pass labels as a mapping from the heads {scored}.")
        labels = {scored[0]: labels}
    answered = [name for name, head in heads.items() if head.kind != "given"]
    for name in labels:
        if name not in heads:
            raise InputError(
                f"The labels name the unknown head {name!r}. {suggest(name, answered)}"
            )
    arrays = {}
    for name in answered:
        if labels.get(name) is not None:
            array = heads[name].shaped(labels[name], f"the true labels of head {name!r}", rows)
            array, stated = without_marks(heads[name], array), as_stated.get(name)
            arrays[name] = positions_named(name, stated and stated.classes, array)
    return arrays
