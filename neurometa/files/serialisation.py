"""Python objects as JSON, and back.

None, booleans, integers, finite floats, text and lists stand for themselves. Any other value is
an object with one key, its tag: `{"tuple": [1, 2]}`. Arrays, knowledge, hierarchies and foreign
objects are kept once, in lists of their own, and referred to by position.
"""

import dataclasses
import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from neurometa.errors import FormatError
from neurometa.files import registry
from neurometa.knowledge import Hierarchy, Knowledge
from neurometa.support.arrays import Array
from neurometa.support.rows import FrozenMap

_COLLECTIONS: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_MAPPINGS: dict[str, type] = {"dict": dict, "frozenmap": FrozenMap}
_TAGS = {kind: tag for tag, kind in (_COLLECTIONS | _MAPPINGS).items()}
_SCALAR_KINDS = "biufU"


class Encoder:
    """Types are matched exactly: a subclass may behave differently, so it is foreign."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self.shared: list[Any] = []
        self.foreign: list[object] = []
        self._positions: dict[Hashable, int] = {}

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str):
            return value
        if kind is float:
            return value if math.isfinite(value) else {"float": str(value)}
        if kind is list:
            return [self.encode(item) for item in value]
        if kind in _MAPPINGS.values():
            return {_TAGS[kind]: [self.encode(list(pair)) for pair in value.items()]}
        if kind in _COLLECTIONS.values():
            items = list(value) if kind is tuple else sorted(value, key=repr)
            return {_TAGS[kind]: self.encode(items)}
        if kind is range:
            # Spelt out, since a few bytes that stood for a long range would evade the size limit.
            return self.encode(tuple(value))
        if isinstance(value, np.generic) and value.dtype.kind in _SCALAR_KINDS:
            return {"scalar": [value.dtype.str, self.encode(value.item())]}
        if kind in (np.ndarray, np.ma.MaskedArray):
            return self._array(value)
        if kind is Knowledge:
            return self._share(value, lambda: {"knowledge": self.encode(value.to_dict())})
        if kind is Hierarchy:
            return self._share(value.edges, lambda: {"hierarchy": list(map(list, value.edges))})
        if name := registry.name_of(kind):
            is_tuple = issubclass(kind, tuple)
            fields = value._fields if is_tuple else [f.name for f in dataclasses.fields(value)]
            return {"object": [name, {key: self.encode(getattr(value, key)) for key in fields}]}
        return {"pickle": self._position(id(value), self.foreign, lambda: value)}

    def _array(self, array: Array) -> Any:
        if isinstance(array, np.ma.MaskedArray):
            return {"masked": self.encode([array.data, np.ma.getmaskarray(array)])}
        if array.dtype == object:
            return {"cells": [list(array.shape), self.encode(list(array.flat))]}
        return {"array": self._position(id(array), self.arrays, lambda: array)}

    def _share(self, key: Hashable, build: Callable[[], Any]) -> Any:
        return {"shared": self._position(key, self.shared, build)}

    def _position(self, key: Hashable, store: list[Any], build: Callable[[], Any]) -> int:
        if key not in self._positions:
            store.append(build())
            self._positions[key] = len(store) - 1
        return self._positions[key]


class Decoder:
    """Builds only plain data and the classes in the registry."""

    def __init__(self, arrays: list[Array], foreign: list[object], shared: list[Any]) -> None:
        self._stores: dict[str, list[Any]] = {"array": arrays, "pickle": foreign, "shared": []}
        for entry in shared:
            [(tag, body)] = entry.items()
            build = {"knowledge": _knowledge, "hierarchy": _hierarchy}[tag]
            self._stores["shared"].append(build(self.decode(body)))

    def decode(self, data: Any) -> Any:
        if isinstance(data, list):
            return [self.decode(item) for item in data]
        if not isinstance(data, dict):
            return data
        [(tag, body)] = data.items()
        if tag in self._stores:
            return self._stores[tag][body]
        if tag == "object":
            name, fields = body
            return _built(name, {key: self.decode(item) for key, item in fields.items()})
        return _BUILDERS[tag](self.decode(body))


def _scalar(dtype: str, value: Any) -> Any:
    if np.dtype(dtype).kind not in _SCALAR_KINDS:
        raise FormatError(f"It is damaged: {dtype!r} is no type of number or text.")
    return np.dtype(dtype).type(value)


def _cells(shape: list[int], cells: list[Any]) -> Array:
    return np.fromiter(cells, object, len(cells)).reshape(shape)


_BUILDERS: dict[str, Callable[[Any], Any]] = {
    **_COLLECTIONS,
    **_MAPPINGS,
    "float": float,
    "scalar": lambda body: _scalar(*body),
    "masked": lambda body: np.ma.MaskedArray(body[0], mask=body[1]),
    "cells": lambda body: _cells(*body),
}


def _knowledge(sections: Mapping[str, Any]) -> Knowledge:
    for source in (sections["hierarchy"], *sections["tables"].values()):
        _refuse_file_name(source)
    return Knowledge(**sections)


def _hierarchy(edges: Any) -> Hierarchy:
    _refuse_file_name(edges)
    return Hierarchy(edges)


def _refuse_file_name(source: object) -> None:
    if isinstance(source, str):
        raise FormatError(f"It names the file {source!r}, where it should hold the rows.")


def _built(name: str, saved: Mapping[str, Any]) -> Any:
    """Fields that the file lacks were added after it was written, and take their defaults."""
    kind: Any = registry.class_named(name)
    if tuple in kind.__mro__:
        return kind(**saved)
    fields = {field.name: field for field in dataclasses.fields(kind)}
    for key in saved.keys() - fields.keys():
        raise FormatError(f"{name} has the field {key!r}, from a later release: upgrade neurometa.")
    # Not through the constructor, which need not take the fields by name.
    instance: Any = object.__new__(kind)
    for key, field in fields.items():
        if key in saved:
            object.__setattr__(instance, key, saved[key])
        elif field.default_factory is not dataclasses.MISSING:
            object.__setattr__(instance, key, field.default_factory())
        elif field.default is dataclasses.MISSING:
            raise FormatError(f"It is damaged: {name} lacks the field {key!r}.")
    if hasattr(kind, "__post_init__"):
        instance.__post_init__()
    return instance
