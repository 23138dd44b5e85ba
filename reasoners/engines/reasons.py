"""Why `MostProbable` answered one row as it did."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from neurometa.core.explanation import Reason
from neurometa.core.outcome import ABSTAINED, INFEASIBLE, KEPT, TIMEOUT
from neurometa.core.predictions import Predictions
from neurometa.core.violations import broken_rules, conflict
from neurometa.knowledge.heads import UNDECLARED
from neurometa.reasoners.engines.batch import Answers, Batch
from neurometa.reasoners.engines.chunk import Solver
from neurometa.support.arrays import Array


def reason_for(
    solver: Solver,
    predictions: Predictions,
    suspect: Mapping[str, Array] | None,
    statuses: Array,
    row: int,
) -> Reason:
    """`statuses` are those that the rows were given. The rest is worked out again."""
    one, status = predictions[int(row)], statuses[row]
    batch = solver.batch(one)
    layout, own = batch.layout, batch.own[0]
    for slot in np.flatnonzero(own == UNDECLARED).tolist():
        return Reason(f"the value given for {layout.name(slot)} is not among its classes")
    broken = tuple(name for name, is_broken in broken_rules(one).items() if is_broken[0])
    if status == TIMEOUT:
        return Reason(f"no repair was found in {solver.time_limit:g} s", broken)

    doubt = np.zeros(len(own))
    for name in one.heads:
        doubt[layout.slots[name]] = -np.nan_to_num(one.scores(name).log_confidence()).ravel()
    slots = conflict(batch.grounding, own, doubt, solver.time_limit)
    reason = Reason(broken=broken, conflict=tuple(map(layout.name, slots)))
    if status == INFEASIBLE:
        return replace(reason, text="no labelling that the scores allow obeys the rules")
    if status == ABSTAINED and set(broken) & set(batch.grounding.flags):
        return reason
    answer = batch.best(suspect and {name: mask[[row]] for name, mask in suspect.items()})
    if status != ABSTAINED:
        return _with_runner_up(reason, batch, answer)
    if batch.least_valid_mass(answer)[0] >= solver.min_mass:
        return replace(reason, text="its repair breaks a flagging rule")
    measure = (
        "the bound on its valid mass" if np.isnan(batch.log_valid_mass[0]) else "its valid mass"
    )
    return replace(reason, text=f"{measure} is below {solver.min_mass:g}")


def _with_runner_up(reason: Reason, batch: Batch, answer: Answers) -> Reason:
    """The best labelling other than the answer, which under a mask may be the more probable."""
    layout = batch.layout
    for rival in batch.k_best(2) if answer.status[0] == KEPT else ():
        codes = rival.assignment[0]
        slots = np.flatnonzero((codes != answer.assignment[0]) & batch.is_labelled).tolist()
        if rival.status[0] == KEPT and slots:
            labels = {layout.name(slot): layout.owners[slot].classes[codes[slot]] for slot in slots}
            odds = np.exp(min(rival.log_weight[0] - answer.log_weight[0], 700))
            return replace(reason, runner_up=labels, runner_up_odds=float(odds))
    return reason
