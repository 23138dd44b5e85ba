"""Predictions that come a few rows at a time, put one after another."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np

from neurometa.core.metadata import Given
from neurometa.core.predictions import Predictions
from neurometa.core.scores.base import Scores
from neurometa.errors import InputError
from neurometa.support.arrays import read_only
from neurometa.support.rows import FrozenMap, LazyRows


def joined(earlier: Predictions, later: Predictions) -> Predictions:
    """The rows of both, which must hold the same things."""
    predictions: Predictions = _joined(earlier, later, "predictions")
    return predictions


def _joined(earlier: Any, later: Any, what: str) -> Any:
    match earlier, later:
        case np.ndarray(), np.ndarray() if _kind(earlier) == _kind(later):
            is_masked = np.ma.isMaskedArray(earlier) or np.ma.isMaskedArray(later)
            return read_only((np.ma if is_masked else np).concatenate([earlier, later]))
        case LazyRows(), LazyRows():
            return LazyRows([*earlier, *later])
        case Mapping(), Mapping() if earlier.keys() == later.keys():
            return FrozenMap({k: _joined(earlier[k], later[k], f"{what} {k!r}") for k in earlier})
        case Given(), Given() if earlier.head == later.head:
            values = [*earlier.values.tolist(), *later.values.tolist()]
            return Given.of(earlier.head, np.array(values, dtype=object), len(values))
        case Predictions() | Scores(), _ if type(earlier) is type(later):
            names = (each.name for each in fields(earlier) if each.init)
            pairs = ((name, getattr(earlier, name), getattr(later, name)) for name in names)
            return replace(earlier, **{n: _joined(a, b, n.strip("_")) for n, a, b in pairs})
        case (np.ndarray(), _) | (_, np.ndarray()):
            pass
        case _ if earlier == later:
            return earlier
    raise InputError(f"These rows differ from those before them in their {what}.")


def _kind(array: np.ndarray) -> tuple[bool, tuple[int, ...]]:
    """numpy would join numbers to text by spelling them."""
    return array.dtype.kind == "U", array.shape[1:]
