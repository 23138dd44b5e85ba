"""The rule language's interpreter, for a string whose length is known."""

import ast
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from unicodedata import normalize

from neurometa.errors import InputError, RuleError
from neurometa.knowledge import algebra
from neurometa.knowledge.expressions import Expr
from neurometa.knowledge.rules import Table
from neurometa.knowledge.syntax import operators, values
from neurometa.knowledge.syntax.declarations import Declarations
from neurometa.knowledge.syntax.functions import Functions
from neurometa.knowledge.syntax.interpreter import Interpreter
from neurometa.knowledge.syntax.parsing import Source
from neurometa.knowledge.syntax.table_rule import is_title
from neurometa.knowledge.syntax.values import Choice, Grid
from neurometa.knowledge.text.conditions import Luhn, is_number


class Spelt(tuple[str, ...]):
    """Another text head's string, as its characters."""

    __slots__ = ()


class _TextFunctions(Functions):
    """No string is an error: where one cannot be read as asked, the comparison is false."""

    def length(self, slots: Any) -> Expr:
        if isinstance(slots, Grid | str):
            return algebra.constant(len(slots if isinstance(slots, str) else slots.cells))
        return super().length(slots)

    def fills(self, slots: Any, count: Any) -> Expr:
        return algebra.equal(self.length(slots), values.integer(count))

    def number(self, slots: Any) -> Expr:
        if (digits := _known(slots)) is None:
            return super().number(slots)
        self.requirements.append(algebra.constant(is_number(digits)))
        return algebra.constant(int(digits[:300]) if is_number(digits) else 0)

    def luhn(self, slots: Any) -> Expr:
        digits = _known(slots)
        return (
            super().luhn(slots) if digits is None else algebra.constant(Luhn().holds([digits])[0])
        )

    def table(self, slots: Any, rows: Any) -> Expr:
        if not isinstance(slots, Grid):
            return super().table(slots, rows)
        fitting = [
            list(word) for word in words_of(rows, slots.head.name) if len(word) == len(slots.cells)
        ]
        if not fitting or not len(slots.cells):
            return algebra.constant(bool(fitting))
        options = {character: code for code, character in enumerate(slots.head.classes)}
        coded = ([options.get(character, -1) for character in word] for word in fitting)
        return algebra.one_of([c.selector for c in slots.cells], (w for w in coded if -1 not in w))


class TextInterpreter(Interpreter):
    """Reads a part of a rule. Heads other than the text have plain values in the scope."""

    def __init__(
        self, source: Source, node: ast.expr, knowledge: Declarations, heads: Mapping[str, Any]
    ) -> None:
        known = {name: _opened(value) for name, value in heads.items()}
        scope = {**knowledge.constants, **knowledge.tables, **known}
        super().__init__(replace(source, tree=node), scope, _TextFunctions(knowledge.hierarchy, ()))

    def plain(self) -> Any:
        """The value of a part that does not name the text, or None if it has none."""
        try:
            value = self._value(self._source.tree)
        except InputError as error:
            raise self._source.fault(self._at, str(error), type(error)) from None
        return value if algebra.all_of(self._functions.requirements).low else None

    def _evaluate(self, node: ast.expr) -> Any:
        if not isinstance(node, ast.Subscript):
            return super()._evaluate(node)
        container, key = self._listed(node.value), self._key(node.slice)
        if isinstance(container, Grid | _Characters) and isinstance(key, int):
            size = len(container.cells if isinstance(container, Grid) else container)
            if not -size <= key < size:
                self._functions.requirements.append(algebra.constant(0))
                return Choice(algebra.constant(0), ("0",))
        if isinstance(container, dict) and container and isinstance(key, Choice):
            is_key = [option in container or str(option) in container for option in key.options]
            self._functions.requirements.append(algebra.pick(key.selector, is_key))
            spare = next(iter(container))
            keys = (each if ok else spare for each, ok in zip(key.options, is_key, strict=True))
            key = replace(key, options=tuple(keys))
        found = operators.index(container, key)
        is_slice = isinstance(container, _Characters) and isinstance(key, slice)
        return _Characters(found) if is_slice else found

    def _test(self, op: ast.cmpop, left: Any, right: Any) -> Expr:
        is_string = [isinstance(side, Grid | _Characters) for side in (left, right)]
        for side, other in ((left, right), (right, left)):
            is_text = isinstance(side, Grid) or (isinstance(side, Choice) and side.head is not None)
            if is_text and isinstance(other, int):
                raise RuleError(f"text is compared with the number {other}: use `number(…)`.")
        if isinstance(op, ast.Eq | ast.NotEq) and any(is_string):
            left, right = (list(side) if isinstance(side, str) else side for side in (left, right))
        elif isinstance(op, ast.In | ast.NotIn) and any(is_string):
            found = self._within(left, right) if is_string[1] else self._among(left, right)
            return found if isinstance(op, ast.In) else algebra.is_zero(found)
        return super()._test(op, left, right)

    def _among(self, string: Any, words: Any) -> Expr:
        if isinstance(string, Grid):
            return self._functions.table(string, words)
        return algebra.constant("".join(string) in words_of(words))

    @staticmethod
    def _within(part: Any, string: Any) -> Expr:
        sought = values.items(part) if isinstance(part, str | Grid | list) else [part]
        letters = values.items(string)
        starts = range(len(letters) - len(sought) + 1)
        return algebra.any_of(operators.equal(sought, letters[s : s + len(sought)]) for s in starts)


class _Characters(list[str]):
    """A `Spelt` as the interpreter takes it."""


def words_of(rows: Any, head: str = "") -> frozenset[str]:
    """The words of a list, or of a table with one column, whose header may be the first."""
    if isinstance(rows, Table):
        # pandas heads a column with 0, but among numbers that is one of them.
        is_zero = rows.columns == ("0",) and any(is_number(str(row[0])) for row in rows.rows)
        is_word = is_zero or (len(rows.columns) == 1 and not is_title(rows.columns[0], head))
        rows = [list(row) for row in (rows.columns,) * is_word + rows.rows]
    if not isinstance(rows, list) or not values.is_plain(rows):
        raise RuleError(f"expected a list of words, but got {values.describe(rows)}.")
    if not rows:
        raise RuleError("the word list is empty.")
    cells = [list(values.leaves(row)) for row in rows]
    for row in (row for row in cells if len(row) != 1):
        raise RuleError(f"a word list has one word in each row, not {row}.")
    # A model may spell an accent as part of its letter, or as a class of its own.
    words = {str(row[0]) for row in cells}
    return frozenset(words).union(normalize(form, w) for w in words for form in ("NFC", "NFD"))


def _opened(value: Any) -> Any:
    """A head's value, which is kept hashable, in the form that rules index."""
    if isinstance(value, Spelt):
        return _Characters(value)
    if isinstance(value, frozenset):
        return dict(value)
    return [_opened(item) for item in value] if isinstance(value, tuple) else value


def _known(slots: Any) -> str | None:
    """The characters joined, unless they depend on the text."""
    parts = [values.as_choice(leaf).options for leaf in values.leaves(slots)]
    return None if any(len(part) > 1 for part in parts) else "".join(str(p[0]) for p in parts)
