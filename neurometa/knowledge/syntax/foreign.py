"""Rules that are not in the rule language: Python predicates, and SMT-LIB text."""

import inspect
import re
import threading
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import numpy as np

from neurometa.errors import RuleError, suggest
from neurometa.knowledge import algebra
from neurometa.knowledge.expressions import Expr, Foreign
from neurometa.knowledge.layout import Layout

_TOKEN = re.compile(r'"(?:[^"]|"")*"|\|[^|]*\||;[^\n]*|[()]|[^\s()";|]+|\S')
# Tokens that z3 might end elsewhere than here, so that it would see other commands.
_DOUBTFUL = re.compile(r'^["|]$|\\|^[^"|]*#(?![xb])')
# z3 would also obey commands that read and write files.
_COMMANDS = ("assert", "declare-const", "declare-fun", "define-fun")
_IGNORED = ("set-logic", "set-info", "check-sat", "get-model", "exit")
# A z3 context is slow to make, and cannot be shared between threads.
_thread = threading.local()


def predicate_heads(name: str, function: Callable[..., object]) -> list[str]:
    """The heads that a predicate reads: its parameters that have no default."""
    parameters = inspect.signature(function).parameters.values()
    heads = [
        p.name
        for p in parameters
        if p.default is p.empty and p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
    ]
    if not heads:
        raise RuleError(f"The function of rule {name!r} needs a parameter for each head it reads.")
    return heads


def known_predicate_heads(
    name: str, function: Callable[..., object], known: Collection[str]
) -> list[str]:
    """`predicate_heads`, which must all be among the `known`."""
    for head in (heads := predicate_heads(name, function)):
        if head not in known:
            raise RuleError(
                f"Rule {name!r} takes the unknown head {head!r}. {suggest(head, known)}"
            )
    return heads


def answer_of(name: str, function: Callable[..., object], row: dict[str, Any]) -> bool:
    """What a predicate says of one row."""
    try:
        answer = function(**row)
    except Exception as error:
        raise RuleError(f"Rule {name!r} raised {error!r} on {row}.") from error
    if not isinstance(answer, bool | np.bool_):
        raise RuleError(f"Rule {name!r} returned {answer!r}, not True or False, on {row}.")
    return bool(answer)


def predicate(name: str, function: Callable[..., object], layout: Layout) -> Expr:
    """A function of one row's class values: an array for each head, or a scalar head's value."""
    heads = [layout.heads[head] for head in known_predicate_heads(name, function, layout.heads)]
    ends = np.cumsum([head.size for head in heads])[:-1]

    def test(codes: tuple[int, ...]) -> bool:
        row = {
            head.name: head.values[part].reshape(head.shape)
            if head.shape
            else head.classes[part[0]]
            for head, part in zip(heads, np.split(np.array(codes), ends), strict=True)
        }
        return answer_of(name, function, row)

    spans = [layout.slots[head.name] for head in heads]
    return _foreign(layout, [s for span in spans for s in range(span.start, span.stop)], test, None)


def smt(name: str, text: str, layout: Layout) -> Expr:
    """SMT-LIB assertions, in which `cell[1, 2]` is the constant `cell_1_2`."""
    import z3

    script, tokens = smt_script(name, text)
    known = {_smt_name(layout, slot): slot for slot in range(len(layout.owners))}
    slots = {symbol: slot for symbol, slot in known.items() if symbol in tokens}

    def to_z3(codes: list[Any], context: Any) -> Any:
        terms = {
            symbol: _smt_value(layout.owners[slot].classes, code, context)
            for (symbol, slot), code in zip(slots.items(), codes, strict=True)
        }
        constants = {symbol: z3.Const(symbol, term.sort()) for symbol, term in terms.items()}
        try:
            formula = z3.And(*z3.parse_smt2_string(script, decls=constants, ctx=context), context)
        except z3.Z3Exception as error:
            detail = error.value.decode() if isinstance(error.value, bytes) else error.value
            raise RuleError(f"Rule {name!r} is not valid SMT-LIB: {detail.strip()}") from None
        return z3.substitute(formula, *((constants[symbol], terms[symbol]) for symbol in terms))

    for symbol in _declared(text):
        if symbol not in known:
            raise RuleError(
                f"Rule {name!r} declares {symbol!r}, which is not a slot. {suggest(symbol, known)}"
            )
    test = partial(_smt_test, name, to_z3)
    test((0,) * len(slots))  # so that a fault in the text shows now
    return _foreign(layout, list(slots.values()), test, to_z3)


