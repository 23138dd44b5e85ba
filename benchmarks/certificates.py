"""What a certificate from few labels accepts, beside MAPIE's control of precision.

Labels are drawn from a file with replacement, and each corrector is judged on the whole file, so a
false certificate is seen exactly. MAPIE is no dependency: `pip install mapie`.
"""

import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from harness import Results, main
from suggestions import no_hierarchy, random_labels

import neurometa as nm
from neurometa import cues

DRAWS, DELTA = 200, 0.05


class File:
    def __init__(self, data: Path, name: str, head: str = "label") -> None:
        self.predictions, self.truth = nm.read(data / name / "predictions.npz")
        self.answers = self.predictions.labels[head]
        self.right = self.answers == self.truth[head]
        self.confidence = self.predictions.confidence(head)

    def draws(self, labels: int, times: int = DRAWS) -> Iterator[np.ndarray]:
        for seed in range(times):
            yield np.random.default_rng(seed).integers(len(self.right), size=labels)

    def fitted(self, corrector: nm.Corrector, rows: np.ndarray) -> nm.Corrector:
        return corrector.fit(self.predictions[rows], {h: t[rows] for h, t in self.truth.items()})

    def accepted(self, corrector: nm.Corrector, rows: np.ndarray) -> np.ndarray:
        return self.fitted(corrector, rows)(self.predictions).accepted

    def falls_short(self, accepted: np.ndarray, target: float) -> bool:
        return bool(accepted.any() and self.right[accepted].mean() < target)


def by_mapie(file: File, rows: np.ndarray, target: float, **options: object) -> np.ndarray:
    """The rows accepted, with "the model is right" as the positive class."""
    from mapie.risk_control import BinaryClassificationController

    controller = BinaryClassificationController(
        lambda some: np.column_stack([1 - file.confidence[some], file.confidence[some]]),
        "precision",
        target,
        1 - DELTA,
        **options,
    ).calibrate(rows, file.right[rows].astype(int))
    if controller.best_predict_param is None:
        return np.zeros(len(file.right), bool)
    return file.confidence >= controller.best_predict_param


def one_precision(
    results: Results, name: str, file: File, target: float, at_least: float, labels: int = 1500
) -> None:
    def measured(method: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, float]:
        found = [method(rows) for rows in file.draws(labels)]
        return np.mean(found, axis=1), np.mean([file.falls_short(each, target) for each in found])

    # MAPIE's own grid ends at 0.99. Quantiles of unlabelled rows' confidence serve it better.
    grid = np.unique(np.quantile(file.confidence, np.linspace(0, 0.9, 10)))
    rivals = {"as it comes": {}, "on ten quantiles": {"list_predict_params": grid}}
    for how, options in rivals.items():
        shares, false = measured(lambda rows, o=options: by_mapie(file, rows, target, **o))
        results.add(f"{name}: rows accepted by MAPIE {how}", shares.mean())
        results.add(f"{name}: false certificates by MAPIE {how}", false)
        at_least = max(at_least, shares.mean())
    shares, false = measured(lambda rows: file.accepted(nm.Corrector(min_precision=target), rows))
    results.add(f"{name}: rows accepted", shares.mean(), at_least=at_least)
    results.add(f"{name}: draws that accept nothing", (shares == 0).mean(), at_most=0.1)
    results.add(f"{name}: false certificates", false, at_most=DELTA)


def cifar10(data: Path, results: Results) -> None:
    one_precision(results, "CIFAR-10, 1,500 labels, 99%", File(data, "cifar10"), 0.99, 0.55)


def mnist(data: Path, results: Results) -> None:
    one_precision(results, "MNIST, 1,500 labels, 99.5%", File(data, "mnist"), 0.995, 0.9)


def with_a_cue(data: Path, results: Results) -> None:
    """A learned cue flatters the rows that it saw, so these are judged on the undrawn ones."""
    file, target = File(data, "cifar100", "fine"), 0.9
    for name, cue, at_least in [
        ("no cue", None, None),
        ("ErrorPredictor", cues.ErrorPredictor(), 0.25),
    ]:
        corrector, shares, false = (
            nm.Corrector(cue, metric="exact:fine", min_precision=target),
            [],
            [],
        )
        for rows in file.draws(6000, times=40):
            accepted = file.accepted(corrector, rows)
            shares.append(np.delete(accepted, rows).mean())
            false.append(file.falls_short(accepted, target))
        name = f"CIFAR-100, 6,000 labels, 90%, {name}"
        results.add(f"{name}: other rows accepted", np.mean(shares), at_least=at_least)
        results.add(f"{name}: false certificates", np.mean(false), at_most=DELTA)


def by_class(data: Path, results: Results) -> None:
    file, targets = File(data, "cifar10"), {"cat": 0.95, "dog": 0.95, "truck": 0.98}
    found = [file.accepted(nm.Corrector(min_precision=targets), rows) for rows in file.draws(5000)]
    false = [
        any(file.falls_short(accepted & (file.answers == c), targets[c]) for c in targets)
        for accepted in found
    ]
    name, theirs = "CIFAR-10, 5,000 labels, three classes", np.isin(file.answers, list(targets))
    results.add(f"{name}: their rows accepted", np.array(found)[:, theirs].mean(), at_least=0.55)
    results.add(f"{name}: false certificates", np.mean(false), at_most=DELTA)


def more_labels(data: Path, results: Results) -> None:
    """What 500 labels foretell of more, against what more then give."""
    file, corrector = File(data, "cifar10"), nm.Corrector(min_precision=0.99)
    foretold = [file.fitted(corrector, r).fitted.certificate.outlook for r in file.draws(500, 100)]
    for factor in (2, 5, 10):
        name = f"CIFAR-10, 99%, {factor} times 500 labels"
        hoped = np.array([each[factor] for each in foretold])
        found = np.mean([file.accepted(corrector, r).mean() for r in file.draws(500 * factor, 100)])
        results.add(f"{name}: rows accepted", found)
        results.add(f"{name}: as foretold, on average", hoped.mean())
        results.add(f"{name}: mean error of one forecast", np.abs(hoped - found).mean())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(__doc__, cifar10, mnist, with_a_cue, by_class, more_labels, no_hierarchy, random_labels)
