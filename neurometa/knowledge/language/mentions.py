"""The classes of a given head that declares none."""

import ast
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from neurometa.knowledge.base import Knowledge
from neurometa.knowledge.heads import Head, distinct_values
from neurometa.knowledge.language.syntax import parse


def completed(head: Head, knowledge: Knowledge) -> Head:
    """The head with the values that the rules mention for it, beside those that were seen.

    So the classes, and with them the compiled rules, stay the same from batch to batch, and a
    missing value can be any that the rules know. A head that indexes a map has just its keys.
    """
    keys, mentioned = _mentions(knowledge, head.name)
    # A table's "North" is the rows' "north", and no class of its own.
    seen = {str(value).casefold() for value in head.classes}
    unseen = [value for value in mentioned if str(value).casefold() not in seen]
    classes = list(keys or (*unseen, *head.classes))
    if head.values.dtype.kind in "ib":
        # Files spell numbers as text.
        spelt = {"true": True, "false": False}
        classes = [
            int(v) if str(v).lstrip("-").isdecimal() else spelt.get(str(v).lower(), v)
            for v in classes
        ]
    return replace(head, classes=tuple(distinct_values(np.array(classes, dtype=object))) or (0,))


@lru_cache(maxsize=256)
def _mentions(knowledge: Knowledge, head: str) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    keys: list[Any] = []
    mentioned: list[Any] = []
    for name, rule in knowledge.rules.items():
        if not isinstance(rule.source, str) or rule.is_smt:
            continue
        for node in ast.walk(parse(name, rule.source).tree):
            match node:
                case ast.Subscript(value=ast.Name(id=constant), slice=key) if _is(head, key):
                    if isinstance(entries := knowledge.constants.get(constant), dict):
                        keys += entries
                case ast.Compare(left=left, comparators=[right]):
                    for side, other in [(left, right), (right, left)]:
                        mentioned += _literals(other, knowledge) if _is(head, side) else []
                case ast.Call(func=ast.Name(id="table"), args=[ast.List(elts=slots), rows]):
                    for at in (at for at, slot in enumerate(slots) if _is(head, slot)):
                        mentioned += _column(rows, head, at, len(slots), knowledge)
    return tuple(dict.fromkeys(keys)), tuple(dict.fromkeys(mentioned))


def _is(head: str, node: ast.expr) -> bool:
    inner = node.value if isinstance(node, ast.Subscript) else node
    return isinstance(inner, ast.Name) and inner.id == head


def _constant(node: ast.expr, knowledge: Knowledge) -> Any:
    match node:
        case ast.Constant(value=value):
            return value
        case ast.List(elts=elements) | ast.Tuple(elts=elements):
            return [_constant(element, knowledge) for element in elements]
        case ast.Name(id=name):
            return knowledge.tables.get(name) or knowledge.constants.get(name)
    return None


def _literals(node: ast.expr, knowledge: Knowledge) -> Iterator[Any]:
    value = _constant(node, knowledge)
    return (
        v
        for v in (value if isinstance(value, list | dict) else [value])
        if isinstance(v, int | str)
    )


def _column(node: ast.expr, head: str, at: int, slots: int, knowledge: Knowledge) -> list[Any]:
    table = _constant(node, knowledge)
    names = [name.casefold() for name in getattr(table, "columns", ())]
    rows = [row for row in getattr(table, "rows", table) or () if isinstance(row, list | tuple)]
    if head.casefold() in names:
        return [row[names.index(head.casefold())] for row in rows]
    return [row[at] for row in rows if len(row) == slots and isinstance(row[at], int | str)]
