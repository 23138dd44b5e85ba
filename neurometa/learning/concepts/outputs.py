"""A classifier's last layer: the embeddings that go in, and the classes that come out."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from neurometa.core.predictions import Predictions
from neurometa.errors import InputError
from neurometa.learning.slot_inputs import read


def output_layer(model: nn.Module, classes: int) -> nn.Linear:
    """The last linear layer that has one output for each class."""
    for layer in reversed(list(model.modules())):
        if isinstance(layer, nn.Linear) and layer.out_features == classes:
            return layer
    raise InputError(f"The model must end in an `nn.Linear` with {classes} outputs, one a class.")


def embedded(model: nn.Module, items: Tensor, classes: int) -> Predictions:
    """Predictions for single inputs. Their embeddings are what went into the last layer, scaled
    to unit length: unfamiliar inputs give short vectors, which would lie close to everything.
    """
    batches: list[Tensor] = []
    layer = output_layer(model, classes)
    with layer.register_forward_pre_hook(lambda _, inputs: batches.append(inputs[0].cpu())):
        logits = read(model, items, classes)
    return Predictions.from_logits(logits, embeddings=nn.functional.normalize(torch.cat(batches)))


def select_outputs(layer: nn.Linear, outputs: Sequence[int]) -> None:
    """Give the layer these of its outputs, in place. One may be copied, to start a new class."""
    layer.out_features = len(outputs)
    for name, parameter in list(layer.named_parameters()):
        setattr(layer, name, nn.Parameter(parameter.detach()[list(outputs)]))
