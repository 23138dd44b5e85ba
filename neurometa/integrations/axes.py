"""Checks that a model's output has its rows first and its classes last."""

from collections.abc import Mapping
from typing import Any

from neurometa.errors import InputError
from neurometa.integrations.arguments import arrays_in
from neurometa.support.arrays import Array


def require_rows_first(head: str, shape: tuple[int, ...], inputs: Any) -> None:
    """Refuse an output that has the inputs' rows on its second axis, as a CTC reader's has."""
    sizes = {len(array) for array in arrays_in(inputs)}
    if len(shape) > 2 and shape[0] not in sizes and shape[1] in sizes:
        raise time_major(head, shape)


def time_major(head: str, shape: tuple[int, ...]) -> InputError:
    return InputError(
        f"Head {head!r} has the shape {tuple(shape)} for {shape[1]} rows, so its rows are on the "
        "second axis. Have the model return `output.transpose(0, 1)`. For CTC frames, "
        "`form='ctc'` with `time_major=True` takes them as they are."
    )


def require_classes_last(scores: Mapping[str, Array], labels: Mapping[str, Array]) -> None:
    """Refuse an output whose labels fit it only as they would fit torch's cross-entropy."""
    for head in scores.keys() & labels.keys():
        shape, slots = scores[head].shape, labels[head].shape[1:]
        if len(shape) > 2 and slots == shape[2:] != shape[1:-1]:
            raise classes_first(head, shape)


def classes_first(head: str, shape: tuple[int, ...]) -> InputError:
    return InputError(
        f"Head {head!r} has the shape {tuple(shape)}, with its {shape[1]} classes on the second "
        "axis and not the last. Have the model return `output.movedim(1, -1)`."
    )
