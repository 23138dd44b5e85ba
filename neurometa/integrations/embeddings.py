"""Reading embeddings off a layer while a torch model runs."""

import math
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import torch
from torch import nn

from neurometa.errors import InputError, suggest
from neurometa.integrations.batch_columns import Columns, by_head
from neurometa.support.arrays import to_numpy

Layer: TypeAlias = str | bool | None

CONVOLUTIONS = (
    nn.Conv1d,
    nn.Conv2d,
    nn.Conv3d,
    nn.ConvTranspose1d,
    nn.ConvTranspose2d,
    nn.ConvTranspose3d,
)

_CLASSIFIER_PACKAGES = ("torchvision.models.", "timm.models.")


@dataclass(frozen=True)
class _Heard:
    """A layer's values, and the axis of their channels: 1, −1, or None if nothing shows it."""

    values: Any
    axis: int | None


@dataclass
class Tap:
    """Listens to a named layer's output, or to the input of the last linear or convolution to run.

    `layer` is a name, True for the latter, False for neither, or None for the latter if the model
    holds a torchvision or timm network.
    """

    model: nn.Module
    layer: Layer
    _heard: list[Any] = field(default_factory=list, init=False)

    @property
    def is_on(self) -> bool:
        return _holds_known_network(self.model) if self.layer is None else bool(self.layer)

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Hook the model for now. Calls that other threads make meanwhile are not heard."""
        thread = threading.get_ident()
        mixed: list[tuple[nn.Module, Any]] = []

        def keep_mixed(module: nn.Module, _inputs: Any, output: Any) -> None:
            if threading.get_ident() == thread:
                mixed[:] = [(module, output)]

        def keep_output(_module: nn.Module, _inputs: Any, output: Any) -> None:
            if threading.get_ident() != thread:
                return
            if not torch.is_tensor(output):
                self._heard.append(_Heard(output, None))
                return
            axis = _channel_axis(output, *mixed[0]) if mixed else None
            # The next layer may work in place.
            self._heard.append(_Heard(output.clone(), axis))

        def keep_input(module: nn.Module, inputs: Any) -> None:
            if threading.get_ident() == thread:
                self._heard = [_Heard(values, _axis_of(module)) for values in inputs[:1]]

        with ExitStack() as hooks:
            if isinstance(self.layer, str):
                layer = named_module(self.model, self.layer)
                for module in self.model.modules():
                    if isinstance(module, (nn.Linear, *CONVOLUTIONS)):
                        hooks.enter_context(module.register_forward_hook(keep_mixed))
                hooks.enter_context(layer.register_forward_hook(keep_output))
            elif self.is_on:
                for module in self.model.modules():
                    if isinstance(module, nn.Linear | nn.Conv2d):
                        hooks.enter_context(module.register_forward_pre_hook(keep_input))
            yield

    def take(self) -> list[Any]:
        """What was heard since the last time."""
        heard, self._heard = self._heard, []
        return heard

    def added_to(self, columns: Columns, heard: list[Any]) -> Columns:
        """A batch's columns with its embeddings, per row or per slot of a head."""
        if not by_head(columns, "scores"):
            fault = "has no vector for each of a detector's boxes"
        elif len(heard) != 1:
            fault = f"ran {len(heard)} times for one batch, not once"
        elif not torch.is_tensor(values := heard[0].values):
            fault = f"gave a {type(values).__name__}, not a tensor"
        elif embeddings := _shaped(values, heard[0].axis, columns):
            return columns | embeddings
        else:
            fault = f"has the shape {tuple(values.shape)}, not one vector per row or slot"
        if not self.layer:
            return columns
        layer = "The last linear layer" if self.layer is True else f"Layer {self.layer!r}"
        raise InputError(f"{layer} {fault}. Name another layer with `embeddings=`.")


def named_module(model: nn.Module, name: str) -> nn.Module:
    modules = dict(model.named_modules(remove_duplicate=False))
    if name not in modules:
        raise InputError(f"The model has no layer {name!r}. {suggest(name, filter(None, modules))}")
    module: nn.Module = modules[name]
    return module


def _axis_of(layer: nn.Module) -> int:
    return -1 if isinstance(layer, nn.Linear) else 1


def _channel_axis(values: torch.Tensor, layer: nn.Module, output: Any) -> int | None:
    """Where `values` have the channels of the last linear or convolution layer that ran."""
    if not torch.is_tensor(output) or values.ndim != output.ndim or values.ndim < 3:
        return None
    own = _axis_of(layer)
    axes = [axis for axis in (own, -own) if values.shape[axis] == output.shape[own]]
    if len(axes) == 2 and values.data_ptr() == output.data_ptr():
        # Both are as long as the channels, but a permuted view keeps their stride.
        axes.sort(key=lambda axis: values.stride()[axis] != output.stride()[own])
    return axes[0] if axes else None


def _shaped(values: torch.Tensor, axis: int | None, columns: Columns) -> Columns:
    scores = by_head(columns, "scores")
    rows = len(next(iter(scores.values())))
    slots = {head: array.shape[:-1] for head, array in scores.items() if array.ndim > 2}
    if values.ndim > 2 and axis == 1:
        values = values.float().flatten(2).mean(dim=2)
    elif values.ndim > 3 and values.shape[:-1] not in slots.values():
        # With nothing to show otherwise, a map is laid out as torch's own layers expect.
        values = (values.movedim(-1, 1) if axis == -1 else values).float().flatten(2).mean(dim=2)
    array = to_numpy(values, "the embeddings").copy()
    if array.shape[:-1] == (rows,):
        return {("embeddings", None): array}
    return {
        ("embeddings", head): array.reshape(*shape, array.shape[-1])
        for head, shape in slots.items()
        if array.shape[:-1] in (shape, (math.prod(shape),))
    }


def _holds_known_network(model: nn.Module) -> bool:
    kinds = {kind for module in model.modules() for kind in type(module).__mro__}
    return any(kind.__module__.startswith(_CLASSIFIER_PACKAGES) for kind in kinds)
