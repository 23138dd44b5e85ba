"""The abductive loss in torch operations, so that logits on an accelerator stay there.

It works on logarithms, since in float32 plain probabilities would often need a second try.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from neurometa.core.evidence import assignment_of, grounding_of
from neurometa.core.predictions import Predictions
from neurometa.knowledge import Head, Knowledge
from neurometa.knowledge.diagram import Diagram
from neurometa.knowledge.grounding import SOFT, Grounding
from neurometa.knowledge.heads import UNDECLARED
from neurometa.support.arrays import Array, chunks

# Rows go through a diagram in chunks of this many rows times edges.
_CELLS = 1 << 25


class _Edges(NamedTuple):
    """A diagram's layer, on a device."""

    source: Tensor
    column: Tensor
    target: Tensor
    width: int


def marks_any(mask: Tensor) -> bool:
    """Read one flag back from the device. A meta tensor has a shape, and nothing to read."""
    return not mask.is_meta and bool(mask.any())


@torch.no_grad()
def explained_on_device(
    knowledge: Knowledge,
    logits: Mapping[str, Tensor],
    given: Mapping[str, Array],
    present: Mapping[str, Array],
    best: bool,
) -> tuple[Tensor, list[Tensor]] | None:
    """Each row's loss, and its gradient for each head.

    None if the host must do it: where there is no diagram, or where the input has a fault to name.
    """
    stand_in = _stand_in(knowledge, logits, given, present)
    if stand_in is None:
        return None
    grounding = grounding_of(stand_in)
    own, layout = assignment_of(stand_in, grounding), grounding.layout
    parts = _diagrams(grounding, own)
    if parts is None or (own == UNDECLARED).any():
        return None

    log_probs = {
        name: _log_probs(stand_in.heads[name], each, present.get(name))
        for name, each in logits.items()
    }
    weights = _weights(grounding, own, log_probs)
    if marks_any(weights.isnan()):
        return None

    # Where no rule binds a slot, the scores alone explain it.
    posterior = torch.zeros_like(weights)
    for name, each in log_probs.items():
        alone = (
            torch.zeros_like(each).scatter_(-1, each.argmax(-1, True), 1) if best else each.exp()
        )
        posterior[layout.columns[name]] = alone.flatten(1).T
    log_weight = weights.new_zeros(len(own))
    placed = partial(torch.as_tensor, device=weights.device)
    for diagram, rows in parts:
        columns = placed(diagram.columns)[:, None]
        for some in chunks(len(rows), sum(len(layer.code) for layer in diagram.layers), _CELLS):
            chosen = placed(rows[some])
            totals, shares = _forward_backward(diagram, weights[columns, chosen], best)
            log_weight[chosen] += totals
            posterior[columns, chosen] = shares
    if best:
        is_scored = placed(np.repeat(layout.is_scored, layout.sizes))[:, None]
        total = torch.where(is_scored & (posterior > 0), weights, 0).sum(0)
        log_weight = torch.where(log_weight.isinf(), log_weight, total)

    gradients = []
    for name, each in log_probs.items():
        gradient = each.exp() - posterior[layout.columns[name]].T.reshape(each.shape)
        gradient.masked_fill_(log_weight.isinf().reshape(-1, *[1] * (each.ndim - 1)), 0)
        if name in present:
            gradient *= placed(present[name])[..., None]
        gradients.append(gradient[..., 1] if stand_in.heads[name].attributes else gradient)
    return -log_weight, gradients


def _stand_in(
    knowledge: Knowledge,
    logits: Mapping[str, Tensor],
    given: Mapping[str, Array],
    present: Mapping[str, Array],
) -> Predictions | None:
    """Predictions with the same heads and given values, and no scores. None for a wrong shape."""
    rows, labels, classes = len(next(iter(logits.values()))), {}, {}
    for name, each in logits.items():
        head = knowledge.heads[name]
        head = head if head.classes else replace(head, classes=tuple(range(each.shape[-1])))
        slots = (rows, *head.shape)
        if each.shape != (slots if head.attributes else (*slots, len(head.classes))):
            return None
        if name in present and present[name].shape != slots:
            return None
        labels[name] = np.full(slots, head.classes[0])
        if head is not knowledge.heads[name]:
            classes[name] = head.classes
    return Predictions.from_labels(labels, knowledge=knowledge, classes=classes, given=given)


