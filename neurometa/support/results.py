"""What the analysis functions return: records, tables of them, and figures that are undefined."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, TypeVar

import numpy as np

Row = TypeVar("Row")


class Undefined(float):
    """A NaN that knows why it could not be computed, and says so when printed.

    Examples:
        >>> nm.analysis.auroc([0.1, 0.2], wrong=[False, False]).reason  # doctest: +ELLIPSIS
        '...'
    """

    reason: str

    def __new__(cls, reason: str) -> "Undefined":
        self = super().__new__(cls, math.nan)
        self.reason = reason
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Undefined, (self.reason,)

    def __repr__(self) -> str:
        return f"undefined ({self.reason})"

    def __format__(self, spec: str) -> str:
        return repr(self)


def ratio(part: float, whole: float, if_empty: str) -> float:
    """part / whole, or undefined for the reason given."""
    return part / whole if whole else Undefined(if_empty)


def explained(value: float, if_nan: str) -> float:
    """The value, or undefined for the reason given if it is a NaN that has none."""
    return Undefined(if_nan) if math.isnan(value) and not isinstance(value, Undefined) else value


@dataclass(frozen=True, eq=False)
class Result:
    """Named figures, or named arrays of one length."""

    def to_dict(self) -> dict[str, Any]:
        """JSON-safe. An undefined figure is None, and its reason is under "undefined"."""
        return dict(plain(self))

    def to_frame(self) -> Any:
        """A pandas DataFrame: one row, or one for each entry of the arrays."""
        import pandas as pd

        columns = _fields(self)
        has_arrays = any(isinstance(value, np.ndarray) for value in columns.values())
        return pd.DataFrame(columns if has_arrays else [columns])


@dataclass(frozen=True, eq=False, repr=False)
class Table(Mapping[Any, Row]):
    """A record for each key. With several `key_names`, the keys are tuples."""

    key_names: tuple[str, ...]
    records: Mapping[Any, Row] = field(default_factory=dict)
    reason: str | None = None
    """Why the table is empty, if that is because it could not be computed."""

    def __getitem__(self, key: Any) -> Row:
        return self.records[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.records)

    def __len__(self) -> int:
        return len(self.records)

    def __repr__(self) -> str:
        return repr(Undefined(self.reason) if self.reason else self.to_frame())

    def to_records(self) -> list[dict[str, Any]]:
        """One JSON-safe dict for each key."""
        return [plain(row) for row in self._rows()]

    def to_frame(self) -> Any:
        """A pandas DataFrame, indexed by the keys."""
        import pandas as pd

        frame = pd.DataFrame(list(self._rows()), columns=None if self else self.key_names)
        return frame.set_index(list(self.key_names))

    def key_parts(self, key: Any) -> tuple[Any, ...]:
        """A key as a tuple, with an entry for each of `key_names`."""
        return tuple(key) if len(self.key_names) > 1 else (key,)

    def _rows(self) -> Iterator[dict[str, Any]]:
        for key, record in self.items():
            cells = _fields(record) if is_dataclass(record) else {"value": record}
            yield dict(zip(self.key_names, self.key_parts(key), strict=True)) | cells


def plain(value: Any) -> Any:
    """The value in JSON's types. Each dict lists its undefined entries under "undefined"."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Table):
        return None if value.reason else value.to_records()
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if is_dataclass(value):
        value = _fields(value)
    if not isinstance(value, Mapping):
        return str(value)
    reasons = {
        key: item.reason
        for key, item in value.items()
        if isinstance(item, Undefined | Table) and item.reason
    }
    entries = {key: plain(item) for key, item in value.items()}
    return entries | {"undefined": reasons} if reasons else entries


def _fields(record: Any) -> dict[str, Any]:
    return {each.name: getattr(record, each.name) for each in fields(record)}
