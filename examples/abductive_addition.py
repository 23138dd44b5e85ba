"""Learn to read digits from sums alone.

Each row shows two numbers in handwritten digits. The model is told their total, and never a digit.
"""

import argparse

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

import neurometa as nm
from neurometa.learning import AbductiveLearner, Schedule

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--length", type=int, default=4, help="the digits in each number, up to 18")
parser.add_argument("--quick", action="store_true", help="train for fewer steps")
options = parser.parse_args()
length = options.length

knowledge = nm.Knowledge(
    heads={
        "digit": {"shape": [2, length], "classes": range(10)},
        "total": {"shape": [length + 1], "classes": range(10), "given": True},
    },
    rules={"sum": "number(digit[0]) + number(digit[1]) == number(total)"},
)

images, digits = load_digits(return_X_y=True)
images = images / 16
rng = np.random.default_rng(0)
train, test = np.split(rng.permutation(len(digits)), [1400])


def sums(pool, count):
    """(count, 2, length) images and their digits, and the digits of each total."""
    chosen = rng.choice(pool, (count, 2, length))
    places = 10 ** np.arange(length, -1, -1)
    totals = (digits[chosen] @ places[1:]).sum(axis=1)
    return images[chosen], digits[chosen], totals[:, None] // places % 10


torch.manual_seed(0)
model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
schedule = Schedule(epochs=2 if options.quick else 10, batch_size=16, learning_rate=0.01)
rows, _, totals = sums(train, 1500)
learner = AbductiveLearner(model, knowledge, schedule=schedule).fit(rows, totals)

rows, truth, totals = sums(test, 500)
predictions = learner.predict(rows, totals)
print(f"Digits read correctly: {np.mean(predictions.labels['digit'] == truth):.1%}")

# Where the total is known, the same knowledge repairs what is still misread.
outcome = nm.reasoners.MostProbable(knowledge).repair(predictions)
print(f"After repair by the total: {np.mean(outcome.labels['digit'] == truth):.1%}")
