"""Run many token sequences through a causal model, with each distinct prefix computed once.

The sequences are merged into a tree and laid out as one row, in which a token attends only to its
ancestors. So there is no padding, and only the logits that are asked for are computed.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

import torch

_ROOT = -1
_MOST_DIVERGENCE = 0.05  # Well above the rounding of half precision.


class PrefixTree:
    """Token sequences, merged where they begin alike. Each distinct prefix is a node."""

    def __init__(self) -> None:
        self._nodes: dict[tuple[int, int], int] = {}

    def __len__(self) -> int:
        return len(self._nodes)

    def add(self, tokens: Sequence[int]) -> list[int]:
        """Add a sequence, and return the node of each token, whose logits predict the next."""
        path = [_ROOT]
        for token in tokens:
            path.append(self._nodes.setdefault((path[-1], token), len(self._nodes)))
        return path[1:]

    def inputs(self, nodes: Sequence[int], network: Any) -> dict[str, Any]:
        """The arguments with which the network gives one row of logits, for these nodes."""
        sees = torch.eye(len(self), dtype=torch.bool)
        for (parent, _), node in self._nodes.items():
            if parent != _ROOT:
                sees[node] |= sees[parent]
        mask = torch.zeros(sees.shape, dtype=network.dtype)
        tensors = {
            "input_ids": torch.tensor([[token for _, token in self._nodes]]),
            "position_ids": sees.sum(1)[None] - 1,
            "attention_mask": mask.masked_fill(~sees, torch.finfo(mask.dtype).min)[None, None],
            "logits_to_keep": torch.tensor(nodes),
        }
        on_device = {name: each.to(network.device) for name, each in tensors.items()}
        return {**on_device, "use_cache": False}


@contextmanager
def frozen_blocks_run_once(network: Any) -> Iterator[None]:
    """For passes over the same inputs: the blocks below the adapter repeat their first output."""
    blocks = _blocks_below_adapter(network)
    for block in blocks:
        block.forward = _once(block.forward)
    try:
        yield
    finally:
        for block in blocks:
            del block.forward


@torch.no_grad()
def keeps_branches_apart(network: Any, prompt: Sequence[int], max_tokens: int) -> bool:
    """Whether a tree gives the network's true logits, for a prompt and what may follow it.

    It does not for recurrent layers, for flash attention, or beyond a sliding window.
    """
    window = getattr(network.config.get_text_config(), "sliding_window", None)
    if window and len(prompt) + max_tokens > window:
        return False

    def after(other: int) -> torch.Tensor:
        tree = PrefixTree()
        tree.add([prompt[0], *[other] * len(prompt)])
        logits: torch.Tensor = network(**tree.inputs(tree.add(prompt), network)).logits
        return logits[0].float().log_softmax(-1)

    one, another, *_ = (token for token in range(3) if token not in prompt[1:2])
    was_training = network.training
    network.eval()
    try:
        alone = network(input_ids=torch.tensor([prompt], device=network.device), use_cache=False)
        first = after(one)
        with frozen_blocks_run_once(network):
            second, again = after(another), after(another)
    except (RuntimeError, TypeError, ValueError):
        return False
    finally:
        network.train(was_training)
    wanted, rounding = alone.logits[0].float().log_softmax(-1), 10 * torch.finfo(network.dtype).eps
    return (
        first.shape == wanted.shape
        and bool(divergence(first, wanted).mean() < _MOST_DIVERGENCE)
        and all(each.allclose(first, atol=max(rounding, 1e-4)) for each in (second, again))
    )


def divergence(log_probs: torch.Tensor, reference: torch.Tensor) -> torch.Tensor:
    """The KL divergence of each row from the reference's."""
    return (log_probs.exp() * (log_probs - reference)).sum(-1)


def _blocks_below_adapter(network: Any) -> list[Any]:
    depth = network.config.get_text_config().num_hidden_layers
    stacks = [
        m for m in network.modules() if isinstance(m, torch.nn.ModuleList) and len(m) == depth
    ]
    if len(stacks) != 1 or _is_trained(network.get_input_embeddings()):
        return []
    # A block with a `forward` of its own is being moved between devices by a hook.
    return list(takewhile(lambda b: not _is_trained(b) and "forward" not in vars(b), stacks[0]))


def _is_trained(module: Any) -> bool:
    return any(each.requires_grad for each in module.parameters())


def _once(forward: Any) -> Any:
    outputs: list[Any] = []

    def repeated(*arguments: Any, **options: Any) -> Any:
        if not outputs:
            outputs.append(forward(*arguments, **options))
        return outputs[0]

    return repeated
