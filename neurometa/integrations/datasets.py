"""What a DataLoader tells about its rows: their order, and the names of their classes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from neurometa.errors import InputError, suggest
from neurometa.integrations.batch_columns import Columns, by_head, stated_classes
from neurometa.integrations.unpacking import Layout
from neurometa.support.arrays import Array

PER_ROW_OPTIONS = ("given", "groups", "ids", "context")


def sampler_of(loader: Any) -> Any:
    """What decides the order of a DataLoader's rows, if it is one."""
    batch_sampler = getattr(loader, "batch_sampler", None)
    if batch_sampler is None:
        return getattr(loader, "sampler", None)
    return getattr(batch_sampler, "sampler", batch_sampler)


def require_same_order(loader: Any, options: Mapping[str, Any]) -> None:
    """Refuse values for each row of the data set if the loader does not keep to its order."""
    sampler = sampler_of(loader)
    per_row = [name for name in PER_ROW_OPTIONS if options.get(name) is not None]
    if not per_row or sampler is None:
        return
    from torch.utils.data import IterableDataset, SequentialSampler

    is_stream = isinstance(getattr(loader, "dataset", None), IterableDataset)
    if not is_stream and not isinstance(sampler, SequentialSampler):
        raise InputError(
            f"The loader's {type(sampler).__name__} may reorder the rows, so `{per_row[0]}` would "
            "not line up with them. Use `shuffle=False`, or put the values in dict batches."
        )


def with_dataset_classes(
    loader: Any, layout: Layout, columns: Columns, options: Mapping[str, Any]
) -> tuple[Columns, Mapping[str, Any]]:
    """Use the class names of a data set such as ImageFolder, whose labels are positions in them.

    They name the model's classes if nothing else does. If the model's are named too, labels are
    matched by name, so that a folder may hold only some of the classes.
    """
    if isinstance(options.get("classes"), Mapping) and 0 in options["classes"]:
        raise InputError(
            "`classes` must list the names in the order of the model's outputs, as in "
            "`[id2label[i] for i in range(len(id2label))]`, or map each head to such a list."
        )
    names, scores = _class_names(loader), by_head(columns, "scores")
    if not names or len(scores) > 1 or layout.unpack:
        return columns, options
    ((head, values),) = scores.items()
    labels = columns.get(("labels", head))
    if labels is None or values.ndim != 2 or not _are_positions(labels, names):
        return columns, options

    stated = stated_classes(options, head)
    declared = layout.knowledge.heads.get(head) if layout.knowledge else None
    own = list(map(str, stated if stated is not None else declared.classes if declared else ()))
    if not own:
        if len(names) != values.shape[1]:
            raise InputError(
                f"The model scores {values.shape[1]} classes, and the data set has {len(names)}. "
                "Name the model's with `classes=`, in the order of its outputs."
            )
        by_name = options.get("classes") or {}
        return columns, {**options, "classes": {**by_name, head: names}}
    if stated is None and own != names and sorted(own) == sorted(names):
        raise InputError(
            f"The knowledge and the data set list the classes of head {head!r} in different "
            "orders. Give the order of the model's outputs with `classes=`."
        )
    unknown = sorted(set(names) - set(own))
    if not unknown:
        return {**columns, ("labels", head): np.array(names)[labels]}, options
    if len(names) != len(own) and own != [str(number) for number in range(len(own))]:
        hint = suggest(unknown[0], own)
        raise InputError(f"The data set's class {unknown[0]!r} is not one of the model's. {hint}")
    return columns, options


def _class_names(loader: Any) -> list[str]:
    dataset: Any = getattr(loader, "dataset", None)
    while hasattr(dataset, "indices") and hasattr(dataset, "dataset"):
        dataset = dataset.dataset
    names = getattr(dataset, "classes", None)
    if not isinstance(names, list | tuple) or getattr(dataset, "target_transform", None):
        return []
    is_usable = all(isinstance(name, str) for name in names) and len(set(names)) == len(names)
    return list(names) if is_usable else []


def _are_positions(labels: Array, names: list[str]) -> bool:
    is_whole = labels.ndim == 1 and labels.dtype.kind in "iu"
    return is_whole and bool(((labels >= 0) & (labels < len(names))).all())
