"""For text.py: a small recogniser trained on a few labelled strips, and many that have no label.

A strip is eight of scikit-learn's handwritten digits, which pass the EAN-8 check, at uneven gaps.
The test strips are made of other digits than the training ones.
"""

from pathlib import Path

import numpy as np
from harness import Results

import neurometa as nm

CLASSES, WIDTH = ["", *"0123456789"], 96
LABELLED, UNLABELLED, STEPS, SEEDS = 30, 2000, (300, 150), 3


def strips(rng: np.random.Generator, images: np.ndarray, digits: np.ndarray, count: int):
    codes = rng.integers(10, size=(count, 8))
    codes[:, 7] = -(codes[:, :7] @ [3, 1, 3, 1, 3, 1, 3]) % 10
    pictures = np.zeros((count, 8, WIDTH), np.float32)
    for picture, code in zip(pictures, codes, strict=True):
        for left, digit in zip(np.cumsum(rng.integers(8, 12, 8)) - 6, code, strict=True):
            picture[:, left : left + 8] = images[rng.choice(np.flatnonzero(digits == digit))] / 16
    return pictures, codes


def greedy_accuracies(seed: int) -> list[float]:
    """Without the unlabelled strips and with them, from one start and in as many steps."""
    import copy

    import torch
    from sklearn.datasets import load_digits
    from torch import nn

    rng, digits = np.random.default_rng(seed), load_digits()
    seen, unseen = ((digits.images[p], digits.target[p]) for p in (np.s_[:1200], np.s_[1200:]))
    (few, codes), (many, _) = strips(rng, *seen, LABELLED), strips(rng, *seen, UNLABELLED)
    test, truth = strips(rng, *unseen, 500)
    torch.manual_seed(seed)
    start = nn.Sequential(
        *(nn.Conv1d(8, 32, 4), nn.ReLU(), nn.MaxPool1d(2)),
        *(nn.Conv1d(32, 48, 4), nn.BatchNorm1d(48), nn.ReLU(), nn.Conv1d(48, 11, 1)),
    )
    constraint = nm.learning.AbductiveLoss(
        nm.Knowledge(rules={"check": nm.rules.ean("text", 8)}), classes=CLASSES
    )

    def frames(model: nn.Module, pictures: np.ndarray) -> torch.Tensor:
        return model(torch.tensor(pictures)).transpose(1, 2)

    def trained(model: nn.Module, steps: int, rate: float, with_rule: bool) -> nn.Module:
        optimiser = torch.optim.Adam(model.parameters(), rate)
        for _ in range(steps):
            logs = frames(model, few).log_softmax(2).transpose(0, 1)
            sizes = [len(logs)] * LABELLED, [8] * LABELLED
            loss = nn.functional.ctc_loss(logs, torch.tensor(codes + 1), *sizes) * 8
            if with_rule:
                loss = loss + constraint(frames(model, many[rng.integers(UNLABELLED, size=16)]))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        return model

    trained(start, STEPS[0], 2e-2, with_rule=False)
    models = (
        trained(copy.deepcopy(start), STEPS[1], 3e-3, with_rule) for with_rule in (False, True)
    )
    read = (nm.Predictions.from_ctc(frames(model, test), classes=CLASSES) for model in models)
    strings = ["".join(map(str, code)) for code in truth]
    return [100 * np.mean(each.labels["label"] == strings) for each in read]


def training(_data: Path, results: Results) -> None:
    plain, ruled = np.mean([greedy_accuracies(seed) for seed in range(SEEDS)], axis=0)
    results.add(f"{LABELLED} labelled strips: greedy readings right, %", plain)
    results.add(f"  and {UNLABELLED:,} unlabelled ones, under the check digit, %", ruled)
