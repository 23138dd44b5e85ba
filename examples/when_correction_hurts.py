"""A good error detector that lowers precision, by just as much as the identity predicts.

A digit reader that saw few eights seldom answers 8, but is right when it does. The tempting fix is
to answer 8 wherever a cue doubts the label and 8 came second.
"""

import argparse

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_score
from sklearn.model_selection import train_test_split

import neurometa as nm

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="has no effect: this takes a second")
parser.parse_args()

pixels, digits = load_digits(return_X_y=True)
train, test, train_labels, labels = train_test_split(
    pixels / 16, digits, train_size=400, random_state=0
)
kept = (train_labels != 8) | (np.cumsum(train_labels == 8) <= 12)
model = LogisticRegression(max_iter=300).fit(train[kept], train_labels[kept])
predictions = nm.Predictions.from_probs(model.predict_proba(test))
own = predictions.labels["label"]
runner_up = np.argsort(predictions.probs())[:, -2]

doubt = nm.cues.LowConfidence().score(predictions)
print(f"The cue finds errors with an AUROC of {nm.analysis.auroc(doubt, own != labels):.2f}.")

for name, fired in {"That cue": doubt > 0.5, "A perfect cue": own != labels}.items():
    corrected = np.where(fired & (runner_up == 8), 8, own)
    audit = nm.audit(predictions, labels, nm.Outcome.from_labels(predictions, corrected))
    eights = audit.reassignment()[8]
    before, after = (precision_score(labels == 8, each == 8) for each in (own, corrected))
    print(
        f"\n{name} moves m = {eights.moved} rows into class 8, which had N = {eights.predicted}."
        f"\n  They are right q = {eights.moved_precision:.1%} of the time, "
        f"and the others P = {eights.precision:.1%}."
        f"\n  The identity m / (N + m) * (q - P) predicts {eights.precision_change:+.2%}."
        f"\n  scikit-learn measures {after - before:+.2%}: from {before:.1%} to {after:.1%}."
        f"\n  Accuracy is another question. {audit.summary}"
    )
