"""scikit-learn classifiers whose `predict` is not the most probable class, as with a threshold."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from neurometa.errors import InputError, NeurometaWarning
from neurometa.integrations.batch_columns import Columns, by_head, stated_classes
from neurometa.integrations.unpacking import Layout


def decisions(model: Any, inputs: Any, columns: Columns) -> Columns:
    """For a classifier with one output, the column of its probabilities that it picks."""
    heads = list(by_head(columns, "scores"))
    if len(heads) > 1 or (labels := np.asarray(model.predict(inputs))).ndim > 1:
        return {}
    position = {value: at for at, value in enumerate(np.ravel(model.classes_).tolist())}
    if strangers := set(labels.tolist()) - position.keys():
        raise InputError(f"`predict` gave {strangers.pop()!r}, which is not among `classes_`.")
    return {("decisions", heads[0]): np.array([position[each] for each in labels.tolist()], int)}


def as_decided(
    layout: Layout, columns: Columns, options: Mapping[str, Any]
) -> tuple[Layout, Columns]:
    """If any decision is not the most probable class, all of them, each with its probability."""
    for head, picked in by_head(columns, "decisions").items():
        probs, classes = columns["scores", head], np.array(stated_classes(options, head), object)
        if classes.shape == probs.shape[1:] and (count := (picked != probs.argmax(axis=1)).sum()):
            warnings.warn(
                f"On {count:,} rows, `predict` is not the most probable class of `predict_proba`, "
                "as with a threshold. Its labels are kept, each with its probability alone.",
                NeurometaWarning,
                stacklevel=3,
            )
            confidence = probs[np.arange(len(probs)), picked]
            decided = {("scores", head): classes[picked], ("confidence", head): confidence}
            return replace(layout, form="labels"), {**columns, **decided}
    return layout, columns
