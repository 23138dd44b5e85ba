"""True labels that are positions among the classes in the model's own order."""

from typing import Any

import numpy as np

from neurometa.knowledge import Head
from neurometa.knowledge.heads import class_values
from neurometa.support.arrays import Array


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
