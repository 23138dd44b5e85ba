"""Read a countdown in noisy videos by a rule across frames, then do the same live."""

import argparse

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

import neurometa as nm
from neurometa.reasoners import MostProbable

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="film fewer videos")
count = 20 if parser.parse_args().quick else 60

knowledge = nm.Knowledge(
    rules={
        "counts_down": "0 <= previous(digit) - digit <= 1",
        "steady": {"rule": "digit == previous(digit)", "weight": 1.0},
    }
)

rng = np.random.default_rng(0)
images, digits = load_digits(return_X_y=True)
training, fitting, auditing = np.array_split(rng.permutation(len(digits)), 3)


def grainy(rows):
    return images[rows] / 16 + rng.normal(0, 0.4, (len(rows), 64))


model = LogisticRegression(max_iter=1000).fit(grainy(training), digits[training])


def film(pool):
    """Videos that count from 9 to 0. Each digit is one image of the pool, held for some frames."""
    shown = [rng.choice(pool[digits[pool] == d]) for _ in range(count) for d in range(9, -1, -1)]
    held = rng.integers(5, 15, len(shown))
    frames, video = np.repeat(shown, held), np.repeat(np.arange(len(shown)) // 10, held)
    probs = model.predict_proba(grainy(frames))
    return nm.Predictions.from_probs({"digit": probs}, scenes=video), digits[frames]


labelled, (predictions, truth) = film(fitting), film(auditing)
corrector = nm.Corrector(reasoner=MostProbable(knowledge, fit_weights=True), per="group")
outcome = corrector.fit(*labelled)(predictions)
audit = nm.audit(predictions, truth, outcome, per="group")
print(audit.summary)
print(nm.audit(predictions, truth, outcome, metric="segments:digit").summary)
print(outcome.explain(np.flatnonzero(outcome.status == "repaired")[0]))
audit.to_html("video_phases.html")

reasoner = MostProbable(knowledge, fit_weights=True, lag=5)
live = nm.Corrector(reasoner=reasoner, per="group").fit(*labelled).live()
frames = np.flatnonzero(predictions.scenes == 0)
answers = [*(live.push(predictions[frame]) for frame in frames), live.close()]
print("truth:", "".join(map(str, truth[frames])))
print("model:", "".join(map(str, predictions.labels["digit"][frames])))
print("live: ", "".join(str(digit) for each in answers for digit in each.labels["digit"]))
print("The timelines are in video_phases.html. The videos share images of digits.")
