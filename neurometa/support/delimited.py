"""Reading text files and small tables."""

import csv
from pathlib import Path

from neurometa.support.atomic import PathLike


def read_text(path: PathLike) -> str:
    """The text of a file."""
    return Path(path).read_text(encoding="utf-8-sig")


def read_table(path: PathLike) -> tuple[tuple[str, ...], list[tuple[str, ...]]]:
    """The header and the rows of a small table, every cell as text."""
    header, *rows = (tuple(row) for row in csv.reader(read_text(path).splitlines()) if row)
    return header, rows
