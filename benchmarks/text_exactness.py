"""For text.py: repairs and the loss against a sum over every alignment, and what pruning costs."""

import re
from collections import defaultdict
from itertools import groupby, product
from pathlib import Path

import numpy as np
from harness import Results

import neurometa as nm

CLASSES, FRAMES = ["", "0", "1", "A"], 6
PATHS = np.array(list(product(range(len(CLASSES)), repeat=FRAMES)))
SPELT = ["".join(CLASSES[code] for code, _ in groupby(path)) for path in PATHS]


def pattern(rng: np.random.Generator, depth: int) -> str:
    if not depth:
        return rng.choice(["0", "1", "A", "[01]", ".", "[^0]"])
    shape = rng.choice(["{}{}", "{}{}", "({}|{})", "({})*{}", "({})?{}", "{}({}){{1,2}}"])
    return shape.format(pattern(rng, depth - 1), pattern(rng, rng.integers(depth)))


def exactness(data: Path, results: Results) -> None:
    import torch

    rng, wrong, errors = np.random.default_rng(0), 0, defaultdict(list)
    for _ in range(100):
        source, weight = pattern(rng, 2), rng.choice([np.inf, 3.0])
        rule = {"rule": f"matches(text, {source!r})"} | ({"weight": 3.0} if weight == 3 else {})
        knowledge = nm.Knowledge(rules={"form": rule})
        logits = torch.tensor(rng.normal(size=(1, FRAMES, len(CLASSES))) * 3, requires_grad=True)
        prices = torch.tensor([0 if re.fullmatch(source, each) else weight for each in SPELT])
        paths = logits[0].log_softmax(1)[np.arange(FRAMES), PATHS].sum(1) - prices
        if (total := paths.logsumexp(0)).isinf():
            continue
        posterior = defaultdict(float)
        for string, share in zip(SPELT, (paths - total).exp().tolist(), strict=True):
            posterior[string] += share
        rows = nm.Predictions.from_ctc({"text": logits}, classes=CLASSES)
        outcome = nm.reasoners.MostProbable(knowledge).repair(rows)
        wrong += outcome.text()[0] != max(posterior, key=posterior.get)
        errors["posterior"].append(abs(outcome.confidence[0] - max(posterior.values())))
        loss = nm.learning.AbductiveLoss(knowledge, classes=CLASSES)(logits)
        ours, theirs = (torch.autograd.grad(each, logits)[0] for each in (loss, -total))
        errors["loss's gradient"].append(float((ours - theirs).abs().max()))
    count = len(errors["posterior"])
    results.add(f"{count} generated rules: strings unlike brute force", wrong, at_most=0)
    for name, found in errors.items():
        results.add(f"  the largest error of the {name}", max(found), at_most=1e-8)

    # On real frames, pruning is at work. torch weighs each word of the lexicon without any.
    rows, words = nm.read(data / "text" / "words.npz")[0][::5], data / "text" / "lexicon.txt"
    knowledge = nm.Knowledge(rules={"form": "table(text, words)"}, tables={"words": words})
    outcome, scores = nm.reasoners.MostProbable(knowledge).repair(rows), rows.scores()
    spelt = [list(map(scores.pieces.index, word)) for word in words.read_text().split()]
    targets, sizes, found = torch.tensor(np.concatenate(spelt)), list(map(len, spelt)), []
    for frames, length in zip(scores.values, scores.lengths, strict=True):
        logs = (
            torch.tensor(frames[:length, None]).double().log_softmax(2).expand(-1, len(spelt), -1)
        )
        loss = torch.nn.functional.ctc_loss(logs, targets, [length] * len(spelt), sizes, 0, "none")
        found.append(float((-loss).softmax(0).max()))
    error = np.abs(outcome.confidence - found).max()
    results.add(
        "real words: the largest error of the posterior, against torch", error, at_most=2e-5
    )
