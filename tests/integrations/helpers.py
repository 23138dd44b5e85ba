"""A tiny problem: the inputs are noisy logits, and the model passes them on."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import neurometa as nm

KNOWLEDGE = nm.Knowledge(
    heads={"digit": {"shape": [3], "classes": range(4)}},
    rules={"check": "(digit[0] + digit[1] + digit[2]) % 4 == 0"},
)


def noisy_codes(rows, seed=0):
    rng = np.random.default_rng(seed)
    digits = rng.integers(4, size=(rows, 3))
    digits[:, 2] = -digits[:, :2].sum(axis=1) % 4
    logits = 2.5 * (2.5 * np.eye(4)[digits] + rng.normal(size=(rows, 3, 4)))
    return torch.tensor(logits, dtype=torch.float32), torch.tensor(digits)


def code_loader(rows, seed=0, **options):
    return DataLoader(TensorDataset(*noisy_codes(rows, seed)), batch_size=64, **options)


def repairer():
    return nm.Corrector(nm.cues.Violation(KNOWLEDGE), nm.reasoners.MostProbable(KNOWLEDGE))


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Reader:
    """The methods of a LightningModule, to mix with the class of either package."""

    calls = 0

    def __init__(self):
        super().__init__()
        self.net = nn.Linear(4, 4)
        with torch.no_grad():
            self.net.weight.copy_(torch.eye(4))
            self.net.bias.zero_()

    def forward(self, x):
        self.calls += 1
        return self.net(x)

    def training_step(self, batch):
        return nn.functional.cross_entropy(self(batch[0]).transpose(1, 2), batch[1])

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        return self.training_step(batch)

    test_step = validation_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


@dataclass
class EmbeddingNorm:
    """A user's own cue."""

    needs = frozenset({"embeddings"})

    def score(self, predictions):
        return np.linalg.norm(predictions.embeddings, axis=1)


def hooks_in(model):
    return sum(len(m._forward_hooks) + len(m._forward_pre_hooks) for m in model.modules())
