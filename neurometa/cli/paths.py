"""Making sure, before any work, that the outputs can be written and destroy nothing."""

import tomllib
from collections.abc import Iterable
from pathlib import Path

from neurometa.errors import InputError
from neurometa.support.atomic import require_writable
from neurometa.support.delimited import read_text


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    taken = {path: "an input" for path in inputs if path}
    for output in filter(None, outputs):
        require_writable(output)
        for path, role in taken.items():
            if _is_same_file(output, path):
                raise InputError(f"Will not overwrite {output}, which is also {role}.")
        taken[output] = "another output"


def knowledge_files(path: Path | None) -> list[Path]:
    """A knowledge file that has been loaded, and the tables and the hierarchy that it names."""
    if path is None:
        return []
    document = tomllib.loads(read_text(path))
    entries = [document.get("hierarchy"), *document.get("tables", {}).values()]
    return [path, *(path.parent / e.replace("\\", "/") for e in entries if isinstance(e, str))]


def _is_same_file(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second)
    return first.resolve() == second.resolve()
