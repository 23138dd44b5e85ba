"""Walking a rule's syntax tree, with slots for values, to get its condition."""

import ast
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from neurometa.errors import InputError, LimitError, RuleError
from neurometa.knowledge import algebra
from neurometa.knowledge.expressions import Expr
from neurometa.knowledge.layout import Layout
from neurometa.knowledge.rules import Table
from neurometa.knowledge.syntax import operators, values
from neurometa.knowledge.syntax.functions import Functions
from neurometa.knowledge.syntax.parsing import MAX_DEPTH, Source
from neurometa.knowledge.syntax.table_rule import is_table_test
from neurometa.knowledge.syntax.values import Choice, Grid, Guarded, condition

MAX_STEPS = 200_000

_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.FloorDiv: "//", ast.Mod: "%"}
_COMPARISONS: dict[type, Callable[[Any, Any], Expr]] = {
    ast.Eq: operators.equal,
    ast.NotEq: lambda a, b: algebra.is_zero(operators.equal(a, b)),
    ast.LtE: operators.at_most,
    ast.GtE: lambda a, b: operators.at_most(b, a),
    ast.Lt: lambda a, b: algebra.is_zero(operators.at_most(b, a)),
    ast.Gt: lambda a, b: algebra.is_zero(operators.at_most(a, b)),
    ast.In: lambda a, b: operators.contains(b, a),
    ast.NotIn: lambda a, b: algebra.is_zero(operators.contains(b, a)),
}


def head_values(layout: Layout, open_heads: Collection[str]) -> dict[str, Any]:
    """What each head's name stands for in a rule."""
    scope = {}
    for name, head in layout.heads.items():
        if not name.isidentifier():  # no rule could name it
            continue
        cells = np.empty(head.size, dtype=object)
        for at, slot in enumerate(range(layout.slots[name].start, layout.slots[name].stop)):
            cells[at] = Choice(layout.code(slot), head.classes, slot, head, name in open_heads)
        scope[name] = Grid(head, cells.reshape(head.shape)) if head.shape else cells[0]
    return scope


