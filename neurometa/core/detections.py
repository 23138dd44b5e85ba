"""A detector's boxes as rows: each image is a scene, and the class `none` drops a box."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from neurometa.core.scores.base import Scores
from neurometa.core.scores.slots import Probs
from neurometa.errors import InputError
from neurometa.knowledge.heads import Head, class_values, distinct_values
from neurometa.support.arrays import Array, read_only, to_numpy
from neurometa.support.rows import LazyRows

NONE = "none"

_CENTRES = {"x": [0, 2], "y": [1, 3]}
# Wide enough for a softmax taken in bfloat16.
_SUM_TOLERANCE = 0.01


class OpenProbs(Probs):
    """Probabilities over only the labels seen so far. Any other class has none."""

    @property
    def has_open_classes(self) -> bool:
        return self.head.inferred

    def arrays(self) -> dict[str, Array | None]:
        is_plain = self.head.values.dtype != object
        return super().arrays() | {
            "classes": self.head.values if is_plain else None,
            "open_classes": np.array(True) if self.head.inferred else None,
        }

    def _with_classes(self, head: Head) -> Scores:
        if not self.head.inferred:
            return super()._with_classes(head)
        columns = head.encode(self.head.values, f"the labels of head {head.name!r}")
        values = np.zeros((len(self.values), len(head.classes)), dtype=self.values.dtype)
        values[:, columns] = self.values
        return OpenProbs(head, read_only(columns[self.codes]), read_only(values))


@dataclass(frozen=True, eq=False)
class Detections:
    """All the boxes of some images, with either a label and its score or a score for each class."""

    images: int
    image: Array
    """The number of each box's image."""
    boxes: Array
    scores: Array
    labels: Array | None

    @classmethod
    def of(cls, outputs: Any) -> "Detections":
        found = [
            _detected(each, number) for number, each in enumerate(by_image(outputs, "outputs"))
        ]
        filled = [each for each in found if len(each[0])]
        for number, (boxes, scores, _) in enumerate(found):
            if len(boxes) and scores.shape[1:] != filled[0][1].shape[1:]:
                raise InputError(
                    f"Image {number} has scores for other classes than those before it."
                )
        empty = np.zeros((0, 4)), np.zeros(0), np.zeros(0, dtype=int)
        boxes, scores, labels = map(np.concatenate, zip(*(filled or [empty]), strict=True))
        image = np.repeat(np.arange(len(found)), [len(each[0]) for each in found])
        return cls(len(found), image, boxes, scores, labels if scores.ndim == 1 else None)

    def scored(self, declared: Head, classes: Any) -> Scores:
        """The boxes' probabilities. `none` has what the scores leave."""
        if declared.classes and NONE not in declared.classes:
            raise InputError(
                f"Head {declared.name!r} is for boxes, so add {NONE!r} to its classes."
            )
        names = list(declared.classes if classes is None else _names(declared.name, classes))
        is_open = not names and self.labels is not None
        if not names:
            names = (
                list(range(self.scores.shape[1]))
                if self.labels is None
                else distinct_values(self.labels)
            )
        head = Head(
            declared.name, classes=class_values(declared.name, names + [NONE] * (NONE not in names))
        )
        probs, none = np.zeros((len(self.boxes), len(head.classes))), head.classes.index(NONE)
        if self.labels is not None:
            probs[np.arange(len(probs)), head.encode(self.labels, "the boxes' labels")] = (
                self.scores
            )
        elif (width := self.scores.shape[1]) in (len(head.classes), len(head.classes) - 1):
            probs[:, (np.arange(probs.shape[1]) != none) | (width == probs.shape[1])] = self.scores
        else:
            raise InputError(
                f"The boxes have {width} scores each, but there are {len(names)} classes."
            )
        probs[:, none] += np.maximum(1 - probs.sum(axis=1), 0)
        return OpenProbs.of(replace(head, inferred=is_open), probs)

    def options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """The keywords of `from_probs`, from those that have a value for each image."""
        by_box = {"scenes": self.image, **{k: v for k, v in options.items() if v is not None}}
        for key in {"scenes", "groups", "ids"} & {k for k, v in options.items() if v is not None}:
            by_box[key] = self._for_each_box(to_numpy(options[key], key), key)
        for key in ("given", "context"):
            entries = (options.get(key) or {}).items()
            by_box[key] = {n: self._for_each_box(each, f"{key} {n!r}") for n, each in entries}
        if "ids" in by_box:
            places = np.arange(len(self.image)) - np.searchsorted(self.image, self.image)
            by_box["ids"] = [f"{each}/{n}" for each, n in zip(by_box["ids"], places, strict=True)]
        by_box["context"]["boxes"] = self.boxes
        if isinstance(axis := options.get("order"), str):
            if axis not in _CENTRES:
                raise InputError(
                    f"`order` must be 'x', 'y' or a number for each box, not {axis!r}."
                )
            by_box["order"] = self.boxes[:, _CENTRES[axis]].mean(axis=1)
        return by_box

    def _for_each_box(self, values: Any, what: str) -> Any:
        if not hasattr(values, "__len__") or len(values) != self.images:
            raise InputError(f"Expected a value of {what} for each of the {self.images} images.")
        is_plain = isinstance(values, list | tuple) and all(
            np.isscalar(v) or v is None for v in values
        )
        if is_plain or getattr(values, "ndim", 3) <= 2:
            return to_numpy(values, what)[self.image]
        return LazyRows(values, self.image)


