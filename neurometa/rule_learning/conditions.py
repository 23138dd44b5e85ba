"""Conditions, and the learned rules that hold them. Both print as they are written."""

import ast
import operator
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from neurometa.errors import InputError, suggest
from neurometa.knowledge.heads import ClassValue
from neurometa.rule_learning.features import Column, Columns
from neurometa.support.arrays import Array

_OPERATORS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
}
# Not Python's grammar, since a name in the context may be any text, such as "resnet-34".
_TERM = re.compile(
    r"(?P<column>(?:\[[^]]*]|[^=!<>[])+?)\s*"
    rf"(?P<sign>{'|'.join(_OPERATORS)})\s*"
    r"""(?P<value>'[^']*'|"[^"]*"|[-+.\w]+)(?:\s+and\s+(?=.)|$)"""
)


@dataclass(frozen=True)
class Term:
    """A column compared with a value. It never holds where the column is missing."""

    column: str
    sign: str
    value: ClassValue | float

    def holds(self, column: Column) -> Array:
        result = column.present.copy()
        try:
            result[column.present] = _OPERATORS[self.sign](
                column.values[column.present], self.value
            )
        except TypeError as error:
            raise InputError(f"Cannot test `{self}` on {column.values.dtype} values.") from error
        return result

    def __str__(self) -> str:
        return f"{self.column} {self.sign} {self.value!r}"


Condition: TypeAlias = tuple[Term, ...]
"""Terms that must all hold."""


@dataclass(frozen=True)
class LearnedRule:
    """Where a slot has `label` and the condition holds, the truth is `answer`.

    With no answer, the rule only says that the label is wrong. It was right on `hits` of the `rows`
    that it applied to in fitting.
    """

    slot: str
    label: ClassValue
    condition: Condition
    hits: int
    rows: int
    answer: ClassValue | None = None

    @property
    def chance(self) -> float:
        """That the rule is right on a new row, by Laplace's rule of succession."""
        return (self.hits + 1) / (self.rows + 2)

    def __str__(self) -> str:
        premise = spelt((Term(self.slot, "==", self.label), *self.condition))
        conclusion = "is wrong" if self.answer is None else f"= {self.answer!r}"
        return f"if {premise} then {self.slot} {conclusion} ({self.hits:,} of {self.rows:,} rows)"


def spelt(condition: Condition) -> str:
    return " and ".join(map(str, condition))


def listed(rules: Sequence[LearnedRule]) -> str:
    return "\n".join(map(str, rules)) or "No rule was learned."


def holds(condition: Condition, columns: Columns, rows: Array) -> Array:
    """Whether the condition holds, for each of `rows`."""
    result = np.ones(len(rows), dtype=bool)
    for term in condition:
        result &= term.holds(columns[term.column].take(rows))
    return result


def matches(
    rules: Sequence[LearnedRule], columns: Columns
) -> Iterator[tuple[LearnedRule, str, int, Array]]:
    """Each rule, with its head, its slot and the rows that it applies to."""
    for rule in rules:
        source, slot = columns.locate(rule.slot)
        codes = columns.predictions.codes(source.head.name).reshape(-1, source.head.size)
        rows = np.flatnonzero(codes[:, slot] == source.head.code(rule.label))
        yield rule, source.head.name, slot, rows[holds(rule.condition, columns, rows)]


def parse(text: str, columns: Columns) -> Condition:
    """A condition from text such as `coarse == 'fish' and context.depth > 30`."""
    terms: list[Term] = []
    rest = text.strip()
    while rest or not terms:
        if not (match := _TERM.match(rest)):
            raise InputError(
                f"{text!r} is neither a column nor comparisons of a column with a value, joined "
                f"by `and`. {suggest(text, columns.sources)}"
            )
        terms.append(Term(match["column"], match["sign"], _value(match["value"], text)))
        rest = rest[match.end() :]
    for term in terms:
        head = columns.locate(term.column)[0].head
        is_class = term.sign in ("==", "!=") and head.classes and not head.inferred
        if is_class and term.value not in head.classes:
            hint = suggest(term.value, head.classes)
            raise InputError(f"{term.value!r} in {text!r} is not a class of {head.name!r}. {hint}")
    return tuple(terms)


def _value(written: str, text: str) -> ClassValue | float:
    with suppress(SyntaxError, ValueError):
        if isinstance(value := ast.literal_eval(written), int | float | str):
            return value
    raise InputError(f"{written} in {text!r} is not a number, True, False or quoted text.")
