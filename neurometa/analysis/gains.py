"""Where the gain from a correction is lost, and what would make it break even.

Both take three flags for each row: whether the model is wrong, whether the cue fires, and whether
the reasoner's answer is wrong, or would be if it were asked.
"""

from dataclasses import dataclass
from typing import Any

from neurometa.analysis.inputs import flags
from neurometa.analysis.results import Result, Table, Undefined, ratio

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
    """The errors that the cue missed, those caught but not repaired, and the right rows broken."""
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
    """
    fixed, broken, caught = counts.fixed, counts.broken, counts.fixed + counts.not_repaired
    catch = ratio(caught, counts.errors, "every row is right")
    repair = ratio(fixed, caught, "the cue catches no error")
    false_alarm = ratio(counts.false_alarms, counts.rows - counts.errors, "every row is wrong")
    breakage = ratio(broken, counts.false_alarms, "the cue raises no false alarm")
    # What each rate would fix or break if it were 1.
    if_all_caught = counts.errors * repair if caught else Undefined("the cue catches no error")
    if_all_alarmed = (counts.rows - counts.errors) * breakage if broken else 0

    def at_least(now: float, reach: float) -> Rate:
        if isinstance(now, Undefined) or not broken:
            return Rate(now, now if isinstance(now, Undefined) else 0.0)
        if isinstance(reach, Undefined):
            return Rate(now, reach)
        return Rate(now, broken / reach if broken <= reach else OUT_OF_REACH)

    def at_most(now: float, reach: float) -> Rate:
        if isinstance(now, Undefined):
            return Rate(now, now)
        return Rate(now, fixed / reach if fixed < reach else 1.0)

    rates = {
        "catch": at_least(catch, if_all_caught),
        "false_alarm": at_most(false_alarm, if_all_alarmed),
        "repair": at_least(repair, caught),
        "breakage": at_most(breakage, counts.false_alarms),
    }
    return Table(("rate",), rates)
