"""Batches as flat columns of arrays, which are easy to join, and Predictions from those."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from neurometa.core.keywords import Options
from neurometa.core.predictions import Predictions, assemble, labelled
from neurometa.core.scores.ctc_input import require_known_heads
from neurometa.core.truth import positions_named
from neurometa.errors import InputError, NeurometaWarning
from neurometa.integrations.axes import require_classes_last, require_rows_first
from neurometa.integrations.box_matching import match_boxes
from neurometa.integrations.detectors import (
    DETECTIONS,
    TARGETS,
    detected,
    detection_columns,
    is_detection,
)
from neurometa.integrations.text_outputs import text_column, text_scores_of
from neurometa.integrations.unpacking import Batch, Layout
from neurometa.support.arrays import Array, to_numpy

Columns: TypeAlias = dict[tuple[str, str | None], Array]
"""Arrays with one entry per row, by role ("scores", "labels", "ids", …) and head."""


def columns_of(layout: Layout, batch: Batch, output: Any, model: Any = None) -> Columns:
    """Copies of all that is kept from one batch, since models and loaders may reuse memory."""
    is_detector = is_detection(output, layout)
    scores = {
        head: text_column(layout, head, value, batch) if layout.is_text(head) else value
        for head, value in ({} if is_detector else layout.outputs(output)).items()
    }
    labels = {} if is_detector else layout.labels(batch, list(scores))
    given = [name for name in layout.declared("given") if name in batch.entries]
    found: dict[tuple[str, str | None], Any] = {
        **{("scores", head): value for head, value in scores.items()},
        **{("labels", head): value for head, value in labels.items()},
        **{("given", head): batch.entries[head] for head in given},
        **{(role, None): batch.entries[role] for role in layout.roles(batch.entries)},
    }
    columns = {key: to_numpy(value, _describe(key)).copy() for key, value in found.items()}
    if is_detector:
        columns |= detection_columns(model, batch, output)
    for key, array in columns.items():
        if not array.ndim:
            raise InputError(
                f"Found a single value for {_describe(key)}, not one for each row. "
                "Use `heads=` to say which outputs are heads."
            )
    counts = {_describe(key): len(array) for key, array in columns.items()}
    is_even = len(set(counts.values())) == 1
    # Labels, ids or a declared shape that agree with an output vouch for its rows.
    if not is_even or len(columns) == len(scores):
        heads = layout.knowledge.heads if layout.knowledge else {}
        for head, values in by_head(columns, "scores").items():
            if head not in heads or heads[head].shape != values.shape[1:-1]:
                require_rows_first(head, values.shape, batch.inputs)
    if not is_even:
        raise InputError(f"The parts of a batch differ in their number of rows: {counts}.")
    require_classes_last(by_head(columns, "scores"), by_head(columns, "labels"))
    return columns


def joined(parts: Sequence[Columns]) -> Columns:
    """The rows of several batches, one after another."""
    first = _shapes(parts[0])
    for number, part in enumerate(parts):
        if _shapes(part) != first:
            raise InputError(f"Batch {number} holds {_shapes(part)}, but batch 0 holds {first}.")
    return {key: _concatenated([part[key] for part in parts]) for key in parts[0]}


def by_head(columns: Columns, role: str) -> dict[Any, Array]:
    return {head: array for (kind, head), array in columns.items() if kind == role}


def stated_classes(options: Mapping[str, Any], head: str) -> Any:
    """The classes that the user gave for a head, in the order of the model's outputs, if any."""
    stated = options.get("classes")
    return stated.get(head) if isinstance(stated, Mapping) else stated


def predictions_of(layout: Layout, columns: Columns, options: Mapping[str, Any]) -> Predictions:
    """Predictions from the columns. `options` are those of `Predictions.from_logits`."""
    scores = by_head(columns, "scores")
    merged: Options = {
        "knowledge": layout.knowledge,
        "ids": columns.get(("ids", None)),
        "groups": columns.get(("groups", None)),
        "scenes": columns.get(("scenes", None)),
        "embeddings": by_head(columns, "embeddings"),
        **options,  # type: ignore[typeddict-item]
        "given": {**by_head(columns, "given"), **(options.get("given") or {})},
    }
    if DETECTIONS in columns:
        return detected(layout, columns[DETECTIONS], merged)
    if merged["scenes"] is not None and merged.get("order") is None:
        merged["order"] = columns.get(("order", None))
    lengths = merged.pop("lengths", None) if any(map(layout.is_text, scores)) else None  # type: ignore[typeddict-item]
    require_known_heads({**layout.ctc, "lengths": lengths}, scores)
    outputs = {
        n: text_scores_of(layout, n, a, lengths)
        if layout.is_text(n)
        else (layout.form_of(n), a, columns.get(("confidence", n)))
        for n, a in scores.items()
    }
    predictions = assemble(outputs, merged)
    for name, head in predictions.heads.items():
        if len(head.classes) == 1 and predictions.scores(name).has_distribution:
            raise InputError(
                f"Head {name!r} has one score for each row, so it has no classes to choose from. "
                "Declare a sigmoid output as a `multilabel` head with one attribute."
            )
    return predictions


def labelled_predictions(
    layout: Layout, columns: Columns, options: Mapping[str, Any]
) -> tuple[Predictions, dict[str, Array] | None]:
    """Predictions, and the true labels as class values if the batches had any."""
    predictions = predictions_of(layout, columns, options)
    if TARGETS in columns:
        predictions, truth = labelled(
            predictions, match_boxes(columns[DETECTIONS], columns[TARGETS])
        )
        return predictions, truth.labels
    if layout.form is None and len(predictions) and DETECTIONS not in columns:
        _warn_of_probabilities(predictions)
    labels = by_head(columns, "labels")
    for name, values in labels.items():
        if name in predictions.heads and name not in predictions.text_heads:
            labels[name] = positions_named(name, stated_classes(options, name), values)
    if not labels:
        return predictions, None
    predictions, truth = labelled(predictions, labels)
    return predictions, truth.labels


def _warn_of_probabilities(predictions: Predictions) -> None:
    for name in predictions.heads:
        values = predictions.logits(name)
        if values.min() >= 0 and np.allclose(values.sum(axis=-1), 1, atol=1e-2):
            warnings.warn(
                f"The outputs for head {name!r} are taken as logits, but each row sums to 1. "
                "State which they are with `form='probs'` or `form='logits'`.",
                NeurometaWarning,
                stacklevel=4,
            )


def _concatenated(arrays: Sequence[Array]) -> Array:
    return (np.ma if any(map(np.ma.is_masked, arrays)) else np).concatenate(arrays)  # type: ignore[no-any-return]


def _shapes(columns: Columns) -> dict[str, tuple[int, ...]]:
    return {_describe(key): array.shape[1:] for key, array in columns.items()}


def _describe(key: tuple[str, str | None]) -> str:
    role, head = key
    return f"the {role}" if head is None else f"the {role} of head {head!r}"
