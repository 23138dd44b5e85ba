"""Number the lockers in photos by their order from left to right, and drop false boxes."""

import argparse

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

import neurometa as nm
from neurometa.integrations import match_boxes
from neurometa.reasoners import MostProbable

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="take fewer photos")
count = 150 if parser.parse_args().quick else 1000

knowledge = nm.Knowledge(rules={"rising": "in_order(locker, [0, 1, 2, 3, 4, 5, 6, 7, 8, 9])"})

rng = np.random.default_rng(0)
images, digits = load_digits(return_X_y=True)
training, testing = np.array_split(rng.permutation(len(digits)), 2)


def grainy(crops):
    return crops / 16 + rng.normal(0, 0.3, crops.shape)


model = LogisticRegression(max_iter=1000).fit(grainy(images[training]), digits[training])

photos, detections, targets = [], [], []
for _ in range(count):
    labels = np.sort(rng.choice(10, 7, replace=False))
    crops = images[[rng.choice(testing[digits[testing] == d]) for d in labels]]
    photo = grainy(np.pad(np.hstack(crops.reshape(-1, 8, 8)), 2))
    # A stand-in for a detector: it finds every locker, and one of them twice, a little to the side.
    left = np.r_[2 + 8 * np.arange(7), 3 + 8 * rng.integers(7)]
    boxes = np.column_stack([left, 0 * left + 2, left + 8, 0 * left + 10])
    probs = model.predict_proba([photo[2:10, x : x + 8].ravel() for x in left])
    photos.append(photo)
    detections.append({"boxes": boxes, "probs": probs * np.r_[[0.99] * 7, 0.7][:, None]})
    targets.append({"boxes": boxes[:7], "labels": labels})

predictions = nm.Predictions.from_detections({"locker": detections}, order="x")
truth = match_boxes(detections, targets)
outcome = MostProbable(knowledge).repair(predictions)

audit = nm.audit(predictions, truth, outcome, images=photos)
print(audit.summary)
print(nm.audit(predictions, truth, outcome, metric="scenes:locker").summary)
print(outcome.explain(np.flatnonzero(outcome.labels["locker"] == "none")[0]))
audit.to_html("ordered_boxes.html")
print("The boxes are drawn in ordered_boxes.html. The photos share images of digits.")