def _diagrams(grounding: Grounding, own: Array) -> list[tuple[Diagram, Array]] | None:
    """Each diagram with the rows that it serves. None unless they give the exact loss."""
    if any((own[:, list(grounding.conditions[name].slots)] < 0).any() for name in grounding.soft):
        return None
    parts = []
    for component in grounding.repair_components:
        for missing, rows in component.by_missing(own):
            if (diagram := component.observed(missing)) is None:
                return None
            parts.append((diagram, np.arange(len(own))[rows]))
    return parts


def _log_probs(head: Head, logits: Tensor, present: Array | None) -> Tensor:
    """(rows, *shape, classes). A slot with no input is its head's pad, or else unknown."""
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    if present is not None:
        has_input = torch.as_tensor(present, device=logits.device)
        has_input = has_input if head.attributes else has_input[..., None]
        logits = torch.where(has_input, logits, 0)
        if head.pad is not None:
            is_pad = torch.arange(len(head.classes), device=logits.device) == head.pad_code
            logits = logits.masked_fill(has_input == is_pad, -math.inf)
    if not head.attributes:
        return logits.log_softmax(-1)
    odds = logits - logits.new_tensor(head.thresholds or 0.5).logit()
    return logsigmoid(torch.stack([-odds, odds], -1))


def _weights(grounding: Grounding, own: Array, log_probs: Mapping[str, Tensor]) -> Tensor:
    """The layout's weights, transposed: (columns, rows)."""
    layout, like = grounding.layout, next(iter(log_probs.values()))
    weights = like.new_zeros(layout.width, len(own))
    for name, head in layout.heads.items():
        block = weights[layout.columns[name]]
        if name in log_probs:
            block.copy_(log_probs[name].flatten(1).T)
        elif name == SOFT:
            prices = [grounding.knowledge.rules[rule].weight for rule in grounding.soft]
            block[::2] = -like.new_tensor(prices)[:, None]
        elif head.kind == "given":
            known = torch.as_tensor(own[:, layout.slots[name]].T[:, None], device=like.device)
            codes = torch.arange(len(head.classes), device=like.device)[:, None]
            block.masked_fill_(((known >= 0) & (known != codes)).flatten(0, 1), -math.inf)
    return weights


@lru_cache(maxsize=64)
def _edges(diagram: Diagram, device: torch.device) -> list[_Edges]:
    """Columns are positions in `diagram.columns`."""
    placed = partial(torch.as_tensor, dtype=torch.int64, device=device)
    return [
        _Edges(placed(layer.source), placed(start + layer.code), placed(layer.target), layer.width)
        for layer, start in zip(diagram.layers, diagram.starts, strict=False)
    ]


def _forward_backward(diagram: Diagram, weights: Tensor, best: bool) -> tuple[Tensor, Tensor]:
    """From (columns, rows) weights: each row's log total, and each column's share of it.

    With `best`, only one heaviest path counts.
    """
    rows, layers = weights.shape[1], _edges(diagram, weights.device)
    totals = weights.new_full((rows,), -math.inf if diagram.is_empty else 0)
    reached, kept = weights.new_zeros(1, rows), []
    for source, column, target, width in layers:
        offers = reached[source] + weights[column]
        top = _greatest(offers, target, width)
        if best:
            order = torch.arange(len(offers), 0, -1, device=offers.device, dtype=offers.dtype)
            claims = torch.where(offers == top[target], order[:, None], 0)
            shares = (claims == _greatest(claims, target, width)[target]).to(offers.dtype)
        else:
            shares = (offers - _or_zero(top)[target]).exp_()
            # At least 1, unless no path comes here.
            sums = torch.zeros_like(top).index_add_(0, target, shares).clamp_min_(1)
            shares /= sums[target]
            top += sums.log_()
        kept.append((len(reached), shares))
        # Rescaling keeps the differences precise along a long row.
        peak = top.amax(0)
        totals += peak
        reached = top - _or_zero(peak)

    flow, passing = weights.new_ones(1, rows), torch.zeros_like(weights)
    for (source, column, target, _), (before, shares) in zip(layers[::-1], kept[::-1], strict=True):
        shares *= flow[target]
        passing.index_add_(0, column, shares)
        flow = weights.new_zeros(before, rows).index_add_(0, source, shares)
    return totals, passing


def _greatest(values: Tensor, target: Tensor, width: int) -> Tensor:
    """For each node, the greatest of the values of the edges that lead to it."""
    least = values.new_full((width, values.shape[1]), -math.inf)
    return least.scatter_reduce_(0, target[:, None].expand_as(values), values, "amax")


def _or_zero(log_weights: Tensor) -> Tensor:
    return log_weights.nan_to_num(neginf=0.0)
