"""A named rule, and a table that rules can refer to."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any, Literal

from neurometa.errors import InputError, RuleError, suggest
from neurometa.knowledge.heads import ClassValue
from neurometa.support.delimited import read_table
from neurometa.support.spelling import plain_value

_KEYS = ("rule", "smt", "weight", "action", "support", "break_chance")
_ACTIONS = ("repair", "flag")


@dataclass(frozen=True)
class Rule:
    """Text in the rule language, SMT-LIB text, or a Python predicate.

    A rule with a `weight` is soft: breaking it multiplies a labelling's probability by
    exp(−weight). A row that breaks a rule whose `action` is "flag" abstains. `support` and
    `break_chance` record what labelled rows said of a suggested rule, and change no answer.
    """

    name: str
    source: str | Callable[..., object]
    is_smt: bool = False
    weight: float | None = None
    action: Literal["repair", "flag"] = "repair"
    support: int | None = None
    break_chance: float | None = None

    @classmethod
    def from_spec(cls, name: str, spec: Any) -> "Rule":
        """A rule from its entry under `[rules]`."""
        entry = spec if isinstance(spec, Mapping) else {"rule": spec}
        for key in entry:
            if key not in _KEYS:
                raise RuleError(f"Rule {name!r} has the unknown key {key!r}. {suggest(key, _KEYS)}")
        if ("rule" in entry) == ("smt" in entry):
            raise RuleError(f"Rule {name!r} needs either `rule` or `smt`.")
        source = entry.get("rule", entry.get("smt"))
        if not (isinstance(source, str) or (callable(source) and "rule" in entry)):
            raise RuleError(f"Rule {name!r} must be text or a function, not {source!r}.")
        weight, action = entry.get("weight"), entry.get("action", "repair")
        if action not in _ACTIONS:
            raise RuleError(f"Rule {name!r} has the action {action!r}. {suggest(action, _ACTIONS)}")
        if weight is not None:
            if not isinstance(weight, int | float) or not 0 <= weight < math.inf:
                raise RuleError(f"The weight of rule {name!r} must be finite and not negative.")
            if action == "flag":
                raise RuleError(f"Rule {name!r} only flags, so a weight would have no effect.")
            weight = float(weight)
        support, chance = entry.get("support"), entry.get("break_chance")
        if not (support is None or (isinstance(support, int) and support >= 0)):
            raise RuleError(f"The support of rule {name!r} must be a count, not {support!r}.")
        if not (chance is None or (isinstance(chance, int | float) and 0 <= chance <= 1)):
            raise RuleError(f"The break_chance of rule {name!r} must be from 0 to 1.")
        return cls(name, source, "smt" in entry, weight, action, support, chance)

    def to_spec(self) -> dict[str, Any]:
        """The entry under `[rules]` that declares this rule."""
        spec: dict[str, Any] = {"smt" if self.is_smt else "rule": self.source}
        if self.weight is not None:
            spec["weight"] = self.weight
        if self.action != "repair":
            spec["action"] = self.action
        found = {"support": self.support, "break_chance": self.break_chance}
        return spec | {key: value for key, value in found.items() if value is not None}

    def __str__(self) -> str:
        facts = [f"{key} {value}" for key, value in list(self.to_spec().items())[1:]]
        is_suggested = self.support is not None or self.break_chance is not None
        return f"{self.source}  ({', '.join(facts)})" if is_suggested else str(self.source)

    @property
    def is_hard(self) -> bool:
        return self.weight is None and self.action == "repair"


@dataclass(frozen=True)
class Table:
    """The rows that `table(slots, rows)` allows. `columns` is empty if they have no names."""

    columns: tuple[str, ...]
    rows: tuple[tuple[ClassValue, ...], ...]

    @classmethod
    def from_spec(cls, name: str, spec: Any) -> "Table":
        """A table from a CSV file with a header, a DataFrame, or a list of rows."""
        columns: Iterable[Any] = ()
        if isinstance(spec, str | PathLike):
            columns, spec = read_table(spec)
        elif isinstance(spec, Mapping) and set(spec) == {"columns", "rows"}:
            columns, spec = spec["columns"], spec["rows"]
        elif hasattr(spec, "itertuples"):
            columns, spec = spec.columns, spec.itertuples(index=False)
        elif hasattr(spec, "iter_rows"):
            columns, spec = spec.columns, spec.iter_rows()
        if not isinstance(spec, Iterable) or isinstance(spec, Mapping):
            raise InputError(f"Table {name!r} must be a file name, a DataFrame or a list of rows.")
        rows = tuple(_row(name, number, row) for number, row in enumerate(spec))
        for number, row in enumerate(rows):
            if len(row) != len(rows[0]):
                raise InputError(
                    f"Row {number} of table {name!r} has {len(row)} cells, not {len(rows[0])}."
                )
        return cls(tuple(map(str, columns)), rows)

    def to_spec(self) -> dict[str, Any]:
        return {"columns": list(self.columns), "rows": [list(row) for row in self.rows]}


def _row(table: str, number: int, row: Any) -> tuple[ClassValue, ...]:
    cells = row if isinstance(row, Iterable) and not isinstance(row, str) else [row]
    plain = tuple(map(plain_value, cells))
    for cell in plain:
        if not isinstance(cell, int | str) or cell == "":
            raise InputError(f"{cell!r} in row {number} of table {table!r} cannot be a class.")
    return plain
