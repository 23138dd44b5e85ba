"""Stream: a budget that is tracked from batch to batch."""

import math
from dataclasses import dataclass, field
from typing import Any

from neurometa.control.cascade.router import Routed, Router

# The rows over which a surplus is spent, and over which a change in the data is noticed.
_HORIZON = 500
# The budget of this many rows is kept in hand, so that a run of hard rows is not turned away.
_RESERVE = 20


@dataclass(eq=False)
class Stream:
    """Get one from `Controller.stream`. After every call, `spent` is at most `budget × rows`.

    The price falls while there is money in hand, and rises when rows cost more than they did in
    tuning. If a batch would still overdraw, the rows that gain least for their cost go without.
    It keeps state, so use one for each thread.
    """

    _router: Router = field(repr=False)
    budget: float
    _fixed_mode: str | None = field(repr=False)
    rows: int = 0
    spent: float = 0.0
    _excess: float = field(default=0.0, repr=False)
    """How much more than planned a row has lately asked for."""

    def __call__(self, inputs: Any) -> Routed:
        if self._fixed_mode is not None:
            outcome = self._router.run_fixed(inputs, self._fixed_mode)
        else:
            outcome = self._routed(inputs)
        self.rows += len(outcome)
        self.spent += float(outcome.cost.sum())
        # A sum of costs can round to just above the product that it equals.
        if math.isclose(self.spent, allowance := self.budget * self.rows, rel_tol=1e-12):
            self.spent = min(self.spent, allowance)
        return outcome

    def _routed(self, inputs: Any) -> Routed:
        router, count = self._router, len(inputs)
        in_hand = self.budget * self.rows - self.spent
        aim = self.budget + (in_hand - _RESERVE * self.budget) / max(count, _HORIZON)
        level = router.plan.level_within(aim - router.overhead - self._excess)
        outcome = router.run(inputs, level, in_hand + self.budget * count)
        if count:
            wanted = (outcome.cost + outcome.denied).mean() - router.overhead
            excess = float(wanted - router.plan.spending[level])
            self._excess += (excess - self._excess) * count / (count + _HORIZON)
        return outcome
