"""Saved objects, such as correctors: a zip of JSON and arrays.

`manifest.json` holds the format number and the object, as `encoding` spells it. Arrays lie beside
it under `arrays/`, and whatever is not plain data under `pickles/`.
"""

import io
import json
import pickle
import zipfile
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np

from neurometa.errors import FormatError, InputError
from neurometa.files.serialisation import Decoder, Encoder
from neurometa.support import zipped_arrays
from neurometa.support.atomic import PathLike, atomic_write

Saved = TypeVar("Saved")

FORMAT = 1

_MANIFEST = "manifest.json"


def save(path: PathLike, value: object) -> None:
    with atomic_write(path) as file:
        _write(file, value)


def load(path: PathLike, expected_type: type[Saved], *, trusted: bool = False) -> Saved:
    """The object in a file. Unless the file is `trusted`, no code from it is run."""
    with Path(path).open("rb") as file:
        return _read(file, str(path), expected_type, trusted)


def dumps(value: object) -> bytes:
    """The bytes that `save` would write."""
    file = io.BytesIO()
    _write(file, value)
    return file.getvalue()


def loads(data: bytes, expected_type: type[Saved], *, trusted: bool = False) -> Saved:
    """`load`, from the bytes that `dumps` gave."""
    return _read(io.BytesIO(data), "The saved state", expected_type, trusted)


def _write(file: IO[bytes], value: object) -> None:
    encoder = Encoder()
    root = encoder.encode(value)
    manifest = {
        "format": FORMAT,
        "pickled": [_described(each) for each in encoder.foreign],
        "shared": encoder.shared,
        "root": root,
    }
    # A bare ZipInfo has a fixed date, so that equal objects give equal bytes.
    with zipfile.ZipFile(file, "w") as archive:
        text = json.dumps(manifest, allow_nan=False, separators=(",", ":"))
        archive.writestr(zipfile.ZipInfo(_MANIFEST), text, zipfile.ZIP_DEFLATED)
        for number, array in enumerate(encoder.arrays):
            info = zipfile.ZipInfo(f"arrays/{number}.npy")
            with archive.open(info, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
        for number, each in enumerate(encoder.foreign):
            archive.writestr(zipfile.ZipInfo(f"pickles/{number}.pkl"), _pickled(each))


def _read(file: IO[bytes], source: str, expected_type: type[Saved], trusted: bool) -> Saved:
    kind = f"a saved {expected_type.__name__}"
    with zipped_arrays.opened_zip(file, source, kind) as archive:
        if _MANIFEST not in archive.namelist():
            raise FormatError(f"{source} is not {kind}: it has no {_MANIFEST}.")
        try:
            value = _decoded(archive, source, trusted)
        except InputError:
            raise
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise FormatError(f"{source} is damaged ({error!r}).") from error
    if not isinstance(value, expected_type):
        raise FormatError(f"{source} is not {kind}: it holds a {type(value).__name__}.")
    return value


def _decoded(archive: zipfile.ZipFile, source: str, trusted: bool) -> object:
    manifest = json.loads(_contents(archive, _MANIFEST))
    zipped_arrays.require_format(manifest["format"], FORMAT, source)
    names = manifest["pickled"]
    if names and not trusted:
        raise FormatError(
            f"{source} holds pickled code ({', '.join(dict.fromkeys(names))}), and loading it "
            "would run that code. If you trust whoever made the file, load it with `trusted=True`."
        )
    foreign = [
        _unpickled(_contents(archive, f"pickles/{number}.pkl"), name, source)
        for number, name in enumerate(names)
    ]
    count = sum(member.startswith("arrays/") for member in archive.namelist())
    arrays = [
        zipped_arrays.read_member(archive, f"arrays/{number}.npy", source)
        for number in range(count)
    ]
    try:
        return Decoder(arrays, foreign, manifest["shared"]).decode(manifest["root"])
    except InputError as error:
        raise type(error)(f"{source}: {error}") from None


def _contents(archive: zipfile.ZipFile, member: str) -> bytes:
    # Asking for the declared size stops a member that lies about it from expanding further.
    with archive.open(member) as file:
        return file.read(archive.getinfo(member).file_size)


def _described(value: Any) -> str:
    named = value if hasattr(value, "__qualname__") else type(value)
    return f"{named.__module__}.{named.__qualname__}"


def _pickled(value: object) -> bytes:
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(value))
    except (pickle.PicklingError, TypeError, AttributeError, RuntimeError) as error:
        raise InputError(f"Cannot save {_described(value)}: {error}.") from error


def _unpickled(data: bytes, name: str, source: str) -> object:
    try:
        return pickle.loads(data)
    except Exception as error:
        raise FormatError(
            f"{source}: cannot restore {name} ({error!r}). It needs the modules, and the version "
            "of Python, that it was saved with."
        ) from error
