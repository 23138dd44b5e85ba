"""Telling what kind of file a path holds, and taking it out of any compression."""

import os
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import IO, Literal, TypeAlias

from neurometa.errors import FormatError, InputError
from neurometa.support.atomic import PathLike
from neurometa.support.zipped_arrays import ExpansionLimit, opened_zip

Kind: TypeAlias = Literal["text", "JSON", ".xlsx", "Parquet", ".npz", ".npy", "torch"]

_SUFFIXES: dict[str, Kind] = {
    ".json": "JSON",
    ".jsonl": "JSON",
    ".ndjson": "JSON",
    ".parquet": "Parquet",
    ".npz": ".npz",
    ".npy": ".npy",
    ".pt": "torch",
    ".pth": "torch",
}
_STARTS: dict[bytes, Kind] = {
    rb"\x93NUMPY": ".npy",
    rb"PAR1\x15": "Parquet",
    rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"': "JSON",
}
_CODECS = {rb"\x1f\x8b": "gzip", rb"BZh[1-9]1AY&SY": "bz2", rb"\xfd7zXZ": "lzma"}
_PACKED = (".gz", ".bz2", ".xz", ".zip")
_UNREAD = {rb"ARROW1\0": "Feather", rb"\x89HDF": "HDF5", rb"\x80[\x02-\x05]": "pickle"}
_ZIP = b"PK\x03\x04"
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"


@dataclass(frozen=True)
class StandIn(os.PathLike[str]):
    """A temporary file that messages call by the name of the user's own."""

    name: str
    location: Path

    def __fspath__(self) -> str:
        return str(self.location)

    def __str__(self) -> str:
        return self.name


@contextmanager
def stand_in(path: PathLike, name: str) -> Iterator[StandIn]:
    """A place for a file called `name` that is made from `path`, and removed afterwards."""
    with tempfile.TemporaryDirectory() as folder:
        yield StandIn(str(path), Path(folder) / name)


def kind_of(path: PathLike) -> Kind:
    """By the suffix or, where that is one of text or unknown, by the first bytes."""
    start, suffix = _start(path), Path(path).suffix.lower()
    if suffix in _SUFFIXES:
        return _SUFFIXES[suffix]
    if start.startswith(_ZIP):
        with Path(path).open("rb") as file, opened_zip(file, str(path), "a zip file") as archive:
            names = archive.namelist()
        if "xl/workbook.xml" in names:
            return ".xlsx"
        if "mimetype" not in names:
            return "torch" if any(name.endswith("/data.pkl") for name in names) else ".npz"
    if start.startswith((_ZIP, _OLD_OFFICE)):
        raise FormatError(
            f"{path} is an .xls, .ods or encrypted spreadsheet. Save it as plain .xlsx or as CSV."
        )
    for name in (name for mark, name in _UNREAD.items() if re.match(mark, start)):
        raise FormatError(
            f"{path} is in the {name} format, which is not read. Save it as CSV or, for "
            "predictions, as Parquet or .npz."
        )
    return next((kind for mark, kind in _STARTS.items() if re.match(mark, start)), "text")


@contextmanager
def decompressed(path: PathLike) -> Iterator[PathLike]:
    """The path itself, or a copy that is unpacked whole, so that damage shows before any row."""
    start, own = _start(path), Path(path)
    codec = next((name for mark, name in _CODECS.items() if re.match(mark, start)), None)
    is_zipped = own.suffix.lower() == ".zip" and Path(own.stem).suffix and start.startswith(_ZIP)
    if not codec and not is_zipped:
        yield path
        return
    with stand_in(path, own.stem if own.suffix.lower() in _PACKED else own.name) as copy:
        with own.open("rb") as packed, Path(copy).open("wb") as plain:
            if codec:
                _unpack(codec, packed, plain, str(path))
            else:
                _unzip(packed, plain, str(path))
        yield copy


def _start(path: PathLike) -> bytes:
    if Path(path).exists() and not Path(path).is_file():
        raise InputError(f"Cannot read {path}: it is not a regular file.")
    with Path(path).open("rb") as file:
        return file.read(256)


def _unpack(codec: str, packed: IO[bytes], plain: IO[bytes], source: str) -> None:
    module, limit = import_module(codec), ExpansionLimit.of(packed, source)
    try:
        with module.open(packed) as file:
            while block := file.read(1 << 20):
                limit.check(plain.tell() + len(block))
                plain.write(block)
    except (OSError, EOFError, zlib.error, getattr(module, "LZMAError", EOFError)) as error:
        if getattr(error, "errno", None):
            raise  # The system's, such as a full disk, and no fault of the file.
        raise FormatError(f"{source} is damaged or truncated ({error}).") from error


def _unzip(packed: IO[bytes], plain: IO[bytes], source: str) -> None:
    with opened_zip(packed, source, "a zip file") as archive:
        files = [each for each in archive.infolist() if not _is_litter(each)]
        if len(files) != 1:
            raise FormatError(f"{source} holds {len(files)} files. Unzip it, and pass one.")
        with archive.open(files[0]) as file:
            shutil.copyfileobj(file, plain)


def _is_litter(member: zipfile.ZipInfo) -> bool:
    return member.is_dir() or member.filename.startswith("__MACOSX/")
