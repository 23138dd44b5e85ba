"""Predictions and outcomes as `.npz` files, which never hold pickles."""

import json
import warnings
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from neurometa.errors import FormatError, InputError, NeurometaWarning, suggest
from neurometa.knowledge import Head, Knowledge
from neurometa.outcome import Outcome
from neurometa.predictions import DEFAULT_HEAD, Options, Predictions, assemble, sole_head
from neurometa.scores import Form
from neurometa.storage import MODEL_SEPARATOR
from neurometa.support import npz
from neurometa.support.arrays import Array
from neurometa.support.atomic import PathLike
from neurometa.truth import labelled

_FORMS: dict[str, Form] = {"logits": "logits", "probs": "probs", "pred": "labels"}
_HEAD_FIELDS = (*_FORMS, "confidence", "labels", "classes", "embeddings", "values", "spec")
_ROW_FIELDS = ("embeddings", "groups", "ids", "model_id", "format")


def read_predictions(
    path: PathLike, knowledge: Knowledge | None = None
) -> tuple[Predictions, dict[str, Array] | None]:
    """The predictions in a file, and its true labels, or None if it has none."""
    arrays = npz.load(path)
    try:
        predictions, labels = _from_arrays(arrays, knowledge)
        if not labels:
            return predictions, None
        predictions, truth = labelled(predictions, labels)
    except InputError as error:
        raise type(error)(f"{path}: {error}") from None
    return predictions, truth.labels


def write_outcome(path: PathLike, outcome: Outcome) -> None:
    arrays: dict[str, Array] = {}
    for field, by_head in [
        ("pred", outcome.labels),
        ("hidden", outcome.hidden),
        ("general", outcome.general),
    ]:
        arrays |= {f"{name}.{field}": values for name, values in by_head.items()}
    for field in ("status", "accepted", "confidence", "valid_mass", "fired", "score", "optimal"):
        arrays[field] = getattr(outcome, field)
    ids = outcome.predictions.ids
    arrays["ids"] = np.arange(len(outcome)) if ids is None else ids
    npz.store(path, arrays)


def _from_arrays(
    arrays: Mapping[str, Array], knowledge: Knowledge | None
) -> tuple[Predictions, dict[str, Array]]:
    fields: dict[str, dict[str, Array]] = defaultdict(dict)
    models: dict[str, dict[str, Array]] = defaultdict(dict)
    context: dict[str, Any] = {}
    for key, array in arrays.items():
        head, _, field = key.rpartition(".")
        if key.startswith("context."):
            name, is_model, inner = key.removeprefix("context.").partition(MODEL_SEPARATOR)
            (models[name] if is_model else context)[inner or name] = array
        elif key in _ROW_FIELDS:
            continue
        elif field in _HEAD_FIELDS:
            fields[field][head or sole_head(knowledge)] = array
        else:
            message = (
                f"Ignoring the unknown array {key!r}. {suggest(field, _HEAD_FIELDS + _ROW_FIELDS)}"
            )
            warnings.warn(message, NeurometaWarning, stacklevel=3)
    context |= {name: _from_arrays(inner, None)[0] for name, inner in models.items()}

    heads = {name: _declared(name, spec) for name, spec in fields["spec"].items()}
    classes: dict[str, Any] = {name: head.classes for name, head in heads.items()} | fields[
        "classes"
    ]
    outputs = _outputs(fields)
    embeddings: dict[str | None, Array] = {**fields["embeddings"]}  # type: ignore[dict-item]
    if "embeddings" in arrays:
        is_per_slot = arrays["embeddings"].ndim > 2 and len(outputs) == 1
        embeddings[next(iter(outputs)) if is_per_slot else None] = arrays["embeddings"]
    hidden = {name: head.to_spec() for name, head in heads.items() if head.kind == "hidden"}
    options = Options(
        knowledge=knowledge or (Knowledge(hidden) if hidden else None),
        classes={name: values for name, values in classes.items() if name not in hidden},
        given=fields["values"],
        embeddings=embeddings,
        groups=arrays.get("groups"),
        ids=arrays.get("ids"),
        model_id=str(arrays["model_id"]) if "model_id" in arrays else None,
        context=context,
    )
    predictions = assemble(outputs, options, heads)
    labels = dict(fields["labels"])
    if DEFAULT_HEAD in labels and DEFAULT_HEAD not in predictions.heads:
        labels[predictions.head().name] = labels.pop(DEFAULT_HEAD)
    return _with_undeclared_truth(predictions, labels), labels


def _outputs(fields: Mapping[str, Mapping[str, Array]]) -> dict[str, tuple[Form, Any, Any]]:
    outputs: dict[str, tuple[Form, Any, Any]] = {}
    for field, form in _FORMS.items():
        for name, array in fields[field].items():
            if name in outputs:
                raise InputError(f"Head {name!r} has more than one of logits, probs and pred.")
            outputs[name] = (form, array, fields["confidence"].get(name))
    if not outputs:
        raise InputError("There are no predictions: expected HEAD.logits, HEAD.probs or HEAD.pred.")
    return outputs


def _with_undeclared_truth(predictions: Predictions, labels: dict[str, Array]) -> Predictions:
    """Without knowledge, truth for a head that has no scores can only be a hidden head's."""
    extra = labels.keys() - predictions.all_heads.keys()
    if predictions.knowledge is None and extra:
        message = f"The true labels of {sorted(extra)} have no head, and are kept as context."
        warnings.warn(message, NeurometaWarning, stacklevel=4)
        return predictions.with_context(**{f"{name}.labels": labels.pop(name) for name in extra})
    return predictions


def _declared(name: str, spec: Array) -> Head:
    try:
        return Head.from_spec(name, json.loads(str(spec)))
    except json.JSONDecodeError as error:
        raise FormatError(f"The spec of head {name!r} is not JSON: {error}.") from error
