"""The Report contract: plain data that renders as text, JSON or HTML. Every string stays text.

A report knows nothing of where its figures came from. `order.py` builds an audit's.
"""

import json
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, ClassVar, TypeAlias

from neurometa.auditing.report.charts import Chart
from neurometa.auditing.report.drawings import Pictures, Timelines
from neurometa.support.atomic import PathLike, atomic_write
from neurometa.support.edits import edits
from neurometa.support.results import Undefined, plain

Cell: TypeAlias = str | Undefined

_WIDTH = 100
_TEXT_ROWS = 8


class Tag(str):
    """A verdict in a grid, which HTML colours."""


class Difference(str):
    """A change to a string, as `1[O→0].5[+0]`. HTML strikes out and underlines instead."""

    stretches: Sequence[tuple[str, str]] = ()
    """The text before and after, in turn."""

    @classmethod
    def of(cls, before: str, after: str) -> "Difference":
        stretches, end = [], 0
        for at, old, new in edits(before, after):
            stretches += [(before[end:at],) * 2, (old, new)]
            end = at + len(old)
        stretches.append((before[end:],) * 2)
        marks = (
            a if a == b else f"[{a}→{b}]" if a and b else f"[+{b}]" if b else f"[−{a}]"
            for a, b in stretches
        )
        difference = cls("".join(marks))
        difference.stretches = stretches
        return difference


@dataclass(frozen=True)
class Grid:
    """A table. Rows beyond `shown` fold away, and the first `labels` columns hold words."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    caption: str = ""
    labels: int = 1
    shown: int = 10
    total: int = 0
    """How many rows there are in all, if that is more than are given."""
    in_text: bool = True
    kind: ClassVar[str] = "grid"

    def text_lines(self) -> Iterator[str]:
        rows = self.rows[: min(self.shown, _TEXT_ROWS)]
        table = [
            ["undefined" if isinstance(cell, Undefined) else _printable(cell) for cell in row]
            for row in [self.columns, *rows]
        ]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        yield from _wrapped(self.caption, "  ")
        for row in table:
            cells = (
                cell.ljust(width) if number < self.labels else cell.rjust(width)
                for number, (cell, width) in enumerate(zip(row, widths, strict=True))
            )
            yield f"    {'  '.join(cells)}".rstrip()
        if more := max(self.total, len(self.rows)) - len(rows):
            yield f"    … and {more:,} more"
        yield from _wrapped(self.footnote(rows), "    ")

    @staticmethod
    def footnote(rows: Sequence[Sequence[Cell]]) -> str:
        reasons = {c.reason: None for row in rows for c in row if isinstance(c, Undefined)}
        return f"Undefined where {'; or '.join(reasons)}." if reasons else ""


@dataclass(frozen=True)
class Card:
    """One row of the data. `image` is a data URL."""

    title: str
    lines: Sequence[str]
    image: str | None = None


@dataclass(frozen=True)
class Gallery:
    caption: str
    cards: Sequence[Card]
    tone: str = "unproven"
    in_text: bool = True
    kind: ClassVar[str] = "gallery"

    def text_lines(self) -> Iterator[str]:
        for card in self.cards[:1]:
            yield from _wrapped(f"{self.caption}, {card.title}: {'; '.join(card.lines)}", "    ")


@dataclass(frozen=True)
class Code:
    """Lines to paste, which are never wrapped in text."""

    lines: Sequence[str]
    in_text: ClassVar[bool] = True
    kind: ClassVar[str] = "code"

    def text_lines(self) -> Iterator[str]:
        return (f"    {_printable(line)}" for line in self.lines)


Block: TypeAlias = Grid | Chart | Gallery | Code | Timelines | Pictures


@dataclass(frozen=True)
class Section:
    """`text` is the finding. `help` says how to read the blocks, and is left out of a terminal.

    `data` holds the figures behind it, unrounded, under the keys that they have in the JSON.
    """

    title: str
    text: str
    blocks: Sequence[Block] = ()
    help: str = ""
    data: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Report:
    """`tone` is a verdict, or "certified". Under the headline stand `blocks` and the `figures`.

    The JSON is `data`, followed by that of each section.
    """

    headline: str
    tone: str
    notes: Sequence[str] = ()
    figures: Sequence[tuple[str, Cell]] = ()
    sections: Sequence[Section] = ()
    warnings: Sequence[str] = ()
    title: str = "neurometa audit"
    data: Mapping[str, Any] = field(default_factory=dict)
    blocks: Sequence[Block] = ()

    def __str__(self) -> str:
        lines = [_printable(self.headline), *_in_text(self.blocks)]
        for paragraph in [*(f"Warning: {warning}" for warning in self.warnings), *self.notes]:
            lines += _wrapped(paragraph)
        for section in self.sections:
            lines += ["", _printable(section.title), *_wrapped(section.text, "  ")]
            lines += _in_text(section.blocks)
        return "\n".join(lines)

    def html(self, inline: bool = False) -> str:
        """A whole document or, for a notebook, a fragment whose styles stay inside it."""
        return str(_template().render(page=self, inline=inline))

    def to_dict(self) -> dict[str, Any]:
        parts = [self.data, *(section.data for section in self.sections)]
        return dict(plain({key: value for part in parts for key, value in part.items()}))

    def to_json(self, path: PathLike) -> None:
        _write(path, f"{json.dumps(self.to_dict(), indent=1, allow_nan=False)}\n")

    def to_html(self, path: PathLike) -> None:
        _write(path, self.html())


def _in_text(blocks: Sequence[Block]) -> Iterator[str]:
    for block in blocks:
        if isinstance(block, Grid | Gallery | Code) and block.in_text:
            yield from block.text_lines()


def _write(path: PathLike, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode(errors="backslashreplace"))


@cache
def _template() -> Any:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["uncomputed"] = lambda cell: isinstance(cell, Undefined)
    environment.tests["tag"] = lambda cell: isinstance(cell, Tag)
    environment.tests["difference"] = lambda cell: isinstance(cell, Difference)
    return environment.get_template("page.html")


def _wrapped(paragraph: str, indent: str = "") -> list[str]:
    return textwrap.wrap(
        _printable(paragraph),
        _WIDTH,
        initial_indent=indent,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _printable(text: str) -> str:
    """A class name must not be able to move the terminal's cursor."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
