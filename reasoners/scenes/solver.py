"""`MostProbable`'s work on predictions whose rules reach across rows, some scenes at a time."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from neurometa.core.evidence import grounding_of, scenes_of
from neurometa.core.explanation import Note
from neurometa.core.outcome import KEPT, Outcome
from neurometa.core.predictions import Predictions
from neurometa.reasoners.engines.chunk import Solver, codes_by_head
from neurometa.reasoners.scenes.lagged_batch import LaggedBatch
from neurometa.reasoners.scenes.reasons import reason_for
from neurometa.reasoners.scenes.scene_batch import Rows, SceneBatch
from neurometa.support.arrays import Array
from neurometa.support.jobs import run_jobs

Masks = Mapping[str, Array] | None

_PART_CELLS = 1 << 18


class SceneSolver(NamedTuple):
    """Answers are for each row, and in the order of the input."""

    rows: Solver
    n_jobs: int | None = None
    progress: bool | None = None
    lag: int | None = None

    def repair(self, predictions: Predictions, masks: Masks) -> Outcome:
        return self.explained(predictions, Rows(*self._gathered(_repair, predictions, masks)))

    def explained(self, predictions: Predictions, rows: Rows) -> Outcome:
        outcome = outcome_of(predictions, rows)
        because = partial(reason_for, self.rows, self.lag is not None, outcome)
        return replace(outcome, notes=(Note(np.arange(len(outcome)), because),))

    def assess(self, predictions: Predictions) -> Outcome:
        return outcome_of(predictions, Rows(*self._gathered(_assess, predictions, None)))

    def marginals(self, predictions: Predictions) -> dict[str, Array]:
        [shares], layout = (
            self._gathered(_marginals, predictions, None),
            grounding_of(predictions).layout,
        )
        by_head = {}
        for name, head in predictions.heads.items():
            array = shares[:, layout.columns[name]].reshape(len(shares), *head.shape, -1)
            by_head[name] = array[..., 1] if head.attributes else array
        return by_head

    def batch(self, predictions: Predictions, starts: Array) -> SceneBatch:
        if self.lag is None:
            return SceneBatch(predictions, starts, self.rows)
        return LaggedBatch(predictions, starts, self.rows, self.lag)

    def _gathered(
        self,
        work: Callable[["SceneSolver", Predictions, Array, Masks], tuple[Array, ...]],
        predictions: Predictions,
        masks: Masks,
    ) -> list[Array]:
        parts, bare = list(parts_of(predictions)), predictions.bare()
        jobs = (
            (self, bare[rows], starts, masks and {n: mask[rows] for n, mask in masks.items()})
            for rows, starts in parts
        )
        if len(parts) == 1:
            pieces = [work(*job) for job in jobs]
        else:
            pieces = run_jobs(work, jobs, len(parts), self.n_jobs, self.progress)
        columns = [np.empty((len(bare), *a.shape[1:]), a.dtype) for a in pieces[0]]
        for (rows, _), piece in zip(parts, pieces, strict=True):
            for column, values in zip(columns, piece, strict=True):
                column[rows] = values
        return columns


def parts_of(predictions: Predictions) -> Iterator[tuple[Array, Array]]:
    """Runs of whole scenes, as their rows in order and their starts."""
    grounding = grounding_of(predictions)
    widths = [
        grounding.layout.width,
        *(min(np.prod(k.sizes, dtype=float), 4096) for k in grounding.links),
    ]
    return scenes_of(predictions).parts(int(_PART_CELLS // max(widths)))


def outcome_of(predictions: Predictions, rows: Rows) -> Outcome:
    grounding = grounding_of(predictions)
    outcome = Outcome.from_codes(
        predictions, codes_by_head(grounding, rows.assignment), rows.confidence
    )
    return replace(
        outcome,
        status_codes=np.where(rows.status == KEPT, outcome.status_codes, rows.status).astype(
            np.int8
        ),
        valid_mass=np.exp(rows.log_valid_mass),
        optimal=rows.optimal,
        tiny_mass=rows.log_valid_mass,
        least_confidence=rows.least_confidence,
    )


def _repair(solver: SceneSolver, predictions: Predictions, starts: Array, masks: Masks) -> Rows:
    return solver.batch(predictions, starts).repair(masks)


def _assess(solver: SceneSolver, predictions: Predictions, starts: Array, _: Masks) -> Rows:
    return solver.batch(predictions, starts).assess()


def _marginals(
    solver: SceneSolver, predictions: Predictions, starts: Array, _: Masks
) -> tuple[Array]:
    return (solver.batch(predictions, starts).marginals(),)
