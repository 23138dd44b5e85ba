"""The controller on the recorded answers of paid services and of ImageNet models."""

import csv

import numpy as np

import neurometa as nm
from neurometa.control import Controller, Mode

# A decision takes about a thousand multiplications, and microseconds. These overstate its cost.
OVERHEAD_IN_GMACS = 1e-4
OVERHEAD_IN_DOLLARS_PER_10K = 1e-3


def recorded_modes(file, costs):
    """A mode for each model in the file. The inputs are row numbers."""
    classes = list(range(file["labels"].max() + 1))
    answers = zip(file["models"].tolist(), file["pred"], file["confidence"], costs, strict=True)
    return {
        name: Mode(nm.Predictions.from_labels(pred, confidence, classes=classes).__getitem__, cost)
        for name, pred, confidence, cost in answers
    }


def against_the_best(title, file, costs, share, overhead, splits, results, at_least):
    """Tune on 40% of the rows, let the controller test itself on 10%, and stream the other half."""
    modes, labels, figures = recorded_modes(file, costs), file["labels"], []
    right = file["pred"] == labels
    best = right.mean(axis=1).argmax()
    for seed in range(splits):
        labelled, new = np.array_split(np.random.default_rng(seed).permutation(len(labels)), 2)
        controller = Controller(
            modes, budget=share * costs[best], overhead=overhead, held_out=0.2, require_proof=False
        )
        stream = controller.fit(labelled, labels[labelled]).stream()
        answers = [stream(batch).labels["label"] for batch in np.array_split(new, len(new) // 64)]
        (by_threshold,) = controller.audit(new, labels[new]).thresholds.values()
        scores = [
            np.mean(np.concatenate(answers) == labels[new]),
            np.interp(stream.budget, *np.transpose(by_threshold)),
        ]
        alone = right[best, new].mean()
        figures.append(
            [100 * alone, *100 * (scores - alone), stream.spent / len(new) / costs[best]]
        )
    alone, lead, threshold_lead, spent = np.mean(figures, axis=0)
    title = f"{title}, budget {share:.0%}"
    results.add(f"{title}: accuracy of {file['models'][best]} alone", alone)
    results.add(f"{title}: share of its cost spent", spent, at_most=share)
    results.add(f"{title}: points above it", lead, at_least=at_least)
    results.add(f"{title}: points above it, worst split", np.min(figures, axis=0)[1])
    results.add(f"{title}: points above it, by a confidence threshold", threshold_lead)


def ferplus(data, results):
    file = dict(np.load(data / "ferplus" / "services.npz"))
    costs = file["cost_per_10k"]
    against_the_best("ferplus", file, costs, 0.55, OVERHEAD_IN_DOLLARS_PER_10K, 10, results, 2)


def imagenet(data, results):
    file = dict(np.load(data / "imagenet" / "top1.npz"))
    with (data / "imagenet" / "models.csv").open() as table:
        gmacs = {row["model"]: float(row["gmacs"]) for row in csv.DictReader(table)}
    costs = [gmacs[name] for name in file["models"]]
    for share, lead in [(0.55, -0.25), (1, 0.25)]:
        against_the_best("imagenet", file, costs, share, OVERHEAD_IN_GMACS, 3, results, lead)
