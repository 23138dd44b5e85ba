"""Class by class: what an outcome did to precision and recall, and why.

The tests say something of new rows only if these rows chose neither the cue nor its threshold.
Where rows come in groups or have several slots, a test takes one slot of the class from each.
"""

from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from neurometa.analysis.identities import (
    NEVER_PREDICTED,
    NEVER_TRUE,
    Arrival,
    Tested,
    Withdrawal,
    arrival,
    withdrawal,
)
from neurometa.analysis.shared.inputs import flags
from neurometa.analysis.shared.labelled_slots import Slots
from neurometa.core.outcome import Outcome
from neurometa.core.predictions import Predictions
from neurometa.errors import require_probability
from neurometa.support.arrays import Array
from neurometa.support.results import Result, Table, ratio

Effect = TypeVar("Effect", bound=Tested)


@dataclass(frozen=True)
class ClassChange(Result):
    actual: int
    precision_before: float
    precision_after: float
    recall_before: float
    recall_after: float


@dataclass(frozen=True)
class Move(Result):
    moved: int
    truly_from: int
    truly_to: int
    gain: int
    """The change in the number that are right: truly_to − truly_from."""


def per_class(outcome: Outcome, labels: Any, *, head: str | None = None) -> Table[ClassChange]:
    """Precision and recall of each class, before and after. Rows not accepted are unanswered.

    Returns:
        A table by class.

    Examples:
        >>> outcome = nm.reasoners.MostProbable(knowledge).repair(codes)
        >>> frame = nm.analysis.per_class(outcome, truth).to_frame()
    """
    slots = Slots.of(outcome, labels, head)
    counts = [slots.count(slots.true)]
    for codes in (slots.before, slots.after):
        counts += [slots.count(codes, codes == slots.true), slots.count(codes)]
    changes = {
        name: ClassChange(
            actual,
            ratio(old_hits, old, NEVER_PREDICTED),
            ratio(new_hits, new, "the class is never answered"),
            ratio(old_hits, actual, NEVER_TRUE),
            ratio(new_hits, actual, NEVER_TRUE),
        )
        for name, (actual, old_hits, old, new_hits, new) in _by_class(slots, counts).items()
    }
    return Table(("class",), changes)


def detection(
    predictions: Predictions,
    labels: Any,
    fired: Any,
    *,
    head: str | None = None,
    delta: float = 0.05,
) -> Table[Withdrawal]:
    """For each class, what leaving the fired rows unanswered does, and a test of t against u.

    Returns:
        A table by class. t and u are the shares of its wrong and of its right rows that fire.

    Examples:
        >>> fired = predictions.confidence() < 0.6
        >>> frame = nm.analysis.detection(predictions, labels, fired).to_frame()
    """
    slots = Slots.of(predictions, labels, head)
    flagged = flags(fired, "`fired`", len(predictions))[slots.row]
    counts = [*_crossed(slots, slots.before, flagged), slots.count(slots.true)]
    effects = {
        name: withdrawal(
            right=hits + other_hits,
            wrong=errors + other_errors,
            flagged_right=hits,
            flagged_wrong=errors,
            actual=actual,
        )
        for name, (hits, errors, other_hits, other_errors, actual) in _by_class(
            slots, counts
        ).items()
    }
    return _tested(effects, slots, slots.before, ~flagged, delta)


def reassignment(
    outcome: Outcome, labels: Any, *, head: str | None = None, delta: float = 0.05
) -> Table[Arrival]:
    """For each class, what the rows moved into it do to the precision of those that stay.

    Returns:
        A table by class.

    Examples:
        >>> outcome = nm.reasoners.MostProbable(knowledge).repair(codes)
        >>> frame = nm.analysis.reassignment(outcome, truth).to_frame()
    """
    slots = Slots.of(outcome, labels, head)
    moved = slots.after != slots.before
    effects = {
        name: arrival(
            predicted=old_hits + old_errors, right=old_hits, moved=hits + errors, moved_right=hits
        )
        for name, (hits, errors, old_hits, old_errors) in _by_class(
            slots, _crossed(slots, slots.after, moved)
        ).items()
    }
    return _tested(effects, slots, slots.after, moved, delta)


def moves(outcome: Outcome, labels: Any, *, head: str | None = None) -> Table[Move]:
    """What moving rows from one class to another gained, for each such pair, commonest first.

    Returns:
        A table by pair of classes.

    Examples:
        >>> outcome = nm.reasoners.MostProbable(knowledge).repair(codes)
        >>> frame = nm.analysis.moves(outcome, truth).to_frame()
    """
    slots = Slots.of(outcome, labels, head)
    moved = (slots.after != slots.before) & (slots.before >= 0) & (slots.after >= 0)
    old, new, true = slots.before[moved], slots.after[moved], slots.true[moved]
    pairs, pair, counts = np.unique(
        np.stack([old, new], axis=1), axis=0, return_inverse=True, return_counts=True
    )
    lost, won = (np.bincount(pair.ravel()[true == each], None, len(pairs)) for each in (old, new))
    records = np.stack([counts, lost, won, won - lost], axis=1).tolist()
    return Table(
        ("from", "to"),
        {
            tuple(slots.classes[code] for code in pairs[n]): Move(*records[n])
            for n in np.argsort(-counts, kind="stable")
        },
    )


def holm(p_values: Array) -> Array:
    """P-values adjusted so that any false finding among them has the chance stated."""
    order = np.argsort(p_values)
    stepped = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.asarray(np.minimum(stepped, 1)[np.argsort(order)])


def _by_class(slots: Slots, counts: list[Array]) -> dict[Any, list[int]]:
    rows = zip(slots.classes, np.transpose(counts).tolist(), strict=True)
    return {name: row for name, row in rows if name != slots.head.pad}


def _crossed(slots: Slots, codes: Array, marked: Array, among: Any = True) -> list[Array]:
    """For each class: the marked slots that are right and wrong, then the unmarked ones."""
    right = codes == slots.true
    return [slots.count(codes, among & a & b) for a in (marked, ~marked) for b in (right, ~right)]


def _tested(
    effects: dict[Any, Effect], slots: Slots, codes: Array, favoured: Array, delta: float
) -> Table[Effect]:
    """Precision rises if the `favoured` slots are right more often than the rest of the class."""
    from scipy.stats import hypergeom

    require_probability("delta", delta)
    cells = np.array(_crossed(slots, codes, favoured, slots.independent(codes)))
    square = cells.reshape(2, 2, len(slots.classes))
    testable = np.flatnonzero(square.any(axis=0).all(axis=0) & square.any(axis=1).all(axis=0))
    hits, errors, other_hits, other_errors = cells[:, testable]
    margins = hits + errors + other_hits + other_errors, hits + errors
    rises = holm(hypergeom.sf(hits - 1, *margins, hits + other_hits)).tolist()
    falls = holm(hypergeom.sf(errors - 1, *margins, errors + other_errors)).tolist()
    for code, rise, fall in zip(testable, rises, falls, strict=True):
        name = slots.classes[code]
        verdict: Any = "helps" if rise <= delta else "harms" if fall <= delta else "unproven"
        effects[name] = replace(effects[name], p_rise=rise, p_fall=fall, verdict=verdict)
    return Table(("class",), effects)
