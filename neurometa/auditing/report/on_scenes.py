"""The section on scenes: how many gained, and drawings of those most changed."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from neurometa.auditing.findings import Findings
from neurometa.auditing.report import drawings
from neurometa.auditing.report.drawings import Box, Picture, Pictures, Span, Timeline, Timelines
from neurometa.auditing.report.page import Grid, Section
from neurometa.auditing.report.thumbnails import data_url, picture_of
from neurometa.auditing.report.wording import count, several
from neurometa.core.scenes import Segments, scene_name
from neurometa.support.arrays import Array, flat

_DRAWN = 6
_MOST_BOXES = 300
_IMAGE_SIZE = (640, 640)


class _Scene(NamedTuple):
    """`rows` are positions in the audited outcome, in the scene's order."""

    id: object
    name: str
    rows: Array
    changed: int
    fixed: int
    broken: int

    @property
    def title(self) -> str:
        rows = several(len(self.rows), "row")
        return f"{self.name}: {self.fixed:,} fixed and {self.broken:,} broken, of {rows}"


def sections(audit: Findings) -> Iterator[Section]:
    outcome, diagnosis = audit.outcome, audit.diagnosis
    scenes, ids = outcome.predictions.by_scene, outcome.predictions.scenes
    if scenes is None or ids is None or diagnosis.is_idle:
        return
    model, known = diagnosis.model, diagnosis.before.known & diagnosis.after.known
    is_changed = [flat(outcome.codes[n] != model.codes[n]).any(axis=1) for n in model.codes]
    gain = (diagnosis.after.right.astype(int) - diagnosis.before.right) * known
    changed, fixed, broken = (
        np.bincount(scenes.numbers, marks).astype(int)
        for marks in (np.any(is_changed, axis=0), gain > 0, gain < 0)
    )
    if not changed.any():
        return
    shown = []
    for scene in _most_changed(changed, fixed - broken):
        rows = scenes.rows(scene)
        counts = (int(each[scene]) for each in (changed, fixed, broken))
        shown.append(_Scene(ids[rows[:1]].tolist()[0], scene_name(ids, rows[0]), rows, *counts))

    better, worse = int((fixed > broken).sum()), int((fixed < broken).sum())
    table = [[s.name, *map(count, (len(s.rows), s.changed, s.fixed, s.broken))] for s in shown]
    drawing, how_to_read = _drawing(audit, shown)
    yield Section(
        "The scenes most changed",
        f"Labels changed in {np.count_nonzero(changed):,} of {several(len(scenes), 'scene')}. "
        f"{better:,} came out with more rows right, and {worse:,} with fewer.",
        [drawing, Grid(["", "rows", "changed", "fixed", "broken"], table)],
        how_to_read,
        {
            "scenes": {
                "count": len(scenes),
                "changed": np.count_nonzero(changed),
                "better": better,
                "worse": worse,
                "most_changed": [
                    {"scene": str(s.id), "rows": len(s.rows)}
                    | {"changed": s.changed, "fixed": s.fixed, "broken": s.broken}
                    for s in shown
                ],
            }
        },
    )


def _most_changed(changed: Array, gain: Array) -> list[int]:
    """The one that lost most is always among them, lest the drawings flatter the correction."""
    order = np.argsort(-changed, kind="stable")[: min(_DRAWN, np.count_nonzero(changed))].tolist()
    if gain.min() < 0 and (worst := int(gain.argmin())) not in order:
        order[-1] = worst
    return list(order)


def _drawing(audit: Findings, shown: list[_Scene]) -> tuple[Timelines | Pictures, str]:
    labels, boxes = _Labels(audit), audit.outcome.predictions.context.get("boxes")
    if isinstance(boxes, np.ndarray) and boxes.shape[1:] == (4,) and boxes.dtype.kind in "fiu":
        return Pictures([_picture(audit, scene, boxes, labels) for scene in shown]), (
            "Green boxes were fixed, red ones broken, and amber ones are still wrong. Rest the "
            "pointer on a box for its labels."
        )
    colours: dict[str, str] = {}
    timelines = [_timeline(scene, labels, colours) for scene in shown]
    return Timelines(timelines, list(colours.items())), (
        "Each band runs through a scene's rows in order, and is blank where they have no true "
        "label. Rest the pointer on a stretch for its class and rows."
    )


