"""Which rules a labelling breaks."""

import time
from collections.abc import Mapping

import numpy as np

from neurometa.core.evidence import assignment_of, grounding_of
from neurometa.core.predictions import Predictions
from neurometa.core.scene_violations import scene_faults
from neurometa.core.text.broken import broken_text_rules
from neurometa.core.text.ties import untied
from neurometa.knowledge.grounding import Grounding
from neurometa.knowledge.heads import UNDECLARED
from neurometa.support.arrays import Array, chunks


def broken_rules(
    predictions: Predictions, codes: Mapping[str, Array] | None = None
) -> dict[str, Array]:
    """By rule, the rows whose labels break it: the model's own labels, or else `codes`.

    Unknown slots (hidden, missing, or negative in `codes`) may take any value. Where only several
    rules together leave them none, a minimal set of those is blamed. `unique(HEAD)` is broken
    where the hard rules hold but leave that head open. What a solver cannot decide in a second is
    not counted as broken. A rule across rows is broken by the rows at fault.
    """
    if not len(predictions):
        return {
            name: np.zeros(0, bool)
            for name in (predictions.knowledge.rules if predictions.knowledge else ())
        }
    if predictions.text_heads:
        rest = untied(predictions)
        return broken_text_rules(predictions, codes) | (broken_rules(rest, codes) if rest else {})
    grounding = grounding_of(predictions)
    assignment = assignment_of(predictions, grounding, codes)
    broken = {name: ~grounding.holds([name], assignment) for name in grounding.conditions}
    unexplained = (assignment[:, : sum(head.size for head in grounding.heads)] < 0).any(axis=1)
    for name in grounding.hard:
        unexplained &= ~broken[name]
    rows = np.flatnonzero(unexplained)
    is_valid = grounding.holds(grounding.hard, assignment[rows])
    _blame(grounding, assignment, rows[~is_valid], broken)

    rows = rows[is_valid]
    for name in grounding.soft + grounding.flags:
        broken[name][rows] |= ~grounding.holds([*grounding.hard, name], assignment[rows])
    if unique := [head.name for head in grounding.heads if head.unique]:
        ambiguous = broken[f"unique({', '.join(unique)})"] = np.zeros(len(assignment), dtype=bool)
        ambiguous[rows] = ~grounding.holds(grounding.hard, assignment[rows], unique=True)
    return broken | scene_faults(predictions, codes)


def violation_counts(predictions: Predictions) -> Array:
    """Per row, the rules that the model's labels break. Or 1, if they only fail together."""
    rows = len(predictions)
    if not rows:
        return np.zeros(0)
    if predictions.text_heads:
        counts, rest = (
            sum(broken_text_rules(predictions).values(), np.zeros(rows)),
            untied(predictions),
        )
        return counts + violation_counts(rest) if rest else counts
    grounding = grounding_of(predictions)
    if rows == 1 or len(spans := list(chunks(rows, len(grounding.layout.owners)))) == 1:
        counts = _counts(grounding, assignment_of(predictions, grounding))
    else:
        bare = predictions.bare()
        parts = [_counts(grounding, assignment_of(bare[span], grounding)) for span in spans]
        counts = np.concatenate(parts)
    for faults in scene_faults(predictions).values() if grounding.knowledge.scene_rules else ():
        counts += faults
    return counts


def flagged(predictions: Predictions) -> Array:
    """The rows whose labels break a flagging rule of their knowledge, if they have any."""
    rules = predictions.knowledge.rules.values() if predictions.knowledge else ()
    if not len(predictions) or not any(rule.action == "flag" for rule in rules):
        return np.zeros(len(predictions), dtype=bool)
    if predictions.text_heads:
        broken = broken_rules(predictions)
        return np.asarray(np.any([broken[r.name] for r in rules if r.action == "flag"], axis=0))
    grounding = grounding_of(predictions)
    marks = ~grounding.holds(grounding.flags, assignment_of(predictions, grounding))
    faults = scene_faults(predictions) if grounding.across.flags else {}
    return np.asarray(np.any([marks, *(faults[name] for name in grounding.across.flags)], axis=0))


def conflict(grounding: Grounding, assignment: Array, doubt: Array, seconds: float) -> Array:
    """Marks in each row scored slots whose labels cannot all stand, none of which can be spared.

    Slots are let off in order of rising `doubt`, so the doubtful ones tend to remain. If a solver
    takes more than about `seconds` over that, none are marked.
    """
    deadline = time.monotonic() + seconds
    marks, is_open = np.zeros(assignment.shape, dtype=bool), np.ones(len(assignment), dtype=bool)
    for component in grounding.components(grounding.hard + grounding.flags):
        rows = np.flatnonzero(is_open)
        rows = rows[~component.holds(assignment[rows])]
        if not len(rows):
            continue
        oracle = None if component.whole else component.oracle(component.slots.tolist())
        codes, scored, each = assignment[rows], component.scored, np.arange(len(rows))
        for slots in scored[np.argsort(doubt[np.ix_(rows, scored)], axis=1, kind="stable")].T:
            if oracle and time.monotonic() > deadline:
                return marks
            codes[each, slots] = -1
            is_needed = component.holds(codes, oracle=oracle)
            codes[each, slots] = np.where(is_needed, assignment[rows, slots], -1)
        marks[np.ix_(rows, scored)], is_open[rows] = codes[:, scored] >= 0, False
        if not is_open.any():
            break
    return marks


def _counts(grounding: Grounding, assignment: Array) -> Array:
    if grounding.layout.is_all_scored or assignment.min() >= 0:
        return grounding.checks.broken(assignment)
    counts = np.zeros(len(assignment))
    for name, condition in grounding.conditions.items():
        if not grounding.layout.is_hidden[list(condition.slots)].any():
            counts += ~grounding.holds([name], assignment)
    counts += (assignment == UNDECLARED).any(axis=1)
    is_open = (assignment[:, ~grounding.layout.is_scored] < 0).any(axis=1) & (counts == 0)
    counts[is_open] = ~grounding.holds(
        grounding.conditions, assignment[is_open], unique=True, undecided=False
    )
    return counts


def _blame(grounding: Grounding, assignment: Array, rows: Array, broken: dict[str, Array]) -> None:
    """Drop each hard rule that the rows fail without, and blame those that are left."""
    pending = [(list(grounding.hard), 0, rows)]
    while pending:
        rules, needed, rows = pending.pop()
        if not len(rows):
            continue
        if needed == len(rules):
            for name in rules:
                broken[name][rows] = True
            continue
        rest = rules[:needed] + rules[needed + 1 :]
        is_freed = grounding.holds(rest, assignment[rows])
        pending += [(rules, needed + 1, rows[is_freed]), (rest, needed, rows[~is_freed])]
