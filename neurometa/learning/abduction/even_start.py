"""Start an untrained model from nearly even scores.

A long sum says almost nothing about any one digit, so at first a random model's chance preferences
outweigh the evidence, and it can settle for good on a reading that nearly works.
"""

import torch
from torch import Tensor, nn

from neurometa.learning.slot_inputs import read

# Not 0, which would leave nothing to break a symmetry, or to pass through a final ReLU.
_SHRINK = 0.01


def even_out(model: nn.Module, items: Tensor, classes: int) -> bool:
    """Shrink the last layer, and return whether there was one that evens these items' scores."""
    spread = _spread(model, items, classes)
    for module in reversed(list(model.modules())):
        own = list(module.parameters(recurse=False))
        if not own or not all(each.requires_grad and each.shape[:1] == (classes,) for each in own):
            continue
        saved = [each.detach().clone() for each in own]
        _assign(own, [_SHRINK * each for each in saved])
        if _spread(model, items, classes) <= 10 * _SHRINK * spread:
            return True
        _assign(own, saved)
    return False


def _spread(model: nn.Module, items: Tensor, classes: int) -> float:
    logits = read(model, items, classes).float()
    return float((logits - logits.mean(dim=1, keepdim=True)).abs().mean())


@torch.no_grad()
def _assign(parameters: list[nn.Parameter], values: list[Tensor]) -> None:
    for parameter, value in zip(parameters, values, strict=True):
        parameter.copy_(value)
