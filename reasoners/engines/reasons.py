"""Why `MostProbable` answered a row as it did."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from neurometa.core.evidence import grounding_of
from neurometa.core.explanation import Reason
from neurometa.core.outcome import ABSTAINED, INFEASIBLE, KEPT, TIMEOUT
from neurometa.core.predictions import Predictions
from neurometa.core.violations import broken_rules, conflict
from neurometa.knowledge.heads import UNDECLARED
from neurometa.reasoners.engines.batch import Answers, Batch
from neurometa.reasoners.engines.chunk import Solver
from neurometa.reasoners.engines.ranking import diagram_for
from neurometa.support.arrays import Array, flat

# Under a diagram, a block with this many weights costs little more than one row.
_BLOCK_CELLS = 1 << 14


def reason_for(
    solver: Solver,
    predictions: Predictions,
    suspect: Mapping[str, Array] | None,
    statuses: Array,
    row: int,
    kept: dict[int, Reason] | None = None,
) -> Reason:
    """`statuses` are those that the rows were given. The rest is worked out again.

    `kept` holds the reasons of the last block of rows, since the next row is often asked for next.
    """
    if kept and (reason := kept.get(row)):
        return reason
    size = 1 if kept is None else _block_size(solver, predictions)
    start = int(row) // size * size
    rows = slice(start, start + size)
    block = _Block(solver, predictions[rows], suspect and {n: m[rows] for n, m in suspect.items()})
    reasons = {start + at: block.reason(at, each) for at, each in enumerate(statuses[rows])}
    if kept is not None:
        kept.clear()
        kept.update(reasons)
    return reasons[row]


def _block_size(solver: Solver, predictions: Predictions) -> int:
    grounding = grounding_of(predictions)
    if all(diagram_for(each, (), solver.engine) for each in grounding.repair_components):
        return max(_BLOCK_CELLS // grounding.layout.width, 1)
    return 1


@dataclass(eq=False)
class _Block:
    """Each part of the reasons is worked out for all rows, once one of them needs it."""

    solver: Solver
    predictions: Predictions
    suspect: Mapping[str, Array] | None

    def reason(self, row: int, status: int) -> Reason:
        batch, solver = self._batch, self.solver
        for slot in np.flatnonzero(batch.own[row] == UNDECLARED).tolist():
            return Reason(f"the value given for {batch.layout.name(slot)} is not among its classes")
        broken = tuple(name for name, is_broken in self._broken.items() if is_broken[row])
        if status == TIMEOUT:
            return Reason(f"no repair was found in {solver.time_limit:g} s", broken)
        slots = np.flatnonzero(self._conflicts[row]).tolist()
        reason = Reason(broken=broken, conflict=tuple(map(self._names.__getitem__, slots)))
        if status == INFEASIBLE:
            return replace(reason, text="no labelling that the scores allow obeys the rules")
        if status != ABSTAINED:
            return self._with_runner_up(reason, row)
        if set(broken) & set(batch.grounding.flags):
            return reason
        if batch.least_valid_mass(self._answers)[row] >= solver.min_mass:
            return replace(reason, text="its repair breaks a flagging rule")
        is_bound = np.isnan(batch.log_valid_mass[row])
        measure = "the bound on its valid mass" if is_bound else "its valid mass"
        return replace(reason, text=f"{measure} is below {solver.min_mass:g}")

    def _with_runner_up(self, reason: Reason, row: int) -> Reason:
        """The best labelling other than the answer, which under a mask may be the more probable."""
        layout, answers = self._batch.layout, self._answers
        for rival in self._two_best if answers.status[row] == KEPT else ():
            codes = rival.assignment[row]
            slots = np.flatnonzero((codes != answers.assignment[row]) & layout.is_label).tolist()
            if rival.status[row] == KEPT and slots:
                labels = {self._names[s]: layout.owners[s].classes[codes[s]] for s in slots}
                odds = np.exp(min(rival.log_weight[row] - answers.log_weight[row], 700))
                return replace(reason, runner_up=labels, runner_up_odds=float(odds))
        return reason

    @cached_property
    def _batch(self) -> Batch:
        return self.solver.batch(self.predictions)

    @cached_property
    def _names(self) -> list[str]:
        return list(map(self._batch.layout.name, range(self._batch.own.shape[1])))

    @cached_property
    def _broken(self) -> dict[str, Array]:
        return broken_rules(self.predictions)

    @cached_property
    def _conflicts(self) -> Array:
        batch = self._batch
        doubt = np.zeros(batch.own.shape)
        for name in self.predictions.heads:
            logs = flat(self.predictions.scores(name).log_confidence())
            doubt[:, batch.layout.slots[name]] = -np.nan_to_num(logs)
        return conflict(batch.grounding, batch.own, doubt, self.solver.time_limit)

    @cached_property
    def _answers(self) -> Answers:
        return self._batch.best(self.suspect)

    @cached_property
    def _two_best(self) -> list[Answers]:
        return self._batch.k_best(2)
