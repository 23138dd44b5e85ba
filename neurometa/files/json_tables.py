"""JSON and JSON lines, in the layouts that pandas, Polars and `json.dump` write, as columns."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from neurometa.errors import FormatError, InputError, LimitError
from neurometa.files.column_names import INDEX
from neurometa.support.atomic import PathLike
from neurometa.support.delimited import opened_text

Columns: TypeAlias = dict[str, list[Any]]
Recognised: TypeAlias = Callable[[list[str]], int]

_SPACE = re.compile(r"[\s\ufeff]*")


def read_columns(
    path: PathLike, recognised: Recognised, encoding: str | None
) -> tuple[Columns, Any]:
    """The cells of each column, and the classes if the file lists them beside its columns."""
    with opened_text(path, encoding) as file:
        text = file.read()
    try:
        values = list(_values(text))
    except json.JSONDecodeError as error:
        raise FormatError(f"{path} is not valid JSON, or is truncated: {error}.") from None
    except RecursionError:
        raise LimitError(f"{path} is nested too deeply to read as JSON.") from None
    except ValueError as error:
        raise FormatError(f"{path} is not usable JSON: {error}.") from None
    if not values:
        raise FormatError(f"{path} is empty.")
    is_lines = str(path).lower().endswith((".jsonl", ".ndjson"))
    if len(values) > 1 or (is_lines and not isinstance(values[0], list)):
        return _of_records(values), None
    [document] = values
    if not isinstance(document, dict):
        return _of_records(document if isinstance(document, list) else values), None
    classes = document.pop("classes", None)
    return _of_object(document, recognised), classes


def _values(text: str) -> Iterator[Any]:
    """Each value of a text that may hold several, one after another."""
    decoder, end = json.JSONDecoder(object_pairs_hook=_object), 0
    while (start := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        value, end = decoder.raw_decode(text, start)
        yield value


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(entries := dict(pairs)) < len(pairs):
        repeated = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"an object has the key {repeated!r} twice")
    return entries


def _of_records(records: list[Any]) -> Columns:
    for row, record in enumerate(records):
        if not isinstance(record, dict):
            raise InputError(
                'Expected a JSON object for each row, such as {"pred": "cat", "label": "dog"}, '
                f"but row {row} is {json.dumps(record)[:40]}."
            )
    names = dict.fromkeys(name for record in records for name in record)
    return {name: [record.get(name) for record in records] for name in names}


def _of_object(document: dict[str, Any], recognised: Recognised) -> Columns:
    if {"columns", "data"} <= document.keys() <= {"columns", "data", "index"}:
        return _of_split(**document)
    if all(isinstance(value, dict) for value in document.values()):
        return _of_keyed(document, recognised)
    lists = {name: value for name, value in document.items() if isinstance(value, list)}
    tables = [name for name, value in lists.items() if value and isinstance(value[0], dict)]
    if len(tables) == 1 and (len(lists) == 1 or len(set(map(len, lists.values()))) > 1):
        columns = _of_records(lists[tables[0]])
    elif len(lengths := {name: len(value) for name, value in lists.items()}) == 0:
        return _of_records([document])
    elif len(set(lengths.values())) > 1:
        raise InputError(f"The JSON lists differ in length: {lengths}.")
    else:
        columns = lists
    if "model_id" in document.keys() - columns.keys():
        columns["model_id"] = [document["model_id"]] * len(next(iter(columns.values()), ()))
    return columns


def _of_split(columns: Any, data: Any, index: Any = None) -> Columns:
    try:
        cells = map(list, zip(*data, strict=True))
        table = _object(list(zip(map(str, columns), cells, strict=True)))
        return _indexed(table, list(range(len(data)) if index is None else index))
    except (TypeError, ValueError) as error:
        raise InputError(f"The JSON `data` do not fit its `columns`: {error}.") from None


def _of_keyed(document: dict[str, dict[str, Any]], recognised: Recognised) -> Columns:
    """Objects within an object: pandas' columns by row, or else rows by their id."""
    if recognised(list(next(iter(document.values()), ()))[:50]) > recognised(list(document)[:50]):
        return _indexed(_of_records(list(document.values())), list(document))
    rows = list(dict.fromkeys(row for column in document.values() for row in column))
    return _indexed({name: list(map(cells.get, rows)) for name, cells in document.items()}, rows)


def _indexed(columns: Columns, index: list[Any]) -> Columns:
    is_default = list(map(str, index)) == list(map(str, range(len(index))))
    return columns if is_default else columns | {INDEX: index}
