"""A transformer with one token for each slot, which attends first to the slots tied to it."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from neurometa.errors import LimitError
from neurometa.knowledge import Head, algebra
from neurometa.knowledge.grounding import Grounding
from neurometa.support.arrays import Array

MAX_TOKENS = 2048
# For each attention head, what one step further through the rules costs: local heads to global.
SLOPES = (8.0, 4.0, 2.0, 0.0)
# Doubt below e^−12 is all one to the network.
_LEAST_DOUBT = 12.0


class SlotTransformer(nn.Module):
    """From each head's (rows, slots, classes) probabilities, outputs for each scored slot.

    There is one output for each class if `per_class`, and otherwise one in all.
    """

    def __init__(self, heads: Sequence[Head], width: int, layers: int, per_class: bool) -> None:
        super().__init__()
        self.heads = heads
        tokens = sum(head.size for head in heads)
        if tokens > MAX_TOKENS:
            raise LimitError(
                f"{tokens:,} slots are over the transformer's limit of {MAX_TOKENS:,}."
            )
        self.readers = nn.ModuleList(nn.Linear(len(head.classes) + 1, width) for head in heads)
        self.places = nn.Parameter(0.2 * torch.randn(tokens, width))
        self.blocks = nn.ModuleList(_Block(width) for _ in range(layers))
        self.norm = nn.LayerNorm(width)
        self.writers = nn.ModuleList(
            nn.Linear(width, len(head.classes) if per_class else 1)
            for head in heads
            if head.kind == "scored"
        )
        self.distances: Tensor
        self.register_buffer("distances", torch.zeros(tokens, tokens, dtype=torch.uint8))

    def forward(self, probs: Mapping[str, Array]) -> dict[str, Tensor]:
        tokens = []
        for head, reader in zip(self.heads, self.readers, strict=True):
            own = torch.tensor(probs[head.name]).to(self.places)
            rivals = own.sum(-1, keepdim=True) - own.amax(-1, keepdim=True)
            doubt = rivals.log().clamp(min=-_LEAST_DOUBT) / (_LEAST_DOUBT / 2) + 1
            tokens.append(reader(torch.cat([2 * own, doubt], dim=-1)))
        state = torch.cat(tokens, dim=1) + self.places
        bias = -state.new_tensor(SLOPES)[None, :, None, None] * self.distances
        for block in self.blocks:
            state = block(state, bias)
        by_head = self.norm(state).split([head.size for head in self.heads], dim=1)
        scored = [(h, s) for h, s in zip(self.heads, by_head, strict=True) if h.kind == "scored"]
        return {h.name: write(s) for (h, s), write in zip(scored, self.writers, strict=True)}


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.mix = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )

    def forward(self, state: Tensor, bias: Tensor) -> Tensor:
        split = self.project(state).unflatten(-1, (3, len(SLOPES), -1)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(split[0], split[1], split[2], bias)
        state = state + self.merge(attended.transpose(1, 2).flatten(2))
        mixed: Tensor = state + self.mix(state)
        return mixed


def rule_distances(grounding: Grounding, heads: Sequence[Head]) -> Tensor:
    """How far apart the heads' slots are through the rules: 0 for the nearest, then 1, and so on.

    Paths may pass through hidden slots, so two Sudoku clues are nearest when they share a unit.
    """
    from scipy.sparse import csgraph

    layout = grounding.layout
    is_tied = np.zeros((len(layout.owners),) * 2, dtype=bool)
    for condition in grounding.conditions.values():
        for conjunct in algebra.conjuncts(condition):
            is_tied[np.ix_(list(conjunct.slots), list(conjunct.slots))] = True
    slots = np.r_[*(layout.slots[head.name] for head in heads)]
    hops = csgraph.shortest_path(is_tied, unweighted=True, indices=slots)[:, slots]
    ranks = np.unique(hops, return_inverse=True)[1].reshape(hops.shape)
    return torch.from_numpy(np.clip(ranks - 1, 0, 255).astype(np.uint8))