def classes_apart(classes: Any, given: Collection[str]) -> tuple[Any, dict[str, Any]]:
    """The boxes' classes, and those of the given heads. A mapping may hold both."""
    if not isinstance(classes, Mapping):
        return classes, {}
    of_boxes = {key: value for key, value in classes.items() if key not in given}
    return of_boxes or None, {name: classes[name] for name in given if name in classes}


def by_image(entries: Any, what: str) -> Sequence[Any]:
    if not isinstance(entries, Sequence | np.ndarray) or isinstance(entries, str):
        raise InputError(
            f"The {what} must be a list of dicts, one an image, not {type(entries).__name__}."
        )
    return list(entries)


def _detected(entry: Any, number: int) -> tuple[Array, Array, Array]:
    """One image's boxes, scores and labels."""
    place = f"the detections of image {number}"
    boxes = boxes_in(entry, place)
    key = next((key for key in ("probs", "probabilities") if key in entry), "scores")
    scores = column_in(entry, key, len(boxes), place)
    if scores.dtype.kind not in "fiu" or scores.ndim > 2 or not (scores >= 0).all():
        raise InputError(f"The {key} in {place} must be probabilities, from 0 to 1.")
    if len(scores) and scores.reshape(len(scores), -1).sum(axis=1).max() > 1 + _SUM_TOLERANCE:
        raise InputError(
            f"The {key} of a box in {place} come to more than 1. For a sigmoid on each class, "
            "pass only each box's best, as `labels` and `scores`."
        )
    has_labels = scores.ndim == 1 and len(boxes)
    labels = column_in(entry, "labels", len(boxes), place) if has_labels else np.zeros(len(boxes))
    return boxes, scores.astype(np.float64), labels


def boxes_in(entry: Any, place: str) -> Array:
    boxes = column_in(entry, "boxes", None, place)
    if boxes.size and (boxes.shape[1:] != (4,) or boxes.dtype.kind not in "fiu"):
        raise InputError(
            f"The boxes in {place} must be numbers of shape (n, 4), not {boxes.shape}."
        )
    boxes = boxes.reshape(-1, 4).astype(np.float64)
    if not (boxes[:, 2:] >= boxes[:, :2]).all():
        raise InputError(
            f"The boxes in {place} must be corners x1, y1, x2, y2, with x1 ≤ x2 and y1 ≤ y2."
        )
    return boxes


def column_in(entry: Any, key: str, count: int | None, place: str) -> Array:
    if not isinstance(entry, Mapping) or key not in entry:
        has = f"the keys {list(entry)}" if isinstance(entry, Mapping) else type(entry).__name__
        raise InputError(f"Expected a dict with {key!r} for {place}, but got {has}.")
    values = to_numpy(entry[key], f"the {key} in {place}")
    if not values.ndim or count not in (None, len(values)):
        raise InputError(f"Expected one of the {key} for each box in {place}.")
    return values


def _names(head: str, classes: Any) -> list[Any]:
    """Names by label. A detector's list may have gaps, or fill them all with one name."""
    if isinstance(classes, Mapping):
        classes = classes.get(head, classes)
    if isinstance(classes, Mapping):
        if not all(str(label).isdecimal() for label in classes):
            raise InputError(
                "`classes` must list the names, or map each integer label to its name."
            )
        by_label = {int(label): name for label, name in classes.items()}
        classes = [by_label.get(label, "N/A") for label in range(max(by_label, default=-1) + 1)]
    names = list(classes.tolist() if hasattr(classes, "tolist") else classes)
    first = {name: at for at, name in reversed(list(enumerate(names)))}
    return [name if first[name] == at else f"{name} ({at})" for at, name in enumerate(names)]
