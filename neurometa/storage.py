"""The arrays that `Predictions.save` writes. `files.npz` reads them back."""

import json
import warnings
from typing import Any

import numpy as np

from neurometa.errors import NeurometaWarning
from neurometa.predictions import DEFAULT_HEAD, Predictions
from neurometa.support import npz
from neurometa.support.arrays import Array
from neurometa.support.atomic import PathLike
from neurometa.truth import labelled

MODEL_SEPARATOR = "/"
"""Another model's predictions in the context are stored under `context.NAME/`."""


def write_predictions(path: PathLike, predictions: Predictions, labels: Any = None) -> None:
    arrays = _to_arrays(predictions)
    if labels is not None:
        truth = labelled(predictions, labels)[1].labels
        arrays |= {_key(predictions, name, "labels"): values for name, values in truth.items()}
    npz.store(path, arrays)


def _key(predictions: Predictions, head: str, field: str) -> str:
    is_unnamed = list(predictions.all_heads) == [DEFAULT_HEAD] and field != "embeddings"
    return field if is_unnamed else f"{head}.{field}"


def _is_plain(value: object) -> bool:
    if not isinstance(value, np.ndarray):
        return False
    return value.dtype != object or all(cell is None or np.isscalar(cell) for cell in value.flat)


def _to_arrays(predictions: Predictions) -> dict[str, Array]:
    arrays: dict[str, Any] = {}
    for name, head in predictions.all_heads.items():
        fields: dict[str, Any] = {}
        if head.kind == "given":
            fields["values"] = predictions.given[name]
        elif head.kind == "scored":
            scores = predictions.scores(name)
            if scores.form == "labels":
                fields |= {"pred": predictions.labels[name], "confidence": scores.values}
            else:
                fields[scores.form] = scores.values
            fields["embeddings"] = predictions.slot_embeddings(name)
        # What `classes` alone cannot say: a pad, attributes, or classes of mixed types.
        if (
            head.pad is not None
            or head.attributes
            or head.kind == "hidden"
            or head.values.dtype == object
        ):
            fields["spec"] = json.dumps(head.to_spec())
        elif not head.inferred:
            fields["classes"] = head.values
        arrays |= {_key(predictions, name, field): value for field, value in fields.items()}
    if isinstance(predictions.embeddings, np.ndarray):
        arrays["embeddings"] = predictions.embeddings
    arrays |= {field: getattr(predictions, field) for field in ("groups", "ids", "model_id")}
    for name, value in predictions.context.items():
        if isinstance(value, Predictions):
            arrays |= {
                f"context.{name}{MODEL_SEPARATOR}{key}": a for key, a in _to_arrays(value).items()
            }
        elif _is_plain(value):
            arrays[f"context.{name}"] = value
        else:
            message = f"Context {name!r} is not an array of numbers or text, so it is not saved."
            warnings.warn(message, NeurometaWarning, stacklevel=4)
    return {key: np.asanyarray(value) for key, value in arrays.items() if value is not None}
