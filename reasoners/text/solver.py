"""`MostProbable`'s work on predictions that have a text head.

Each tie is solved by itself, some rows at a time. The heads in no tie go back to `MostProbable`
under their own rules, and the answers are put together.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from neurometa.core.explanation import Note
from neurometa.core.outcome import ABSTAINED, REPAIRED, Outcome
from neurometa.core.predictions import Predictions
from neurometa.core.scores.text import interned
from neurometa.core.text.broken import broken_in
from neurometa.core.text.ties import Tie, text_chunks, text_spans, ties_of, untied
from neurometa.reasoners.engines.chunk import Solver
from neurometa.reasoners.text.parts import (
    Part,
    merged,
    outcomes_of,
    part_of_outcomes,
    part_of_ranking,
)
from neurometa.reasoners.text.ranking import Ranking, ranked
from neurometa.reasoners.text.reasons import reason_for
from neurometa.support.arrays import Array, flat
from neurometa.support.jobs import run_jobs

Masks = Mapping[str, Array] | None


class TextSolver(NamedTuple):
    """`under` gives the same reasoner with other knowledge, and no `min_mass`."""

    settings: Solver
    under: Callable[[Any], Any]
    n_jobs: int | None = None
    progress: bool | None = None

    def repair(self, predictions: Predictions, masks: Masks) -> Outcome:
        parts, notes = self._tied(_repaired, predictions, masks), ()
        if (rest := untied(predictions)) is not None:
            suspect = masks and {name: masks[name] for name in rest.heads}
            answer = self.under(rest.knowledge).repair(rest, suspect)
            parts, notes = [*parts, part_of_outcomes([answer])], answer.notes
        whole = merged(parts)
        is_faint = (whole.status <= REPAIRED) & (np.exp(whole.valid) < self.settings.min_mass)
        whole.status[is_faint] = ABSTAINED
        [outcome] = outcomes_of(predictions, whole)
        because = partial(reason_for, self.settings, outcome, masks is None)
        return replace(outcome, notes=(Note(np.arange(len(outcome)), because), *notes))

    def assess(self, predictions: Predictions) -> Outcome:
        parts = self._tied(partial(_listed, k=0), predictions)
        if (rest := untied(predictions)) is not None:
            parts.append(part_of_outcomes([self.under(rest.knowledge).assess(rest)]))
        return outcomes_of(predictions, merged(parts))[0]

    def k_best(self, predictions: Predictions, k: int) -> list[Outcome]:
        parts = self._tied(partial(_listed, k=k), predictions)
        if (rest := untied(predictions)) is not None:
            parts.append(part_of_outcomes(self.under(rest.knowledge).k_best(rest, k)))
        return outcomes_of(predictions, merged(parts))

    def marginals(self, predictions: Predictions) -> dict[str, Array]:
        rest = untied(predictions)
        return {} if rest is None else self.under(rest.knowledge).marginals(rest)

    def _tied(
        self, work: Callable[..., Part], predictions: Predictions, masks: Masks = None
    ) -> list[Part]:
        parts, count = [], len(text_spans(predictions))
        for tie in ties_of(predictions):
            jobs = (
                (self.settings, tie, some, masks and {n: mask[rows] for n, mask in masks.items()})
                for rows, some in text_chunks(predictions)
            )
            if count == 1:
                parts.append(work(*next(jobs)))
            else:
                parts.append(Part.joined(run_jobs(work, jobs, count, self.n_jobs, self.progress)))
        return parts


def _listed(settings: Solver, tie: Tie, predictions: Predictions, _: Masks, k: int) -> Part:
    return part_of_ranking(tie, predictions, ranked(settings, tie, predictions, k), k)


def _repaired(settings: Solver, tie: Tie, predictions: Predictions, masks: Masks) -> Part:
    ranking = ranked(settings, tie, predictions, 1)
    if masks is not None:
        _trust(tie, ranking, masks)
    return _screened(tie, predictions, part_of_ranking(tie, predictions, ranking, 1))


def _trust(tie: Tie, ranking: Ranking, masks: Mapping[str, Array]) -> None:
    """Where none of the tie's heads is suspect, its labels stand unless they break a hard rule."""
    marks = [flat(masks[name]) for name in (tie.text, *tie.others) if name in masks]
    own = ranking.own
    is_held = ~np.hstack(marks).any(axis=1) & (own.weight > -np.inf)[:, 0]
    ranking.is_complete[is_held & (ranking.best.weight > own.weight)[:, 0]] = False
    for best, held in zip(ranking.best, own, strict=True):
        best[is_held] = held[is_held]


def _screened(tie: Tie, predictions: Predictions, part: Part) -> Part:
    """Abstain where the model's labels, or the repair, break a flagging rule."""
    if not tie.flags:
        return part
    own = {name: predictions.codes(name) for name in predictions.heads}
    heads, answered = {}, own | {name: codes[:, 0] for name, codes in part.codes.items()}
    for name in part.codes.keys() & predictions.text_heads:
        heads[name], answered[name] = interned(predictions.head(name), answered[name].tolist())
    for codes in (own, {name: answered[name] for name in own}):
        broken = broken_in(tie, predictions.with_heads(heads), codes)
        part.status[np.any([broken[name] for name in tie.flags], axis=0)] = ABSTAINED
    return part
