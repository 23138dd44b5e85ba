"""Knowledge: heads, and the rules that hold between them."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from neurometa.errors import FormatError, InputError, suggest
from neurometa.knowledge.grounding import ground
from neurometa.knowledge.syntax.declarations import Declarations
from neurometa.knowledge.syntax.foreign import predicate_heads, smt_script
from neurometa.knowledge.syntax.parsing import parse
from neurometa.support.atomic import PathLike, atomic_write
from neurometa.support.delimited import read_text

_SECTIONS = ("heads", "rules", "constants", "tables", "hierarchy", "suggested_from")


class Knowledge(Declarations):
    """Heads, and the rules that their labels must obey. Immutable, plain data.

    The arguments are the sections of a knowledge file, with the same keys and strings.

    Args:
        heads: By name, each head's `shape`, `classes` and other keys.
        rules: By name, a rule's text, or a mapping with `rule` and a `weight` or an `action`.
        constants: Integers, text, lists and maps that rules may name.
        tables: Allowed rows for `table`: CSV files, DataFrames or lists of rows.
        hierarchy: Whatever `Hierarchy` takes, for `is_a` and for backing off.
        suggested_from: Left by `suggest_rules`, so that a test on the same `rows` can warn.

    Examples:
        >>> nm.Knowledge({"d": {"shape": [2], "classes": range(10)}}, {"total": "sum(d) == 9"})
        Knowledge(heads=['d'], rules=['total'])
    """

    def __init__(
        self,
        heads: Mapping[str, Mapping[str, Any]] | None = None,
        rules: Mapping[str, Any] | None = None,
        *,
        constants: Mapping[str, Any] | None = None,
        tables: Mapping[str, Any] | None = None,
        hierarchy: Any = None,
        suggested_from: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(heads, rules, constants, tables, hierarchy)
        if suggested_from is not None:
            rows = suggested_from.get("rows") if isinstance(suggested_from, Mapping) else None
            if not isinstance(rows, str):
                raise InputError("The knowledge's `suggested_from` is damaged: delete it.")
            self.suggested_from = rows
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
        text = self.to_toml()
        with atomic_write(path) as file:
            file.write(text.encode())

    def to_toml(self) -> str:
        """The text that `save` writes."""
        from neurometa.knowledge.toml_text import toml_text

        for rule in self.rules.values():
            if callable(rule.source):
                raise InputError(
                    f"Rule {rule.name!r} is a Python function, which TOML cannot hold."
                )
        document = {key: value for key, value in self.to_dict().items() if value}
        plain = {
            name: spec["rule"]
            for name, spec in document.get("rules", {}).items()
            if [*spec] == ["rule"]
        }
        return toml_text(document | {"rules": document.get("rules", {}) | plain})

    def _check_rules(self) -> None:
        """Find every fault that can be found before the predictions are seen."""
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

    def __deepcopy__(self, memo: object) -> "Knowledge":
        return self

    def __repr__(self) -> str:
        return f"Knowledge(heads={list(self.heads)}, rules={list(self.rules)})"

    def __str__(self) -> str:
        lines = [f"{name}: {rule}" for name, rule in self.rules.items()]
        return "\n".join([repr(self), *lines])


def require_knowledge(value: object) -> None:
    """Refuse anything but a Knowledge or None, such as the path of its file."""
    if value is not None and not isinstance(value, Knowledge):
        raise InputError(f"`knowledge` must come from `Knowledge.load`, but is {value!r}.")