class Interpreter:
    """Turns one rule into a condition."""

    def __init__(self, source: Source, scope: Mapping[str, Any], functions: Functions) -> None:
        self._source, self._scope, self._functions = source, scope, functions
        self._locals: dict[str, Any] = {}
        self._assumptions: list[Expr] = []
        self._steps, self._passes = 0, 1
        self._at: ast.AST = source.tree

    def run(self) -> Expr:
        self._source.require_known(self._scope)
        try:
            value = self._value(self._source.tree)
            if not values.is_numeric(value) or not values.integer(value).is_condition:
                raise RuleError(f"a rule must be true or false, not {values.describe(value)}.")
        except RecursionError:
            raise self._source.fault(
                self._at, f"this nests deeper than the limit of {MAX_DEPTH}.", LimitError
            ) from None
        except InputError as error:
            raise self._source.fault(self._at, str(error), type(error)) from None
        return algebra.all_of([*self._functions.requirements, condition(value)])

    def _value(self, node: ast.expr) -> Any:
        outer, self._at = self._at, node
        value = self._evaluate(node)
        for assumption in self._assumptions:
            value = values.narrowed(value, assumption)
        self._spend(1 + _size(value) // 64)
        value = values.settled(value)
        self._at = outer
        return value

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise LimitError(f"the rule expands beyond the limit of {MAX_STEPS:,} steps.")

    def _evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=value):
                return value
            case ast.Name(id=name):
                return self._locals[name] if name in self._locals else self._scope[name]
            case ast.List(elts=elements) | ast.Tuple(elts=elements):
                return [self._value(element) for element in elements]
            case ast.ListComp() | ast.GeneratorExp():
                return list(self._loop(node.elt, node.generators, algebra.constant(1)))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return algebra.is_zero(condition(self._value(operand)))
            case ast.UnaryOp(op=sign, operand=operand):
                return operators.arithmetic(
                    "*", -1 if isinstance(sign, ast.USub) else 1, self._value(operand)
                )
            case ast.BinOp(left=left, op=op, right=right):
                return operators.arithmetic(
                    _ARITHMETIC[type(op)], self._value(left), self._value(right)
                )
            case ast.BoolOp(op=op, values=operands):
                return self._junction(operands, goes_on_if=isinstance(op, ast.And))
            case ast.IfExp(test=test, body=then, orelse=otherwise):
                chosen = condition(self._value(test))
                return values.choose(
                    chosen,
                    self._given(chosen, then),
                    self._given(algebra.is_zero(chosen), otherwise),
                )
            case ast.Compare():
                return self._compare(node)
            case ast.Subscript(value=container, slice=key):
                return operators.index(self._listed(container), self._key(key))
            case ast.Call(func=ast.Name(id="implies"), args=[premise, conclusion]):
                holds = condition(self._value(premise))
                return algebra.implies(holds, condition(self._given(holds, conclusion)))
            case ast.Call(func=ast.Name(id=function), args=arguments):
                return getattr(self._functions, function)(*map(self._value, arguments))
        raise RuleError("a slice can only stand in square brackets.")

    def _listed(self, node: ast.expr) -> Any:
        """A value, with a table as the list of its rows."""
        value = self._value(node)
        return [list(row) for row in value.rows] if isinstance(value, Table) else value

    def _key(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Tuple) and node.elts:
            return tuple(map(self._key, node.elts))
        if not isinstance(node, ast.Slice):
            return self._value(node)
        bounds = [part and self._value(part) for part in (node.lower, node.upper, node.step)]
        if not all(isinstance(bound, int | None) for bound in bounds) or bounds[2] == 0:
            raise RuleError("a slice needs constant integers, and a step other than 0.")
        return slice(*bounds)

    def _compare(self, node: ast.Compare) -> Expr:
        requirements = self._functions.requirements
        start = len(requirements)
        operands = [self._listed(operand) for operand in (node.left, *node.comparators)]
        tests = [
            self._test(op, left, right)
            for op, left, right in zip(node.ops, operands, operands[1:], strict=False)
        ]
        needed, requirements[start:] = requirements[start:], []
        return algebra.all_of([*needed, *tests])

    def _test(self, op: ast.cmpop, left: Any, right: Any) -> Expr:
        if isinstance(op, ast.In | ast.NotIn) and is_table_test(left, right):
            listed = self._functions.table(left, right)
            return listed if isinstance(op, ast.In) else algebra.is_zero(listed)
        return _COMPARISONS[type(op)](left, right)

    def _junction(self, operands: list[ast.expr], goes_on_if: bool) -> Any:
        """`and` or `or`. As in Python, its value is the operand at which it stops."""
        seen: list[tuple[Any, Expr]] = []
        on_one_slot: Expr = algebra.constant(1)
        for operand in operands:
            value = self._given(on_one_slot, operand)
            goes_on = condition(value) if goes_on_if else algebra.is_zero(condition(value))
            seen.append((value, goes_on))
            if len(goes_on.slots) <= 1 and len(on_one_slot.slots) < 8:
                on_one_slot = algebra.all_of([on_one_slot, goes_on])
            if on_one_slot.high == 0:
                break
        if all(values.integer(value).is_condition for value, _ in seen):
            return (algebra.all_of if goes_on_if else algebra.any_of)(condition(v) for v, _ in seen)
        result = seen.pop()[0]
        for value, goes_on in reversed(seen):
            result = values.choose(goes_on, result, value)
        return result

    def _given(self, assumption: Expr, node: ast.expr) -> Any:
        """The value of a node that Python would only reach where the assumption holds."""
        if assumption.high == 0:
            return 0
        with self._assuming(assumption):
            return self._value(node)

    @contextmanager
    def _assuming(self, assumption: Expr) -> Iterator[None]:
        requirements, before = self._functions.requirements, self._assumptions
        start = len(requirements)
        on_one_slot = [each for each in algebra.conjuncts(assumption) if len(each.slots) == 1]
        if on_one_slot:
            self._assumptions = list(algebra.conjuncts(algebra.all_of([*before, *on_one_slot])))
        yield
        self._assumptions = before
        requirements[start:] = [algebra.implies(assumption, each) for each in requirements[start:]]

    def _loop(
        self, element: ast.expr, loops: list[ast.comprehension], guard: Expr
    ) -> Iterator[Any]:
        if not loops:
            value = self._given(guard, element)
            if guard.is_constant:
                yield value
            elif values.is_list(value):
                raise RuleError("a comprehension of lists cannot be filtered by a slot.")
            else:
                yield Guarded(value, guard)
            return
        outer, items = self._locals, values.items(self._listed(loops[0].iter))
        # Loops that could not end in time are refused before they start. Later passes may be short.
        passes, self._passes = self._passes, self._passes * len(items)
        if len(items) > MAX_STEPS or self._passes > 10 * MAX_STEPS:
            self._spend(self._passes)
        for item in items:
            self._spend(1)
            inner = guard
            if isinstance(item, Guarded):
                item, inner = item.value, algebra.all_of([guard, item.guard])
            self._locals = outer | _bound(loops[0].target, item)
            for test in loops[0].ifs:
                inner = algebra.all_of([inner, condition(self._given(inner, test))])
            if inner.high:
                yield from self._loop(element, loops[1:], inner)
        self._locals, self._passes = outer, passes


def _bound(target: ast.expr, item: Any) -> dict[str, Any]:
    if isinstance(target, ast.Name):
        return {target.id: item}
    names, parts = (
        [ast.unparse(name) for name in ast.iter_child_nodes(target) if isinstance(name, ast.Name)],
        values.items(item),
    )
    if len(names) != len(parts):
        raise RuleError(f"cannot unpack {len(parts)} values into {len(names)} names.")
    return dict(zip(names, parts, strict=True))


def _size(value: Any) -> int:
    """Roughly the work that a value took, or that looking through it will take."""
    if isinstance(value, list):
        return len(value) + sum(_size(item) for item in value if isinstance(item, list | Grid))
    if isinstance(value, Grid):
        return int(value.cells.size)
    if isinstance(value, Choice):
        return len(value.options)
    return len(value.slots) if isinstance(value, Expr) else 0
