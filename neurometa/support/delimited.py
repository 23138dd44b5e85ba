"""Text files and delimited tables, as editors and spreadsheets save them."""

import csv
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import dropwhile, islice
from pathlib import Path
from typing import TextIO, TypeAlias

from neurometa.errors import FormatError, InputError, NeurometaWarning
from neurometa.support.atomic import PathLike
from neurometa.support.containers import decompressed, kind_of
from neurometa.support.spelling import composed, loose, require_one_spelling
from neurometa.support.workbooks import as_csv

Record: TypeAlias = tuple[int, list[str]]
"""The number of the line on which a row ends, and its cells."""

PADDING = " \t\n\u00a0\u2007\u202f\u3000\u200b\ufeff\0"
"""What is stripped from both ends of a cell."""

_SEPARATORS = ",;\t|"
_LINES_SEARCHED = 50
_QUOTED_OR_ODD_SPACE = re.compile("""("[^"\n]*"|'[^'\n]*')|\u00a0""")
_QUOTED = re.compile('"((?:[^"]|"")+)"')
_BLOCK_BYTES = 1 << 20
_CONTINUATIONS = bytes(range(0x80, 0xC0))
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "cp1252"]
_ENCODINGS += [f"utf-{bits}{order}" for bits in (16, 32) for order in ("", "-le", "-be")]


def read_text(path: PathLike) -> str:
    """The text of a file, with plain line ends and, outside quotes, plain spaces."""
    with opened_text(path) as file:
        return _QUOTED_OR_ODD_SPACE.sub(lambda match: match[1] or " ", file.read())


def read_table(
    path: PathLike, expected: Sequence[str] = ()
) -> tuple[tuple[str, ...], list[tuple[str, ...]]]:
    """The header and the rows of a small table, every cell as text.

    `expected` column names, in lower case, help to find the header below a title.
    """
    may_be_list = not expected and not {".csv", ".tsv"} & {*Path(str(path).lower()).suffixes}
    with decompressed(path) as plain:
        if may_be_list and kind_of(plain) == "text" and (words := _one_a_line(plain)):
            return (words[0],), [(word,) for word in words[1:]]
        with (
            Sheet.of(plain, lambda cells: sum(loose(cell) in expected for cell in cells)) as sheet,
            sheet.body() as lines,
        ):
            records = list(sheet.rows(lines, sheet.header_line))
    named = [column for column, name in enumerate(sheet.header) if name]
    header = tuple(composed(sheet.header[column]) for column in named)
    rows = [tuple(composed(cells[column]) for column in named) for _, cells in records]
    if len(header) == 1:
        return header, rows  # a lexicon may hold "word", and both "Polish" and "polish"
    # Tables that were pasted together repeat their header.
    rows = [row for row in rows if row != header]
    for column, name in enumerate(header):
        cells = dict.fromkeys(row[column] for row in rows)
        if not expected or loose(name) in expected:
            remedy = "list the rows in the knowledge itself"
            require_one_spelling(cells, f"column {name!r} of {path}", remedy)
    if not expected and _is_data(header, rows):
        raise InputError(
            f"{path} needs a header: line {sheet.header_line}, {list(header)}, looks like data."
        )
    return header, rows


