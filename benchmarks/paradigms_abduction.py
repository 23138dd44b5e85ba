"""Abductive learning on sums and formulas, beside ABLkit (`pip install ablkit`)."""

import contextlib
import logging
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from harness import Results
from paradigms_common import deeper_cnn, evened, logits_of, mnist, over_seeds, report, timed
from sklearn.datasets import load_digits
from torch import nn

import neurometa as nm
from neurometa.learning import AbductiveLearner, AbductiveLoss, BlackBox, Schedule
from neurometa.learning.training import train

OPERATORS = {"plus": "+", "minus": "-", "dot": "*", "slash": "/"}
SYMBOLS = [*"123456789", *OPERATORS.values()]
SUMS_IN_A_BATCH = 16


def addition_knowledge(length: int) -> nm.Knowledge:
    digits = list(range(10))
    return nm.Knowledge(
        heads={
            "digit": {"shape": [2, length], "classes": digits},
            "total": {"shape": [length + 1], "classes": digits, "given": True},
        },
        rules={"sum": "number(digit[0]) + number(digit[1]) == number(total)"},
    )


def sums(data: Path, split: str, length: int, seed: int):
    """Every image once: (rows, 2, length) images and digits, and the digits of the sums."""
    images, digits = mnist(data, split)
    order = np.random.default_rng(seed).permutation(len(digits))
    order = order[: len(order) // (2 * length) * 2 * length].reshape(-1, 2, length)
    totals = (digits[order] @ 10 ** np.arange(length)[::-1]).sum(axis=1)
    return images[order], digits[order], totals[:, None] // 10 ** np.arange(length + 1)[::-1] % 10


def lenet(seed: int) -> nn.Module:
    torch.manual_seed(seed)
    return nn.Sequential(
        *(nn.Conv2d(1, 6, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(6, 16, 5), nn.MaxPool2d(2), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(256, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
    )


def ablkit_reasoner(function):
    from ablkit.reasoning import KBBase, Reasoner

    class Base(KBBase):
        def logic_forward(self, labels):
            return function(labels)

    return Reasoner(Base(list(range(10))))


def train_with_ablkit(model: nn.Module, images: torch.Tensor, digits: np.ndarray) -> None:
    """With the settings of its own example of this task."""
    from ablkit.bridge import SimpleBridge
    from ablkit.learning import ABLModel, BasicNN

    optimiser = torch.optim.RMSprop(model.parameters(), lr=3e-4, alpha=0.9)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, max_lr=3e-4, pct_start=0.15, total_steps=200
    )
    loss = nn.CrossEntropyLoss(label_smoothing=0.2)
    network = BasicNN(model, loss, optimiser, scheduler=scheduler, batch_size=32, num_epochs=1)
    bridge = SimpleBridge(ABLModel(network), ablkit_reasoner(sum), [])
    rows = [list(row) for row in images], digits.tolist(), digits.sum(axis=1).tolist()
    few = tuple(each[:2] for each in rows)
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):  # it writes logs
        bridge.train(rows, val_data=few, loops=2, segment_size=0.01)
    logging.disable(logging.NOTSET)


def addition(data: Path, results: Results) -> None:
    """One-digit sums, with the same LeNet-5 and rows on every side. "best" starts evened."""

    def run(seed: int) -> dict[str, float]:
        images, digits, totals = sums(data, "train", 1, seed)
        test_images, test_digits, _ = sums(data, "test", 1, seed)

        def ours(method: str, model: nn.Module) -> None:
            schedule = Schedule(2, 32, 4e-3, seed=seed)
            learner = AbductiveLearner(
                model, addition_knowledge(1), method, schedule=schedule, safe_start=False
            )
            learner.fit(images, totals)

        figures = {}
        for name, fit in {
            "ABLkit": partial(train_with_ablkit, images=images[:, :, 0], digits=digits[:, :, 0]),
            "likelihood": partial(ours, "likelihood"),
            "best": lambda model: ours("best", evened(model)),
        }.items():
            model = lenet(seed)
            figures[f"{name}, seconds"] = timed(partial(fit, model))[1]
            read = logits_of(model, test_images.flatten(0, 2)).argmax(-1).reshape(-1, 2)
            figures[f"{name}, % of sums"] = 100 * np.mean(read.sum(1) == test_digits.sum((1, 2)))
        return figures

    mean = over_seeds(run)
    report(results, "1-digit addition", mean, {})
    gap = mean["likelihood, % of sums"] - mean["ABLkit, % of sums"]
    results.add("1-digit addition: points above ABLkit", gap, at_least=-0.2)
    ratio = mean["likelihood, seconds"] / mean["ABLkit, seconds"]
    results.add("1-digit addition: time over ABLkit's", ratio, at_most=1)


def _long_sums(data: Path, length: int, seed: int, model: nn.Module) -> dict[str, float]:
    images, _, totals = sums(data, "train", length, seed)
    schedule = Schedule(2, 64 // length, 1e-2, seed=seed)
    learner = AbductiveLearner(model, addition_knowledge(length), schedule=schedule)
    seconds = timed(lambda: learner.fit(images, totals))[1]
    images, digits, _ = sums(data, "test", length, seed)
    is_right = learner.predict(images).labels["digit"] == digits
    return {
        "% of digits": 100 * is_right.mean(),
        "% of rows": 100 * is_right.all(axis=(1, 2)).mean(),
        "% overruled": 100 * learner.overruled_,
        "seconds": seconds,
    }


def long_addition(data: Path, results: Results) -> None:
    mean = over_seeds(lambda seed: _long_sums(data, 4, seed, evened(deeper_cnn(10, seed))))
    report(results, "4-digit addition", mean, {"% of digits": 98.8})


def any_start(data: Path, results: Results) -> None:
    """15-digit sums from twelve networks as torch initialises them."""
    runs = []
    for seed in range(12):
        runs.append(_long_sums(data, 15, seed, deeper_cnn(10, seed)))
        report(results, f"15-digit addition, seed {seed}", runs[-1], {})
    sound = sum(run["% of digits"] >= 99 for run in runs)
    results.add("15-digit addition: runs of 12 with 99% of digits", sound, at_least=12)


def best_start(data: Path, results: Results) -> None:
    """The best explanation, on 4-digit sums of scikit-learn's digits, from eight random MLPs."""
    images, digits = load_digits(return_X_y=True)
    images, places = torch.tensor(images / 16).float(), 10 ** np.arange(5)[::-1]
    knowledge = addition_knowledge(4)
    for is_safe in (False, True):
        runs = []
        for seed in range(8):
            rows = np.random.default_rng(seed).integers(1400, size=(1200, 2, 4))
            totals = (digits[rows] @ places[1:]).sum(axis=1)[:, None] // places % 10
            torch.manual_seed(seed)
            model = nn.Sequential(
                nn.Linear(64, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Linear(64, 10)
            )
            schedule = Schedule(3, SUMS_IN_A_BATCH, 1e-2, seed=seed)
            learner = AbductiveLearner(
                model, knowledge, "best", schedule=schedule, safe_start=is_safe
            )
            learner.fit(images[rows], totals)
            accuracy = np.mean(logits_of(model, images[1400:]).argmax(axis=1) == digits[1400:])
            runs.append((accuracy < 0.85, learner.stuck_))
        is_wrong, is_told = np.transpose(runs)
        title = f'"best", safe_start={is_safe}: runs of 8'
        results.add(f"{title} below 85% of digits", is_wrong.sum(), at_most=0 if is_safe else None)
        results.add(f"{title} where `stuck_` says otherwise", sum(is_wrong != is_told), at_most=0)


def met_in_training(data: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The scores, true digits and totals of 4-digit rows, in the order that a run abduces them."""
    images, digits, totals = sums(data, "train", 4, 0)
    model, loss, met = evened(deeper_cnn(10, 0)), AbductiveLoss(addition_knowledge(4)), []

    def loss_of(rows):
        logits = model(images[rows].flatten(0, 2)).reshape(-1, 2, 4, 10)
        met.append((logits.detach().softmax(-1).numpy(), digits[rows], totals[rows]))
        return loss(logits, totals[rows])

    train(model, loss_of, len(totals), Schedule(2, SUMS_IN_A_BATCH, 1e-2))
    return tuple(np.concatenate(each) for each in zip(*met, strict=True))


def abduction_speed(data: Path, results: Results) -> None:
    """The best explanation of 4-digit sums, on the scores that a real run of training meets."""
    from ablkit.data.structures import ListData

    knowledge = addition_knowledge(4)
    reasoner = nm.reasoners.MostProbable(knowledge)
    scores, digits, totals = met_in_training(data)

    def total(d):
        return 1000 * (d[0] + d[4]) + 100 * (d[1] + d[5]) + 10 * (d[2] + d[6]) + d[3] + d[7]

    def ours(rows, size=SUMS_IN_A_BATCH):
        for batch in np.split(rows, len(rows) // size):
            given = {"total": totals[batch]}
            reasoner.repair(
                nm.Predictions.from_probs(scores[batch], knowledge=knowledge, given=given)
            )

    def theirs(rows):
        probs = scores[rows].reshape(-1, 8, 10)
        examples = ListData(
            X=[None] * len(rows),
            Y=(totals[rows] @ 10 ** np.arange(5)[::-1]).tolist(),
            pred_prob=list(probs),
            pred_pseudo_label=probs.argmax(-1).tolist(),
        )
        ablkit_reasoner(total).batch_abduce(examples)

    ours(np.arange(SUMS_IN_A_BATCH))  # The diagram is compiled once.
    # A sample, since ABLkit takes seconds over each early row.
    throughout = np.linspace(0, len(scores), 2 * 480, endpoint=False, dtype=int)[1::2]
    for stretch, rows, target in [
        ("the whole run", throughout, 100),
        ("its last tenth", np.arange(len(scores))[-1504:], 5),
    ]:
        title = f"4-digit abduction, {stretch}"
        peer, own = (1e3 * timed(partial(side, rows))[1] / len(rows) for side in (theirs, ours))
        misread = 100 * np.mean(scores[rows].argmax(-1) != digits[rows])
        results.add(f"{title}: % of digits misread", misread)
        results.add(f"{title}: ABLkit, ms a row", peer)
        results.add(f"{title}: ours, ms a row", own)
        results.add(f"{title}: speed-up", peer / own, at_least=target)
        together = 1e3 * timed(partial(ours, rows, len(rows)))[1] / len(rows)
        results.add(f"{title}: speed-up in one call, as ABLkit is called", peer / together)


def evaluate(symbols: list[str]) -> float | None:
    """The value of a formula, or None unless digits and operators alternate."""
    if len(symbols) % 2 and all(s.isdigit() == (at % 2 == 0) for at, s in enumerate(symbols)):
        return eval("".join(symbols))
    return None


class Shaken(nn.Module):
    """Moves, turns and stretches each image a little while training, as there are few of them."""

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        if not self.training:
            return images
        affine = torch.eye(2, 3) + 0.08 * torch.randn(len(images), 2, 3)
        grid = nn.functional.affine_grid(affine, images.shape, align_corners=False)
        # Interpolation would blur the strokes, which are sharp when not training.
        return nn.functional.grid_sample(images, grid, mode="nearest", align_corners=False)


def pooled_cnn(classes: int, seed: int) -> nn.Module:
    """Without strides, which can step over a thin stroke."""
    torch.manual_seed(seed)
    layers = nn.Sequential()
    blocks = [(1, 16, 5, True), (16, 32, 3, True), (32, 64, 3, False), (64, 64, 3, True)]
    for before, after, side, is_pooled in blocks:
        layers.append(nn.Conv2d(before, after, side, padding="same", bias=False))
        if is_pooled:
            layers.append(nn.MaxPool2d(2, ceil_mode=True))
        layers.extend([nn.BatchNorm2d(after), nn.ReLU()])
    layers.extend([nn.Flatten(), nn.Linear(64 * 4 * 4, 128, bias=False)])
    layers.extend([nn.BatchNorm1d(128), nn.ReLU(), nn.Linear(128, classes)])
    return layers.to(memory_format=torch.channels_last)


def formulas(data: Path, results: Results) -> None:
    """Lengths 1, 3, 5 and 7 in the proportions 1:1:2:6, as in the set that ABLkit reports on."""
    file = np.load(data / "symbols" / "images.npz")
    images = 1 - torch.from_numpy(file["images"])[:, None] / 255
    names = np.array([OPERATORS.get(name, name) for name in file["class_names"]])[file["labels"]]

    def draw(count: int, pools: dict[str, np.ndarray], rng: np.random.Generator):
        rows, values = [], []
        for length in rng.choice([1, 3, 5, 7], count, p=[0.1, 0.1, 0.2, 0.6]):
            row = [
                SYMBOLS[rng.integers(9, 13) if at % 2 else rng.integers(9)] for at in range(length)
            ]
            rows.append(images[[rng.choice(pools[symbol]) for symbol in row]])
            values.append(evaluate(row))
        return rows, values

    def run(seed: int) -> dict[str, float]:
        rng = np.random.default_rng(seed)
        pools = {symbol: rng.permutation(np.flatnonzero(names == symbol)) for symbol in SYMBOLS}
        seen = draw(10_000, {symbol: pool[300:] for symbol, pool in pools.items()}, rng)
        rows, values = draw(2000, {symbol: pool[:300] for symbol, pool in pools.items()}, rng)
        learner = AbductiveLearner(
            nn.Sequential(Shaken(), evened(pooled_cnn(len(SYMBOLS), seed))),
            BlackBox(evaluate, SYMBOLS),
            schedule=Schedule(6, 32, 1e-2, seed=seed),
        )
        seconds = timed(lambda: learner.fit(*seen))[1]
        read = learner.predict(rows).labels["symbol"].tolist()
        found = [evaluate(labels[: len(row)]) for labels, row in zip(read, rows, strict=True)]
        is_right = np.isclose(np.array(found, dtype=float), values, rtol=0, atol=1e-9)
        return {"% of results": 100 * is_right.mean(), "seconds": seconds}

    report(results, "Formulas", over_seeds(run), {"% of results": 97})
