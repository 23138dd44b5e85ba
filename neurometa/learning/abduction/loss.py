"""The probability of a row's result, as a torch loss."""

import warnings
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from neurometa.errors import InputError, NeurometaWarning
from neurometa.knowledge import Knowledge
from neurometa.learning.abduction.black_box import BlackBox
from neurometa.learning.abduction.explanations import Explainer, RuleExplainer
from neurometa.learning.slot_inputs import by_head
from neurometa.support.arrays import Array, flat, to_numpy
from neurometa.support.options import require_choice

Method: TypeAlias = Literal["likelihood", "best"]
Reduction: TypeAlias = Literal["mean", "sum", "none"]


class AbductiveLoss(nn.Module):
    """−log P(the rules hold | logits, given), or with "best", −log P(the best explanation).

    The gradient is the model's distribution less the posterior, which one pass over the diagram
    gives exactly. That pass runs on the host. The logits may be on any device and of any
    precision, and the loss and its gradient come back there.

    A row that nothing explains has an infinite loss and no gradient. "mean" and "sum" leave such
    rows out, with a warning.
    """

    def __init__(
        self,
        knowledge: Knowledge | BlackBox,
        method: Method = "likelihood",
        *,
        reduction: Reduction = "mean",
    ) -> None:
        super().__init__()
        require_choice("method", method, get_args(Method))
        require_choice("reduction", reduction, get_args(Reduction))
        if not isinstance(knowledge, Knowledge | BlackBox):
            raise InputError(
                f"Expected a Knowledge, not {knowledge!r}. Wrap a function in a `BlackBox`."
            )
        self.method, self.reduction = method, reduction
        self.explainer: Explainer = (
            RuleExplainer(knowledge) if isinstance(knowledge, Knowledge) else knowledge
        )

    def forward(self, logits: Any, given: Any = None, present: Any = None) -> Tensor:
        """Each argument is one array, or a mapping from head name.

        `logits` are (rows, *shape, classes), `given` holds the rows' results, and `present`
        marks with (rows, *shape) booleans the slots that have an input.
        """
        heads = self.explainer.heads
        tensors: dict[str, Tensor] = by_head(logits, heads, "logits")
        first = next(iter(tensors.values()))
        if not len(first):
            return self._reduced(first.flatten())
        marks = by_head({} if present is None else present, heads, "present", partial=True)
        masks = {name: to_numpy(each, "`present`").astype(bool) for name, each in marks.items()}
        log_weight, prior, posterior = self.explainer.explain(
            {name: to_numpy(each, "the logits") for name, each in tensors.items()},
            self.explainer.facts(given),
            masks,
            self.method == "best",
        )
        gradients = []
        for name in tensors:
            gradient = prior[name] - posterior[name]
            flat(gradient)[np.isinf(log_weight)] = 0
            if name in masks:
                gradient[~masks[name]] = 0
            gradients.append(gradient[..., 1] if heads[name].attributes else gradient)
        return self._reduced(_Known.apply(-log_weight, gradients, *tensors.values()))

    def _reduced(self, losses: Tensor) -> Tensor:
        if self.reduction == "none":
            return losses
        explained = losses[losses.isfinite()]
        if len(explained) < len(losses):
            message = "No labelling explains some rows, so they are left out of the loss."
            warnings.warn(message, NeurometaWarning, stacklevel=2)
        return explained.sum() / (max(len(explained), 1) if self.reduction == "mean" else 1)


class _Known(torch.autograd.Function):
    """Per-row losses whose values and gradients have already been worked out."""

    @staticmethod
    def forward(ctx: Any, losses: Array, gradients: list[Array], *logits: Tensor) -> Tensor:
        precision = torch.promote_types(logits[0].dtype, torch.float32)
        device = logits[0].device
        ctx.save_for_backward(*(torch.tensor(g, dtype=precision, device=device) for g in gradients))
        return torch.tensor(losses, dtype=precision, device=device)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        scaled = (g * upstream.reshape(-1, *[1] * (g.ndim - 1)) for g in ctx.saved_tensors)
        return None, None, *scaled
