"""Reading a rule that reaches across rows.

Of a layout with n slots, slot `s` is the row's own and slot `n + s` is the previous row's.
"""

import ast
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from neurometa.errors import RuleError
from neurometa.knowledge import algebra
from neurometa.knowledge.expressions import Expr
from neurometa.knowledge.layout import Layout
from neurometa.knowledge.rules import Table
from neurometa.knowledge.scenes.aggregates import (
    MOST_ROWS,
    OF_SCENE,
    Count,
    Distinct,
    InOrder,
    Same,
)
from neurometa.knowledge.syntax import values
from neurometa.knowledge.syntax.functions import Functions
from neurometa.knowledge.syntax.interpreter import Interpreter
from neurometa.knowledge.syntax.parsing import ACROSS_ROWS, Source
from neurometa.knowledge.syntax.table_rule import codes_of_entries
from neurometa.knowledge.syntax.values import Choice, Grid, describe


class SceneInterpreter(Interpreter):
    """Turns one rule into a condition on a row, the row before it and the scene's aggregates."""

    def __init__(
        self, source: Source, scope: Mapping[str, Any], functions: Functions, layout: Layout
    ) -> None:
        super().__init__(source, scope, functions)
        self._width = len(layout.owners)
        self._earlier: dict[int, Expr] = {}
        self.skips_first = False
        """Whether the rule reads the previous row other than to count."""

    def _evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.Call(func=ast.Name(id=function), args=arguments) if function in ACROSS_ROWS:
                # What is assumed of this row says nothing of the others.
                before = self._assumptions, self.skips_first
                self._assumptions = []
                operands = [self._value(argument) for argument in arguments]
                self._assumptions, self.skips_first = before
                return getattr(self, f"_{function}")(*operands)
        return super()._evaluate(node)

    def _previous(self, value: Any) -> Any:
        self.skips_first = True
        if isinstance(value, Grid):
            return Grid(value.head, np.frompyfunc(self._previous, 1, 1)(value.cells))
        if isinstance(value, list):
            return [self._previous(item) for item in value]
        slot, head = self._slot("previous", value), value.head
        if slot not in self._earlier:
            self._earlier[slot] = algebra.lookup(self._width + slot, range(len(head.classes)))
        return replace(
            value, selector=self._earlier[slot], options=head.classes, slot=self._width + slot
        )

    def _count(self, value: Any) -> Expr:
        if not values.is_numeric(value) or not values.integer(value).is_condition:
            raise RuleError(
                f"`count` takes a condition, such as `object == 'ball'`, not {describe(value)}."
            )
        return Count((), 0, MOST_ROWS, _of_a_row("count", values.condition(value)), 1)

    def _in_order(self, value: Any, listed: Any) -> Expr:
        return InOrder((), 0, 1, *self._places("in_order", value, listed))

    def _distinct(self, value: Any, listed: Any = None) -> Expr:
        return Distinct((), 0, 1, *self._places("distinct", value, listed))

    def _same(self, value: Any) -> Expr:
        tests = []
        for cell in values.leaves(value):
            slot, size = self._slot("same", cell), len(cell.options)
            tests.append(Same((), 0, 1, algebra.lookup(slot, range(1, size + 1)), size))
        return algebra.all_of(tests)

    def _slot(self, function: str, value: Any) -> int:
        if not isinstance(value, Choice) or value.slot is None or value.slot >= self._width:
            raise RuleError(f"`{function}` takes a head of this row, or some of its slots.")
        return value.slot

    def _places(self, function: str, value: Any, listed: Any) -> tuple[Expr, int]:
        """The place of a row's value in the list, from 1, and how many places can be taken."""
        if values.is_list(value) or values.is_plain(value):
            raise RuleError(f"`{function}` takes a head with one slot, not {describe(value)}.")
        cell = values.as_choice(value)
        if listed is None:
            first: dict[Any, int] = {}
            places = [first.setdefault(str(option), len(first) + 1) for option in cell.options]
        else:
            places, entries = [0] * len(cell.options), _entries(function, listed)
            meanings = codes_of_entries(cell, set(entries), self._functions.declared)
            for place, entry in enumerate(filter(meanings.get, entries), start=1):
                for code in meanings[entry]:
                    if places[code]:
                        raise RuleError(f"the list of `{function}` has {entry!r} twice.")
                    places[code] = place
        return _of_a_row(function, algebra.pick(cell.selector, places)), max(*places, 1)


def _entries(function: str, listed: Any) -> list[Any]:
    if isinstance(listed, Table) and all(len(row) == 1 for row in listed.rows):
        return [row[0] for row in listed.rows]
    if not isinstance(listed, list) or not all(isinstance(each, int | str) for each in listed):
        raise RuleError(f"`{function}` needs a list of classes, or a table with one column.")
    return listed


def _of_a_row(function: str, term: Expr) -> Expr:
    if term.slots & OF_SCENE:
        raise RuleError(f"`{function}` cannot hold another function of the whole scene.")
    return term
