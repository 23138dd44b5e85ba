"""Glue three networks' embeddings together, then change the classes and networks with no training.

Each network sees only one band of scikit-learn's digits.
"""

import argparse
import warnings

import numpy as np
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

import neurometa as nm
from neurometa import cues, reasoners

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--quick", action="store_true", help="shorter training and hypervectors")
epochs, dimensions = (30, 2048) if parser.parse_args().quick else (200, 8192)

pixels, digits = load_digits(return_X_y=True)
train, val, test = np.array_split(np.random.default_rng(0).permutation(len(digits)), 3)
bands = {"top": pixels[:, :24] / 16, "middle": pixels[:, 24:40] / 16, "bottom": pixels[:, 40:] / 16}

warnings.simplefilter("ignore", ConvergenceWarning)
probs, embeddings = {}, {}
for name, band in bands.items():
    network = MLPClassifier([64], learning_rate_init=0.01, max_iter=epochs, random_state=0)
    probs[name] = network.fit(band[train], digits[train]).predict_proba(band)
    embeddings[name] = np.maximum(band @ network.coefs_[0] + network.intercepts_[0], 0)
    print(f"{name + ' alone':<32} {network.score(band[test], digits[test]):.1%}")
averaged = sum(probs.values()).argmax(axis=1)
print(f"{'probabilities averaged':<32} {(averaged == digits)[test].mean():.1%}")

predictions = nm.Predictions.from_probs(probs["top"], context=embeddings)


def show(title):
    answers = glue.repair(predictions[test]).labels["label"]
    print(f"{title:<32} {(answers == digits[test]).mean():.1%}")


nines, others = val[digits[val] == 9], val[digits[val] != 9]
glue = reasoners.HDGlue(["top", "middle"], dimensions=dimensions)
glue.fit(predictions[others], digits[others])
show("two glued, with no nines")
glue.add_rows(predictions[nines], digits[nines])
show("the nines added")
glue.add_network("bottom", predictions[val], digits[val])
show("a third network added")

# As a corrector for the first network: the margin says when to overrule it.
corrector = nm.Corrector(cues.HDMargin(glue), glue).fit(predictions[val], digits[val])
print(nm.audit(predictions[test], digits[test], corrector(predictions[test])).summary)
