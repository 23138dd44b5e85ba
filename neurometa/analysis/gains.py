"""Where the gain from a correction is lost, and what would make it break even.

Both take three flags for each row: whether the model is wrong, whether the cue fires, and whether
the reasoner's answer is wrong, or would be if it were asked.
"""

from dataclasses import dataclass
from typing import Any

from neurometa.analysis.shared.inputs import flags
from neurometa.support.results import Result, Table, Undefined, ratio

OUT_OF_REACH = Undefined("even 100% is not enough")


@dataclass(frozen=True)
class Breakdown(Result):
    """errors = missed + not_repaired + fixed, and the gain is fixed − broken."""

    rows: int
    errors: int
    missed: int
    missed_but_repairable: int
    not_repaired: int
    fixed: int
    false_alarms: int
    broken: int


@dataclass(frozen=True)
class Rate(Result):
    now: float
    break_even: float
    """The rate at which as many rows are fixed as broken, if the other three stay as they are."""


def breakdown(wrong: Any, fired: Any, still_wrong: Any) -> Breakdown:
    """The errors that the cue missed, those caught but not repaired, and the right rows broken.

    Returns:
        A record of those counts.

    Examples:
        >>> counts = nm.analysis.breakdown([True, False], [True, True], still_wrong=[False, False])
    """
    before = flags(wrong, "`wrong`")
    sent = flags(fired, "`fired`", len(before))
    after = flags(still_wrong, "`still_wrong`", len(before))
    return Breakdown(
        rows=len(before),
        errors=int(before.sum()),
        missed=int((before & ~sent).sum()),
        missed_but_repairable=int((before & ~sent & ~after).sum()),
        not_repaired=int((before & sent & after).sum()),
        fixed=int((before & sent & ~after).sum()),
        false_alarms=int((~before & sent).sum()),
        broken=int((~before & sent & after).sum()),
    )


def break_even(counts: Breakdown) -> Table[Rate]:
    """How good the cue or the reasoner has to be for the correction to do no harm.

    The gain is errors · catch · repair − right rows · false_alarm · breakage. The cue sets `catch`
    and `false_alarm`; the reasoner sets `repair` and `breakage`, on the rows that it is sent.

    Returns:
        A table of those four rates, each beside the value at which the gain is 0.

    Examples:
        >>> counts = nm.analysis.breakdown([True, False], [True, True], still_wrong=[False, False])
        >>> frame = nm.analysis.break_even(counts).to_frame()
    """
    fixed, broken, caught = counts.fixed, counts.broken, counts.fixed + counts.not_repaired
    right, alarms = counts.rows - counts.errors, counts.false_alarms
    catch = ratio(caught, counts.errors, "every row is right")
    repair = ratio(fixed, caught, "the cue catches no error")
    false_alarm = ratio(alarms, right, "every row is wrong")
    breakage = ratio(broken, alarms, "the cue raises no false alarm")
    rates = {
        "catch": _at_least(catch, broken, counts.errors * repair if caught else repair),
        "false_alarm": _at_most(false_alarm, fixed, right * breakage if alarms else breakage),
        "repair": _at_least(repair, broken, caught),
        "breakage": _at_most(breakage, fixed, alarms),
    }
    return Table(("rate",), rates)


def _at_least(now: float, broken: int, fixed_at_full_rate: float) -> Rate:
    if isinstance(now, Undefined):
        return Rate(now, now)
    if not broken:
        return Rate(now, 0.0)
    if isinstance(fixed_at_full_rate, Undefined):
        return Rate(now, fixed_at_full_rate)
    return Rate(now, broken / fixed_at_full_rate if broken <= fixed_at_full_rate else OUT_OF_REACH)


def _at_most(now: float, fixed: int, broken_at_full_rate: float) -> Rate:
    for unknown in (now, broken_at_full_rate):
        if isinstance(unknown, Undefined):
            return Rate(now, unknown)
    return Rate(now, fixed / broken_at_full_rate if fixed < broken_at_full_rate else 1.0)
