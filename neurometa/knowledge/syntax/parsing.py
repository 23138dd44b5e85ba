"""Parsing a rule, and refusing whatever is not in the language."""

import ast
import warnings
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import lru_cache

from neurometa.errors import InputError, LimitError, RuleError, suggest

MAX_LENGTH = 100_000
MAX_DEPTH = 200

# The least and the most arguments of each function.
ACROSS_ROWS = {
    "count": (1, 1),
    "distinct": (1, 2),
    "in_order": (2, 2),
    "previous": (1, 1),
    "same": (1, 1),
}
FUNCTIONS = {
    "abs": (1, 1),
    "all": (1, 1),
    "all_different": (1, 1),
    "any": (1, 1),
    "at_least": (2, 2),
    "at_most": (2, 2),
    "exactly": (2, 2),
    "fills": (2, 2),
    "implies": (2, 2),
    "is_a": (2, 2),
    "length": (1, 1),
    "luhn": (1, 1),
    "matches": (2, 2),
    "number": (1, 1),
    "range": (1, 3),
    "sum": (1, 1),
    "table": (2, 2),
    **ACROSS_ROWS,
}
_NODES = (
    *(ast.BoolOp, ast.UnaryOp, ast.BinOp, ast.Compare, ast.IfExp, ast.Call, ast.Constant, ast.Name),
    *(ast.List, ast.Tuple, ast.Subscript, ast.Slice, ast.ListComp, ast.GeneratorExp),
)
_OPERATORS = (
    *(ast.And, ast.Or, ast.Not, ast.USub, ast.UAdd, ast.Add, ast.Sub, ast.Mult, ast.FloorDiv),
    *(ast.Mod, ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.In, ast.NotIn),
)


@dataclass(frozen=True)
class Source:
    """A parsed rule. `shift` is the number of lines put before its text to parse it."""

    name: str
    text: str
    tree: ast.expr
    shift: int

    def fault(self, node: ast.AST, message: str, kind: type[InputError] = RuleError) -> InputError:
        """An error that points at a part of the rule."""
        line = max(getattr(node, "lineno", 1) - self.shift, 1)
        before = self.text.split("\n")[line - 1].encode()[: getattr(node, "col_offset", 0)]
        column = len(before.decode(errors="ignore")) + 1
        return kind(f"{_place(self.name, self.text, line, column)}: {message}")

    def require_known(self, names: Collection[str]) -> None:
        """Refuse a name that is not a head, a constant, a table or a loop variable."""
        for node in self.free_names():
            if node.id not in names:
                raise self.fault(node, f"{node.id!r} is unknown. {suggest(node.id, names)}")

    def free_names(self) -> Iterator[ast.Name]:
        return _free_names(self.tree, frozenset())

    def functions(self) -> set[str]:
        calls = (node.func for node in ast.walk(self.tree) if isinstance(node, ast.Call))
        return {each.id for each in calls if isinstance(each, ast.Name)}


@lru_cache(maxsize=4096)
def parse(name: str, text: str) -> Source:
    if len(text) > MAX_LENGTH:
        raise LimitError(f"Rule {name!r} is longer than the limit of {MAX_LENGTH:,} characters.")
    text = text.replace("\r\n", "\n").replace("\r", "\n").strip()
    # Brackets let a rule run over several lines.
    shift = int("\n" in text)
    try:
        with warnings.catch_warnings(action="ignore"):  # '\d' in a pattern is welcome
            tree = ast.parse(f"(\n{text}\n)" if shift else text, mode="eval").body
    except SyntaxError as error:
        if "too many nested" in error.msg:
            raise _too_deep(name) from None
        place = _place(name, text, (error.lineno or 1) - shift, error.offset or len(text) + 1)
        raise RuleError(f"{place}: syntax error ({error.msg}).") from None
    except (RecursionError, MemoryError):
        raise _too_deep(name) from None
    except ValueError as error:
        raise RuleError(f"Rule {name!r} cannot be read: {error}.") from None
    source = Source(name, text, tree, shift)
    stack: list[tuple[ast.AST, ast.AST, int]] = [(tree, tree, 1)]
    while stack:
        node, located, depth = stack.pop()
        if depth > MAX_DEPTH:
            raise _too_deep(name)
        located = node if isinstance(node, ast.expr) else located
        if objection := _objection(node):
            raise source.fault(located, objection)
        stack.extend((child, located, depth + 1) for child in ast.iter_child_nodes(node))
    return source


def _place(name: str, text: str, line: int, column: int) -> str:
    where = f"line {line}, column {column}" if "\n" in text else f"column {column}"
    return f"Rule {name!r}, {where}"


def _too_deep(name: str) -> LimitError:
    return LimitError(f"Rule {name!r} nests deeper than the limit of {MAX_DEPTH}.")


def _objection(node: ast.AST) -> str | None:
    match node:
        case ast.Call(func=ast.Name(id=function)) if function not in FUNCTIONS:
            return f"there is no function {function!r}. {suggest(function, FUNCTIONS)}"
        case ast.Call(func=ast.Name(id=function), args=args, keywords=keywords):
            least, most = FUNCTIONS[function]
            if keywords or not least <= len(args) <= most:
                count = str(least) if least == most else f"{least} to {most}"
                return f"`{function}` takes {count} argument{'s' * (most > 1)}, without keywords."
        case ast.Call():
            return "only the built-in functions can be called."
        case ast.Constant(value=value) if not isinstance(value, int | str):
            return f"{value!r} is not an integer, text or a boolean."
        case ast.Div():
            return "`/` is not in the rule language: use `//`."
        case ast.comprehension(target=target, is_async=is_async):
            names = target.elts if isinstance(target, ast.Tuple | ast.List) else [target]
            if is_async or not all(isinstance(each, ast.Name) for each in names):
                return "a loop is written `for NAME in …` or `for NAME, NAME in …`."
        case _ if not isinstance(node, (*_NODES, *_OPERATORS, ast.expr_context)):
            return f"{type(node).__name__} is not in the rule language."
    return None


def _free_names(node: ast.AST, bound: frozenset[str]) -> Iterator[ast.Name]:
    match node:
        case ast.Name(id=name) if name not in bound:
            yield node
        case ast.ListComp() | ast.GeneratorExp():
            for loop in node.generators:
                yield from _free_names(loop.iter, bound)
                bound |= {each.id for each in ast.walk(loop.target) if isinstance(each, ast.Name)}
                for test in loop.ifs:
                    yield from _free_names(test, bound)
            yield from _free_names(node.elt, bound)
        case _:
            for child in node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node):
                yield from _free_names(child, bound)
