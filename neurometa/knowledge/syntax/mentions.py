"""The classes of a given head that declares none."""

import ast
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from neurometa.knowledge.declarations import Declarations
from neurometa.knowledge.heads import Head, distinct_values
from neurometa.knowledge.syntax.parsing import parse


class _Mentions(NamedTuple):
    """A head's values as keys of a map, in tables, and in other comparisons."""

    keys: list[Any]
    listed: list[Any]
    compared: list[Any]


def completed(head: Head, knowledge: Declarations) -> Head:
    """The head with the values that the rules mention for it, beside those that were seen.

    So the classes, and with them the compiled rules, stay the same from batch to batch, and a
    missing value can be any that the rules know. A head that indexes a map has just its keys.
    """
    keys, listed, compared = _mentions(knowledge, head.name)
    # A table's "North" is the rows' "north", and no class of its own.
    seen = {str(value).casefold() for value in head.classes}
    unseen = [value for value in listed + compared if str(value).casefold() not in seen]
    classes = list(keys or (*unseen, *head.classes))
    if head.values.dtype.kind in "ib":
        # Files spell numbers as text.
        spelt = {"true": True, "false": False}
        classes = [
            int(v) if str(v).lstrip("-").isdecimal() else spelt.get(str(v).lower(), v)
            for v in classes
        ]
    return replace(head, classes=tuple(distinct_values(np.array(classes, dtype=object))) or (0,))


def is_unbounded(head: str, knowledge: Declarations) -> bool:
    """Whether no map or table lists the head's values, so that a missing one could be anything."""
    mentions = _mentions(knowledge, head)
    return not (mentions.keys or mentions.listed)


@lru_cache(maxsize=256)
def _mentions(knowledge: Declarations, head: str) -> _Mentions:
    found = _Mentions([], [], [])
    for name, rule in knowledge.rules.items():
        if not isinstance(rule.source, str) or rule.is_smt:
            continue
        for node in ast.walk(parse(name, rule.source).tree):
            match node:
                case ast.Subscript(value=ast.Name(id=constant), slice=key) if _is(head, key):
                    if isinstance(entries := knowledge.constants.get(constant), dict):
                        found.keys.extend(entries)
                case ast.Compare(left=left, comparators=[right]):
                    for side, other in [(left, right), (right, left)]:
                        if _is(head, side):
                            into = (
                                found.listed if isinstance(other, ast.Subscript) else found.compared
                            )
                            into.extend(_literals(_constant(other, knowledge)))
                    if isinstance(left, ast.List | ast.Tuple):
                        found.listed.extend(_column(left.elts, right, head, knowledge))
                case ast.Call(
                    func=ast.Name(id="table"), args=[ast.List(slots) | ast.Tuple(slots), rows]
                ):
                    found.listed.extend(_column(slots, rows, head, knowledge))
    return _Mentions(*(list(dict.fromkeys(values)) for values in found))


def _is(head: str, node: ast.expr) -> bool:
    inner = node.value if isinstance(node, ast.Subscript) else node
    return isinstance(inner, ast.Name) and inner.id == head


def _constant(node: ast.expr, knowledge: Declarations) -> Any:
    match node:
        case ast.Constant(value=value):
            return value
        case ast.List(elts=elements) | ast.Tuple(elts=elements):
            return [_constant(element, knowledge) for element in elements]
        case ast.Name(id=name):
            return knowledge.tables.get(name) or knowledge.constants.get(name)
        case ast.Subscript(value=container):  # any of its entries
            entries = _constant(container, knowledge)
            return list(entries.values()) if isinstance(entries, dict) else entries
    return None


def _literals(value: Any) -> Iterator[Any]:
    if isinstance(value, int | str):
        yield value
    elif isinstance(value, list | dict):
        for item in value:
            yield from _literals(item)


def _column(slots: list[ast.expr], rows: ast.expr, head: str, knowledge: Declarations) -> list[Any]:
    """The entries of a table that the head is held against."""
    places = [at for at, slot in enumerate(slots) if _is(head, slot)]
    table = _constant(rows, knowledge)
    names = [name.casefold() for name in getattr(table, "columns", ())]
    if places and head.casefold() in names:
        places = [names.index(head.casefold())]
    listed = getattr(table, "rows", table if isinstance(table, list) else ())
    whole = (row for row in listed if isinstance(row, list | tuple) and len(row) >= len(slots))
    return list(_literals([row[at] for row in whole for at in places]))
