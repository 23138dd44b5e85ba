"""The arrays that `Predictions.save` writes. `files.npz` reads them back."""

import json
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from neurometa.errors import NeurometaWarning
from neurometa.knowledge.heads import DEFAULT_HEAD, Head
from neurometa.support.arrays import Array

MODEL_SEPARATOR = "/"
"""Another model's predictions in the context are stored under `context.NAME/`."""

PICKED = "labels_picked"
"""True in a file whose labels are no random sample."""


def key(heads: Mapping[str, Head], head: str, field: str) -> str:
    is_unnamed = list(heads) == [DEFAULT_HEAD] and field != "embeddings"
    return field if is_unnamed else f"{head}.{field}"


def arrays(
    heads: Mapping[str, Head],
    by_head: Mapping[str, Mapping[str, Any]],
    by_row: Mapping[str, Any],
    context: Mapping[str, Any],
    models: Mapping[str, Mapping[str, Array]],
) -> dict[str, Array]:
    """Everything under its key. `models` has the arrays of the context that is Predictions."""
    found: dict[str, Any] = {}
    for name, head in heads.items():
        fields = {**by_head.get(name, {}), **_declaration(head)}
        found |= {key(heads, name, field): value for field, value in fields.items()}
    found |= by_row
    for name, value in context.items():
        if name in models:
            found |= {f"context.{name}{MODEL_SEPARATOR}{k}": a for k, a in models[name].items()}
        elif _is_plain(value):
            found[f"context.{name}"] = value
        else:
            message = f"Context {name!r} is not an array of numbers or text, so it is not saved."
            warnings.warn(message, NeurometaWarning, stacklevel=4)
    return {name: np.asanyarray(value) for name, value in found.items() if value is not None}


def _declaration(head: Head) -> dict[str, Any]:
    # What `classes` alone cannot say: a pad, attributes, or classes of mixed types.
    is_special = head.pad is not None or head.attributes or head.values.dtype == object
    if is_special or head.kind == "hidden":
        return {"spec": json.dumps(head.to_spec())}
    return {} if head.inferred else {"classes": head.values}


def _is_plain(value: object) -> bool:
    if not isinstance(value, np.ndarray):
        return False
    return value.dtype != object or all(cell is None or np.isscalar(cell) for cell in value.flat)
