"""Drift: a CNN reads card numbers, and then the digits come in rotated."""

import warnings

import numpy as np
import torch
from control_digits import checksum, mnist, numbers
from torch import nn
from torchvision.transforms.functional import InterpolationMode, rotate
from training import train_one_cycle

import neurometa as nm
from neurometa import control, cues, reasoners

SEEDS = 3
CLEAN_STREAMS = 200
CLEAN_ROWS = 5000
RECENT_ROWS = 500
FALSE_ALARMS = 0.05
CARDS = checksum(16)


def trained_cnn(images, digits, seed, widths=(8, 16), epochs=2):
    """It maps (..., 28, 28) images to (..., 10) logits."""
    torch.manual_seed(seed)
    model = PerImage(
        nn.Conv2d(1, widths[0], 5),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Conv2d(widths[0], widths[1], 5),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(16 * widths[1], 128),
        nn.ReLU(),
        nn.Linear(128, 10),
    ).to(memory_format=torch.channels_last)
    return train_one_cycle(model, images, digits, epochs=epochs, batch_size=64, peak_rate=5e-3)


class PerImage(nn.Sequential):
    def forward(self, images):
        return super().forward(images.reshape(-1, 1, 28, 28)).reshape(*images.shape[:-2], -1)


@torch.no_grad()
def logits_of(model, images):
    return torch.cat([model(batch) for batch in images.split(256)]).numpy()


def rotated(images, rng):
    """Each image turned anticlockwise by 25 to 30 degrees."""
    angles, result = torch.from_numpy(rng.integers(25, 31, len(images))), images.clone()
    for angle in range(25, 31):
        result[angles == angle] = rotate(images[angles == angle], angle, InterpolationMode.BILINEAR)
    return result


def cards(logits, digits, count, rng):
    """Predictions for cards that are drawn from the images, and their true digits."""
    places = numbers(digits, count, 16, rng)
    return nm.Predictions.from_logits(logits[places], knowledge=CARDS), digits[places]


def watch(upright, turned, digits, streams, rng):
    """For each stream: whether the clean rows raised an alarm, and else how soon the turn did."""
    labelled = cards(upright, digits, 2000, rng)
    corrector = nm.Corrector(cues.Violation(CARDS), reasoners.MostProbable(CARDS)).fit(*labelled)
    for seed in range(streams):
        monitor = control.DriftMonitor(corrector, false_alarms=FALSE_ALARMS, seed=seed)
        monitor.fit(cards(upright, digits, 1000, rng)[0])
        if monitor.update(cards(upright, digits, CLEAN_ROWS, rng)[0]):
            yield True, np.nan
        else:
            alarm = monitor.update(cards(turned, digits, 500, rng)[0])
            yield False, alarm.row + 1 - CLEAN_ROWS if alarm else np.inf


def recover(model, images, turned, digits, rng):
    """Digit accuracy, (rotated, upright), on images that the recovery never saw."""
    recent, held_out = np.array_split(rng.permutation(len(digits)), 2)
    inputs = turned[recent[numbers(digits[recent], RECENT_ROWS, 16, rng)]]
    reasoner = reasoners.MostProbable(CARDS)

    def scores(model, calibration=lambda predictions: predictions):
        places = held_out[: len(held_out) // 16 * 16].reshape(-1, 16)
        logits = (logits_of(model, each[places]) for each in (turned, images))
        read = (calibration(nm.Predictions.from_logits(each, knowledge=CARDS)) for each in logits)
        return [100 * (each.labels["digit"] == digits[places]).mean() for each in read]

    seen = nm.Predictions.from_logits(logits_of(model, inputs), knowledge=CARDS)
    return {
        "no recovery": scores(model),
        "recalibrated on repairs": scores(model, control.recalibrate(seen, reasoner)),
        "self-training, no rule": scores(control.fine_tune(model, inputs, None)),
        "fine-tuned on repairs": scores(control.fine_tune(model, inputs, reasoner)),
    }


def drift(data, results):
    warnings.simplefilter("ignore", nm.errors.NeurometaWarning)
    model = trained_cnn(*map(torch.from_numpy, mnist(data, "train")), seed=0)
    images, digits = mnist(data, "test")
    images, streams, runs = torch.from_numpy(images), [], []
    for seed, share in enumerate(np.array_split(range(CLEAN_STREAMS), SEEDS)):
        rng = np.random.default_rng(seed)
        turned = rotated(images, rng)
        streams += watch(
            logits_of(model, images), logits_of(model, turned), digits, len(share), rng
        )
        runs.append(recover(model, images, turned, digits, rng))

    false_alarms, delays = np.transpose(streams)
    results.add(
        "drift: share of clean streams with an alarm", false_alarms.mean(), at_most=FALSE_ALARMS
    )
    results.add("drift: rows to notice the rotation, median", np.nanmedian(delays))
    results.add("drift: rows to notice the rotation, most", np.nanmax(delays), at_most=50)
    means = {name: np.mean([run[name] for run in runs], axis=0) for name in runs[0]}
    fallen, before = means["no recovery"]
    for name, (on_turned, on_upright) in means.items():
        results.add(f"drift, {name}: rotated digits", on_turned)
        results.add(f"drift, {name}: upright digits", on_upright)
        goal = 0.7 if name == "fine-tuned on repairs" else None
        share = (on_turned - fallen) / (before - fallen)
        results.add(f"drift, {name}: share won back", share, at_least=goal)
