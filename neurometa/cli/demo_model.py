"""The demo's network: a small CNN that reads 8×8 digits, however many stand side by side."""

import pytorch_lightning as pl
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from neurometa.support.arrays import Array
from neurometa.support.isolation import fit_alone


class DigitReader(pl.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(1, 16, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.Flatten(),
            nn.Dropout(0.3),
            nn.Linear(32 * 4 * 4, 10),
        )

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """(..., 8, 8) images to (..., 10) logits."""
        logits: torch.Tensor = self.layers(images.reshape(-1, 1, 8, 8))
        return logits.reshape(*images.shape[:-2], 10)

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        images, digits = batch
        return nn.functional.cross_entropy(self(images), digits)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=5e-3)


def loader(images: Array, digits: Array, *, shuffle: bool = False) -> DataLoader[object]:
    rows = TensorDataset(torch.tensor(images, dtype=torch.float32), torch.tensor(digits))
    return DataLoader(rows, batch_size=32, shuffle=shuffle)


def trained_reader(images: Array, digits: Array, epochs: int, seed: int) -> DigitReader:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        reader = DigitReader()
        batches = loader(images, digits, shuffle=True)
        fit_alone(reader, batches, max_epochs=epochs, accelerator="cpu", barebones=True)
    return reader
