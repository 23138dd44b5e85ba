"""Metrics that score a scene as a whole, and average over scenes."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from neurometa.core.outcome import Outcome
from neurometa.core.scenes import Scenes, Segments
from neurometa.core.truth import Truth
from neurometa.errors import InputError
from neurometa.proof.correctness import label_marks, scored_heads
from neurometa.proof.row_metric import RowMetric, RowScores, spelt
from neurometa.support.arrays import Array, flat
from neurometa.support.edits import edit_distance


@dataclass(frozen=True)
class SceneMetric(RowMetric):
    """One row stands for each scene, with its score and a weight of 1. The others weigh nothing."""

    head: str | None = None
    name: ClassVar[str]
    unit: ClassVar[str] = "scene"

    def rows(self, outcome: Outcome, truth: Truth) -> RowScores:
        if (scenes := outcome.predictions.by_scene) is None:
            raise InputError(
                f"The metric `{self}` is a mean over scenes, and these predictions have none: "
                "pass `scenes=`, or in a file, point to their column with `columns`."
            )
        values, weights = np.zeros((2, len(outcome)))
        if len(outcome):
            rows, scores = self._scores(outcome, truth, scenes)
            values[rows], weights[rows] = scores, 1
        return RowScores(values, weights)

    def __str__(self) -> str:
        return spelt(self.name, self.head)

    @abstractmethod
    def _scores(self, outcome: Outcome, truth: Truth, scenes: Scenes) -> tuple[Array, Array]:
        """A labelled row of each scene that can be scored, and the scene's score."""


class WholeScenes(SceneMetric):
    """The share of scenes with every row right. Only those that are wholly labelled can count."""

    name = "scenes"

    def _scores(self, outcome: Outcome, truth: Truth, scenes: Scenes) -> tuple[Array, Array]:
        right, known = (
            np.logical_and.reduceat(marks[scenes.sequence].min(axis=1), scenes.starts[:-1])
            for marks in label_marks(outcome, truth, self.head)
        )
        return scenes.sequence[scenes.starts[:-1]][known], right[known]


class _SegmentMetric(SceneMetric):
    """Rows without a true label are left out, of the answers too."""

    def _scores(self, outcome: Outcome, truth: Truth, scenes: Scenes) -> tuple[Array, Array]:
        name, *others = scored_heads(outcome, truth, self.head)
        if others or truth.heads[name].size > 1:
            raise InputError(
                f"`{self.name}` takes one head with one slot, as in `{self.name}:HEAD`."
            )
        true, answered = (flat(each)[:, 0] for each in (truth.codes[name], outcome.codes_of(name)))
        rows = scenes.sequence[true[scenes.sequence] >= 0]
        if not len(rows):
            return rows, rows
        _, first, scene = np.unique(scenes.numbers[rows], return_index=True, return_inverse=True)
        found, actual = (Segments.of(each[rows], scene) for each in (answered, true))
        return rows[first], self._of_segments(found, actual, scene)

    @abstractmethod
    def _of_segments(self, found: Segments, actual: Segments, scene: Array) -> Array: ...


class EditScore(_SegmentMetric):
    """1 − the edit distance between the two lists of segments' labels ÷ the longer's length."""

    name = "segments"

    def _of_segments(self, found: Segments, actual: Segments, scene: Array) -> Array:
        def words(segments: Segments) -> list[str]:
            letters = "".join(map(chr, (segments.labels.astype(int) + 2).tolist()))
            ends = np.cumsum(np.bincount(scene[segments.starts])).tolist()
            return [letters[start:stop] for start, stop in zip([0, *ends], ends, strict=False)]

        pairs = (sorted(pair, key=len) for pair in zip(words(found), words(actual), strict=True))
        return np.array([1 - edit_distance(short, long) / len(long) for short, long in pairs])


class SegmentF1(_SegmentMetric):
    """F1 of the segments. One is a hit if it shares half its union with a true one of its class."""

    name = "segment_f1"

    def _of_segments(self, found: Segments, actual: Segments, scene: Array) -> Array:
        # Each piece is all that one found segment shares with one true segment. Two found segments
        # of a class have a gap between them, so they cannot both hit a true one.
        cuts = np.union1d(found.starts, actual.starts)
        shared = np.diff(np.r_[cuts, len(scene)])
        one, other = (np.searchsorted(each.starts, cuts, "right") - 1 for each in (found, actual))
        union = (found.stops - found.starts)[one] + (actual.stops - actual.starts)[other] - shared
        is_hit = (found.labels[one] == actual.labels[other]) & (2 * shared >= union)
        segments = np.bincount(scene[found.starts]) + np.bincount(scene[actual.starts])
        return np.asarray(2 * np.bincount(scene[cuts], is_hit) / segments)


SCENE_METRICS = {kind.name: kind for kind in (WholeScenes, EditScore, SegmentF1)}
