"""Live networks on MNIST: a cascade by wall time."""

import warnings

import numpy as np
import torch
from control_digits import forward, mnist, new_mlp, trained
from control_drift import logits_of, trained_cnn
from harness import seconds

import neurometa as nm
from neurometa.control import Controller, Mode

SEEDS = 3
BATCH = 1000


def mlp_of(images, digits, hidden, epochs, seed):
    rng = np.random.default_rng(seed)
    x = images.reshape(len(images), -1)
    return trained(new_mlp(x.shape[1], hidden, rng), x, digits, epochs, 0.05, rng, 0.9, batch=128)


def in_batches(predict, images):
    return [predict(images[start : start + BATCH]) for start in range(0, len(images), BATCH)]


def cascade(small, large, points, images, digits, seed):
    """The controller against the large network alone, on rows that it never saw."""
    labelled, new = np.array_split(np.random.default_rng(seed).permutation(len(digits)), 2)
    # All the large network's time is worth this many points of accuracy.
    price = points / 100 * BATCH / seconds(lambda: large(images[:BATCH]))
    modes = {"small": Mode(small), "large": Mode(large)}
    controller = Controller(modes, price=price, batch_size=BATCH, held_out=0.2, require_proof=False)
    controller.fit(images[labelled], digits[labelled])
    images, digits, figures = images[new], digits[new], {}
    for name, predict in {"small": small, "large": large, "controller": controller}.items():
        answers = np.concatenate([each.labels["label"] for each in in_batches(predict, images)])
        figures[f"accuracy, {name}"] = 100 * np.mean(answers == digits)
        took = seconds(lambda predict=predict: in_batches(predict, images), 3)
        figures[f"µs a row, {name}"] = 1e6 * took / len(images)
    report = controller.audit(images, digits)
    return figures | {
        "µs a row of overhead, as reported": 1e6 * report.overhead,
        "time against the large": figures["µs a row, controller"] / figures["µs a row, large"],
        "points above the large": figures["accuracy, controller"] - figures["accuracy, large"],
        "share of reports saying that it pays": report.pays,
    }


def live(data, results):
    warnings.simplefilter("ignore", nm.errors.NeurometaWarning)
    training, test = mnist(data, "train"), mnist(data, "test")
    cnn = trained_cnn(*map(torch.from_numpy, training), 0, widths=(16, 32), epochs=1)
    mlps = [mlp_of(*training, hidden, 3, 0) for hidden in (16, 64)]
    tiny, small = (
        lambda x, mlp=mlp: nm.Predictions.from_logits(forward(mlp, x.reshape(-1, 784))[1])
        for mlp in mlps
    )

    def large(images):
        return nm.Predictions.from_logits(logits_of(cnn, torch.from_numpy(images)))

    paying = {
        "time against the large": {"at_most": 1},
        "points above the large": {"at_least": -0.1},
    }
    for title, setting, goals in [
        ("MLP then CNN, 1 point", (small, large, 1), paying),
        # This price was picked after seeing figures on these rows, so it carries no goal.
        ("MLP then CNN, 0.25 points", (small, large, 0.25), {}),
        (
            "two MLPs, 1 point",
            (tiny, small, 1),
            {"share of reports saying that it pays": {"at_most": 0}},
        ),
    ]:
        runs = [cascade(*setting, *test, seed) for seed in range(SEEDS)]
        for name in runs[0]:
            mean = np.mean([run[name] for run in runs])
            results.add(f"live, {title}: {name}", mean, **goals.get(name, {}))
