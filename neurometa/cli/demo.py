"""`neurometa demo`: read handwritten card numbers, and repair them with their checksum."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from neurometa.auditing.audit import Audit
from neurometa.auditing.run import audit
from neurometa.core.outcome import REPAIRED
from neurometa.correction.corrector import Corrector
from neurometa.cues.violation import Violation
from neurometa.integrations import collect
from neurometa.knowledge import Knowledge
from neurometa.reasoners.most_probable import MostProbable
from neurometa.support.arrays import Array

_LENGTH = 16
_SEED = 0


@dataclass(frozen=True)
class Digits:
    """(..., 8, 8) images from 0 to 1, and the (...) digits that they show."""

    images: Array
    digits: Array


def run(report: Path, quick: bool) -> None:
    """Train, fit and audit, each on its own third of scikit-learn's digits."""
    cards, epochs = (300, 6) if quick else (2000, 20)
    print("Training a small network on scikit-learn's handwritten digits…", flush=True)
    from neurometa.cli.demo_model import loader, trained_reader

    rng = np.random.default_rng(_SEED)
    training, fitting, auditing = thirds(rng)
    reader = trained_reader(training.images, training.digits, epochs, _SEED)
    knowledge = Knowledge(
        heads={"digit": {"shape": [_LENGTH], "classes": range(10)}},
        rules={"checksum": "luhn(digit)"},
    )

    val, test = card_numbers(fitting, cards, rng), card_numbers(auditing, cards, rng)
    corrector = Corrector(Violation(knowledge), MostProbable(knowledge), seed=_SEED)
    corrector.fit(*collect(reader, loader(val.images, val.digits), knowledge=knowledge))
    predictions, labels = collect(reader, loader(test.images, test.digits), knowledge=knowledge)
    result = audit(predictions, labels, corrector(predictions), images=_strips(test.images))

    print(f"It read {cards:,} card numbers, in images that neither training nor fitting saw.")
    print(_summary(result, test.digits))
    print(
        f"The numbers share {len(auditing.digits)} images, so the rows are not independent,\nand "
        "the verdict says nothing of new handwriting."
    )
    result.to_html(report)
    print(f"Report: {report}")


def thirds(rng: np.random.Generator) -> list[Digits]:
    """Three sets of single digits, with no image in common."""
    from sklearn.datasets import load_digits

    data = load_digits()
    parts = np.array_split(rng.permutation(len(data.target)), 3)
    return [Digits(data.images[rows] / 16, data.target[rows]) for rows in parts]


def card_numbers(pool: Digits, count: int, rng: np.random.Generator) -> Digits:
    """Random numbers that pass the Luhn check, each digit written with an image from the pool."""
    numbers = rng.integers(10, size=(count, _LENGTH))
    doubled = 2 * numbers[:, 0::2]
    total = (doubled // 10 + doubled % 10).sum(axis=1) + numbers[:, 1:-1:2].sum(axis=1)
    numbers[:, -1] = -total % 10
    picks = np.empty_like(numbers)
    for digit in range(10):
        slots = numbers == digit
        picks[slots] = rng.choice(np.flatnonzero(pool.digits == digit), slots.sum())
    return Digits(pool.images[picks], numbers)


def _strips(images: Array) -> Sequence[Array]:
    """Each number as one picture, dark on light."""
    return [np.hstack(card) for card in (255 * (1 - images)).astype(np.uint8)]


def _summary(result: Audit, numbers: Array) -> str:
    outcome, (low, high) = result.outcome, result.interval
    lines = [
        "",
        f"  Right before repair:  {result.before:.1%}",
        f"  Right after repair:   {result.after:.1%}"
        f"  ({result.fixed:,} fixed, {result.broken:,} broken)",
        f"  Verdict:              {result.verdict}"
        f"  (a gain of {100 * low:.1f} to {100 * high:.1f} points)",
        "",
    ]
    is_right = (outcome.labels["digit"] == numbers).all(axis=1)
    for row in np.flatnonzero(is_right & (outcome.status_codes == REPAIRED))[:1]:
        misread = "".join(map(str, outcome.predictions.labels["digit"][row]))
        lines += [
            f"One of those fixed: it read {misread} for {outcome.text()[row]}.",
            f"  {outcome.explain(row)}",
            "",
        ]
    return "\n".join(lines)
