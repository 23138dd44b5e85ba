"""Why a row came out as it did. Worked out on demand, one row at a time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from neurometa.support.arrays import Array
from neurometa.support.edits import Edit


@dataclass(frozen=True)
class Change:
    """One slot's old and new label, with the model's probability for each (NaN if it gave none)."""

    slot: str
    before: Any
    after: Any
    probability_before: float
    probability_after: float
    edits: tuple[Edit, ...] = ()
    """For a text head: the characters that were inserted, dropped or replaced."""

    def __str__(self) -> str:
        show = repr if self.edits else str
        text = f"{self.slot}: {show(self.before)} → {show(self.after)}"
        if not np.isnan(self.probability_after):
            text += f" ({_short(self.probability_before)} → {_short(self.probability_after)})"
        return ", ".join([text, *map(str, self.edits)])


@dataclass(frozen=True)
class Neighbour:
    """Another row of the scene, whose labels the model's own would have clashed with."""

    row: int | None
    """Its position in the outcome, or None if it is not among the outcome's rows."""
    rule: str
    labels: Mapping[str, Any]

    def __str__(self) -> str:
        labels = ", ".join(f"{slot} = {value}" for slot, value in self.labels.items())
        name = "another row of its scene" if self.row is None else f"row {self.row}"
        return f"{name} ({labels}) under `{self.rule}`"


@dataclass(frozen=True)
class Reason:
    """What one step has to say about a row. `text` reads on from "because"."""

    text: str = ""
    broken: tuple[str, ...] = ()
    """The rules that the model's own labels broke."""
    conflict: tuple[str, ...] = ()
    """Slots whose own labels cannot all be right. With any one of them freed, the rest can."""
    runner_up: Mapping[str, Any] | None = None
    """The second best labelling, as the slots in which it differs from the best."""
    runner_up_odds: float = float("nan")
    """Its probability, as a share of the best one's."""
    neighbours: tuple[Neighbour, ...] = ()

    def renumbered(self, position: Callable[[int], int | None]) -> "Reason":
        """The same reason, with each neighbour's position among other rows."""
        moved = (n if n.row is None else replace(n, row=position(n.row)) for n in self.neighbours)
        return replace(self, neighbours=tuple(moved))


@dataclass(frozen=True, eq=False)
class Note:
    """Reasons for some rows of an outcome: row `i` has `source(rows[i])` unless that is −1.

    The source must pickle: use a `functools.partial` of a module-level function, not a closure.
    """

    rows: Array
    source: Callable[[int], Reason] | str

    @classmethod
    def where(cls, mask: Array, source: Callable[[int], Reason] | str) -> "Note":
        return cls(np.where(mask, np.arange(len(mask)), -1), source)

    def reason(self, row: int) -> Reason | None:
        if self.rows[row] < 0:
            return None
        if isinstance(self.source, str):
            return Reason(self.source)
        # The source numbers rows as it got them. Some may have been picked out or moved since.
        return self.source(self.rows[row]).renumbered(
            lambda other: next(iter(np.flatnonzero(self.rows == other).tolist()), None)
        )


@dataclass(frozen=True)
class Explanation:
    """A row's status, what changed in it, and why."""

    status: str
    changes: tuple[Change, ...] = ()
    general: Mapping[str, Any] = field(default_factory=dict)
    reasons: tuple[Reason, ...] = ()

    @property
    def broken(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(rule for reason in self.reasons for rule in reason.broken))

    @property
    def conflict(self) -> tuple[str, ...]:
        return next((reason.conflict for reason in self.reasons if reason.conflict), ())

    @property
    def runner_up(self) -> Mapping[str, Any] | None:
        return next((reason.runner_up for reason in self.reasons if reason.runner_up), None)

    @property
    def neighbours(self) -> tuple[Neighbour, ...]:
        """The other rows of its scene that forced the change."""
        return tuple(each for reason in self.reasons for each in reason.neighbours)

    @property
    def summary(self) -> str:
        """One line: what happened, and because of what."""
        events = [*map(str, self.changes)]
        events += [f"{slot}: some {node}" for slot, node in self.general.items()]
        if not events or self.status not in ("repaired", "generalised"):
            events.append(self.status)
        causes = [reason.text for reason in self.reasons if reason.text]
        if broken := self.broken:
            names = ", ".join(f"`{rule}`" for rule in broken)
            causes.insert(0, f"{names} {'was' if len(broken) == 1 else 'were'} broken")
        if neighbours := self.neighbours:
            named = " and ".join(dict.fromkeys(map(str, neighbours)))
            causes.append(f"its own label clashes with {named}")
        return "; ".join(events) + (f", because {' and '.join(causes)}" if causes else "")

    def __str__(self) -> str:
        lines = [self.summary]
        if self.conflict:
            shown = (
                self.conflict
                if len(self.conflict) <= 8
                else (*self.conflict[:3], "…", self.conflict[-1])
            )
            lines.append(f"  no labelling keeps all of: {', '.join(shown)}")
        for reason in self.reasons:
            if reason.runner_up:
                slots = ", ".join(f"{slot} = {value}" for slot, value in reason.runner_up.items())
                lines.append(
                    f"  runner-up: {slots} ({_short(reason.runner_up_odds)} times as likely)"
                )
        return "\n".join(lines)


def _short(probability: float) -> str:
    return f"{probability:.2f}" if probability >= 0.005 else f"{probability:.1g}"
