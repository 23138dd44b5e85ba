"""How long and how fast to train."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from neurometa.errors import InputError


@dataclass(frozen=True)
class Schedule:
    """How long and how fast a network is trained.

    AdamW, at a rate that rises for a tenth of the steps and then falls to nothing. `batch_size`
    counts rows. `trainer` holds keywords for Lightning's Trainer, such as `accelerator`,
    `callbacks` or `logger`.

    Examples:
        >>> schedule = nm.learning.Schedule(epochs=5, trainer={"accelerator": "cpu"})
    """

    epochs: int = 3
    batch_size: int = 64
    learning_rate: float = 3e-3
    _: KW_ONLY
    weight_decay: float = 0.01
    seed: int = 0
    trainer: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        for name in ("epochs", "batch_size", "learning_rate"):
            if not getattr(self, name) > 0:
                raise InputError(f"`{name}` must be above 0, not {getattr(self, name)!r}.")
