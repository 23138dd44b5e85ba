"""Columns of any origin, in the few Arrow types that the readers know."""

import re
import uuid
from typing import Any

import pyarrow as pa

from neurometa.errors import InputError
from neurometa.support.arrays import is_missing

_SCORES = re.compile(r"(logits?|prob(s|a|abilities)?)$", re.IGNORECASE)


def column_of(cells: Any, name: str) -> Any:
    """A Series or a list as an Arrow array. Cells of mixed types become text."""
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError, UnicodeError):
        cells = [cell.tolist() if hasattr(cell, "tolist") else cell for cell in cells]
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError):
        return pa.array([None if is_missing(cell) else str(cell) for cell in cells])
    except UnicodeError as error:
        raise InputError(f"Column {name!r} holds text that is not Unicode: {error}.") from None


def plain_table(table: Any) -> Any:
    """The table without categories or extension types. `probs = {"cat": …}` becomes `probs.cat`."""
    if all(pa.types.is_primitive(kind) or kind == pa.string() for kind in set(table.schema.types)):
        return table
    columns: list[tuple[str, Any]] = []
    for name, cells in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_struct(cells.type) and _SCORES.search(name):
            names = (f"{name}.{field.name}" for field in cells.type)
            columns += zip(names, cells.flatten(), strict=True)
        else:
            columns.append((name, cells))
    return pa.table([_plain(cells) for _, cells in columns], [name for name, _ in columns])


def bytes_as_text(cells: Any) -> Any:
    """UTF-8 as what it spells, 16 bytes as a UUID, and any others in hexadecimal."""
    if cells.type == pa.binary(16):
        texts = (cell and str(uuid.UUID(bytes=cell)) for cell in cells.to_pylist())
        return pa.chunked_array([list(texts)], pa.string())
    try:
        return cells.cast(pa.string())
    except pa.ArrowInvalid:
        return pa.chunked_array([[cell and cell.hex() for cell in cells.to_pylist()]], pa.string())


def is_list(kind: Any) -> bool:
    types = pa.types
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def is_bytes(kind: Any) -> bool:
    return kind in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(kind)


def _plain(cells: Any) -> Any:
    kind = cells.type
    if isinstance(kind, pa.BaseExtensionType):
        stored = pa.chunked_array([chunk.storage for chunk in cells.chunks], kind.storage_type)
        if kind.extension_name == "arrow.uuid":
            return bytes_as_text(stored)
        # pandas' periods and intervals mean nothing without their type.
        return cells if kind.extension_name.startswith("pandas.") else _plain(stored)
    wanted = _plain_type(kind)
    if wanted == kind:
        return cells
    try:
        return cells.cast(wanted)
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # older versions cannot cast views
        return pa.chunked_array([cells.to_pylist()], wanted)


def _plain_type(kind: Any) -> Any:
    if pa.types.is_dictionary(kind):
        return _plain_type(kind.value_type)
    if is_list(kind) and (inner := _plain_type(kind.value_type)) != kind.value_type:
        return pa.large_list(inner)
    return {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}.get(
        kind, kind
    )
