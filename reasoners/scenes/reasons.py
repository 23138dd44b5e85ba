"""Why a row of a scene came out as it did, and which other rows had a part in that."""

from dataclasses import replace

import numpy as np

from neurometa.core.evidence import assignment_of, grounding_of, pairs_of, scenes_of
from neurometa.core.explanation import Neighbour, Reason
from neurometa.core.outcome import ABSTAINED, INFEASIBLE, KEPT, TIMEOUT, Outcome
from neurometa.core.scenes import scene_name
from neurometa.core.violations import broken_rules
from neurometa.knowledge.heads import UNDECLARED
from neurometa.knowledge.scenes.clauses import Clause
from neurometa.reasoners.engines.chunk import Solver

_MOST_NEIGHBOURS = 3


def reason_for(solver: Solver, has_lag: bool, outcome: Outcome, row: int) -> Reason:
    scenes, status = scenes_of(outcome.predictions), outcome.status_codes[row]
    rows = scenes.rows(scenes.numbers[row])
    scene, place = outcome[rows], int(np.argmax(rows == row))
    predictions = scene.predictions
    grounding = grounding_of(predictions)
    for slot in np.flatnonzero(assignment_of(predictions, grounding)[place] == UNDECLARED).tolist():
        return Reason(f"the value given for {grounding.layout.name(slot)} is not among its classes")

    faults = broken_rules(predictions)
    reason = Reason(broken=tuple(name for name, marks in faults.items() if marks[place]))
    assert predictions.scenes is not None
    name = scene_name(predictions.scenes, 0)
    if status == TIMEOUT:
        return replace(reason, text=f"no repair of {name} was found in {solver.time_limit:g} s")
    if status == INFEASIBLE and has_lag:
        return replace(reason, text=f"no label that the scores allow can come next in {name}")
    if status == INFEASIBLE:
        return replace(reason, text=f"no labelling of {name} that the scores allow obeys the rules")
    if status == ABSTAINED:
        if any(
            grounding.knowledge.rules[n].action == "flag"
            for n in reason.broken
            if n in grounding.knowledge.rules
        ):
            return reason
        if solver.min_mass and not scene.valid_mass[place] >= solver.min_mass:
            return replace(reason, text=f"the valid mass of {name} is below {solver.min_mass:g}")
        return replace(reason, text="its repair breaks a flagging rule")
    if status == KEPT:
        return Reason()
    return replace(reason, neighbours=tuple(_neighbours(scene, place))).renumbered(rows.item)


def _neighbours(scene: Outcome, place: int) -> list[Neighbour]:
    """The rows whose answers the model's own label would have clashed with."""
    grounding = grounding_of(scene.predictions)
    layout, rules = grounding.layout, grounding.across
    codes = assignment_of(scene.predictions, grounding, scene.codes)
    codes[place] = assignment_of(scene.predictions, grounding)[place]
    pairs = pairs_of(grounding, codes, np.array([0, len(codes)]))
    clashes: dict[int, Clause] = {}
    for clause in rules.clauses(rules.hard + rules.soft):
        for other in clause.rivals(pairs, place):
            clashes.setdefault(other, clause)
    found = []
    for other, clause in list(clashes.items())[:_MOST_NEIGHBOURS]:
        labels = {layout.name(s): layout.owners[s].classes[codes[other, s]] for s in clause.slots}
        found.append(Neighbour(other, clause.rule, labels))
    return found
