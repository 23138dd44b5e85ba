"""Answer "some loop" where a weak digit reader cannot tell an 8 from a 9."""

import argparse

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

import neurometa as nm
from neurometa import reasoners

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="no effect: this takes a second")
parser.parse_args()

# A digit may belong to two families, and the families differ in depth.
FAMILIES = {"loop": [0, 6, 8, 9], "curve": [2, 3, 5, 9], "straight": [1, 4, 7]}
edges = [(digit, family) for family, digits in FAMILIES.items() for digit in digits]
edges += [("loop", "round"), ("curve", "round"), ("round", "digit"), ("straight", "digit")]
knowledge = nm.Knowledge(hierarchy=edges)

images, digits = load_digits(return_X_y=True)
images = images / 16
train, val, test = np.split(np.random.default_rng(0).permutation(len(digits)), [60, 1000])
probs = (
    LogisticRegression(C=3, max_iter=500).fit(images[train], digits[train]).predict_proba(images)
)
predictions = nm.Predictions.from_probs(probs, knowledge=knowledge)

back_off = reasoners.BackOff(precision=0.97).fit(predictions[val], digits[val])
outcome = back_off.repair(predictions[test])
audit = nm.audit(predictions[test], digits[test], outcome)
print(outcome)
print(f"Right: {audit.before:.1%} of the model's labels, {audit.precision:.1%} of the answers")
for family in ("loop", "curve", "straight"):
    for row in np.flatnonzero(outcome.general["label"].filled("") == family)[:1]:
        print(outcome.explain(row))

# Is the vagueness worth it? That depends on what an error costs.
metric = nm.analysis.InformationGain(wrong=5)
print(nm.audit(predictions[test], digits[test], outcome, metric=metric).summary)

print("Labels at every level:", knowledge.hierarchy.levels(outcome.labels["label"][:2]).tolist())

# A second head for the shape, and a rule that makes the two agree.
shapes = knowledge.hierarchy.levels(digits)[:, 1].astype(str)
coarse = LogisticRegression(C=3, max_iter=500).fit(images[val], shapes[val])
both = nm.Predictions.from_probs(
    {"digit": probs[test], "shape": coarse.predict_proba(images[test])},
    classes={"shape": coarse.classes_},
)
agree = nm.Knowledge(hierarchy=edges, rules={"levels_agree": "is_a(digit, shape)"})
outcome = reasoners.MostProbable(agree).repair(both)
print(nm.audit(both, {"digit": digits[test], "shape": shapes[test]}, outcome).summary)
