"""Running a torch model on batches, and leaving it as it was."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch
from torch import nn

from neurometa.integrations.batch_columns import Columns, columns_of
from neurometa.integrations.embeddings import Layer, Tap
from neurometa.integrations.unpacking import Keywords, Layout


def run(
    model: nn.Module,
    batches: Iterable[Any],
    layout: Layout,
    layer: Layer,
    device: Any,
    check: Callable[[Columns], None],
) -> list[Columns]:
    """Each batch's columns. `check` sees the first before the others are run."""
    model, tap = tapped(model, layer)
    parameters, parts = parameters_of(model), []
    with evaluating(model), _placed(model, device) as target, tap.listening():
        for raw in batches:
            batch = layout.batch(_transferred(model, raw, target), parameters)
            output = call(model, _moved(batch.inputs, target))
            parts.append(tap.added_to(columns_of(layout, batch, output), tap.take()))
            if len(parts) == 1:
                check(parts[0])
    return parts


def tapped(model: nn.Module, layer: Layer) -> tuple[nn.Module, Tap]:
    """The module to call, and its tap. Hooks cannot see into compiled or replicated models."""
    tap = Tap(_unwrapped(model), layer)
    return tap.model if tap.is_on else model, tap


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Evaluation mode without gradients. Each submodule then gets its own mode back."""
    modes = {module: getattr(module, "training", False) for module in model.modules()}
    if is_training := any(modes.values()):
        model.eval()
    try:
        # Not inference mode: tensors that the model caches there could not be trained on later.
        with torch.no_grad():
            yield
    finally:
        if is_training:
            model.train(modes[model])
            for module, mode in modes.items():
                module.training = mode


def parameters_of(model: nn.Module) -> list[str]:
    """The names of the arguments of `forward`, with a star before those that take any number."""
    forward: Any = _unwrapped(model).forward
    if isinstance(forward, torch.ScriptMethod):
        return [argument.name for argument in forward.schema.arguments[1:]]
    return [
        f"*{name}" if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) else name
        for name, each in inspect.signature(forward).parameters.items()
    ]


def call(model: nn.Module, inputs: Any) -> Any:
    """Call a model. Several inputs are spread over its arguments, unless it has only one."""
    if isinstance(inputs, Keywords):
        return model(**inputs)
    if isinstance(inputs, Mapping | list | tuple):
        first, *others = parameters_of(model)
        if others or first.startswith("*"):
            return model(**inputs) if isinstance(inputs, Mapping) else model(*inputs)
    return model(inputs)


def _unwrapped(model: nn.Module) -> nn.Module:
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(model.module)
    compiled = dict(model.named_children()).get("_orig_mod")
    return model if compiled is None else _unwrapped(compiled)


@contextmanager
def _placed(model: nn.Module, device: Any) -> Iterator[torch.device]:
    """The device to send inputs to. If one is asked for, the model goes there for now."""
    first = next(chain(model.parameters(), model.buffers()), None)
    home = torch.device("cpu") if first is None else first.device
    if device is None:
        yield home
        return
    try:
        model.to(device)
        yield torch.device(device)
    finally:
        model.to(home)


def _transferred(model: Any, batch: Any, device: torch.device) -> Any:
    """A LightningModule may prepare its batches in these hooks, as a Trainer would let it."""
    if not hasattr(model, "on_after_batch_transfer"):
        return batch
    batch = model.transfer_batch_to_device(model.on_before_batch_transfer(batch, 0), device, 0)
    return model.on_after_batch_transfer(batch, 0)


def _moved(value: Any, device: torch.device) -> Any:
    if isinstance(value, Mapping):
        items = {key: _moved(item, device) for key, item in value.items()}
        return Keywords(items) if isinstance(value, Keywords) else items
    if type(value) in (list, tuple):
        return type(value)(_moved(item, device) for item in value)
    return value.to(device) if hasattr(value, "to") else value
