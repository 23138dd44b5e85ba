"""Check many conditions in one compiled call, at a cost that does not grow with their classes.

In numpy each subexpression is a call of its own, which for one row takes longer than the repair.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from neurometa.knowledge import expressions as ex
from neurometa.knowledge.expressions import Expr, walk
from neurometa.support.arrays import Array
from neurometa.support.jit import compiled

_KINDS = (
    *(ex.Linear, ex.Sum, ex.And, ex.Or, ex.OneOf, ex.AllDifferent),
    *(ex.IsZero, ex.AtMostZero, ex.Pick, ex.Product, ex.Quotient, ex.Remainder, ex.If),
)
_LINEAR, _SUM, _AND, _OR, _ONE_OF, _ALL_DIFFERENT = range(6)
_IS_ZERO, _AT_MOST_ZERO, _PICK, _PRODUCT, _QUOTIENT, _REMAINDER, _IF = range(6, 13)

# The values of a block of rows stay in the cache.
_BLOCK_CELLS = 1 << 14
_MAX_SPAN = 1 << 16


class Checks:
    """Conditions with a Python predicate, or a number too long for int64, evaluate themselves."""

    def __init__(self, conditions: Sequence[Expr]) -> None:
        fits: dict[Expr, bool] = {}
        for node in walk(conditions):
            fits[node] = _fits(node) and all(fits[arg] for arg in node.args)
        self._others = [each for each in conditions if not fits[each]]
        self._program = _program([each for each in conditions if fits[each]])

    def broken(self, codes: Array) -> Array:
        """How many conditions each row breaks, as floats, from (rows, slots) of known codes."""
        counts = np.zeros(len(codes))
        _count_broken(*self._program, np.ascontiguousarray(codes, np.int32), counts)
        for condition in self._others:
            counts += condition.evaluate(codes) == 0
        return counts


def _fits(node: Expr) -> bool:
    if type(node) not in _KINDS or node.dtype is object:
        return False
    if isinstance(node, ex.OneOf):
        return bool(node.keys.dtype == np.int64)
    return not isinstance(node, ex.AllDifferent) or len(_span(node)) <= _MAX_SPAN


def _span(node: Expr) -> range:
    return range(min(arg.low for arg in node.args), max(arg.high for arg in node.args) + 1)


def _program(conditions: Sequence[Expr]) -> tuple[Array, Array, Array]:
    """A step for each node, the operands of all steps, and the numbers that they look up.

    A step is its kind, the range of its operands, two numbers, and how many conditions it is.
    """
    lines = {node: at for at, node in enumerate(walk(conditions))}
    steps = np.zeros((len(lines), 6), np.int64)
    operands: list[tuple[int, int]] = []
    tables: list[int] = []
    for node, at in lines.items():
        first, start = len(operands), len(tables)
        operands += _operands(node, lines, tables)
        steps[at, :5] = _KINDS.index(type(node)), first, len(operands), start, len(tables)
        if isinstance(node, ex.Linear):
            steps[at, 3] = node.constant
        elif isinstance(node, ex.AllDifferent):
            steps[at, 3:5] = _span(node).start, _span(node).stop
    np.add.at(steps[:, 5], np.array([lines[each] for each in conditions], np.intp), 1)
    return steps, np.array(operands, np.int64).reshape(-1, 2), np.array(tables, np.int64)


def _operands(node: Expr, lines: dict[Expr, int], tables: list[int]) -> Iterator[tuple[int, int]]:
    """Each slot with the start of its table, or else each argument's line with its radix."""
    if isinstance(node, ex.Linear):
        for slot, values in node.terms.items():
            yield slot, len(tables)
            tables += values
    elif isinstance(node, ex.Pick):
        tables += node.table
    elif isinstance(node, ex.OneOf):
        tables += node.keys.tolist()
    yield from ((lines[arg], arg.high + 1) for arg in node.args)


@compiled
def _count_broken(
    steps: Array, operands: Array, tables: Array, codes: Array, counts: Array
) -> None:
    size = max(1, min(len(codes), _BLOCK_CELLS // (len(steps) + codes.shape[1])))
    values = np.empty((len(steps), size), np.int64)
    for start in range(0, len(codes), size):
        rows = min(size, len(codes) - start)
        for at in range(len(steps)):
            kind, first, end = steps[at, 0], steps[at, 1], steps[at, 2]
            low, high = steps[at, 3], steps[at, 4]
            if kind == _LINEAR:
                for row in range(rows):
                    total = low
                    for term in range(first, end):
                        code = max(codes[start + row, operands[term, 0]], 0)
                        total += tables[operands[term, 1] + code]
                    values[at, row] = total
            elif kind == _ALL_DIFFERENT:
                taken_in = np.full(high - low, -1)
                for row in range(rows):
                    values[at, row] = 1
                    for term in range(first, end):
                        value = values[operands[term, 0], row] - low
                        values[at, row] &= taken_in[value] != row
                        taken_in[value] = row
            elif kind <= _ONE_OF:
                for row in range(rows):
                    total = 1 if kind == _AND else 0
                    for term in range(first, end):
                        value = values[operands[term, 0], row]
                        total = _joined(kind, total, value, operands[term, 1])
                    values[at, row] = _has(tables, low, high, total) if kind == _ONE_OF else total
            else:
                a, b, c = operands[first, 0], operands[(first + end) // 2, 0], operands[end - 1, 0]
                for row in range(rows):
                    value = _applied(kind, values[a, row], values[b, row], values[c, row])
                    values[at, row] = tables[low + value] if kind == _PICK else value
            for row in range(rows if steps[at, 5] else 0):
                counts[start + row] += steps[at, 5] * (values[at, row] == 0)


@compiled
def _joined(kind: int, total: int, value: int, radix: int) -> int:
    if kind == _AND:
        return total & (value != 0)
    if kind == _OR:
        return total | (value != 0)
    return total + value if kind == _SUM else total * radix + value


@compiled
def _applied(kind: int, a: int, b: int, c: int) -> int:
    if kind == _IS_ZERO:
        return int(a == 0)
    if kind == _AT_MOST_ZERO:
        return int(a <= 0)
    if kind == _PRODUCT:
        return a * b
    if kind == _QUOTIENT:
        return a // b
    if kind == _REMAINDER:
        return a % b
    return c if kind == _IF and not a else b


@compiled
def _has(ordered: Array, low: int, end: int, key: int) -> int:
    high = end
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ordered[middle] < key else (low, middle)
    return int(low < end and ordered[low] == key)
