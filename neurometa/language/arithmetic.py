"""Arithmetic: generated questions of mixed difficulty, and the exact answer to such a question."""

import ast
import operator
import re
from collections.abc import Callable
from decimal import Context, Decimal
from fractions import Fraction

import numpy as np

from neurometa.errors import InputError
from neurometa.language.generations import Question

_KINDS = (
    ("+", (1, 20), (1, 20)),
    ("+", (10, 99), (1, 9)),
    ("+", (10, 99), (10, 99)),
    ("+", (100, 999), (100, 999)),
    ("-", (10, 99), (1, 9)),
    ("-", (50, 99), (10, 49)),
    ("*", (2, 12), (2, 12)),
    ("*", (13, 99), (2, 9)),
    ("*", (13, 99), (13, 99)),
)
_MOST_QUESTIONS = 100_000
_LONGEST_QUESTION = 400
_QUESTION = re.compile(
    r"(?:math:|question:)?\s*(?:what is|calculate|compute)?([-+*/().\d\s]+)=?\s*\??",
    re.IGNORECASE | re.ASCII,
)
_SIGNS = str.maketrans("×÷−", "*/-")
_OPERATORS: dict[type, Callable[..., Fraction]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}


def arithmetic_questions(count: int, *, seed: int = 0) -> list[Question]:
    """Sums, differences and products such as `23 + 45`, from times tables to three digits.

    No two are the same, even with their operands swapped, so any slice is unseen by the rest.
    Easy kinds run out first: beyond a few thousand, most are hard.

    Examples:
        >>> questions = nm.language.arithmetic_questions(100)
    """
    if not 0 <= count <= _MOST_QUESTIONS:
        raise InputError(f"count must be from 0 to {_MOST_QUESTIONS}, not {count!r}.")
    random = np.random.default_rng(seed)
    distinct: dict[tuple[object, ...], str] = {}
    while len(distinct) < count:
        sign, *ranges = _KINDS[random.integers(len(_KINDS))]
        left, right = (int(random.integers(*bounds, endpoint=True)) for bounds in ranges)
        distinct.setdefault((sign, *sorted((left, right))), f"{left} {sign} {right}")
    texts = list(distinct.values())
    return [Question(texts[row], solve(texts[row])) for row in random.permutation(count)]


def solve(question: str) -> str | None:
    """The exact value of a question such as `What is (1 + 2) / 4?`, here `0.75`.

    None unless it is just numbers joined by + − × ÷ and brackets, with no division by zero.
    """
    if len(question) > _LONGEST_QUESTION:
        return None
    found = _QUESTION.fullmatch(question.translate(_SIGNS).strip())
    if not found:
        return None
    source = " ".join(found[1].split())
    try:
        tree = ast.parse(source, mode="eval").body
        return written(_value(tree, source)) if isinstance(tree, ast.BinOp) else None
    except (SyntaxError, ValueError, ZeroDivisionError):
        return None


def written(number: Fraction) -> str:
    """A number's one spelling: a decimal if that is exact, and otherwise a fraction."""
    top, bottom = Decimal(number.numerator), Decimal(number.denominator)
    digits = number.numerator.bit_length() + number.denominator.bit_length()
    quotient = Context(prec=digits).divide(top, bottom)
    return f"{quotient:f}" if quotient == number else f"{top}/{bottom}"


def _value(node: ast.expr, source: str) -> Fraction:
    match node:
        case ast.Constant():  # From its text, since 0.1 as a float is not a tenth.
            return Fraction(source[node.col_offset : node.end_col_offset])
        case ast.UnaryOp(op, operand):
            return _OPERATORS[type(op)](_value(operand, source))
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_value(left, source), _value(right, source))
    raise ValueError("not arithmetic")