class _Labels:
    """The labels of the heads that the metric scores: true, before and after."""

    def __init__(self, audit: Findings) -> None:
        self._heads = [audit.truth.heads[name] for name in audit.heads]
        self._codes = {
            "truth": [audit.truth.codes[name] for name in audit.heads],
            "before": [audit.diagnosis.model.codes_of(name) for name in audit.heads],
            "after": [audit.outcome.codes_of(name) for name in audit.heads],
        }

    def of(self, rows: Array) -> dict[str, list[str]]:
        """By band, each row's labels as text, which is empty if none is known."""
        return {
            band: [self._text(codes, row) for row in rows] for band, codes in self._codes.items()
        }

    def _text(self, codes: list[Array], row: int) -> str:
        return ", ".join(
            str(head.classes[code])
            for head, each in zip(self._heads, codes, strict=True)
            for code in each[row].ravel().tolist()
            if 0 <= code < len(head.classes)
        )


def _timeline(scene: _Scene, labels: _Labels, colours: dict[str, str]) -> Timeline:
    """A long scene is sampled, a row for each unit of the width."""
    size = len(scene.rows)
    places = np.arange(min(size, drawings.WIDTH) + 1) * size // min(size, drawings.WIDTH)
    at, bands = (places * drawings.WIDTH / size).round(1), dict[str, list[Span]]()
    for band, texts in labels.of(scene.rows[places[:-1]]).items():
        bands[band] = []
        for start, stop, text in zip(*Segments.of(np.array(texts), places[1:] * 0), strict=True):
            if text:
                colour = colours.setdefault(str(text), drawings.colour(len(colours)))
                note = f"{text}: rows {places[start] + 1:,} to {places[stop]:,} of the scene"
                bands[band].append(Span(at[start], round(at[stop] - at[start], 1), colour, note))
    return Timeline(scene.title, bands)


def _picture(audit: Findings, scene: _Scene, boxes: Array, labels: _Labels) -> Picture:
    before, after = audit.diagnosis.before, audit.diagnosis.after
    rows = scene.rows[np.isfinite(boxes[scene.rows]).all(axis=1)]
    # The boxes that changed are drawn last, and so on top.
    rows = rows[np.argsort((before.right != after.right)[rows], kind="stable")][-_MOST_BOXES:]
    corners, drawn = np.sort(boxes[rows].astype(float).reshape(-1, 2, 2), axis=1), []
    for row, (low, high), true, old, new in zip(
        rows, corners, *labels.of(rows).values(), strict=True
    ):
        was, stands = before.right[row], after.right[row] or not after.known[row]
        tone = "harms" if was else "wrong"
        if stands:
            tone = "helps" if after.right[row] and not was else "unproven"
        label = new if old == new else f"{old} → {new}"
        note = f"{label}; truth: {true or 'not known'}"
        x, y, width, height = np.r_[low, high - low].round(3)
        drawn.append(Box(x, y, width, height, tone, label, note))

    if audit.images is not None:
        picture = picture_of(audit.images, int(audit.positions[scene.rows[0]]))
        # A crop, or an image at another scale, would put the boxes in the wrong place.
        if corners.max(initial=2) > 1 and (corners <= 1.05 * np.array(picture.size)).all():
            frame = (0, 0, picture.width, picture.height)
            return Picture(scene.title, frame, data_url(picture, _IMAGE_SIZE, "JPEG"), drawn)
    low, high = (corners.min(axis=(0, 1)), corners.max(axis=(0, 1))) if drawn else np.zeros((2, 2))
    margin = 0.06 * (high - low).max() or 1
    return Picture(scene.title, (*(low - margin), *(high - low + 2 * margin)), None, drawn)