def smt_script(name: str, text: str) -> tuple[str, set[str]]:
    """The assertions and definitions in the text, and its symbols. Other commands are refused."""
    kept = []
    for command, span in _commands(name, text):
        if command[1] not in _COMMANDS + _IGNORED:
            raise RuleError(
                f"Rule {name!r} cannot use {command[1]!r}. {suggest(command[1], _COMMANDS)}"
            )
        # Slots are declared for the user. Blanks keep z3's line numbers right.
        is_kept = command[1] in ("assert", "define-fun")
        kept.append(text[span] if is_kept else re.sub(r"[^\n]", " ", text[span]))
    script = _TOKEN.sub(lambda token: _escaped(token[0]), "".join(kept))
    return script, {token.strip("|") for token in _TOKEN.findall(text)}


def _escaped(token: str) -> str:
    """z3 would take each byte of a string's UTF-8 for a character."""
    if not token.startswith('"'):
        return token
    return "".join(each if each.isascii() else f"\\u{{{ord(each):x}}}" for each in token)


def _declared(text: str) -> list[str]:
    return [c[2].strip("|") for c, _ in _commands("", text) if c[1].startswith("declare-")]


def _commands(name: str, text: str) -> list[tuple[list[str], slice]]:
    """The tokens of each top-level command, and its stretch of the text."""
    commands, tokens, depth, start = [], list[str](), 0, 0
    for match in _TOKEN.finditer(text):
        token = match.group()
        if token.startswith(";"):
            continue
        if (depth == 0 and token != "(") or _DOUBTFUL.search(token):
            raise RuleError(
                f"Rule {name!r} has the stray {token!r} at character {match.start() + 1}."
            )
        tokens.append(token)
        depth += (token == "(") - (token == ")")
        if depth == 0:
            commands.append((tokens, slice(start, match.end())))
            tokens, start = [], match.end()
    if depth or not commands:
        raise RuleError(f"Rule {name!r} needs whole SMT-LIB commands, such as `(assert (< a b))`.")
    return commands


def _smt_name(layout: Layout, slot: int) -> str:
    return re.sub(r"\W+", "_", layout.name(slot).rstrip("']"))


def _smt_value(classes: tuple[Any, ...], code: Any, context: Any) -> Any:
    import z3

    kinds = {type(value) for value in classes}
    make = (
        z3.BoolVal
        if kinds == {bool}
        else z3.IntVal
        if kinds == {int}
        else lambda v, c: z3.StringVal(str(v), c)
    )
    if kinds == {int} and classes == tuple(range(classes[0], classes[0] + len(classes))):
        return code + classes[0]
    term = make(classes[-1], context)
    for number, value in enumerate(classes[:-1]):
        term = z3.If(code == number, make(value, context), term, context)
    return term


def _smt_test(name: str, to_z3: Callable[[list[Any], Any], Any], codes: tuple[int, ...]) -> bool:
    import z3

    if not hasattr(_thread, "context"):
        _thread.context = z3.Context()
    context = _thread.context
    formula = z3.simplify(to_z3([z3.IntVal(code, context) for code in codes], context))
    if z3.is_true(formula) or z3.is_false(formula):
        return bool(z3.is_true(formula))
    solver = z3.Solver(ctx=context)
    solver.set(timeout=10_000)
    answer = solver.check(formula)
    if answer == z3.unknown:
        raise RuleError(f"z3 cannot decide rule {name!r} even with every slot known.")
    return bool(answer == z3.sat)


def _foreign(
    layout: Layout, slots: list[int], test: Callable[[tuple[int, ...]], bool], to_z3: Any
) -> Expr:
    codes = tuple(map(layout.code, slots))
    if all(code.is_constant for code in codes):
        return algebra.constant(test((0,) * len(codes)))
    return Foreign(codes, 0, 1, test, to_z3)
