"""Cues on held-out rows: finding errors and unfamiliar input, and their speed beside others."""

import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from harness import main, seconds

import neurometa as nm
from neurometa import cues
from neurometa.analysis import auroc, confidence_quality
from neurometa.core.calibration import Calibration
from neurometa.core.contracts import unmet_need
from neurometa.proof.splits import split

SPLITS = range(5)
HEADS = [("mnist", "label"), ("cifar10", "label"), ("cifar100", "fine"), ("cifar100", "coarse")]
FALSE_ALARMS = 0.05


def halves(data, name):
    """For each of five splits: rows to fit on, their labels, the other rows, and theirs."""
    predictions, labels = nm.read(data / name / "predictions.npz")
    labels = labels if hasattr(labels, "items") else {"label": labels}
    for seed in SPLITS:
        parts = split(len(predictions), None, 0.5, seed)
        yield [(predictions[rows], {h: y[rows] for h, y in labels.items()}) for rows in parts]


def fitted(cue, predictions, labels):
    return cue.fit(predictions, labels) if hasattr(cue, "fit") else cue


def errors(data, results):
    kinds = [cues.LowConfidence, cues.Margin, cues.Entropy, cues.MaxLogit, cues.TrustScore]
    for name, head in HEADS:
        areas = {}
        for fitting, (test, true) in halves(data, name):
            for kind in [*kinds, cues.ErrorPredictor]:
                if not unmet_need(kind(head), test):
                    scores = fitted(kind(head), *fitting).score(test)
                    area = auroc(scores, test.labels[head] != true[head])
                    areas.setdefault(kind.__name__, []).append(area)
        for cue, each in areas.items():
            results.add(f"{name} {head}: AUROC of {cue}", np.mean(each))
        rises = np.subtract(areas["ErrorPredictor"], areas["LowConfidence"])
        results.add(f"{name} {head}: learned − plain, worst split", rises.min(), at_least=-0.005)
        target = 0.015 if head == "fine" else None
        results.add(f"{name} {head}: learned − plain, mean", rises.mean(), at_least=target)


def calibration(data, results):
    for name, head in HEADS:
        before, after = [], []
        for fitting, (test, true) in halves(data, name):
            for found, rows in ((before, test), (after, Calibration().fit(*fitting)(test))):
                is_right = rows.labels[head] == true[head]
                found.append(confidence_quality(rows.confidence(head), is_right).ece)
        results.add(f"{name} {head}: ECE as given", np.mean(before))
        results.add(f"{name} {head}: ECE calibrated", np.mean(after))


class Service:
    def repair(self, predictions, suspect=None):
        return nm.Outcome.from_labels(predictions, predictions.context["service"])


def gain(data, results):
    file = np.load(data / "ferplus" / "services.npz")
    free, paid = (file["models"].tolist().index(name) for name in ("GitHub(CNN)", "Microsoft"))
    own, service, true = file["pred"][free], file["pred"][paid], file["labels"]
    predictions = nm.Predictions.from_labels(
        own, file["confidence"][free], context={"service": service}
    )
    results.add("ferplus: accuracy of the free model", np.mean(own == true))
    results.add("ferplus: accuracy of the service", np.mean(service == true))
    for cue in (cues.LowConfidence(), cues.ErrorPredictor(), cues.GainPredictor(Service())):
        accuracies = []
        for seed in SPLITS:
            fitting, test = split(len(true), None, 0.5, seed)
            scores = fitted(cue, predictions[fitting], true[fitting]).score(predictions[test])
            answers = np.where(scores > np.median(scores), service[test], own[test])
            accuracies.append(np.mean(answers == true[test]))
        results.add(f"ferplus: half sent to it by {type(cue).__name__}", np.mean(accuracies))


def trained_cnn(images, labels):
    import torch
    from torch import nn
    from training import train_one_cycle

    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 5), nn.MaxPool2d(2), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 32, 5), nn.MaxPool2d(2), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(512, 128), nn.ReLU(), nn.Linear(128, 10)),
    ).to(memory_format=torch.channels_last)
    return train_one_cycle(model, images, labels, epochs=3, batch_size=128, peak_rate=3e-3)


