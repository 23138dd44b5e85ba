"""The one Lightning loop that everything here trains in."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from neurometa.errors import InputError
from neurometa.learning.schedule import Schedule
from neurometa.support.arrays import Array
from neurometa.support.isolation import fit_alone

_WARM_UP = 0.1
_PLAIN_TRAINER: dict[str, Any] = {
    "logger": False,
    "enable_checkpointing": False,
    "enable_model_summary": False,
    "enable_progress_bar": False,
}


def train(
    model: nn.Module, loss_of: Callable[[Array], Tensor], rows: int, schedule: Schedule
) -> list[float]:
    """Minimise `loss_of(row numbers)` over shuffled batches. Returns each epoch's mean loss.

    The model ends on the device that it came on, in evaluation mode.
    """
    if not rows:
        raise InputError("There are no rows to train on.")
    home = device_of(model)
    numbers: Any = range(rows)
    with seeded(schedule.seed):
        # Batch normalisation cannot train on a last batch of one.
        has_straggler = rows > 1 and rows % schedule.batch_size == 1
        batches = DataLoader(
            numbers, schedule.batch_size, shuffle=True, collate_fn=np.array, drop_last=has_straggler
        )
        task = _Task(model.train(), loss_of, schedule, len(batches) * schedule.epochs)
        options = {**_PLAIN_TRAINER, "max_epochs": schedule.epochs, **schedule.trainer}
        fit_alone(task, batches, **options)
    model.to(home).eval()
    return [float(torch.stack(losses).mean()) for losses in task.losses]


def device_of(model: nn.Module) -> torch.device:
    return next(model.parameters()).device


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's generator on the CPU, and give the caller's state back afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


class _Task(pl.LightningModule):
    def __init__(
        self, model: nn.Module, loss_of: Callable[[Array], Tensor], schedule: Schedule, steps: int
    ) -> None:
        super().__init__()
        self.model, self.loss_of, self.schedule, self.steps = model, loss_of, schedule, steps
        self.losses: list[list[Tensor]] = []

    def on_train_epoch_start(self) -> None:
        self.losses.append([])

    def training_step(self, rows: Array) -> Tensor:
        loss = self.loss_of(rows)
        self.losses[-1].append(loss.detach())
        if self.schedule.trainer:  # someone may be listening
            self.log("loss", loss, prog_bar=True, batch_size=len(rows))
        return loss

    def configure_optimizers(self) -> Any:
        optimiser = torch.optim.AdamW(
            self.parameters(),
            self.schedule.learning_rate,
            weight_decay=self.schedule.weight_decay,
            foreach=True,
        )
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimiser, self._rate)
        return [optimiser], [{"scheduler": scheduler, "interval": "step"}]

    def _rate(self, step: int) -> float:
        rising = (step + 1) / (_WARM_UP * self.steps)
        falling = (1 - step / self.steps) / (1 - _WARM_UP)
        return max(min(rising, falling, 1.0), 0.0)
