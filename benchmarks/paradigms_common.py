"""What the benchmarks of the learning paradigms share: images, a small network, and seeds."""

import os
import time
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import torch
from harness import Results
from torch import nn

from neurometa.learning import Schedule
from neurometa.learning.training import train

SEEDS = [int(seed) for seed in os.environ.get("SEEDS", "0,1,2").split(",")]

# Times are CPU seconds on one thread, which other processes hardly disturb.
torch.set_num_threads(1)


@cache
def mnist(data: Path, split: str) -> tuple[torch.Tensor, np.ndarray]:
    file = np.load(data / "mnist" / f"{split}_images.npz")
    return torch.from_numpy(file["images"])[:, None] / 255, file["labels"].astype(int)


def small_cnn(classes: int, seed: int, width: int = 16) -> nn.Module:
    return _cnn(classes, seed, [(1, width, 7, 3), (width, 2 * width, 4, 2)], side=3)


def deeper_cnn(classes: int, seed: int) -> nn.Module:
    return _cnn(classes, seed, [(1, 16, 5, 2, 2), (16, 32, 3, 2), (32, 32, 3)], side=4)


def _cnn(classes: int, seed: int, convolutions: list[tuple[int, ...]], side: int) -> nn.Module:
    torch.manual_seed(seed)
    layers = nn.Sequential()
    for shape in convolutions:
        layers.extend([nn.Conv2d(*shape, bias=False), nn.BatchNorm2d(shape[1]), nn.ReLU()])
    layers.extend([nn.Flatten(), nn.Linear(convolutions[-1][1] * side**2, 64, bias=False)])
    layers.extend([nn.BatchNorm1d(64), nn.ReLU(), nn.Linear(64, classes)])
    return layers.to(memory_format=torch.channels_last)


def evened(model: nn.Sequential) -> nn.Module:
    """With even scores for every input, so that no chance preference steers the first steps."""
    for parameter in model[-1].parameters():
        nn.init.zeros_(parameter)
    return model


def supervised(
    images: torch.Tensor, codes: np.ndarray, epochs: int, seed: int, width: int = 16
) -> nn.Module:
    model, truth = small_cnn(codes.max() + 1, seed, width), torch.from_numpy(codes)

    def loss_of(rows):
        return nn.functional.cross_entropy(model(images[rows]), truth[rows])

    train(model, loss_of, len(codes), Schedule(epochs, 128, 1e-2, seed=seed))
    return model


def logits_of(model: nn.Module, images: torch.Tensor) -> np.ndarray:
    model.eval()
    with torch.no_grad():
        return torch.cat([model(batch) for batch in images.split(256)]).numpy()


def timed(work: Callable[[], object]) -> tuple[object, float]:
    start = time.process_time()
    return work(), time.process_time() - start


def over_seeds(run: Callable[[int], dict[str, float]]) -> dict[str, float]:
    """The mean of each figure. Each seed's own are printed as they come."""
    figures = defaultdict(list)
    for seed in SEEDS:
        own = run(seed)
        print(f"  seed {seed}:", "; ".join(f"{k} {v:.4g}" for k, v in own.items()), flush=True)
        for name, value in own.items():
            figures[name].append(value)
    return {name: float(np.mean(values)) for name, values in figures.items()}


def report(results: Results, title: str, figures: dict[str, float], at_least: dict[str, float]):
    for name, value in figures.items():
        results.add(f"{title}: {name}", value, at_least=at_least.get(name))
