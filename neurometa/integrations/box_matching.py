"""The true labels of a detector's boxes, from the true boxes that they overlap."""

from typing import Any

import numpy as np

from neurometa.core.detections import NONE, Detections, boxes_in, by_image, column_in
from neurometa.errors import InputError, require_probability
from neurometa.support.arrays import Array


def match_boxes(outputs: Any, targets: Any, overlap: float = 0.5) -> Array:
    """The true label of each detected box: that of the true box it matches, or else `none`.

    Boxes take their pick in order of score, first among the true boxes of their own class and then
    among the rest. A true box is matched once, so a duplicate is `none`. Missed ones have no row.

    Args:
        outputs: As for `Predictions.from_detections`.
        targets: For each image, a dict of the true `boxes` and their `labels`.
        overlap: The least intersection over union of a match.

    Returns:
        A label for each row of `Predictions.from_detections(outputs)`.

    Examples:
        >>> found = {"boxes": [[0, 0, 9, 9], [1, 1, 9, 9]], "labels": [3, 3], "scores": [0.9, 0.6]}
        >>> true = {"boxes": [[0, 0, 10, 10]], "labels": [3]}
        >>> nm.integrations.match_boxes([found], [true]).tolist()
        [3, 'none']
    """
    require_probability("overlap", overlap)
    found, targets = Detections.of(outputs), by_image(targets, "targets")
    if len(targets) != found.images:
        raise InputError(
            f"There are targets for {len(targets)} images, and outputs for {found.images}."
        )
    own = found.scores.argmax(axis=1) if found.labels is None else found.labels
    scores = found.scores.max(axis=1) if found.labels is None else found.scores
    truth = np.full(len(own), NONE, dtype=object)
    starts = np.searchsorted(found.image, np.arange(found.images + 1))
    for number, target in enumerate(targets):
        boxes = boxes_in(target, f"the targets of image {number}")
        labels = column_in(target, "labels", len(boxes), f"the targets of image {number}").tolist()
        rows = starts[number] + np.argsort(
            -scores[starts[number] : starts[number + 1]], kind="stable"
        )
        overlaps = _overlaps(found.boxes[rows], boxes)
        for is_allowed in (own[rows, None].astype(object) == np.array(labels, dtype=object), True):
            for at in np.flatnonzero((overlaps * is_allowed >= overlap).any(axis=1)):
                offers = (overlaps * is_allowed)[at]
                if offers.max() >= overlap:
                    truth[rows[at]] = labels[offers.argmax()]
                    overlaps[at], overlaps[:, offers.argmax()] = 0, 0
    return truth


def _overlaps(boxes: Array, others: Array) -> Array:
    """The intersection over union of each box with each of the others."""
    low, high = (
        np.maximum(boxes[:, None, :2], others[:, :2]),
        np.minimum(boxes[:, None, 2:], others[:, 2:]),
    )
    shared = (high - low).clip(0).prod(axis=2)
    areas = [(each[:, 2:] - each[:, :2]).prod(axis=1) for each in (boxes, others)]
    return np.asarray(shared / np.maximum(areas[0][:, None] + areas[1] - shared, 1e-300))
