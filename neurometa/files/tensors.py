"""Files that `torch.save` wrote, read without running any code from them."""

import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

from neurometa.errors import FormatError, InputError
from neurometa.support.arrays import Array, to_numpy
from neurometa.support.atomic import PathLike
from neurometa.support.zipped_arrays import require_intact

_KIND = "a file from `torch.save`"
_BY_HEAD = (
    *("logits", "probs", "pred", "confidence", "labels", "classes"),
    *("ctc", "lengths", "candidates", "logprobs"),
)


def load_saved(file: IO[bytes], source: str, remedy: str, trusted: bool = False) -> Any:
    """What was saved. `remedy` ends the error for a file that holds more than plain data."""
    import torch

    is_zip = file.read(2) == b"PK"
    file.seek(0)
    if is_zip:
        require_intact(file, source, _KIND)
    try:
        return torch.load(file, map_location="cpu", weights_only=not trusted)
    except MemoryError:
        raise
    except Exception as error:  # unpickling can raise anything
        name = re.search(r"GLOBAL (\S+)", str(error))
        if name and isinstance(error, pickle.UnpicklingError):
            raise FormatError(
                f"{source} holds {name[1]}, and loading more than tensors and plain data could "
                f"run code. {remedy}"
            ) from error
        cause = error if trusted else type(error).__name__
        raise FormatError(f"{source} is not {_KIND}, or is damaged ({cause}).") from error


def load_tensors(path: PathLike) -> Array | dict[str, Array]:
    """One bare array, or arrays under the names that an `.npz` file would give them."""
    with Path(path).open("rb") as file:
        saved = load_saved(file, str(path), "Save a dict of tensors, lists and text.")
    if hasattr(saved, "detach"):
        return _array(saved, "the tensor")
    if not isinstance(saved, Mapping):
        raise InputError(
            f"{path} holds a {type(saved).__name__}, which does not say what its parts are. "
            "Save a dict, such as {'logits': logits, 'labels': labels}."
        )
    named = {}
    for key, value in saved.items():
        if not isinstance(value, Mapping):
            named[str(key)] = value
        elif key in _BY_HEAD:
            named |= {f"{head}.{key}": each for head, each in value.items()}
        else:
            named |= {f"{key}.{field}": each for field, each in value.items()}
    return {key: _array(value, repr(key)) for key, value in named.items() if value is not None}


def _array(value: Any, what: str) -> Array:
    try:
        return to_numpy(value, what)
    except (TypeError, RuntimeError, AttributeError) as error:
        raise InputError(f"Cannot read {what} as an array: {error}") from error
