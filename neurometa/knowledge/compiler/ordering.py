"""Orders of the slots to try. The size of a diagram depends on little else."""

import math
from collections import defaultdict
from collections.abc import Sequence

from neurometa.knowledge.expressions import AtMostZero, Expr, IsZero, Linear, walk
from neurometa.knowledge.layout import Layout

# A condition on more slots than this says little about which of them belong together.
_LOCAL = 6


def candidates(conditions: Sequence[Expr], layout: Layout) -> list[tuple[int, ...]]:
    """Distinct orders, the most promising first. Given slots lead: rows then skip most nodes."""
    written = _as_written(conditions)
    orders = [written, _neighbourly(conditions, written), sorted(written)]
    leading = [sorted(order, key=lambda slot: not layout.is_given[slot]) for order in orders]
    return list(dict.fromkeys(map(tuple, [*leading, written])))


def _as_written(conditions: Sequence[Expr]) -> list[int]:
    """As the rules name them, but long sums of numbers first, and column by column."""
    by_column: list[int] = []
    named: list[int] = []
    for node in walk(conditions):
        if isinstance(node, Linear):
            named += node.terms
        elif isinstance(node, IsZero | AtMostZero) and isinstance(total := node.args[0], Linear):
            scale = {slot: math.gcd(*(v - t[0] for v in t)) for slot, t in total.terms.items()}
            if len(scale) > 2 and max(scale.values()) >= 10 * min(scale.values()):
                by_column += sorted(scale, key=scale.__getitem__, reverse=True)
    return list(dict.fromkeys(by_column + named))


def _neighbourly(conditions: Sequence[Expr], slots: list[int]) -> list[int]:
    """Greedily keep few placed slots waiting for a neighbour."""
    waiting_for: dict[int, set[int]] = defaultdict(set)
    for condition in conditions:
        for slot in condition.slots if len(condition.slots) <= _LOCAL else ():
            waiting_for[slot] |= condition.slots - {slot}
    if not waiting_for:
        return slots
    neighbours = {slot: frozenset(waiting_for[slot]) for slot in slots}
    unplaced, placed = dict.fromkeys(slots), dict[int, int]()
    fringe: set[int] = set()

    def cost(slot: int) -> tuple[int, int, int, int]:
        near = neighbours[slot] & placed.keys()
        released = sum(len(waiting_for[other]) == 1 for other in near)
        newest = max((placed[other] for other in near), default=0)
        return bool(waiting_for[slot]) - released, -newest, len(waiting_for[slot]), slot

    while unplaced:
        slot = min(fringe, key=cost) if fringe else next(iter(unplaced))
        del unplaced[slot]
        placed[slot] = len(placed)
        for other in neighbours[slot]:
            waiting_for[other].discard(slot)
        fringe = (fringe | waiting_for[slot]) - {slot}
    return list(placed)
