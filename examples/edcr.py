"""Learn readable rules that find and correct a model's errors, with no knowledge to start from."""

import argparse

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

import neurometa as nm
from neurometa import cues, reasoners

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="no effect: this takes a second")
parser.parse_args()

images, digits = load_digits(return_X_y=True)
images = images / 16
train, val, test = np.split(np.random.default_rng(0).permutation(len(digits)), [300, 1300])

# The main model never saw a 9. Two small ones only tell odd from even, and high from low.
seen = train[digits[train] != 9]
main = LogisticRegression(C=3, max_iter=500).fit(images[seen], digits[seen])
hints = {
    name: LogisticRegression(C=3, max_iter=500).fit(images[train], fact[train]).predict(images)
    for name, fact in {"odd": digits % 2 == 1, "high": digits > 6}.items()
}
predictions = nm.Predictions.from_labels(
    main.predict(images), main.predict_proba(images).max(axis=1), context=hints
)

detector = cues.RecallBudgetRules(budget=0.05).fit(predictions[val], digits[val])
flagged = detector.score(predictions[test]) > 0
wrong = predictions[test].labels["label"] != digits[test]
print(*detector.rules[:3], sep="\n")
print(
    f"Wrong: {wrong[flagged].mean():.0%} of flagged rows, {wrong[~flagged].mean():.0%} of others\n"
)

corrector = nm.Corrector(reasoner=reasoners.CorrectionRules(min_evidence=2))
outcome = corrector.fit(predictions[val], digits[val])(predictions[test])
print(corrector.fitted.policy.reasoner)
print(nm.audit(predictions[test], digits[test], outcome).summary)
print(outcome.explain(np.argmax(outcome.status == "repaired")), end="\n\n")

# With a second full model, each gets detection rules of its own, and the survivors vote.
second = GaussianNB(var_smoothing=0.1).fit(images[train], digits[train])
both = predictions.with_context(bayes=nm.Predictions.from_probs(second.predict_proba(images)))
reconcile = reasoners.Reconcile(cues.RecallBudgetRules(budget=0.05)).fit(both[val], digits[val])
print(nm.audit(both[test], digits[test], reconcile.repair(both[test])).summary)
