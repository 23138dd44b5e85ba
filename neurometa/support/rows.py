"""Per-row data that is carried along and sliced, but never looked into."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from neurometa.support.arrays import Array, Rows

Value = TypeVar("Value")


class FrozenMap(Mapping[str, Value]):
    """A read-only mapping that, unlike `MappingProxyType`, can be pickled."""

    def __init__(self, items: Mapping[str, Value]) -> None:
        self._items = dict(items)

    def __getitem__(self, key: str) -> Value:
        return self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __contains__(self, key: object) -> bool:
        return key in self._items

    # The dict's own views, which are several times faster than those that `Mapping` derives.
    def items(self) -> Any:
        return self._items.items()

    def keys(self) -> Any:
        return self._items.keys()

    def values(self) -> Any:
        return self._items.values()

    def get(self, key: str, default: Any = None) -> Any:
        return self._items.get(key, default)

    def __repr__(self) -> str:
        return repr(self._items)


class LazyRows(Sequence[Any]):
    """Some rows of a sequence, such as a Dataset, which is only read when a row is asked for."""

    def __init__(self, source: Any, positions: Array | None = None) -> None:
        self.source = source
        self.positions = np.arange(len(source)) if positions is None else positions

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: int | Rows) -> Any:
        if isinstance(rows, int | np.integer):
            return self.source[int(self.positions[rows])]
        return LazyRows(self.source, self.positions[rows])
