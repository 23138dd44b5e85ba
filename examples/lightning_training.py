"""Fit a corrector while a Lightning model trains, test it, and serve both from the checkpoint.

The model reads four-digit codes whose digits add up to a multiple of ten. Training, validation and
test codes are written with different images; within each set, images recur.
"""

import argparse

import numpy as np
import pytorch_lightning as pl  # `import lightning.pytorch as pl` works too
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import neurometa as nm
from neurometa.integrations import CorrectedModel, CorrectorCallback


class CodeReader(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))

    def forward(self, images):
        return self.layers(images)

    def loss(self, batch):
        images, digits = batch
        return nn.functional.cross_entropy(self(images).transpose(1, 2), digits)

    def training_step(self, batch):
        return self.loss(batch)

    def validation_step(self, batch):
        self.log("val_loss", self.loss(batch))

    def test_step(self, batch):
        self.log("test_loss", self.loss(batch))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


def codes(images, digits, count):
    """A loader of valid codes, each written with four of the images."""
    picks = rng.integers(len(digits), size=(12 * count, 4))
    picks = picks[digits[picks].sum(axis=1) % 10 == 0][:count]
    rows = TensorDataset(torch.tensor(images[picks] / 16).float(), torch.tensor(digits[picks]))
    return DataLoader(rows, batch_size=50)


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--quick", action="store_true", help="fewer codes and epochs")
count, epochs = (600, 2) if parser.parse_args().quick else (2000, 5)

torch.manual_seed(0)
rng = np.random.default_rng(0)
images, digits = load_digits(return_X_y=True)
thirds = np.array_split(rng.permutation(len(digits)), 3)
train, val, test = (codes(images[rows], digits[rows], count) for rows in thirds)

knowledge = nm.Knowledge(
    heads={"digit": {"shape": [4], "classes": range(10)}},
    rules={"check": "sum(d for d in digit) % 10 == 0"},
)
corrector = nm.Corrector(nm.cues.Violation(knowledge), nm.reasoners.MostProbable(knowledge))
callback = CorrectorCallback(corrector)
trainer = pl.Trainer(max_epochs=epochs, callbacks=[callback], enable_progress_bar=False)
trainer.fit(CodeReader(), train, val)

checkpoint = trainer.checkpoint_callback.best_model_path
trainer.test(dataloaders=test, ckpt_path=checkpoint, verbose=False)
print(callback.audit)
print(f"The reports are in {trainer.log_dir}")

served = CorrectedModel(
    CodeReader.load_from_checkpoint(checkpoint, map_location="cpu"),
    CorrectorCallback.load_corrector(checkpoint),
)
outcome = served(next(iter(test))[0])
print(outcome)
for row in np.flatnonzero(outcome.status == "repaired")[:1]:
    print(outcome.explain(row))
