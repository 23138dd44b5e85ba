"""The probability of a row's result, as a torch loss."""

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from neurometa.core.keywords import sole_head
from neurometa.errors import InputError, NeurometaWarning
from neurometa.knowledge import Knowledge
from neurometa.learning.abduction.black_box import BlackBox
from neurometa.learning.abduction.ctc import ctc_losses
from neurometa.learning.abduction.explanations import Arrays, Explainer, RuleExplainer
from neurometa.learning.abduction.on_device import explained_on_device, marks_any
from neurometa.learning.slot_inputs import by_head
from neurometa.support.arrays import Array, to_numpy
from neurometa.support.options import require_choice

Method: TypeAlias = Literal["likelihood", "best"]
Reduction: TypeAlias = Literal["mean", "sum", "none"]


class AbductiveLoss(nn.Module):
    """−log P(the rules hold | logits, given), or with "best", −log P(the best explanation).

    The gradient is the model's distribution less the posterior, which one pass over the diagram
    gives exactly. The logits may be on any device and of any precision. On an accelerator they
    stay there, unless the knowledge is a `BlackBox` or has no diagram.

    A row that nothing explains has an infinite loss and no gradient. "mean" and "sum" leave such
    rows out, with a warning.

    With `classes`, the logits are a text recogniser's CTC frames, and the loss sums over every
    alignment of every valid string. `classes`, `blank` and `time_major` are as for `from_ctc`.
    """

    def __init__(
        self,
        knowledge: Knowledge | BlackBox,
        method: Method = "likelihood",
        *,
        reduction: Reduction = "mean",
        classes: Any = None,
        blank: int | None = None,
        time_major: bool = False,
    ) -> None:
        super().__init__()
        require_choice("method", method, get_args(Method))
        require_choice("reduction", reduction, get_args(Reduction))
        if not isinstance(knowledge, Knowledge | BlackBox):
            raise InputError(
                f"Expected a Knowledge, not {knowledge!r}. Wrap a function in a `BlackBox`."
            )
        if (classes is None or isinstance(knowledge, BlackBox)) and (
            classes is not None or blank is not None or time_major
        ):
            raise InputError("CTC frames need both `classes` and a Knowledge.")
        self.method, self.reduction = method, reduction
        self._ctc, self._time_major = {"classes": classes, "blank": blank}, time_major
        self.explainer: Explainer = (
            RuleExplainer(knowledge) if isinstance(knowledge, Knowledge) else knowledge
        )

    def forward(
        self, logits: Any, given: Any = None, present: Any = None, *, lengths: Any = None
    ) -> Tensor:
        """Each argument is one array, or a mapping from head name.

        `logits` are (rows, *shape, classes), `given` holds the rows' results, and `present`
        marks with (rows, *shape) booleans the slots that have an input. For CTC frames, `lengths`
        says how many of each row's count.
        """
        if self._ctc["classes"] is not None and present is None:
            return self._on_frames(logits, given, lengths)
        if self._ctc["classes"] is not None or lengths is not None:
            raise InputError("CTC frames take `classes` and `lengths`, and slots take `present`.")
        heads = self.explainer.heads
        tensors: dict[str, Tensor] = by_head(logits, heads, "logits")
        first = next(iter(tensors.values()))
        if not len(first):
            return self._reduced(first.flatten())
        marks = by_head({} if present is None else present, heads, "present", partial=True)
        masks = {name: to_numpy(each, "`present`").astype(bool) for name, each in marks.items()}
        facts, best = self.explainer.facts(given), self.method == "best"
        found = None
        if isinstance(self.explainer, RuleExplainer) and _is_accelerated(first):
            found = explained_on_device(self.explainer.knowledge, tensors, facts, masks, best)
        losses, gradients = found or self._on_host(tensors, facts, masks)
        return self._reduced(_Known.apply(losses, gradients, *tensors.values()))

    def _on_frames(self, logits: Any, given: Any, lengths: Any) -> Tensor:
        assert isinstance(self.explainer, RuleExplainer)
        knowledge = self.explainer.knowledge
        [(name, tensor)] = by_head(
            logits, {sole_head(knowledge, is_text=True): 0}, "logits"
        ).items()
        tensor = tensor.transpose(0, 1) if self._time_major else tensor
        frames, best = {name: to_numpy(tensor, "the logits")}, self.method == "best"
        losses, gradient = ctc_losses(knowledge, frames, given, best, lengths=lengths, **self._ctc)
        return self._reduced(_Known.apply(losses, [gradient], tensor))

    def _on_host(
        self, tensors: Mapping[str, Tensor], facts: Arrays, masks: Arrays
    ) -> tuple[Array, list[Array]]:
        """Each row's loss, and its gradient for each head."""
        logits = {name: to_numpy(each, "the logits") for name, each in tensors.items()}
        log_weight, prior, posterior = self.explainer.explain(
            logits, facts, masks, self.method == "best"
        )
        gradients = []
        for name in tensors:
            gradient = prior[name] - posterior[name]
            gradient[np.isinf(log_weight)] = 0
            if name in masks:
                gradient[~masks[name]] = 0
            is_multilabel = self.explainer.heads[name].attributes
            gradients.append(gradient[..., 1] if is_multilabel else gradient)
        return -log_weight, gradients

    def _reduced(self, losses: Tensor) -> Tensor:
        if self.reduction == "none":
            return losses
        if marks_any(is_unexplained := losses.isinf()):
            message = "No labelling explains some rows, so they are left out of the loss."
            warnings.warn(message, NeurometaWarning, stacklevel=2)
            losses = losses[~is_unexplained]
        return losses.mean() if self.reduction == "mean" and len(losses) else losses.sum()


def _is_accelerated(tensor: Tensor) -> bool:
    return not tensor.is_cpu


class _Known(torch.autograd.Function):
    """Per-row losses whose values and gradients have already been worked out."""

    @staticmethod
    def forward(ctx: Any, losses: Any, gradients: list[Any], *logits: Tensor) -> Tensor:
        precision = torch.promote_types(logits[0].dtype, torch.float32)
        placed = partial(torch.as_tensor, dtype=precision, device=logits[0].device)
        ctx.save_for_backward(*map(placed, gradients))
        return placed(losses)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        scaled = (g * upstream.reshape(-1, *[1] * (g.ndim - 1)) for g in ctx.saved_tensors)
        return None, None, *scaled
