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

_CLASSIFIER_PACKAGES = ("torchvision.models.", "timm.models.")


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

        def keep_output(_module: nn.Module, _inputs: Any, output: Any) -> None:
            if threading.get_ident() == thread:
                # The next layer may work in place.
                self._heard.append(output.clone() if torch.is_tensor(output) else output)

        def keep_input(_module: nn.Module, inputs: Any) -> None:
            if threading.get_ident() == thread:
                self._heard = list(inputs[:1])

        with ExitStack() as hooks:
            if isinstance(self.layer, str):
                layer = named_module(self.model, self.layer)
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
        if len(heard) != 1:
            fault = f"ran {len(heard)} times for one batch, not once"
        elif not torch.is_tensor(heard[0]):
            fault = f"gave a {type(heard[0]).__name__}, not a tensor"
        elif embeddings := _shaped(heard[0], columns):
            return columns | embeddings
        else:
            fault = f"has the shape {tuple(heard[0].shape)}, not one vector per row or slot"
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


def _shaped(values: torch.Tensor, columns: Columns) -> Columns:
    scores = by_head(columns, "scores")
    rows = len(next(iter(scores.values())))
    slots = {head: array.shape[:-1] for head, array in scores.items() if array.ndim > 2}
    if values.ndim == 4 and values.shape[:-1] not in slots.values():
        values = values.float().mean(dim=(2, 3))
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