def cnn_predictions(data):
    """A CNN's output, by name of the input, and the true digits of "training" and "test"."""
    import torch
    from torchvision.transforms.functional import gaussian_blur

    def read(path):
        file = np.load(data / path)
        return torch.tensor(file["images"])[:, None] / 255, torch.tensor(file["labels"]).long()

    (train, train_labels), (test, labels) = (
        read(f"mnist/{n}_images.npz") for n in ("train", "test")
    )
    model = trained_cnn(train, train_labels)
    symbols, kinds = read("symbols/images.npz")
    is_letter = np.isin(np.load(data / "symbols/images.npz")["class_names"], list("wxyz"))

    def attacked(images, true):
        images = images.clone().requires_grad_()
        loss = torch.nn.functional.cross_entropy(model(images), true, reduction="sum")
        return (images.detach() + 0.15 * torch.autograd.grad(loss, images)[0].sign()).clamp(0, 1)

    @torch.no_grad()
    def predicted(images):
        def run(images):
            points = torch.cat([model[:-1](part) for part in images.split(500)])
            return nm.Predictions.from_logits(model[-1](points), embeddings=points)

        return run(images).with_context(shifted=run(images.roll((1, 1), (2, 3))))

    inputs = {
        "training": train[:20_000],
        "test": test,
        "Fashion-MNIST": read("fashion/test_images.npz")[0],
        "letters": 1 - symbols[is_letter[kinds]],
        "noise": (test + 0.3 * torch.randn(test.shape)).clamp(0, 1),
        "blur": gaussian_blur(test, [9, 9], [2.0, 2.0]),
        "FGSM": torch.cat(list(map(attacked, test.split(500), labels.split(500)))),
    }
    true = {"training": train_labels[:20_000].numpy(), "test": labels.numpy()}
    return {name: predicted(images) for name, images in inputs.items()}, true


def unfamiliar(data, results):
    rows, true = cnn_predictions(data)
    for name in ("test", "noise", "blur", "FGSM"):
        results.add(f"CNN accuracy: {name}", np.mean(rows[name].labels["label"] == true["test"]))
    training, on_fashion = rows.pop("training"), []
    for name, cue in {
        "LowConfidence": cues.LowConfidence(),
        "Margin": cues.Margin(),
        "Entropy": cues.Entropy(),
        "Energy": cues.Energy(),
        "MaxLogit": cues.MaxLogit(),
        "NearestNeighbours": cues.NearestNeighbours(),
        "Mahalanobis": cues.Mahalanobis(),
        "RelativeMahalanobis": cues.RelativeMahalanobis(),
        "TrustScore": cues.TrustScore(),
        "PyOD, isolation forest per class": cues.PyOD(per_class=True),
        "Disagreement with a shifted view": cues.Disagreement("shifted"),
        "Combined": cues.Combined([cues.Energy(), cues.NearestNeighbours(), cues.Mahalanobis()]),
    }.items():
        cue = fitted(cue, training, true["training"])
        scores = {source: cue.score(predictions) for source, predictions in rows.items()}
        familiar = scores.pop("test")
        for source, strange in scores.items():
            is_strange = np.arange(len(familiar) + len(strange)) >= len(familiar)
            area = auroc(np.concatenate([familiar, strange]), is_strange)
            results.add(f"{name}: AUROC on {source}", area)
            on_fashion += [area] if source == "Fashion-MNIST" else []
        # The promise is of the mean. That of 1,000 splits has a standard error of 0.00014.
        rate = false_alarm_rate(familiar, splits=1000)
        results.add(f"{name}: false alarms at 5%", rate, at_most=FALSE_ALARMS + 0.0005)
    results.add("best AUROC on Fashion-MNIST", max(on_fashion), at_least=0.995)


def false_alarm_rate(scores, splits):
    rng, threshold = np.random.default_rng(0), nm.thresholds.FalseAlarms(FALSE_ALARMS)
    pairs = (np.split(rng.permutation(scores), 2) for _ in range(splits))
    return np.mean([np.mean(test > threshold.of(tuning)) for tuning, test in pairs])


