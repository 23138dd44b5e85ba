"""Label as few of scikit-learn's digits as will do, with and without a rule to fill some in."""

import argparse

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

import neurometa as nm
from neurometa.control import ActiveLearner

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--quick", action="store_true", help="stop sooner")
price = 5e-4 if parser.parse_args().quick else 1e-4  # The accuracy that one label must gain.

pixels, digits = load_digits(return_X_y=True)
images = pixels / 16
pool, val, test = np.split(np.random.default_rng(0).permutation(len(digits)), [1000, 1300])


def train(rows, labels):
    return LogisticRegression(C=10, max_iter=300).fit(images[rows], labels)


def predict(model, rows, **options):
    probs = np.full((rows.size, 10), 0.1 if model is None else 0.0)
    if model is not None:
        probs[:, model.classes_] = model.predict_proba(images[rows.ravel()])
    probs = probs.reshape(*rows.shape, 10)
    return nm.Predictions.from_probs({"digit": probs}, embeddings=images[rows], **options)


def learn(title, rows, **options):
    def ask(question):
        """Here a person would be shown the images `rows[question.index]`."""
        return digits[rows[question.index]]

    learner, model = ActiveLearner(batch=25, price=price), None
    while learner.step(predict(model, rows, **options), ask, (predict(model, val), digits[val])):
        labels = learner.labels["digit"]
        model = train(rows[~labels.mask], labels.compressed())
    at_random = train(pool[: learner.asked], digits[pool[: learner.asked]])
    print(
        f"{title}: {learner.asked} labels asked and {learner.filled} filled in give "
        f"{model.score(images[test], digits[test]):.1%}; as many at random give "
        f"{at_random.score(images[test], digits[test]):.1%}.\n  Stopped, because {learner.stopped}."
    )


learn("Single digits", pool)

pairs = pool.reshape(-1, 2)
knowledge = nm.Knowledge(
    {"digit": {"shape": [2]}, "total": {"given": True}}, {"sum": "digit[0] + digit[1] == total"}
)
totals = {"total": digits[pairs].sum(axis=1)}
learn("Pairs whose sum is known", pairs, knowledge=knowledge, given=totals)
