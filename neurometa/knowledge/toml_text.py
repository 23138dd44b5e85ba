"""A knowledge's sections as TOML that people can read: one line for an entry, if it fits."""

from collections.abc import Mapping
from typing import Any

import tomli_w

_WIDTH = 100


def toml_text(document: Mapping[str, Any]) -> str:
    """`tomli_w` alone would give each cell of a table a line of its own."""
    lists = [_entry(key, value) for key, value in document.items() if isinstance(value, list)]
    sections = [
        "\n".join([f"[{title}]", *(_entry(key, value) for key, value in entries.items())])
        for title, entries in document.items()
        if not isinstance(entries, list)
    ]
    return "\n\n".join([*lists, *sections]) + "\n"


def _entry(key: object, value: Any) -> str:
    return tomli_w.dumps({str(key): 0}).removesuffix("0\n") + _value(value)


def _value(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{{ {', '.join(_entry(*item) for item in value.items())} }}" if value else "{}"
    if not isinstance(value, list):
        return tomli_w.dumps({"v": value}).removeprefix("v = ").removesuffix("\n")
    items = [_value(item) for item in value]
    if len(line := ", ".join(items)) < _WIDTH * 2 // 3:
        return f"[{line}]"
    lines = ["   "]
    for item in items:
        if lines[-1].strip() and len(lines[-1]) + len(item) + 2 > _WIDTH:
            lines.append("   ")
        lines[-1] += f" {item},"
    return "\n".join(["[", *lines, "]"])
