"""Knowledge: heads, and the rules that hold between them."""

import hashlib
import json
import keyword
import tomllib
import uuid
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from neurometa.errors import FormatError, InputError, suggest
from neurometa.knowledge.heads import Head
from neurometa.knowledge.hierarchy import Hierarchy
from neurometa.knowledge.language.foreign import predicate_heads, smt_script
from neurometa.knowledge.language.syntax import parse
from neurometa.knowledge.rules import Rule, Table
from neurometa.support.atomic import PathLike, atomic_write
from neurometa.support.delimited import read_text
from neurometa.support.rows import FrozenMap

_SECTIONS = ("heads", "rules", "constants", "tables", "hierarchy")


class Knowledge:
    """What is known about a model's outputs. Immutable, plain data.

    The arguments are the sections of a knowledge file, with the same keys and strings.
    """

    def __init__(
        self,
        heads: Mapping[str, Mapping[str, Any]] | None = None,
        rules: Mapping[str, Any] | None = None,
        *,
        constants: Mapping[str, Any] | None = None,
        tables: Mapping[str, Any] | None = None,
        hierarchy: Any = None,
    ) -> None:
        self.heads: Mapping[str, Head] = _section("heads", heads, Head.from_spec)
        self.rules: Mapping[str, Rule] = _section("rules", rules, Rule.from_spec)
        self.constants: Mapping[str, Any] = _section("constants", constants, _constant)
        self.tables: Mapping[str, Table] = _section("tables", tables, Table.from_spec)
        self.hierarchy = None if hierarchy is None else Hierarchy(hierarchy)
        self._check_names()
        # Functions cannot be compared, so knowledge that holds one equals only its own copies.
        has_function = any(callable(rule.source) for rule in self.rules.values())
        self._token = uuid.uuid4().hex if has_function else ""
        self._check_rules()

    @classmethod
    def load(cls, path: PathLike) -> "Knowledge":
        """Read a TOML file. The files that it names are found beside it."""
        try:
            document = tomllib.loads(read_text(path))
        except tomllib.TOMLDecodeError as error:
            raise FormatError(f"{path} is not valid TOML: {error}.") from error
        if not document:
            raise FormatError(f"{path} is empty: it declares no heads and no rules.")
        for key in document:
            if key not in _SECTIONS:
                raise InputError(
                    f"{path} has the unknown section {key!r}. {suggest(key, _SECTIONS)}"
                )

        def located(entry: Any) -> Any:
            return Path(path).parent / entry.replace("\\", "/") if isinstance(entry, str) else entry

        document["hierarchy"] = located(document.get("hierarchy"))
        if isinstance(tables := document.get("tables"), dict):
            document["tables"] = {name: located(entry) for name, entry in tables.items()}
        try:
            return cls(**document)
        except InputError as error:
            raise type(error)(f"{path}: {error}") from None

    def save(self, path: PathLike) -> None:
        """Write one TOML file, with the tables and the hierarchy inside it."""
        import tomli_w

        for rule in self.rules.values():
            if callable(rule.source):
                raise InputError(
                    f"Rule {rule.name!r} is a Python function, which TOML cannot hold."
                )
        document = {key: value for key, value in self.to_dict().items() if value}
        with atomic_write(path) as file:
            tomli_w.dump(_with_text_keys(document), file)

    def to_dict(self) -> dict[str, Any]:
        """The arguments that build this knowledge again: `Knowledge(**k.to_dict()) == k`."""
        return {
            "heads": {name: head.to_spec() for name, head in self.heads.items()},
            "rules": {name: rule.to_spec() for name, rule in self.rules.items()},
            "constants": {name: _constant(name, value) for name, value in self.constants.items()},
            "tables": {name: table.to_spec() for name, table in self.tables.items()},
            "hierarchy": self.hierarchy and [list(edge) for edge in self.hierarchy.edges],
        }

    def _check_names(self) -> None:
        names = [*self.heads, *self.constants, *self.tables]
        for name in names:
            if not name.isidentifier() or keyword.iskeyword(name):
                raise InputError(f"A rule could not refer to {name!r}: use letters, digits and _.")
            if names.count(name) > 1:
                raise InputError(f"{name!r} names more than one head, constant or table.")

    def _check_rules(self) -> None:
        """Find every fault that can be found before the predictions are seen."""
        # The grounding is made from a Knowledge, so it cannot be imported before this class is.
        from neurometa.knowledge.grounding import ground

        known = [*self.heads, *self.constants, *self.tables]
        # With no scored head declared, any other name may be a head of the predictions.
        is_closed = any(head.kind == "scored" for head in self.heads.values())
        for name, rule in self.rules.items():
            if callable(rule.source):
                predicate_heads(name, rule.source)
            elif rule.is_smt:
                smt_script(name, rule.source)
            else:
                source = parse(name, rule.source)
                if is_closed:
                    source.require_known(known)
        if is_closed and all(head.classes for head in self.heads.values()):
            ground(
                self, tuple(sorted(self.heads.values(), key=lambda head: head.name)), frozenset()
            )

    @cached_property
    def _fingerprint(self) -> str:
        text = json.dumps(self.to_dict(), default=lambda _: self._token)
        return hashlib.sha256(text.encode()).hexdigest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Knowledge) and self._fingerprint == other._fingerprint

    def __hash__(self) -> int:
        return hash(self._fingerprint)

    def __deepcopy__(self, memo: object) -> "Knowledge":
        return self

    def __repr__(self) -> str:
        return f"Knowledge(heads={list(self.heads)}, rules={list(self.rules)})"

    def __str__(self) -> str:
        lines = [f"{name}: {rule.source}" for name, rule in self.rules.items()]
        return "\n".join([repr(self), *lines])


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


def _with_text_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _with_text_keys(item) for key, item in value.items()}
    return [_with_text_keys(item) for item in value] if isinstance(value, list) else value
