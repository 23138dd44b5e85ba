"""What the rules do with a given head that declares no classes, and so which form it can take."""

import ast
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from neurometa.knowledge.given import ANY_OTHER, Listed
from neurometa.knowledge.syntax.declarations import Declarations
from neurometa.knowledge.syntax.lowering import names_head
from neurometa.knowledge.syntax.parsing import parse

_EQUALITIES = ast.Eq | ast.NotEq
_MEMBERSHIPS = ast.In | ast.NotIn


@lru_cache(maxsize=256)
def as_listed(knowledge: Declarations, head: str, shape: tuple[int, ...]) -> Listed | None:
    """The head, if the rules only look it up in tables and compare it with constants."""
    in_tables, compared = list[Any](), list[Any]()
    for path, constants in _uses(knowledge, head, shape):
        match path:
            case [
                ast.expr() as slot,
                ast.List(slots) | ast.Tuple(slots),
                ast.Call(func=ast.Name("table")) as call,
                *_,
            ]:
                found = _column(_value(call.args[-1], constants), slots, slots.index(slot))
                into = in_tables
            case [slot, ast.Compare(ops=[op], left=left, comparators=[right]), *_]:
                found, into = _rivals(op, right if slot is left else left, constants), compared
                if isinstance(op, _MEMBERSHIPS) and slot is right:
                    return None
            case _:
                return None
        if found is None or not all(isinstance(value, int | str) for value in found):
            return None
        into += found
    classes = tuple(dict.fromkeys([*compared, *in_tables, ANY_OTHER]))
    return Listed(head, shape, classes, "given", inferred=True, in_tables=frozenset(in_tables))


@lru_cache(maxsize=256)
def is_only_a_number(knowledge: Declarations, head: str, shape: tuple[int, ...]) -> bool:
    """Whether the rules do nothing but arithmetic with the head, and compare the results."""

    def is_arithmetic(node: ast.AST) -> bool:
        is_sum = isinstance(node, ast.Call) and ast.unparse(node.func) == "sum"
        return is_sum or isinstance(node, ast.BinOp | ast.UnaryOp)

    for path, _ in _uses(knowledge, head, shape):
        end = next((node for node in path[1:] if not is_arithmetic(node)), None)
        if not isinstance(end, ast.Compare) or any(isinstance(o, _MEMBERSHIPS) for o in end.ops):
            return False
    return True


def _uses(
    knowledge: Declarations, head: str, shape: tuple[int, ...]
) -> Iterator[tuple[list[ast.AST], dict[str, Any]]]:
    """Each mention of the head or one of its slots, as the nodes from it up to the rule's root.

    With it come the constants in view. A foreign rule, or one across rows, has no nodes.
    """
    for name, rule in knowledge.rules.items():
        if not isinstance(rule.source, str) or rule.is_smt or name in knowledge.scene_rules:
            if names_head(rule, head):
                yield [], {}
            continue
        nodes = list(ast.walk(parse(name, rule.source).tree))
        parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
        names = [node for node in nodes if isinstance(node, ast.Name)]
        shadowed = {node.id for node in names if isinstance(node.ctx, ast.Store)}
        known = {**knowledge.constants, **knowledge.tables}
        constants = {key: value for key, value in known.items() if key not in shadowed}
        for node in names:
            if node.id == head:
                path: list[ast.AST] = [node]
                while path[-1] in parents:
                    path.append(parents[path[-1]])
                for _ in shape:
                    if path[1:] and isinstance(path[1], ast.Subscript) and path[1].value is path[0]:
                        del path[0]
                yield path, constants


def _value(node: ast.expr, constants: dict[str, Any]) -> Any:
    """The value of a constant, or None."""
    match node:
        case ast.Constant(value=value):
            return value
        case ast.List(elts=elements) | ast.Tuple(elts=elements):
            return [_value(element, constants) for element in elements]
        case ast.Name(id=name):
            return constants.get(name)
    return None


def _rivals(op: ast.cmpop, other: ast.expr, constants: dict[str, Any]) -> list[Any] | None:
    """The values that a comparison can tell apart from the rest."""
    options = [_value(other, constants)]
    if isinstance(other, ast.Subscript):
        entries = _value(other.value, constants)
        if not isinstance(entries, dict):
            return None
        options = list(entries.values())
    if isinstance(op, _MEMBERSHIPS) and all(isinstance(each, list | dict) for each in options):
        return [value for each in options for value in each]
    return options if isinstance(op, _EQUALITIES) else None


def _column(table: Any, slots: list[ast.expr], place: int) -> list[Any] | None:
    """The entries that one of the slots is held against: by its head's name, or else its place."""
    rows = getattr(table, "rows", table)
    titles = [title.casefold() for title in getattr(table, "columns", ())]
    heads = [slot.value if isinstance(slot, ast.Subscript) else slot for slot in slots]
    names = [ast.unparse(head).casefold() for head in heads]
    if len(set(names)) == len(names) and set(names) <= set(titles):
        return [row[titles.index(names[place])] for row in rows]
    # A loop's variable may stand for a head that a title names, and a head for several slots.
    if names[place] in titles[:place] + titles[place + 1 :] or not isinstance(rows, list | tuple):
        return None
    is_aligned = all(isinstance(row, list | tuple) and len(row) == len(slots) for row in rows)
    return [row[place] for row in rows] if is_aligned else None
