"""Sampling many responses to a prompt, with each distinct prefix computed once.

Samples of one short answer are mostly alike. `generate` would run the prompt, and every shared
token after it, once for each; here they share a row of the cache until they differ.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence


@dataclass
class Continuation:
    """Sampled tokens, the stop token included, and the log-probability of each at temperature 1."""

    tokens: list[int] = field(default_factory=list)
    log_probs: list[float] = field(default_factory=list)


@torch.no_grad()
def continue_prompts(
    network: Any,
    prompts: Sequence[Sequence[int]],
    temperatures: Sequence[float],
    max_tokens: int,
    stop_tokens: Collection[int],
    generator: torch.Generator,
    together_after: int | None = None,
) -> list[Continuation]:
    """One continuation of each prompt, at its own temperature; 0 takes the likeliest tokens.

    Just after the token `together_after`, continuations that are alike so far share one random
    draw. Each is still a true sample, but fewer of them are distinct.
    """
    device = network.device
    row_of = {prompt: row for row, prompt in enumerate(dict.fromkeys(map(tuple, prompts)))}
    distinct = [torch.tensor(prompt, device=device) for prompt in row_of]
    tokens = _padded(distinct)
    mask = _padded([torch.ones_like(prompt) for prompt in distinct])
    rows = torch.tensor([row_of[tuple(prompt)] for prompt in prompts], device=device)
    heat = torch.tensor(temperatures, dtype=torch.float32, device=device)
    stops = torch.tensor(list(stop_tokens), dtype=torch.long, device=device)
    unfinished = torch.arange(len(prompts), device=device)
    continuations = [Continuation() for _ in prompts]
    cache = None

    for _ in range(max_tokens):
        output = _forward(network, tokens, mask, cache, keep=1)
        log_probs = output.logits[:, -1].float().log_softmax(-1)
        draws = 1 - torch.rand(len(rows), 1, generator=generator).to(device)
        if together_after is not None:
            shared = 1 - torch.rand(len(tokens), 1, generator=generator).to(device)
            draws = torch.where(tokens[rows, -1:] == together_after, shared[rows], draws)
        chosen = _choose(log_probs, rows, heat[unfinished], draws)
        chances = log_probs[rows, chosen]
        for index, token, chance in zip(
            unfinished.tolist(), chosen.tolist(), chances.tolist(), strict=True
        ):
            continuations[index].tokens.append(token)
            continuations[index].log_probs.append(chance)

        goes_on = ~torch.isin(chosen, stops)
        if not goes_on.any():
            break
        unfinished = unfinished[goes_on]
        branches, rows = torch.unique(
            torch.stack([rows, chosen], 1)[goes_on], dim=0, return_inverse=True
        )
        parents, tokens = branches[:, 0], branches[:, 1:]
        cache = output.cache
        cache.reorder_cache(parents)
        mask = torch.cat([mask[parents], torch.ones_like(tokens)], 1)
    return continuations


def completion_logits(
    network: Any, tokens: torch.Tensor, mask: torch.Tensor, length: int
) -> torch.Tensor:
    """The logits that predict each row's last `length` tokens. What precedes them is its prompt."""
    prompts = torch.stack([tokens[:, :-length], mask[:, :-length]], 1)
    distinct, rows = torch.unique(prompts, dim=0, return_inverse=True)
    shared = _forward(network, distinct[:, 0], distinct[:, 1], None, keep=1)
    first: torch.Tensor = shared.logits[rows, -1:]
    if length == 1:
        return first
    shared.cache.reorder_cache(rows)
    rest = _forward(network, tokens[:, -length:-1], mask[:, :-1], shared.cache, length - 1)
    return torch.cat([first, rest.logits], 1)


def positions(mask: torch.Tensor) -> torch.Tensor:
    """Each token's place in its own row, on whichever side the padding is."""
    return (mask.cumsum(1) - 1).clamp(min=0)


def _forward(network: Any, tokens: torch.Tensor, mask: torch.Tensor, cache: Any, keep: int) -> Any:
    return network(
        input_ids=tokens,
        attention_mask=mask,
        position_ids=positions(mask)[:, -tokens.shape[1] :],
        cache=cache,
        use_cache=True,
        logits_to_keep=keep,
    )


def _padded(sequences: list[torch.Tensor]) -> torch.Tensor:
    return pad_sequence([each.flip(0) for each in sequences], batch_first=True).flip(1)


def _choose(
    log_probs: torch.Tensor, rows: torch.Tensor, temperatures: torch.Tensor, draws: torch.Tensor
) -> torch.Tensor:
    """A token for each of `rows`, by its uniform draw. A row's odds are added up only once."""
    chosen = torch.empty_like(rows)
    for heat in torch.unique(temperatures).tolist():
        is_at = temperatures == heat
        distinct, place = torch.unique(rows[is_at], return_inverse=True)
        if not heat:
            chosen[is_at] = log_probs[distinct].argmax(-1)[place]
            continue
        cumulative = (log_probs[distinct] / max(heat, 1e-6)).softmax(-1).cumsum(-1)
        # Every row is searched for every draw, which is cheaper than copying it for its own.
        found = torch.searchsorted(cumulative, cumulative[:, -1:] * draws[is_at].T)
        chosen[is_at] = found.gather(0, place[None])[0]
    return chosen
