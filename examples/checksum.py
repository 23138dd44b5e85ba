"""Repair misread bar-code numbers with their check digit, and send the doubtful ones to review."""

import argparse

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

import neurometa as nm
from neurometa import cues, reasoners, rules

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="read fewer numbers")
count = 1000 if parser.parse_args().quick else 10_000

knowledge = nm.Knowledge(
    heads={"digit": {"shape": [13], "classes": range(10)}},
    rules={"check_digit": rules.ean("digit")},
)

rng = np.random.default_rng(0)
images, digits = load_digits(return_X_y=True)
images = images / 16
training, fitting, auditing = np.array_split(rng.permutation(len(digits)), 3)
model = LogisticRegression(C=10, max_iter=1000).fit(images[training], digits[training])


def read_numbers(pool):
    """Random valid numbers, written with images from the pool, as the model reads them."""
    numbers = rng.integers(10, size=(count, 13))
    numbers[:, -1] = -(numbers[:, :-1] @ ([1, 3] * 6)) % 10
    written = np.choose(
        numbers, [rng.choice(pool[digits[pool] == d], numbers.shape) for d in range(10)]
    )
    return nm.Predictions.from_probs(
        model.predict_proba(images)[written], knowledge=knowledge
    ), numbers


corrector = nm.Corrector(
    cues.Violation(knowledge), reasoners.MostProbable(knowledge), min_precision=0.97
)
print(corrector.fit(*read_numbers(fitting)))

predictions, truth = read_numbers(auditing)
outcome = corrector(predictions)
audit = nm.audit(predictions, truth, outcome)
print(audit.summary)
print(
    f"Accepted {audit.coverage:.1%} of the numbers, and {audit.precision:.1%} of those are right."
)
print(outcome.explain(np.flatnonzero(outcome.fired)[0]))
print("The numbers share images, so this says nothing of new handwriting.")
