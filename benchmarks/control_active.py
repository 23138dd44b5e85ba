"""Active learning on MNIST with an MLP, against random labels and margin sampling."""

import numpy as np
from control_digits import accuracy, forward, mnist, new_mlp, trained

import neurometa as nm
from neurometa.control import ActiveLearner

SEEDS = 3
POOL = 20_000
BUDGET = 800
DIGITS = {"shape": [2], "classes": list(range(10))}
SUMS = nm.Knowledge(
    {"digit": DIGITS, "total": {"given": True, "classes": list(range(19))}},
    {"sum": "digit[0] + digit[1] == total"},
)


def fitted(x, y, seed):
    rng = np.random.default_rng(seed)
    return trained(new_mlp(784, 128, rng), x, y, 25, 0.05, rng, momentum=0.9)


def learning_curve(learner, x, y, test, seed, validation=None, **options):
    """(labels asked, test accuracy) after each step."""

    def predict(images, **options):
        hidden, logits = forward(mlp, images.reshape(-1, 784))
        lead = images.shape[:-1]
        embeddings = hidden.reshape(*lead, -1)
        return nm.Predictions.from_logits(
            logits.reshape(*lead, -1), embeddings=embeddings, **options
        )

    mlp, curve = new_mlp(784, 128, np.random.default_rng(seed)), []
    while learner.step(
        predict(x, **options),
        lambda question: y[question.index],
        validation and (predict(validation[0]), validation[1]),
    ):
        (labels,) = learner.labels.values()
        mlp = fitted(x[~labels.mask], labels.compressed(), seed)
        curve.append((learner.asked, accuracy(mlp, *test)))
    return np.array(curve)


def active(data, results):
    (images, digits), (test_images, test_digits) = mnist(data, "train"), mnist(data, "test")
    images, test = images.reshape(-1, 784), (test_images.reshape(-1, 784), test_digits)
    random, curves, stops = [], {}, []
    for seed in range(SEEDS):
        rows = np.random.default_rng(seed).permutation(len(digits))
        x, y = images[rows[:POOL]], digits[rows[:POOL]]
        random.append([accuracy(fitted(x[:n], y[:n], seed), *test) for n in (BUDGET, 2000)])
        pairs = x.reshape(-1, 2, 784), y.reshape(-1, 2)
        sums = {"knowledge": SUMS, "given": {"total": pairs[1].sum(axis=1)}}
        for name, candidates, pool, options in [
            ("margin sampling", 1, (x, y), {}),
            ("cue and diversity", 15, (x, y), {}),
            ("pairs whose sum is known", 15, pairs, sums),
        ]:
            learner = ActiveLearner(candidates=candidates, budget=BUDGET, seed=seed)
            curves.setdefault(name, []).append(
                learning_curve(learner, *pool, test, seed, **options)
            )
        validation = images[rows[-1000:]], digits[rows[-1000:]]
        learner = ActiveLearner(batch=100, price=5e-5, seed=seed)
        stops.append(learning_curve(learner, x, y, test, seed, validation)[-1])

    few, many = np.mean(random, axis=0)
    results.add(f"active: accuracy of {BUDGET} random labels", few)
    results.add("active: accuracy of 2,000 random labels", many)
    grid, final, needed = np.arange(50, BUDGET + 1, 50), {}, {}
    for name, runs in curves.items():
        mean = np.mean([np.interp(grid, *run.T) for run in runs], axis=0)
        final[name], needed[name] = mean[-1], min(grid[mean >= many], default=np.inf)
        results.add(f"active, {name}: accuracy of {BUDGET} labels", final[name])
    limits = [None, BUDGET, needed["cue and diversity"] - 1]
    for name, limit in zip(curves, limits, strict=True):
        results.add(f"active, {name}: labels to match 2,000", needed[name], at_most=limit)
    lead = final["cue and diversity"] - final["margin sampling"]
    results.add("active: points above margin sampling", lead, at_least=0)
    for name, value in zip(["labels asked", "accuracy"], np.mean(stops, axis=0), strict=True):
        results.add(f"active, stopping at a point for 200 labels: {name}", value)
