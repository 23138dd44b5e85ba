"""Gathering the rows of several processes, each row once."""

from typing import Any

import numpy as np
import torch.distributed
from torch.utils.data import DistributedSampler

from neurometa.errors import InputError
from neurometa.integrations.batch_columns import Columns, joined
from neurometa.integrations.datasets import sampler_of


def gathered(parts: list[Columns], loader: Any) -> list[Columns]:
    """The batches of all processes, as one. Every process must call this, and gets the same."""
    if not torch.distributed.is_initialized():
        raise InputError("Rows can only be gathered under a strategy that uses torch.distributed.")
    shares: list[Any] = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(shares, _placed(joined(parts), loader) if parts else None)
    shares = [share for share in shares if share is not None]
    if not shares:
        return []
    columns = joined([share for share, _ in shares])
    _, first = np.unique(np.concatenate([keys for _, keys in shares]), return_index=True)
    return [{key: array[first] for key, array in columns.items()}]


def _placed(columns: Columns, loader: Any) -> tuple[Columns, Any]:
    """This process's rows, and for each a key that only its copies share."""
    sampler = sampler_of(loader)
    if isinstance(sampler, DistributedSampler):
        # It deals the rows out in turn, and starts again from the first to fill the last round.
        rounds = np.arange(len(next(iter(columns.values()))))
        return columns, (rounds * sampler.num_replicas + sampler.rank) % len(sampler.dataset)  # type: ignore[arg-type]
    if ("ids", None) not in columns:
        raise InputError(
            "Without a DistributedSampler, rows that several processes saw cannot be told apart. "
            "Use one, or put `ids` in dict batches."
        )
    return columns, columns["ids", None]
