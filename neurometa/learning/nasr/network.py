"""A transformer with one token for each slot, which attends first to the slots tied to it."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from neurometa.errors import LimitError
from neurometa.knowledge import Head, algebra
from neurometa.knowledge.grounding import Grounding
from neurometa.learning.nasr.features import Feature
from neurometa.learning.nasr.inputs import MAX_WINDOW_ROWS, Inputs
from neurometa.support.arrays import Array

MAX_TOKENS = 2048
# For each attention head, what one step further through the rules costs: local heads to global.
SLOPES = (8.0, 4.0, 2.0, 0.0)
# The same for one row further in a scene, before training.
_ROW_SLOPES = (1.0, 0.25, 0.06, 0.0)
# Doubt below e^−12 is all one to the network.
_LEAST_DOUBT = 12.0
# What the neural solver takes an impossible class to be, so that it can still propose it.
_LEAST_PROBABILITY = 1e-9


class SlotTransformer(nn.Module):
    """From each head's probabilities and any features, outputs for each scored slot.

    There is one output for each class if `per_class`, and otherwise one in all. With `across`, a
    slot attends to the other rows of its window too. With `by_place`, it knows which slot it is.
    """

    def __init__(
        self,
        heads: Sequence[Head],
        width: int,
        layers: int,
        per_class: bool,
        features: Sequence[Feature] = (),
        across: bool = False,
        by_place: bool = True,
    ) -> None:
        super().__init__()
        self.heads, self.features = heads, features
        tokens = sum(head.size for head in heads)
        if tokens > MAX_TOKENS:
            raise LimitError(
                f"{tokens:,} slots are over the transformer's limit of {MAX_TOKENS:,}."
            )
        self.readers = nn.ModuleList(nn.Linear(len(head.classes) + 1, width) for head in heads)
        self.places = nn.Parameter(0.2 * torch.randn(tokens if by_place else 1, width))
        self.blocks = nn.ModuleList(_Block(width) for _ in range(layers))
        self.norm = nn.LayerNorm(width)
        self.writers = nn.ModuleList(
            nn.Linear(width, len(head.classes) if per_class else 1)
            for head in heads
            if head.kind == "scored"
        )
        self.distances: Tensor
        self.register_buffer("distances", torch.zeros(tokens, tokens, dtype=torch.uint8))
        self.viewers = nn.ModuleList(
            nn.Linear(len(each.mean) * (2 if across else 1), width) for each in features
        )
        self.likeness = _Likeness(width) if features else None
        gaps = torch.arange(1 - MAX_WINDOW_ROWS, MAX_WINDOW_ROWS).abs()
        self.gaps = nn.Parameter(-torch.tensor(_ROW_SLOPES)[:, None] * gaps) if across else None
        # With more to go on than the scores, a solver learns for each slot how far to forget them.
        self.forget = nn.Linear(width, 1) if per_class and (features or across) else None
        if self.forget is not None:
            for parameter in (*self.forget.parameters(), *self.writers.parameters()):
                nn.init.zeros_(parameter)

    def forward(self, inputs: Inputs) -> dict[str, Tensor]:
        state = self._scores(inputs.probs) + self.places
        windows = torch.from_numpy(inputs.windows).to(state.device)
        bias = self._nearness(windows)
        if self.likeness is not None:
            looks = self._looks(inputs.features)
            state, bias = state + looks, bias + self.likeness(looks[windows].flatten(1, 2))
        state = state[windows].flatten(1, 2)
        for block in self.blocks:
            state = block(state, bias)
        state = torch.unflatten(state, 1, (windows.shape[1], len(self.distances)))[windows >= 0]
        by_head = self.norm(state).split([head.size for head in self.heads], dim=1)
        scored = [(h, s) for h, s in zip(self.heads, by_head, strict=True) if h.kind == "scored"]
        outputs = {h.name: write(s) for (h, s), write in zip(scored, self.writers, strict=True)}
        if self.forget is not None:
            for head, own in scored:
                logs = floored_logs(torch.tensor(inputs.probs[head.name]).to(own))
                outputs[head.name] = outputs[head.name] - self.forget(own).sigmoid() * logs
        return outputs

    def _scores(self, probs: Mapping[str, Array]) -> Tensor:
        tokens = []
        for head, reader in zip(self.heads, self.readers, strict=True):
            own = torch.tensor(probs[head.name]).to(self.places)
            rivals = own.sum(-1, keepdim=True) - own.amax(-1, keepdim=True)
            doubt = rivals.log().clamp(min=-_LEAST_DOUBT) / (_LEAST_DOUBT / 2) + 1
            tokens.append(reader(torch.cat([2 * own, doubt], dim=-1)))
        return torch.cat(tokens, dim=1)

    def _looks(self, features: Sequence[Array]) -> Tensor:
        """(rows, slots, width). What is of the whole row goes to each of its slots."""
        looks = {h.name: self.places.new_zeros(len(features[0]), h.size, 1) for h in self.heads}
        width = self.places.shape[1]
        for feature, values, viewer in zip(self.features, features, self.viewers, strict=True):
            seen = viewer(torch.tensor(values).to(self.places))
            for name in looks if feature.head is None else [feature.head]:
                looks[name] = looks[name] + seen
        return torch.cat([each.expand(-1, -1, width) for each in looks.values()], dim=1)

    def _nearness(self, windows: Tensor) -> Tensor:
        """The bias of attention: by distance through the rules, and by the gap between rows."""
        bias = -self.places.new_tensor(SLOPES)[None, :, None, None] * self.distances
        if self.gaps is None:
            return bias
        rows, slots = windows.shape[1], len(self.distances)
        row = torch.arange(rows, device=windows.device).repeat_interleave(slots)
        gaps = self.gaps[:, row - row[:, None] + MAX_WINDOW_ROWS - 1]
        is_empty = (windows < 0)[:, None, None, row]
        return torch.where(is_empty, -torch.inf, bias.repeat(1, 1, rows, rows) + gaps)


class _Likeness(nn.Module):
    """A bias towards slots whose features are alike, or differ by a learned step.

    So a digit finds others in its print, and a box finds the one to its left.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(width, width, bias=False)
        self.step = nn.Parameter(torch.randn(len(SLOPES), 1, width // len(SLOPES)) / 2)

    def forward(self, looks: Tensor) -> Tensor:
        points = self.project(looks).unflatten(-1, (len(SLOPES), -1)).transpose(1, 2)
        # Minus half the squared distance, but for a term that the softmax drops.
        bias: Tensor = (points + self.step) @ points.mT - points.square().sum(-1)[:, :, None] / 2
        return bias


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


def floored_logs(probs: Tensor) -> Tensor:
    return probs.clamp(min=_LEAST_PROBABILITY).log()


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
