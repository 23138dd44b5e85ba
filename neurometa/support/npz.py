"""`.npz` files with a format number and missing values, and never a pickle."""

import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from neurometa.errors import FormatError
from neurometa.support.arrays import Array, is_missing
from neurometa.support.atomic import PathLike, atomic_write

FORMAT = 1

_MASK = ".missing"


def load(path: PathLike) -> dict[str, Array]:
    """Every array in the file, with its mask."""
    try:
        with zipfile.ZipFile(path) as archive:
            arrays = {}
            for member in archive.namelist():
                with archive.open(member) as file:
                    key = member.removesuffix(".npy")
                    arrays[key] = np.lib.format.read_array(file, allow_pickle=False)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise FormatError(f"{path} is not an .npz file, or is cut short: {error}.") from error
    except ValueError as error:
        raise FormatError(
            f"{path}: cannot read {key!r}, which must be a plain array: {error}."
        ) from error
    version = arrays.get("format", np.array(FORMAT)).tolist()
    if version != FORMAT:
        raise FormatError(
            f"{path} has format {version!r}, but this release reads {FORMAT}: upgrade."
        )
    for key in [key for key in arrays if key.endswith(_MASK) and key[: -len(_MASK)] in arrays]:
        name = key.removesuffix(_MASK)
        arrays[name] = np.ma.MaskedArray(arrays[name], mask=arrays.pop(key))
    return arrays


def store(path: PathLike, arrays: Mapping[str, Array]) -> None:
    """Write arrays atomically. The mask of KEY goes beside it, as KEY.missing."""
    plain: dict[str, Any] = {"format": FORMAT}
    for key, array in arrays.items():
        plain[key], mask = _without_objects(array)
        if mask.any():
            plain[key + _MASK] = mask
    with atomic_write(path) as file:
        np.savez(file, **plain)


def _without_objects(array: Array) -> tuple[Array, Array]:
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