@dataclass(frozen=True)
class Sheet:
    """How a delimited file is laid out."""

    path: PathLike
    encoding: str
    separator: str
    header: tuple[str, ...]
    header_line: int

    @classmethod
    @contextmanager
    def of(
        cls,
        path: PathLike,
        recognised: Callable[[list[str]], int],
        separator: str | None = None,
        encoding: str | None = None,
        name: str | None = None,
    ) -> Iterator["Sheet"]:
        """The layout of a text file, or of the sheet of a workbook that has this `name`."""
        with ExitStack() as stack:
            if (kind := kind_of(path)) == ".xlsx":
                path = stack.enter_context(as_csv(path, recognised, name))
                separator, encoding = ",", "utf-8"
            elif kind != "text":
                raise FormatError(f"{path} is a {kind} file. Save this table as CSV or .xlsx.")
            yield cls._found(path, recognised, separator, encoding)

    @classmethod
    def _found(
        cls,
        path: PathLike,
        recognised: Callable[[list[str]], int],
        separator: str | None,
        encoding: str | None,
    ) -> "Sheet":
        """The header is the row with the most `recognised` names, or else the first full one."""
        if separator is not None and len(separator) != 1:
            raise InputError(f"The separator must be one character, not {separator!r}.")
        with opened_text(path, encoding) as file:
            lines, encoding = list(islice(file, _LINES_SEARCHED)), file.encoding
        hint = lines[0].strip('"\n') if lines else ""
        if hint[:-1].casefold() == "sep=":
            separator, lines[0] = separator or hint[-1], "\n"
        readings = {each: _sample(lines, each) for each in separator or _SEPARATORS + " "}
        candidates = [(each, *record) for each in readings for record in readings[each]]
        if not candidates:
            raise FormatError(f"{path} is empty.")
        # Names hold spaces too, so those separate only where that makes more names recognised.
        best, line, cells = max(
            candidates, key=lambda c: (recognised(c[2]), c[0] != " ", _filled(c[2]))
        )
        if not recognised(cells):
            usable = [each for each in separator or _SEPARATORS if readings[each]] or [best]
            best = max(usable, key=lambda each: _regularity(readings[each]))
            line, cells = _first_full(readings[best])
        elif _filled(cells) > 1:
            # As `np.savetxt` writes a header.
            cells = cells[1:] if (best, cells[0]) == (" ", "#") else cells
            cells[0] = cells[0].removeprefix("# ")
        return cls(path, encoding, best, tuple(cells), line)

    @property
    def named_width(self) -> int:
        """The number of columns up to the last that has a name. Any beyond it must be empty."""
        return max(column for column, name in enumerate(self.header) if name) + 1

    @contextmanager
    def body(self) -> Iterator[Iterator[str]]:
        """The lines below the header."""
        with opened_text(self.path, self.encoding) as file:
            yield islice(file, self.header_line, None)

    def rows(self, lines: Iterable[str], lines_before: int) -> Iterator[Record]:
        """The rows that are not empty, each as wide as the header."""
        width, needed = len(self.header), self.named_width
        try:
            for line, cells in _records(lines, self.separator, lines_before):
                if len(cells) < needed or any(cells[needed:]):
                    advice = " Put quotes round any cell that holds one." * (len(cells) > needed)
                    raise csv.Error(
                        f"line {line} has {len(cells)} cells, but the header on line "
                        f"{self.header_line} has {needed}. The separator is {self.separator!r}."
                        + advice
                    )
                yield line, (cells + [""] * width)[:width]
        except csv.Error as error:
            raise FormatError(f"{self.path}: {error}") from None


def _one_a_line(path: PathLike) -> list[str]:
    """A plain list's entries, commas and all. There are none if most lines hold a separator."""
    with opened_text(path) as file:
        lines = list(filter(None, (line.strip(PADDING) for line in file)))
    lines = list(dropwhile(lambda line: line.startswith("# "), lines))
    # A colon marks a title, unless other entries have one too, as on a receipt.
    if [line for line in lines if line.endswith(":")] == lines[:1]:
        del lines[:1]
    if 2 * sum(not {*_SEPARATORS}.isdisjoint(line) for line in lines) > len(lines):
        return []
    quoted = ((line, _QUOTED.fullmatch(line)) for line in lines)
    return [composed(cell[1].replace('""', '"') if cell else line) for line, cell in quoted]


def _records(lines: Iterable[str], separator: str, lines_before: int) -> Iterator[Record]:
    is_exhausted = False

    def watched() -> Iterator[str]:
        nonlocal is_exhausted
        yield from lines
        is_exhausted = True

    reader = csv.reader(watched(), delimiter=separator, skipinitialspace=True)
    line = lines_before
    while True:
        try:
            row = next(reader, None)
        except csv.Error as error:
            raise csv.Error(f"line {line + 1} may have an unclosed quote ({error}).") from None
        if row is None:
            return
        # The reader only runs out of lines within a row if a quote is still open.
        if is_exhausted:
            raise csv.Error(f"a quote on line {line + 1} is never closed.")
        line = lines_before + reader.line_num
        cells = [cell.strip(PADDING) for cell in row]
        if any(cells) and not (_filled(cells) == 1 and cells[0].startswith("```")):
            yield line, cells


