"""Why `MostProbable` answered one row as it did."""

from dataclasses import replace

import numpy as np

from neurometa.checks import broken_rules, conflict
from neurometa.evidence import assignment_of, grounding_of
from neurometa.explanation import Reason
from neurometa.knowledge.heads import UNDECLARED
from neurometa.outcome import ABSTAINED, INFEASIBLE, KEPT, TIMEOUT
from neurometa.predictions import Predictions
from neurometa.reasoners.engines.chunk import Solver


def reason_for(solver: Solver, predictions: Predictions, row: int) -> Reason:
    one = predictions[int(row)]
    grounding = grounding_of(one)
    layout, own = grounding.layout, assignment_of(one, grounding)[0]
    for slot in np.flatnonzero(own == UNDECLARED).tolist():
        return Reason(f"the value given for {layout.name(slot)} is not among its classes")
    doubt = np.zeros(len(own))
    for name in one.heads:
        doubt[layout.slots[name]] = -np.nan_to_num(one.scores(name).log_confidence()).ravel()
    reason = Reason(
        broken=tuple(name for name, is_broken in broken_rules(one).items() if is_broken[0]),
        conflict=tuple(map(layout.name, conflict(grounding, own, doubt))),
    )

    batch = solver.batch(one)
    best, second = batch.k_best(2)
    status = int(solver.screened(batch, best).status[0])
    if status != KEPT:
        is_flagged = set(reason.broken) & set(grounding.flags)
        doubted = "its repair breaks a flagging rule"
        if best.status[0] == KEPT and batch.least_valid_mass(best)[0] < solver.min_mass:
            doubted = f"its valid mass is below {solver.min_mass:g}"
        texts = {
            INFEASIBLE: "no labelling that the scores allow obeys the rules",
            TIMEOUT: f"no repair was found in {solver.time_limit:g} s",
            ABSTAINED: "" if is_flagged else doubted,
        }
        return replace(reason, text=texts[status])
    if second.status[0] != KEPT:
        return reason
    codes = second.assignment[0]
    differing = np.flatnonzero((codes != best.assignment[0]) & batch.is_labelled).tolist()
    return replace(
        reason,
        runner_up={
            layout.name(slot): layout.owners[slot].classes[codes[slot]] for slot in differing
        },
        runner_up_odds=float(np.exp(second.log_weight[0] - best.log_weight[0])),
    )