def peers(data, results):
    """Fitting and scoring, on one thread each, from arrays that are already in memory."""
    import torch
    from pyod.models.ecod import ECOD
    from pyod.models.knn import KNN
    from pytorch_ood import detector as ood
    from scipy.stats import spearmanr
    from threadpoolctl import threadpool_limits

    def compare(name, ours, theirs):
        results.add(f"{name}: Spearman", spearmanr(ours(), theirs()).statistic, at_least=0.9999)
        results.add(f"{name}: our time / theirs", seconds(ours) / seconds(theirs), at_most=1)

    file = np.load(data / "cifar100" / "predictions.npz")
    points = file["embeddings"].astype(np.float32)
    codes = np.unique(file["fine.labels"], return_inverse=True)[1]
    rows = nm.Predictions.from_probs(file["fine.probs"], embeddings=points)
    known, new, true = rows[:5000], rows[5000:], codes[:5000]
    tensor, unit = torch.tensor(points), points / np.linalg.norm(points, axis=1, keepdims=True)
    torch.set_num_threads(1)
    with threadpool_limits(1):
        for shape in ((500_000, 10), (50_000, 1000)):
            logits = 3 * torch.randn(shape, generator=torch.Generator().manual_seed(0))
            scored = nm.Predictions.from_logits(logits)
            for cue, peer in ((cues.Energy(), ood.EnergyBased), (cues.Entropy(), ood.Entropy)):
                compare(
                    f"pytorch-ood {peer.__name__}, {shape[1]} classes",
                    lambda cue=cue, scored=scored: cue.score(scored),
                    lambda peer=peer, logits=logits: peer(None).predict_logits(logits),
                )
        for cue, peer in (
            (cues.NearestNeighbours(k=50), ood.KNN(None, k=50)),
            (cues.Mahalanobis(shrinkage=0), ood.Mahalanobis(None)),
            (cues.RelativeMahalanobis(shrinkage=0), ood.RMD(None)),
        ):
            compare(
                f"pytorch-ood {type(peer).__name__}",
                lambda cue=cue: cue.fit(known, true).score(new),
                lambda peer=peer: peer.fit_features(
                    tensor[:5000], torch.tensor(true)
                ).predict_features(tensor[5000:]),
            )
        compare(
            "PyOD KNN on unit vectors",
            lambda: cues.NearestNeighbours().fit(known).score(new),
            lambda: KNN(n_neighbors=10).fit(unit[:5000]).decision_function(unit[5000:]),
        )
        cue, peer = cues.PyOD(ECOD()).fit(known), ECOD().fit(points[:5000])
        alone = [peer.decision_function(point[None])[0] for point in points[5000:5050]]
        agreement = spearmanr(cue.score(new[:50]), alone).statistic
        results.add("PyOD ECOD, a row at a time: Spearman", agreement, at_least=0.9999)
        ratio = seconds(lambda: cue.score(new)) / seconds(
            lambda: peer.decision_function(points[5000:])
        )
        results.add("PyOD ECOD, scoring one batch: our time / theirs", ratio, at_most=1)


def processor_seconds(work):
    """Over all threads. Unlike the wall time, other processes hardly disturb it."""
    start = time.process_time()
    work()
    return time.process_time() - start


def search_and_measure():
    points = np.random.default_rng(0).standard_normal((150_000, 128), dtype=np.float32)
    rows = nm.Predictions.from_labels(np.zeros(len(points), int), embeddings=points)
    used = processor_seconds(
        lambda: cues.NearestNeighbours().fit(rows[:50_000]).score(rows[50_000:])
    )
    # Not `getrusage`, whose peak is inherited from the parent process.
    return used, int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def neighbours(data, results):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        used, peak = pool.submit(search_and_measure).result()
    results.add("100,000 rows against 50,000, 128 wide: processor seconds", used)
    results.add("100,000 rows against 50,000: peak GB of the process", peak / 1e9, at_most=1)


def audit(data, results):
    rng = np.random.default_rng(0)
    true = rng.integers(1000, size=50_000)
    logits = rng.standard_normal((50_000, 1000), dtype=np.float32)
    logits[np.arange(50_000), true] += 4
    predictions = nm.Predictions.from_logits(3 * logits)
    used = processor_seconds(lambda: str(nm.audit(predictions, true)))
    results.add("audit of 50,000 rows by 1,000 classes: processor seconds", used, at_most=30)


if __name__ == "__main__":
    main(__doc__, errors, calibration, gain, unfamiliar, peers, neighbours, audit)
