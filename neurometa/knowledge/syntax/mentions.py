"""The classes of a given head that declares none."""

import ast
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from neurometa.errors import NeurometaWarning, suggest
from neurometa.knowledge.heads import Head, distinct_values
from neurometa.knowledge.syntax.declarations import Declarations
from neurometa.knowledge.syntax.parsing import parse
from neurometa.support.spelling import table_key, whole


class _Mentions(NamedTuple):
    """A head's values as keys of a map, in tables, and in other comparisons."""

    keys: list[Any]
    listed: list[Any]
    compared: list[Any]
    required: list[Any]
    """Those of the listed that are in a table which every row must be in."""


def completed(head: Head, knowledge: Declarations) -> Head:
    """The head with the values that the rules mention for it, beside those that were seen.

    So the classes, and with them the compiled rules, stay the same from batch to batch, and a
    missing value can be any that the rules know. A head that indexes a map has just its keys.
    """
    keys, listed, compared, _ = _mentions(knowledge, head.name)
    # One name among a batch's numbers makes them all text.
    numbers = {value for value in compared if isinstance(value, int)}
    own = [_as_number(value) if whole(value) in numbers else value for value in head.classes]
    # A table's "North" is the rows' "north", and no class of its own.
    seen = set(map(table_key, own))
    unseen = [value for value in listed + compared if table_key(value) not in seen]
    classes = list(keys or (*unseen, *own))
    if head.values.dtype.kind in "ib":
        # Files spell numbers as text.
        spelt = {"true": True, "false": False}
        classes = [
            int(v) if str(v).isdecimal() else spelt.get(str(v).lower(), _as_number(v))
            for v in classes
        ]
    return replace(head, classes=tuple(distinct_values(np.array(classes, dtype=object))) or (0,))


def _as_number(value: Any) -> Any:
    return number if isinstance(value, str) and (number := whole(value)) is not None else value


def warn_of_unlisted(head: Head, knowledge: Declarations) -> None:
    """Warn of the head's values that are missing from a table which every row must be in."""
    known = _required_keys(knowledge, head.name)
    unlisted = (each for each in head.classes if table_key(each) not in known)
    if known and (shown := tuple(islice(unlisted, 5))):
        warnings.warn(_unlisted(knowledge, head.name, shown), NeurometaWarning, stacklevel=2)


@lru_cache(maxsize=256)
def _required_keys(knowledge: Declarations, head: str) -> frozenset[str]:
    return frozenset(map(table_key, _mentions(knowledge, head).required))


@lru_cache(maxsize=256)
def _unlisted(knowledge: Declarations, head: str, values: tuple[Any, ...]) -> str:
    hint = suggest(values[0], _mentions(knowledge, head).required)
    return (
        f"The table has no row for {', '.join(map(repr, values))} of the given head {head!r}, "
        f"so no label obeys its rule there. {hint}"
    )


def is_unbounded(head: str, knowledge: Declarations) -> bool:
    """Whether no map or table lists the head's values, so that a missing one could be anything."""
    mentions = _mentions(knowledge, head)
    return not (mentions.keys or mentions.listed)


@lru_cache(maxsize=256)
def _mentions(knowledge: Declarations, head: str) -> _Mentions:
    found = _Mentions([], [], [], [])
    for name, rule in knowledge.rules.items():
        if not isinstance(rule.source, str) or rule.is_smt:
            continue
        tree = parse(name, rule.source).tree
        for node in ast.walk(tree):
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
                    found.listed.extend(column := _column(slots, rows, head, knowledge))
                    if node in _conjuncts(tree):
                        found.required.extend(column)
    return _Mentions(*(list(dict.fromkeys(values)) for values in found))


def _conjuncts(tree: ast.AST) -> list[Any]:
    return tree.values if isinstance(tree, ast.BoolOp) and isinstance(tree.op, ast.And) else [tree]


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
