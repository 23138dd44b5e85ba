"""What torchvision and Hugging Face detectors give, as boxes for `Predictions.from_detections`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from neurometa.core.keywords import sole_head
from neurometa.core.predictions import Predictions
from neurometa.errors import InputError
from neurometa.integrations.arguments import arrays_in
from neurometa.integrations.unpacking import Batch, Layout
from neurometa.support.arrays import Array, to_numpy

DETECTIONS = ("detections", None)
"""The column with a dict of boxes for each image. In such columns, a row is an image."""
TARGETS = ("targets", None)

# A transformer answers every query. Those less likely than this to be an object are left out,
# as torchvision's detectors leave them out.
_LEAST_SCORE = 0.05


def is_detection(output: Any, layout: Layout) -> bool:
    """A transformer's logits may also be wanted as they are, with a slot for each query."""
    if layout.form is not None or not isinstance(output, Mapping):
        return layout.form is None and _has_boxes(output)
    heads = layout.knowledge.heads.values() if layout.knowledge else ()
    has_slots = any(head.kind == "scored" and head.shape for head in heads)
    return {"logits", "pred_boxes"} <= output.keys() and not has_slots


def detection_columns(model: Any, batch: Batch, output: Any) -> dict[Any, Array]:
    """The boxes found in each image, and if the batch has them, the true ones."""
    targets, names = batch.labels, _label_names(model)
    if isinstance(targets, Mapping):  # stacked by the default collation
        rows = zip(*targets.values(), strict=True)
        targets = [dict(zip(targets, row, strict=True)) for row in rows]
    if isinstance(output, Mapping):
        sizes = _sizes(batch)
        output = _from_queries(output, len(names), sizes)
        targets = targets and list(map(_from_shares, targets, sizes))
    columns: dict[Any, Array] = {
        DETECTIONS: _copies(output, ("boxes", "labels", "scores", "probs"))
    }
    for each in columns[DETECTIONS]:
        each["classes"] = names
    if targets is not None:
        if not _has_boxes(targets):
            raise InputError(
                "A detector's targets must be a dict of `boxes` and `labels` for each image. "
                "For COCO annotations, see torchvision's `wrap_dataset_for_transforms_v2`."
            )
        columns[TARGETS] = _copies(targets, ("boxes", "labels"))
    return columns


def detected(layout: Layout, detections: Array, options: Mapping[str, Any]) -> Predictions:
    """A row for each box. `options` have a value for each image."""
    head = next(iter(layout.heads)) if layout.heads else sole_head(layout.knowledge)
    head = layout.heads if isinstance(layout.heads, str) else head
    options = {key: value for key, value in options.items() if key != "embeddings"}
    if isinstance(options.get("classes"), dict | None) and not options.get("classes"):
        options["classes"] = detections[0]["classes"] or None
    return Predictions.from_detections({head: detections}, **options)


def _has_boxes(entries: Any) -> bool:
    is_list = isinstance(entries, list | tuple) and len(entries) > 0
    return is_list and all(isinstance(each, Mapping) and "boxes" in each for each in entries)


def _label_names(model: Any) -> Mapping[int, str]:
    """The names in the configuration of a Hugging Face model, or of one inside this model."""
    configs: Any = (
        (getattr(module, "config", None) for module in model.modules()) if model is not None else ()
    )
    return next((each.id2label for each in configs if hasattr(each, "id2label")), {})


def _from_queries(output: Mapping[str, Any], classes: int, sizes: Array) -> list[dict[str, Array]]:
    """DETR's last logit is for no object. Its successors have a sigmoid for each class instead."""
    from scipy.special import softmax

    logits, boxes = (to_numpy(output[key], key).astype(float) for key in ("logits", "pred_boxes"))
    if logits.shape[-1] not in (classes, classes + 1):
        raise InputError(
            f"The detector gives {logits.shape[-1]} logits for a box, and its configuration names "
            f"{classes} classes. Post-process its output, and use `Predictions.from_detections`."
        )
    if logits.shape[-1] == classes:
        # Given that at most one of the sigmoids is right, no object has the logit 0.
        logits = np.pad(logits, [(0, 0), (0, 0), (0, 1)])
    probs = softmax(logits, axis=-1)[..., :-1]
    kept = probs.max(axis=-1) >= _LEAST_SCORE
    return [
        {"boxes": _corners(boxes[at, keep], sizes[at]), "probs": probs[at, keep]}
        for at, keep in enumerate(kept)
    ]


def _from_shares(target: Any, size: Array) -> Any:
    """An image processor's annotation, whose boxes are centres and sides as shares of the image."""
    if not isinstance(target, Mapping) or "class_labels" not in target:
        return target
    boxes = to_numpy(target["boxes"], "the true boxes").reshape(-1, 4)
    return {"boxes": _corners(boxes, size), "labels": target["class_labels"]}


def _corners(boxes: Array, size: Array) -> Array:
    centres, halves = boxes[:, :2] * size, boxes[:, 2:] * size / 2
    return np.hstack([centres - halves, centres + halves])


def _sizes(batch: Batch) -> Array:
    """The width and height of each image as the model saw it, without its padding."""
    if batch.entries.get("pixel_mask") is not None:
        mask = to_numpy(batch.entries["pixel_mask"], "the pixel mask") != 0
        return np.column_stack([mask.any(axis=1).sum(axis=1), mask.any(axis=2).sum(axis=1)])
    images = max(arrays_in(batch.inputs), key=lambda array: int(array.ndim))
    return np.tile([images.shape[-1], images.shape[-2]], (len(images), 1))


def _copies(entries: Sequence[Mapping[str, Any]], keys: Sequence[str]) -> Array:
    copies = ({k: to_numpy(each[k], k).copy() for k in keys if k in each} for each in entries)
    return np.fromiter(copies, object, len(entries))
