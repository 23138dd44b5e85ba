"""Rules found in labelled rows, and weights for heads: what they gain, and what chance gains."""

import warnings
from pathlib import Path

import numpy as np
from harness import Results, main

import neurometa as nm
from neurometa.proof.splits import split
from neurometa.reasoners import MostProbable

SPLITS, TRIALS = 5, 200


def halves(predictions: nm.Predictions, truth: dict, seed: int) -> list[tuple]:
    parts = split(len(predictions), predictions.groups, 0.5, seed)
    return [(predictions[rows], {name: truth[name][rows] for name in truth}) for rows in parts]


def no_hierarchy(data: Path, results: Results) -> None:
    """CIFAR-100's two heads, with nothing given. All is fitted on half, and judged on the rest."""
    predictions, truth = nm.read(data / "cifar100" / "predictions.npz")
    figures, weights = {}, []
    for seed in range(SPLITS):
        old, (new, true) = halves(predictions, truth, seed)
        knowledge = nm.suggest_rules(*old)
        weighted = MostProbable(knowledge, fit_heads=True).fit(*old)
        weights.append([weighted.head_weights_[head] for head in ("fine", "coarse")])
        for name, answer in {
            "the model": new,
            "suggested rules": MostProbable(knowledge).repair(new),
            "suggested rules, fit_heads": weighted.repair(new),
            "the audit's corrector": nm.audit(*old).corrector(new),
        }.items():
            fine, coarse = (answer.labels[head] == true[head] for head in ("fine", "coarse"))
            figures.setdefault(name, []).append([100 * (fine & coarse).mean(), 100 * fine.mean()])
    plain = np.mean(figures["the model"], axis=0)[1]
    for name, each in figures.items():
        (both, fine), is_aimed = np.mean(each, axis=0), "fit_heads" in name or "audit" in name
        results.add(f"CIFAR-100, {name}: both right, %", both, at_least=55.5 if is_aimed else None)
        least = plain - 0.5 if is_aimed else None
        results.add(f"CIFAR-100, {name}: fine right, %", fine, at_least=least)
    for head, weight in zip(("fine", "coarse"), np.mean(weights, axis=0), strict=True):
        results.add(f"CIFAR-100: the weight of the {head} head", weight)


def random_labels(data: Path, results: Results) -> None:
    """Two heads and six attributes, in scenes of five rows, with every label drawn by itself."""
    knowledge = nm.Knowledge({"a": {}, "b": {}, "tag": {"multilabel": list("pqrstu")}})
    suggested = adopted = 0
    for seed in range(TRIALS):
        rng = np.random.default_rng(seed)
        rows = int(rng.choice([200, 1000]))
        truth, logits = {}, {}
        for head, classes in [("a", rng.choice([4, 20, 60])), ("b", rng.choice([2, 5, 20]))]:
            truth[head] = rng.choice(classes, rows, p=rng.dirichlet(np.ones(classes)))
            logits[head] = rng.normal(size=(rows, classes)) + 2.5 * np.eye(classes)[truth[head]]
        truth["tag"] = rng.random((rows, 6)) < rng.random(6)
        logits["tag"] = 2 * rng.normal(size=(rows, 6)) + np.where(truth["tag"], 3, -3)
        scenes = np.arange(rows) // 5
        predictions = nm.Predictions.from_logits(logits, knowledge=knowledge, scenes=scenes)
        suggested += bool(nm.suggest_rules(predictions, truth).rules)
        with warnings.catch_warnings(action="ignore"):
            corrector = nm.audit(predictions, truth).corrector
        adopted += bool(corrector.adopted and corrector.knowledge.rules)
    results.add("Random labels: trials with a rule suggested, %", 100 * suggested / TRIALS)
    results.add("Random labels: trials with a rule adopted, %", 100 * adopted / TRIALS, at_most=5)


def other_kinds(data: Path, results: Results) -> None:
    """Rows right on one half of the groups, under rules from the other, both ways round."""
    scenes = ("cholec80", "hapt", "salads", "teeth", "gtsrb", "camera_traps")
    texts = ("dates", "amounts", "barcodes", "plates", "words")
    for name in ["cards/val", *(f"scenes/{n}" for n in scenes), *(f"text/{n}" for n in texts)]:
        predictions, truth = nm.read(data / f"{name}.npz")
        [head], parts, right = predictions.heads, halves(predictions, truth, 0), np.zeros(2)
        for old, (new, true) in (parts, parts[::-1]):
            knowledge = nm.suggest_rules(*old)
            for at, answer in enumerate((new, MostProbable(knowledge).repair(new))):
                is_right = (answer.labels[head] == true[head]).reshape(len(new), -1)
                right[at] += 100 * is_right.all(axis=1).sum() / len(predictions)
        results.add(f"{name}, the model: rows right, %", right[0])
        results.add(f"{name}, {', '.join(knowledge.rules) or 'no rule'}: rows right, %", right[1])


if __name__ == "__main__":
    main(__doc__, no_hierarchy, random_labels, other_kinds)
