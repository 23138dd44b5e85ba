"""From a rule, and the values of all its heads but one text head, to a condition on that string."""

import ast
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from neurometa.errors import InputError, RuleError
from neurometa.knowledge.syntax import foreign, values
from neurometa.knowledge.syntax.declarations import Declarations
from neurometa.knowledge.syntax.parsing import Source, parse
from neurometa.knowledge.text.conditions import (
    ALWAYS,
    NEVER,
    AllOf,
    AnyOf,
    Condition,
    Luhn,
    Number,
    Opaque,
    Pattern,
    Words,
    negation,
)
from neurometa.knowledge.text.reading import Spelt, TextInterpreter, words_of
from neurometa.knowledge.text.unrolled import Unrolled

Values: TypeAlias = tuple[tuple[str, Any], ...]
"""Heads and their values: a class, nested tuples of those, a `Spelt`, or a set of attributes."""

# The name of each comparison in `operator`, and of the same with its sides swapped.
_TESTS: dict[type, tuple[str, str]] = {
    ast.Eq: ("eq", "eq"),
    ast.NotEq: ("ne", "ne"),
    ast.Lt: ("lt", "gt"),
    ast.LtE: ("le", "ge"),
    ast.Gt: ("gt", "lt"),
    ast.GtE: ("ge", "le"),
}


@lru_cache(maxsize=1 << 14)
def condition_of(knowledge: Declarations, rule: str, text: str, others: Values) -> Condition:
    """What a rule asks of the head `text`, where its other heads have these values."""
    stated = knowledge.rules[rule]
    if callable(stated.source):
        return Opaque(partial(_asked, rule, stated.source, text, others))
    if stated.is_smt:
        raise RuleError(f"Rule {rule!r} is SMT-LIB, which cannot name the text head {text!r}.")
    source = parse(rule, stated.source)
    source.require_known([*knowledge.constants, *knowledge.tables, text, *dict(others)])
    return _Translation(source, knowledge, text, others).condition(source.tree)


