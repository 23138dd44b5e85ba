"""Zip files of arrays: numbered formats, missing values, bounded expansion, and never a pickle."""

import io
import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from neurometa.errors import FormatError, InputError, LimitError
from neurometa.support.arrays import Array, is_missing
from neurometa.support.atomic import PathLike, atomic_write

FORMAT = 1
EXPANSION_ALLOWANCE = 256 << 20
"""Any compressed file may unpack to this many bytes."""
MAX_EXPANSION = 100
"""Beyond that, it may unpack to this many times its own size."""

_MASK = ".missing"
_ENTRY = b"PK\x01\x02"
# What zipfile raises for damaged bytes, depending on where they fall.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, UnicodeError)


@dataclass(frozen=True)
class ExpansionLimit:
    """How many bytes a compressed file may unpack to."""

    source: str
    size: int

    @classmethod
    def of(cls, file: IO[bytes], source: str) -> "ExpansionLimit":
        packed = file.seek(0, io.SEEK_END)
        file.seek(0)
        return cls(source, max(EXPANSION_ALLOWANCE, MAX_EXPANSION * packed))

    def check(self, size: int) -> None:
        if size > self.size:
            raise LimitError(
                f"{self.source} would expand to {size >> 20:,} MiB or more. The limit is "
                f"{EXPANSION_ALLOWANCE >> 20} MiB or {MAX_EXPANSION} times the file's size, "
                "whichever is more. If it is genuine, save it without compression."
            )


def load(path: PathLike) -> dict[str, Array]:
    """Every array in the file, with its mask."""
    with Path(path).open("rb") as file, opened_zip(file, str(path), "an .npz file") as archive:
        arrays = {
            member.removesuffix(".npy"): read_member(archive, member, str(path))
            for member in archive.namelist()
        }
    require_format(arrays.get("format", np.array(FORMAT)).tolist(), FORMAT, str(path))
    for key in [key for key in arrays if key.endswith(_MASK) and key[: -len(_MASK)] in arrays]:
        name, mask = key.removesuffix(_MASK), arrays.pop(key)
        if mask.shape != arrays[name].shape or mask.dtype != bool:
            raise FormatError(f"{path}: {key!r} must be booleans in the shape of {name!r}.")
        arrays[name] = np.ma.MaskedArray(arrays[name], mask=mask)
    return arrays


def store(path: PathLike, arrays: Mapping[str, Array]) -> None:
    """Write arrays atomically. The mask of KEY goes beside it, as KEY.missing."""
    plain: dict[str, Any] = {"format": FORMAT}
    for key, array in arrays.items():
        plain[key], mask = without_objects(array)
        if mask.any():
            plain[key + _MASK] = mask
    with atomic_write(path) as file:
        np.savez(file, **plain)


def require_format(found: object, latest: int, source: str) -> None:
    if type(found) is not int or found < 1:
        raise FormatError(f"{source} is damaged: its format number is {found!r}.")
    if found > latest:
        raise FormatError(
            f"{source} has format {found}, from a later release. This one reads up to format "
            f"{latest}: upgrade neurometa."
        )


@contextmanager
def opened_zip(file: IO[bytes], source: str, kind: str) -> Iterator[zipfile.ZipFile]:
    """A zip that is safe to unpack. Damage that shows while it is open becomes a FormatError."""
    limit = ExpansionLimit.of(file, source)
    try:
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
            # zipfile cannot stop other methods at the size that a member declares.
            if {m.compress_type for m in members} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
                raise zipfile.BadZipFile("it is compressed by a method other than deflate")
            # One wrong length in the directory, and the entries after it pass for a comment.
            if any(_ENTRY in member.comment for member in members):
                raise zipfile.BadZipFile("its directory hides a member")
            limit.check(sum(member.file_size for member in members))
            yield archive
    except InputError:
        raise
    except (*_DAMAGE, ValueError) as error:
        raise FormatError(
            f"{source} is not {kind}, or is damaged or truncated ({error})."
        ) from error


def require_intact(file: IO[bytes], source: str, kind: str) -> None:
    """Test a zip's checksums, for a library that would not, and go back to its start."""
    with opened_zip(file, source, kind) as archive:
        if member := archive.testzip():
            raise zipfile.BadZipFile(f"{member} fails its checksum")
    file.seek(0)


def read_member(archive: zipfile.ZipFile, member: str, source: str) -> Array:
    with archive.open(member) as file:
        return read_array(file, archive.getinfo(member).file_size, f"{source}: {member!r}")


def read_array(file: IO[bytes], size: int, source: str) -> Array:
    """An `.npy` stream of `size` bytes. Its header is checked before memory is set aside."""
    npy = np.lib.format
    try:
        is_first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
    except (ValueError, SyntaxError, tokenize.TokenError) as error:
        raise FormatError(f"{source} is not a NumPy array, or is damaged ({error}).") from error
    if dtype.hasobject:
        raise FormatError(
            f"{source} holds pickled Python objects, which are never loaded. "
            "Save text with `array.astype(str)`."
        )
    if math.prod(shape) * max(dtype.itemsize, 1) != size - file.tell():
        raise FormatError(f"{source} is damaged or truncated: it does not hold the shape {shape}.")
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


def without_objects(array: Array) -> tuple[Array, Array]:
    """A typed array, and a mask of its missing entries."""
    data, mask = np.ma.getdata(array), np.ma.getmask(array)
    if data.dtype != object:
        return data, np.asarray(mask)
    absent = mask | np.array([is_missing(cell) for cell in data.flat], bool).reshape(data.shape)
    present = np.array(data[~absent].tolist())
    present = present.astype(str) if present.dtype == object else present
    typed = np.zeros(data.shape, present.dtype)
    typed[~absent] = present
    return typed, absent
