"""A corrector in a Lightning checkpoint, tied to the weights that it was fitted for."""

import pickle
from collections.abc import Mapping
from typing import Any, TypeAlias

import fsspec
import torch

from neurometa.correction.corrector import Corrector
from neurometa.errors import FormatError, InputError
from neurometa.files import archive
from neurometa.support.atomic import PathLike

Fingerprint: TypeAlias = Mapping[str, int]
"""A checksum for each tensor, under its name, type and shape."""

_INTEGERS = {1: torch.uint8, 2: torch.int16}
_WORDS_AT_ONCE = 1 << 20


def state_key(name: str) -> str:
    return f"CorrectorCallback[{name}]"


def fingerprint(weights: Mapping[str, Any]) -> Fingerprint:
    """Sums of the tensors' bits, which are taken on their device and are the same on any."""
    return {
        f"{name} {tensor.dtype} {tuple(tensor.shape)}": _checksum(tensor)
        for name, tensor in weights.items()
        if type(tensor) is torch.Tensor and tensor.layout is torch.strided
        if not (tensor.is_quantized or tensor.is_meta)
    }


def differ(fitted_for: Fingerprint, weights: Mapping[str, Any]) -> bool:
    """Whether a tensor has changed. One that is sharded, cast or renamed cannot be compared."""
    now = fingerprint(weights) if fitted_for else {}
    return any(fitted_for.get(key, checksum) != checksum for key, checksum in now.items())


def state_of(corrector: Corrector, fitted_for: Fingerprint) -> dict[str, Any]:
    """Tensors and plain values, which `torch.load(weights_only=True)` accepts."""
    saved = torch.frombuffer(bytearray(archive.dumps(corrector)), dtype=torch.uint8)
    return {"corrector": saved.clone(), "weights": dict(fitted_for)}


def corrector_in(state: Mapping[str, Any], trusted: bool) -> Corrector:
    return archive.loads(state["corrector"].cpu().numpy().tobytes(), Corrector, trusted=trusted)


def load_corrector(path: PathLike, name: str, trusted: bool) -> Corrector:
    """The corrector in a checkpoint file, which may be at any address that Lightning writes to."""
    saved = _read(path, trusted)
    state = saved.get("callbacks", {}).get(state_key(name))
    if not state:
        raise InputError(
            f"{path} holds no corrector named {name!r}. It was saved without this callback, with "
            "`save_weights_only`, or when its weights had not been through validation. "
            "`Trainer.validate` fits one for them."
        )
    if differ(state.get("weights", {}), saved.get("state_dict", {})):
        raise InputError(
            f"The corrector in {path} was fitted for other weights than the file holds. "
            "`Trainer.validate` fits one for them."
        )
    return corrector_in(state, trusted)


def _read(path: PathLike, trusted: bool) -> Mapping[str, Any]:
    system, place = fsspec.url_to_fs(str(path))
    if not system.isfile(place):
        raise InputError(f"There is no checkpoint file at {path}.")
    with system.open(place, "rb") as file:
        try:
            saved = torch.load(file, map_location="cpu", weights_only=not trusted)
        except pickle.UnpicklingError as error:
            raise FormatError(
                f"{path} is damaged, or holds Python objects such as hyperparameters, which only "
                "load with `trusted=True`."
            ) from error
        except (RuntimeError, EOFError, OSError, LookupError, ValueError) as error:
            raise FormatError(f"{path} is damaged, or is not a checkpoint.") from error
    if not isinstance(saved, Mapping):
        raise FormatError(f"{path} holds a {type(saved).__name__}, and is not a checkpoint.")
    return saved


def _checksum(tensor: torch.Tensor) -> int:
    words = tensor.contiguous().flatten().view(_INTEGERS.get(tensor.element_size(), torch.int32))
    total = 0
    for part in torch.split(words, _WORDS_AT_ONCE):
        # Weighted by position, so that the same values in another order differ.
        positions = torch.arange(1, len(part) + 1, device=part.device)
        total = (31 * total + int((part * positions).sum())) % (1 << 61)
    return total