class _Translation:
    """Logic, patterns, word lists and whole numbers have automata. All else is unrolled."""

    def __init__(self, source: Source, knowledge: Declarations, text: str, others: Values) -> None:
        self._source, self._knowledge, self._text, self._others = source, knowledge, text, others

    def condition(self, node: ast.expr) -> Condition:
        if not self._names_text(node):
            return ALWAYS if self._interpreter(node).run().low else NEVER
        match node:
            case ast.BoolOp(op=ast.And(), values=operands):
                return AllOf.of(self._until(NEVER, operands))
            case ast.BoolOp(values=operands):
                return AnyOf.of(self._until(ALWAYS, operands))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return negation(self.condition(operand))
            case ast.Call(func=ast.Name(id="implies"), args=[premise, conclusion]):
                return self._chosen(premise, conclusion, ast.Constant(True))
            case ast.IfExp(test=test, body=then, orelse=otherwise):
                return self._chosen(test, then, otherwise)
            case ast.Call(ast.Name(id="all" | "any" as how), [ast.List(parts) | ast.Tuple(parts)]):
                return (AllOf if how == "all" else AnyOf).of(map(self.condition, parts))
            case ast.Call(ast.Name(id="luhn"), [subject]) if self._is_text(subject):
                return Luhn()
            case ast.Call(ast.Name(id="matches" | "table" as how), [subject, other]) if (
                self._is_text(subject) and not self._names_text(other)
            ):
                return self._pattern(other) if how == "matches" else self._words(other)
            case ast.Compare(left=left, ops=ops, comparators=rest):
                pairs = zip(ops, pairwise([left, *rest]), strict=True)
                tests = [self._compared(op, *sides) for op, sides in pairs]
                if all(tests):
                    return AllOf.of(filter(None, tests))
        named = {name.id for name in ast.walk(node) if isinstance(name, ast.Name)}
        others = tuple(each for each in self._others if each[0] in named)
        return Unrolled(self._source, node, self._text, self._knowledge, others)

    def _until(self, decisive: Condition, operands: list[ast.expr]) -> Iterator[Condition]:
        """As in Python, what follows the operand that decides is not read."""
        for operand in operands:
            yield (condition := self.condition(operand))
            if condition == decisive:
                return

    def _chosen(self, test: ast.expr, then: ast.expr, otherwise: ast.expr) -> Condition:
        chosen = self.condition(test)
        ways = ((chosen, then), (negation(chosen), otherwise))
        return AnyOf.of(AllOf.of([way, self.condition(node)]) for way, node in ways if way != NEVER)

    def _compared(self, op: ast.cmpop, left: ast.expr, right: ast.expr) -> Condition | None:
        is_swapped = self._names_text(right)
        subject, other = (right, left) if is_swapped else (left, right)
        if self._names_text(other):
            return None
        if self._is_text(subject):
            if isinstance(op, ast.In | ast.NotIn) and not is_swapped:
                found = self._words(other)
            elif isinstance(op, ast.Eq | ast.NotEq):
                found = self._word(other)
            else:
                return None
            return found if isinstance(op, ast.In | ast.Eq) else negation(found)
        modulus = None
        if isinstance(subject, ast.BinOp) and isinstance(subject.op, ast.Mod):
            modulus = None if self._names_text(subject.right) else self._plain(subject.right)
            subject = subject.left if isinstance(modulus, int) and modulus > 0 else subject
        match subject:
            case ast.Call(ast.Name(id="number"), [digits]) if (
                self._is_text(digits) and type(op) in _TESTS
            ):
                bound = self._plain(other)
                if isinstance(bound, int):
                    return Number(_TESTS[type(op)][is_swapped], int(bound), modulus)
                return NEVER if bound is None else None
        return None

    def _pattern(self, node: ast.expr) -> Condition:
        pattern = self._plain(node)
        try:
            if not isinstance(pattern, str):
                raise RuleError(
                    f"`matches` needs a pattern as text, not {values.describe(pattern)}."
                )
            return Pattern(pattern)
        except InputError as error:
            raise self._source.fault(node, str(error), type(error)) from None

    def _words(self, node: ast.expr) -> Condition:
        name = node.id if isinstance(node, ast.Name) and node.id in self._knowledge.tables else None
        rows = None if name else self._plain(node)
        try:
            return _listed(self._knowledge, name, self._text) if name else Words(words_of(rows))
        except InputError as error:
            raise self._source.fault(node, str(error), type(error)) from None

    def _word(self, node: ast.expr) -> Condition:
        word = self._plain(node)
        if not isinstance(word, str | list):
            fault = f"text is compared with {values.describe(word)}: use `number({self._text})`."
            raise self._source.fault(node, fault)
        return Words(frozenset(["".join(map(str, values.leaves(word)))]))

    def _plain(self, node: ast.expr) -> Any:
        return self._interpreter(node).plain()

    def _interpreter(self, node: ast.expr) -> TextInterpreter:
        return TextInterpreter(self._source, node, self._knowledge, dict(self._others))

    def _is_text(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Name) and node.id == self._text

    def _names_text(self, node: ast.expr) -> bool:
        return any(isinstance(each, ast.Name) and each.id == self._text for each in ast.walk(node))


@lru_cache(maxsize=16)
def _listed(knowledge: Declarations, table: str, text: str) -> Words:
    return Words(words_of(knowledge.tables[table], text))


def _asked(rule: str, function: Any, text: str, others: Values, string: str) -> bool:
    """A predicate gets a text head as a string, and any other as it always does."""
    row = {name: _as_argument(value) for name, value in others}
    if text in foreign.predicate_heads(rule, function):
        row[text] = string
    return foreign.answer_of(rule, function, row)


def _as_argument(value: Any) -> Any:
    if isinstance(value, Spelt):
        return "".join(value)
    return np.array(value) if isinstance(value, tuple) else value
