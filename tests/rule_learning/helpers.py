import numpy as np

import neurometa as nm


def traffic(rows, seed):
    """A model that calls every bike "walk" and, at night, every fast car "bus"."""
    rng = np.random.default_rng(seed)
    true = rng.choice(["walk", "bike", "bus", "car"], rows)
    night = rng.random(rows) < 0.5
    speed = rng.normal(0, 1, rows) + np.select(
        [true == "walk", true == "bike", true == "bus"], [5, 15, 40], rng.choice([40, 80], rows)
    )
    labels = np.where(true == "bike", "walk", true)
    labels[(true == "car") & night & (speed > 60)] = "bus"
    noise = rng.random(rows)
    context = {"speed": speed, "night": night, "noise": noise}
    return nm.Predictions.from_labels(labels, context=context), true


def bits(rows, seed, width=6):
    """Three classes, often wrong, and a few noisy signs of that."""
    rng = np.random.default_rng(seed)
    true = rng.integers(3, size=rows)
    labels = np.where(rng.random(rows) < 0.4, rng.integers(3, size=rows), true)
    rates = np.where((labels != true)[:, None], *rng.random((2, width)) * [[0.5], [0.1]])
    signs = rng.random((rows, width)) < rates
    return nm.Predictions.from_labels(labels, context={"sign": signs}), true
