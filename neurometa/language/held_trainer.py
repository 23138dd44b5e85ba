"""A trainer that remembers the adapter as it came, so that a loss can hold the model near it."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from transformers import Trainer

_BEFORE_FILE = "neurometa_before.safetensors"


class HeldTrainer(Trainer):  # type: ignore[misc]
    """Subclasses give `compute_loss`, as a mean over one batch."""

    def __init__(self, network: Any, *others: Any, **options: Any) -> None:
        super().__init__(network, *others, **options)
        self.model_accepts_loss_kwargs = False
        self._network = network
        self._before = {
            name: weight.detach().clone()
            for name, weight in network.named_parameters()
            if weight.requires_grad
        }

    def train(self, resume_from_checkpoint: Any = None, *others: Any, **options: Any) -> Any:
        # A model that is resumed in memory is no longer as it came.
        path = Path(self.args.output_dir or "", _BEFORE_FILE)
        if resume_from_checkpoint and path.is_file():
            self._before = load_file(path, str(self._network.device))
        elif self.is_world_process_zero():
            save_file(self._before, path)
        return super().train(resume_from_checkpoint, *others, **options)

    @torch.no_grad()
    def logits_before(self, inputs: dict[str, Any]) -> torch.Tensor:
        """The logits that the model gave when training began."""
        output = torch.func.functional_call(self._network, self._before, (), inputs)
        logits: torch.Tensor = output.logits
        return logits
