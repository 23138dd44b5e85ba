"""The marks that stand for "no label" among true labels, such as -1, -100 and NA."""

import warnings

import numpy as np

from neurometa.errors import InputError, NeurometaWarning
from neurometa.knowledge.heads import UNDECLARED, Head, distinct_values
from neurometa.support.arrays import Array
from neurometa.support.spelling import MAYBE_NOT_A_VALUE, whole

# What torch's losses ignore, and what scikit-learn calls unlabelled.
_IGNORE_INDEX, _UNLABELLED = -100, -1


def is_mark(value: object) -> bool:
    """Whether a true label that is no class may mean that there is no label."""
    return value in MAYBE_NOT_A_VALUE or whole(value) in (_IGNORE_INDEX, _UNLABELLED)


def without_marks(head: Head, labels: Array) -> Array:
    """The labels, masked where they hold such a mark. A class is never one."""
    kind = labels.dtype.kind
    if head.is_text or kind in "bu" or (kind == "i" and not (labels < 0).any()):
        return labels
    values = distinct_values(labels)
    marks = [value for value in values if is_mark(value) and head.code(value) == UNDECLARED]
    is_signed = set(map(whole, values)) == {_UNLABELLED, 1} and len(head.classes) <= 2
    if marks and is_signed and head.classes == (1,):
        return labels
    if marks and is_signed:
        raise InputError(
            f"The true labels of head {head.name!r} are all -1 or 1, but its classes are "
            f"{list(head.classes)}. Use those, and None or a mask for unlabelled rows."
        )
    for mark in marks:
        # If the classes are only the names that were predicted, "NA" may well be one more.
        is_kept = whole(mark) is None and head.inferred and head.values.dtype.kind == "U"
        if whole(mark) != _IGNORE_INDEX:
            warnings.warn(
                f"The true label {mark!r} of head {head.name!r} is taken to "
                f"{'be a class' if is_kept else 'mean unlabelled'}. Declare it if it is a class, "
                "or else use None, a mask or an empty cell.",
                NeurometaWarning,
                stacklevel=2,
            )
        if not is_kept:
            # Hashing, since pandas' NA cannot be compared.
            is_marked = np.vectorize({mark}.__contains__, [bool])(np.ma.getdata(labels))
            labels = np.ma.masked_where(is_marked, labels)
    return labels
