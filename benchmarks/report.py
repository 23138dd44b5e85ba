"""Whether the report's lists can be believed: likely label errors, weak spots, the review queue."""

import numpy as np
from harness import main

import neurometa as nm

MODELS = [("mnist", "label"), ("cifar10", "label"), ("cifar100", "fine")]
SPOILT = 0.05


def label_errors(data, results):
    """On the published labels, then with some swapped for another class at random."""
    for folder, head in MODELS:
        predictions, labels = nm.read(data / folder / "predictions.npz")
        listed = nm.analysis.label_errors(predictions, labels, head=head)
        results.add(f"{folder}: labels disputed", len(listed))
        declared, rng = predictions.head(head), np.random.default_rng(7)
        true, count = declared.lookup(labels[head]), len(declared.classes)
        is_spoilt = rng.random(len(true)) < SPOILT
        codes = np.where(is_spoilt, (true + rng.integers(1, count, len(true))) % count, true)
        found = nm.analysis.label_errors(predictions, {head: declared.values[codes]}, head=head)
        hits = is_spoilt[[row for row, _ in found]]
        results.add(f"{folder}, 5% swapped: of those disputed, swapped", hits.mean())
        results.add(f"{folder}, 5% swapped: of those, disputed", hits.sum() / is_spoilt.sum())


def weak_spots(data, results):
    """A slice that is drawn at random is no weak spot."""
    predictions, labels = nm.read(data / "cifar10" / "predictions.npz")
    false = 0
    for seed in range(200):
        rng = np.random.default_rng(seed)
        noise = {f"noise{n}": rng.integers(12, size=len(predictions)) for n in range(10)}
        spots = nm.analysis.weak_spots(predictions.with_context(**noise), labels, seed=seed)
        false += any(kind == "slice" for kind, _ in spots)
    results.add("cifar10, 120 random slices: draws that list one", false / 200, at_most=0.05)


def review_queue(data, results):
    """A corrector is fitted on half of the rows, and the others are queued."""
    predictions, labels = nm.read(data / "cifar10" / "predictions.npz")
    true = labels["label"]
    outcome = nm.Corrector(min_precision=0.99).fit(predictions[::2], true[::2])(predictions[1::2])
    queue = nm.review_queue(outcome)
    true = true[1::2][queue.rows]
    is_wrong = queue.outcome.labels["label"] != true
    results.add("cifar10: wrong among all the rows queued", is_wrong.mean())
    results.add("cifar10: wrong among the first 100", is_wrong[:100].mean())
    offered = np.any([each.labels["label"] == true for each in queue.choices], axis=0)
    results.add("cifar10: rows whose true label is among the 3 choices", offered.mean())


if __name__ == "__main__":
    main(__doc__, label_errors, weak_spots, review_queue)
