"""Learn to read formulas such as 3 + 8 / 2 from their values alone.

The knowledge is an ordinary Python function. The digits are handwritten, and the four operators
are drawn here with a shaky hand.
"""

import argparse

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

from neurometa.learning import AbductiveLearner, BlackBox, Schedule

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="shorter formulas, and fewer steps")
is_quick = parser.parse_args().quick
lengths = [1, 3] if is_quick else [1, 3, 5, 7]

DIGITS, OPERATORS = list("123456789"), list("+-*/")


def evaluate(symbols):
    """A formula's value, or None unless digits and operators take turns."""
    if all(symbol.isdigit() == (at % 2 == 0) for at, symbol in enumerate(symbols)):
        return eval("".join(symbols))
    return None


rng = np.random.default_rng(0)
down, right = np.mgrid[-3.5:4, -3.5:4].reshape(2, 64)
STROKES = {"+": [0, 90], "-": [0], "*": [45, 135], "/": [60]}


def draw(operator):
    angles = np.radians(rng.normal(STROKES[operator], 8))[:, None]
    distances = down * np.cos(angles) + right * np.sin(angles) + rng.normal(0, 0.5, angles.shape)
    return np.exp(-(distances**2)).max(axis=0)


images, digits = load_digits(return_X_y=True)
pictures = {digit: rng.permutation(images[digits == int(digit)] / 16) for digit in DIGITS}
pictures |= {operator: np.array([draw(operator) for _ in range(180)]) for operator in OPERATORS}


def formulas(count, pool):
    texts = [
        [rng.choice(OPERATORS if at % 2 else DIGITS) for at in range(length)]
        for length in rng.choice(lengths, count)
    ]
    rows = [np.array([rng.choice(pictures[symbol][pool]) for symbol in text]) for text in texts]
    return rows, [evaluate(text) for text in texts]


torch.manual_seed(0)
model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 13))
for parameter in model[-1].parameters():
    nn.init.zeros_(parameter)  # An untrained model's chance preferences could mislead it for good.
schedule = Schedule(epochs=4 if is_quick else 10, batch_size=32, learning_rate=0.01)
learner = AbductiveLearner(model, BlackBox(evaluate, DIGITS + OPERATORS), schedule=schedule)
learner.fit(*formulas(1500, slice(40, None)))

rows, values = formulas(500, slice(40))
read = learner.predict(rows).labels["symbol"]
texts = [symbols[: len(row)].tolist() for symbols, row in zip(read, rows, strict=True)]
is_right = [evaluate(text) == value for text, value in zip(texts, values, strict=True)]
for text, value in zip(texts[:5], values, strict=False):
    print(f"Read {' '.join(text)}, whose value should be {value:g}")
print(f"Values right on unseen images: {np.mean(is_right):.1%}")
