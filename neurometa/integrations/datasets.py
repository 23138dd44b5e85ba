"""What a DataLoader tells about its rows: their order, and the names of their classes."""

import warnings
from collections.abc import Mapping, Sized
from typing import Any

import numpy as np

from neurometa.errors import InputError, NeurometaWarning
from neurometa.integrations.batch_columns import Columns, by_head, stated_classes
from neurometa.integrations.class_names import inner_names_of, matched, names_of
from neurometa.integrations.detectors import DETECTIONS
from neurometa.integrations.unpacking import Layout
from neurometa.support.arrays import Array

PER_ROW_OPTIONS = ("given", "groups", "scenes", "order", "ids", "context", "lengths")


def sampler_of(loader: Any) -> Any:
    """What decides the order of a DataLoader's rows, if it is one."""
    batch_sampler = getattr(loader, "batch_sampler", None)
    if batch_sampler is None:
        return getattr(loader, "sampler", None)
    return getattr(batch_sampler, "sampler", batch_sampler)


def require_same_order(loader: Any, options: Mapping[str, Any]) -> None:
    """Refuse values for each row of the data set if the loader does not keep to its order."""
    sampler = sampler_of(loader)
    per_row = [name for name in PER_ROW_OPTIONS if not isinstance(options.get(name), str | None)]
    if not per_row or sampler is None:
        return
    from torch.utils.data import IterableDataset, SequentialSampler

    is_stream = isinstance(getattr(loader, "dataset", None), IterableDataset)
    if not is_stream and not isinstance(sampler, SequentialSampler):
        raise InputError(
            f"The loader's {type(sampler).__name__} may reorder the rows, so `{per_row[0]}` would "
            "not line up with them. Use `shuffle=False`, or put the values in dict batches."
        )


def warn_of_repeats(loader: Any) -> None:
    """A row that is drawn twice would count as two pieces of evidence."""
    sampler = sampler_of(loader)
    if getattr(sampler, "replacement", False):
        warnings.warn(
            f"The loader's {type(sampler).__name__} draws rows with replacement, and a verdict "
            "on repeated rows is too sure of itself. Use a loader with no sampler.",
            NeurometaWarning,
            stacklevel=3,
        )


def warn_of_dropped_rows(loader: Any) -> None:
    """A training loader's `drop_last` would leave the predictions short of the data set."""
    batches = getattr(loader, "batch_sampler", None)
    if batches is None or not getattr(batches, "drop_last", False):
        return
    rows = getattr(batches, "sampler", None)
    if isinstance(rows, Sized) and (lost := len(rows) % getattr(batches, "batch_size", 1)):
        warnings.warn(
            f"The loader leaves out its last {lost} rows. Pass it `drop_last=False`.",
            NeurometaWarning,
            stacklevel=3,
        )


def with_dataset_classes(
    loader: Any, layout: Layout, columns: Columns, options: Mapping[str, Any]
) -> tuple[Columns, Mapping[str, Any]]:
    """Use the class names of a data set such as ImageFolder, whose labels are positions in them.

    They name the model's classes if nothing else does. If the model's are named too, labels are
    matched by name, so that a folder may hold only some of the classes.
    """
    if DETECTIONS in columns:
        return columns, options
    if isinstance(options.get("classes"), Mapping) and 0 in options["classes"]:
        raise InputError(
            "`classes` must list the names in the order of the model's outputs, as in "
            "`[id2label[i] for i in range(len(id2label))]`, or map each head to such a list."
        )
    dataset, scores = getattr(loader, "dataset", None), by_head(columns, "scores")
    if len(scores) > 1 or layout.unpack:
        return columns, options
    ((head, values),) = scores.items()
    labels = columns.get(("labels", head))
    if labels is None or values.ndim != (1 if layout.form_of(head) == "labels" else 2):
        return columns, options
    names = names_of(dataset) or inner_names_of(dataset)
    if not _are_labels(labels, names):
        return columns, options

    stated = stated_classes(options, head)
    declared = layout.knowledge.heads.get(head) if layout.knowledge else None
    own = list(map(str, stated if stated is not None else declared.classes if declared else ()))
    listed = list(names.values())
    if not own:
        if values.ndim == 1 or not names_of(dataset) or list(names) != list(range(len(names))):
            return columns, options
        if len(names) != values.shape[1]:
            raise InputError(
                f"The model scores {values.shape[1]} classes, and the data set has {len(names)}. "
                "Name the model's with `classes=`, in the order of its outputs."
            )
        options = {**options, "classes": {**(options.get("classes") or {}), head: listed}}
        own = stated = listed
    classes = matched(names, own)
    if classes is None:
        return columns, options
    is_reordered = len(classes) == len(own) and classes != dict(enumerate(own))
    if stated is None and is_reordered:
        raise InputError(
            f"The knowledge and the data set list the classes of head {head!r} in different "
            "orders. Give the order of the model's outputs with `classes=`."
        )
    return {**columns, ("labels", head): _named(labels.reshape(-1), classes)}, options


def _are_labels(labels: Array, names: Mapping[int, str]) -> bool:
    """Whether each row has one of the data set's labels, or a negative number for none."""
    if not names or labels.size != len(labels) or labels.dtype.kind not in "iuf":
        return False
    return bool((np.isin(labels, list(names)) | (labels < 0)).all())


def _named(labels: Array, names: Mapping[int, str]) -> Array:
    distinct, inverse = np.unique(np.ma.getdata(labels), return_inverse=True)
    values = np.array([names.get(label, "") for label in distinct.tolist()], dtype=str)[inverse]
    is_unknown = np.ma.getmaskarray(labels) | (values == "")
    return np.ma.MaskedArray(values, is_unknown) if is_unknown.any() else values