def _sample(lines: list[str], separator: str) -> list[Record]:
    """Each line read alone, so that a stray quote in a title cannot hide the header."""
    sample: list[Record] = []
    for before, line in enumerate(lines):
        try:
            sample += _records([line], separator, before)
        except csv.Error:
            continue
    return sample


def _filled(cells: Sequence[str]) -> int:
    return sum(map(bool, cells))


def _regularity(records: list[Record]) -> tuple[bool, int, int]:
    """Whether a separator splits the table, how many rows it splits alike, and into how many."""
    widths = Counter(len(cells) for _, cells in records if len(cells) > 1)
    if not widths:
        return False, len(records), 1
    width, rows = widths.most_common(1)[0]
    # Under a long title most lines are not split, but the last one is.
    return 2 * rows >= len(records) or (rows > 1 and len(records[-1][1]) > 1), rows, width


def _first_full(records: list[Record]) -> Record:
    counts = Counter(_filled(cells) for _, cells in records)
    usual = max(counts, key=lambda filled: (filled > 1, counts[filled], filled))
    # pandas leaves the name of its index empty.
    full = [(line, cells) for line, cells in records if _filled(cells[1:]) + 1 >= usual]
    return next((record for record in full if not _is_remark(record[1])), full[0])


def _is_remark(cells: list[str]) -> bool:
    return cells[0].startswith("# ") or cells[0].endswith(":")


def _is_data(header: tuple[str, ...], rows: list[tuple[str, ...]]) -> bool:
    # pandas numbers unnamed columns from 0.
    if header == tuple(map(str, range(len(header)))):
        return False
    recurs = any(name == row[column] for row in rows for column, name in enumerate(header))
    return recurs or all(name.isdecimal() for name in header)


def _detected(path: PathLike) -> str:
    """A file's encoding, as chardet finds it in the first block that is not plain UTF-8."""
    for block in _blocks(path):
        # ASCII tells nothing, and chardet is slow to import.
        if block.isascii() and b"\0" not in block:
            continue
        import chardet

        found = chardet.detect(
            block, max_bytes=len(block), include_encodings=_ENCODINGS, compat_names=False
        )["encoding"]
        # It names none for text with many control characters, such as padding.
        if found == "cp1252" or not (found or block.isascii()):
            message = f"{path} is not UTF-8, so it is read as Windows-1252. If names come out "
            warnings.warn(message + "wrong, save it as UTF-8.", NeurometaWarning, stacklevel=2)
            return "cp1252"
        if found not in (None, "ascii", "utf-8"):
            return str(found)
    return "utf-8"


def _blocks(path: PathLike) -> Iterator[bytes]:
    """A file of any size in bounded memory, with no UTF-8 character cut in two."""
    with Path(path).open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            following = file.peek(3)[:3]
            block += file.read(len(following) - len(following.lstrip(_CONTINUATIONS)))
            # Zeros at the end are padding, but for those that complete a wide character.
            block = block.rstrip(b"\0")
            yield block + bytes(-len(block) % 4) if b"\0" in block else block


@contextmanager
def opened_text(path: PathLike, encoding: str | None = None) -> Iterator[TextIO]:
    """A text file in the stated encoding, or else in the one that it seems to have."""
    encoding = encoding or _detected(path)
    try:
        "".encode(encoding)
    except LookupError:
        raise InputError(f"There is no text encoding {encoding!r}.") from None
    try:
        with Path(path).open(encoding=encoding) as file:
            yield file
    except UnicodeError as error:
        raise FormatError(
            f"{path} is not text in the encoding {encoding} ({error}). Save it as UTF-8."
        ) from error
