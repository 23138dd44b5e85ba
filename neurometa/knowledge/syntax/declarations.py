"""The heads, rules, constants, tables and hierarchy of a Knowledge, before any is compiled."""

import hashlib
import json
import keyword
import uuid
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from neurometa.errors import InputError
from neurometa.knowledge.heads import Head
from neurometa.knowledge.hierarchy import Hierarchy
from neurometa.knowledge.rules import Rule, Table
from neurometa.knowledge.syntax.foreign import predicate_heads
from neurometa.knowledge.syntax.parsing import ACROSS_ROWS, parse
from neurometa.support.rows import FrozenMap


class Declarations:
    """Immutable and hashable, so that whatever is compiled from it can be cached."""

    suggested_from: str | None = None
    """A fingerprint of the rows that suggested the rules. It has no part in equality."""

    def __init__(self, heads: Any, rules: Any, constants: Any, tables: Any, hierarchy: Any) -> None:
        self.heads: Mapping[str, Head] = _section("heads", heads, Head.from_spec)
        self.rules: Mapping[str, Rule] = _section("rules", rules, Rule.from_spec)
        self.constants: Mapping[str, Any] = _section("constants", constants, _constant)
        self.tables: Mapping[str, Table] = _section("tables", tables, Table.from_spec)
        self.hierarchy = None if hierarchy is None else Hierarchy(hierarchy)
        self._check_names()
        # Functions cannot be compared, so knowledge that holds one equals only its own copies.
        has_function = any(callable(rule.source) for rule in self.rules.values())
        self._token = uuid.uuid4().hex if has_function else ""

    def to_dict(self) -> dict[str, Any]:
        """The arguments that build this knowledge again: `Knowledge(**k.to_dict()) == k`."""
        return {
            "heads": {name: head.to_spec() for name, head in self.heads.items()},
            "rules": {name: rule.to_spec() for name, rule in self.rules.items()},
            "constants": {name: _constant(name, value) for name, value in self.constants.items()},
            "tables": {name: table.to_spec() for name, table in self.tables.items()},
            "hierarchy": self.hierarchy and [list(edge) for edge in self.hierarchy.edges],
        } | ({"suggested_from": {"rows": self.suggested_from}} if self.suggested_from else {})

    @cached_property
    def scene_rules(self) -> Mapping[str, set[str]]:
        """The rules that reach across rows, each with the functions by which it does."""
        used = {
            name: parse(name, rule.source).functions() & ACROSS_ROWS.keys()
            for name, rule in self.rules.items()
            if isinstance(rule.source, str) and not rule.is_smt
        }
        return {name: functions for name, functions in used.items() if functions}

    @cached_property
    def undeclared(self) -> list[str]:
        """The names in the rules that can only be heads of the predictions."""
        names: list[str] = []
        for name, rule in self.rules.items():
            if callable(rule.source):
                names += predicate_heads(name, rule.source)
            elif not rule.is_smt:
                names += (node.id for node in parse(name, rule.source).free_names())
        return sorted({*names} - {*self.heads, *self.constants, *self.tables})

    @property
    def needs_order(self) -> bool:
        """Whether a rule depends on the order of a scene's rows."""
        return any(used & {"previous", "in_order"} for used in self.scene_rules.values())

    def _check_names(self) -> None:
        names = [*self.heads, *self.constants, *self.tables]
        for name in names:
            if not name.isidentifier() or keyword.iskeyword(name):
                raise InputError(f"A rule could not refer to {name!r}: use letters, digits and _.")
            if names.count(name) > 1:
                raise InputError(f"{name!r} names more than one head, constant or table.")

    @cached_property
    def _fingerprint(self) -> str:
        document = {key: each for key, each in self.to_dict().items() if key != "suggested_from"}
        text = json.dumps(document, default=lambda _: self._token)
        return hashlib.sha256(text.encode()).hexdigest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Declarations) and self._fingerprint == other._fingerprint

    def __hash__(self) -> int:
        return hash(self._fingerprint)


def _section(title: str, entries: Any, build: Any) -> Mapping[str, Any]:
    if entries is None:
        entries = {}
    if not isinstance(entries, Mapping) or not all(isinstance(name, str) for name in entries):
        raise InputError(f"`{title}` must map names to entries, but is {entries!r}.")
    return FrozenMap({name: build(name, entry) for name, entry in entries.items()})


def _constant(name: str, value: Any) -> Any:
    """A deep copy in plain lists and dicts."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {_constant(name, key): _constant(name, item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        value = sorted(value, key=repr)
    if isinstance(value, list | tuple | range):
        return [_constant(name, item) for item in value]
    if not isinstance(value, int | str):
        raise InputError(
            f"Constant {name!r} holds {value!r}. Rules work on integers, text and booleans: "
            "scale fractions up, as with prices in cents."
        )
    return value
