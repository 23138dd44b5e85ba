"""Running a torch model on batches, and leaving it as it was."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from inspect import Parameter, Signature, signature
from itertools import chain
from typing import Any

import torch
from torch import nn

from neurometa.integrations.arguments import arrays_in, call, is_array, mapped
from neurometa.integrations.axes import classes_first, time_major
from neurometa.integrations.batch_columns import Columns, by_head, columns_of
from neurometa.integrations.embeddings import CONVOLUTIONS, Layer, Tap
from neurometa.integrations.unpacking import Layout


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
    takes, parts = signature_of(model), []
    with evaluating(model), _placed(model, device) as target, tap.listening():
        for raw in batches:
            batch = layout.batch(_transferred(model, raw, target), takes)
            inputs = _moved(batch.inputs, target)
            output = call(model, takes, inputs)
            parts.append(tap.added_to(columns_of(layout, batch, output, model), tap.take()))
            if len(parts) == 1:
                _probe_rows(model, layout, inputs, parts[0])
                tap.take()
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
        _set_mode(model, False)
    try:
        # Not inference mode: tensors that the model caches there could not be trained on later.
        with torch.no_grad():
            yield
    finally:
        if is_training:
            _set_mode(model, modes[model])
            for module, mode in modes.items():
                module.training = mode


def _set_mode(model: nn.Module, is_training: bool) -> None:
    # A module from `torch.export` refuses: its mode was fixed when it was exported.
    with suppress(NotImplementedError):
        model.train(is_training) if is_training else model.eval()


def signature_of(model: nn.Module) -> Signature:
    """The parameters of `forward`, without their annotations."""
    forward: Any = _unwrapped(model).forward
    if not isinstance(forward, torch.ScriptMethod):
        plain = signature(forward).parameters.values()
        return Signature([each.replace(annotation=each.empty) for each in plain])
    return Signature(
        [
            Parameter(
                each.name,
                Parameter.KEYWORD_ONLY if each.kwarg_only else Parameter.POSITIONAL_OR_KEYWORD,
                default=each.default_value if each.has_default_value() else Parameter.empty,
            )
            for each in forward.schema.arguments[1:]
        ]
    )


def refuse_class_channels(model: nn.Module, columns: Columns) -> None:
    """Refuse a map whose classes are the channels of the model's last layer, a convolution."""
    layers = [each for each in model.modules() if isinstance(each, (nn.Linear, *CONVOLUTIONS))]
    if not layers or isinstance(last := layers[-1], nn.Linear):
        return
    for head, values in by_head(columns, "scores").items():
        is_its_map = values.ndim == len(last.kernel_size) + 2
        if is_its_map and values.shape[1] == last.out_channels != values.shape[-1]:
            raise classes_first(head, values.shape)


def _probe_rows(model: nn.Module, layout: Layout, inputs: Any, columns: Columns) -> None:
    """If an output's first two axes are equally long, see which one a smaller batch shortens."""
    scores = by_head(columns, "scores")
    square = [head for head, a in scores.items() if a.ndim > 2 and len(a) == a.shape[1] > 2]
    rows = len(next(iter(columns.values())))
    if not square or any(len(array) != rows for array in arrays_in(inputs)):
        return
    fewer = mapped(lambda value: value[1:] if is_array(value) else value, inputs)
    # A model with a fixed batch size cannot be asked.
    with suppress(RuntimeError):
        outputs = layout.outputs(call(model, signature_of(model), fewer))
        for head in square:
            if outputs[head].shape[:2] == (rows, rows - 1):
                raise time_major(head, scores[head].shape)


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


def _moved(inputs: Any, device: torch.device) -> Any:
    return mapped(lambda value: value.to(device) if hasattr(value, "to") else value, inputs)
