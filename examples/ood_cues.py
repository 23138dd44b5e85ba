"""Notice input that a model was never trained for.

A classifier learns the digits 0 to 6, and is then shown 7 to 9, noise and inverted images. It is
often confident about them. Cues on its embeddings notice, and a threshold holds false alarms to 5%.
"""

import argparse

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

import neurometa as nm
from neurometa import cues

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="train for fewer steps")
steps = 60 if parser.parse_args().quick else 400

torch.manual_seed(0)
images, digits = (torch.tensor(each) for each in load_digits(return_X_y=True))
images = images.float() / 16
known = torch.where(digits < 7)[0]
train, tuning, test = known[torch.randperm(len(known))].tensor_split([600, 950])

model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 7))
optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(steps):
    optimiser.zero_grad()
    nn.functional.cross_entropy(model(images[train]), digits[train]).backward()
    optimiser.step()


def predict(batch):
    embeddings = model[:-1](batch)
    return nm.Predictions.from_logits(model[-1](embeddings), embeddings=embeddings)


familiar = predict(images[test])
unfamiliar = {
    "7 to 9": predict(images[digits >= 7]),
    "noise": predict(torch.rand(300, 64)),
    "inverted": predict(1 - images[test]),
}

print(f"{'Share that fires':<20}{'familiar':>10}", *(f"{name:>10}" for name in unfamiliar))
for cue in [
    cues.LowConfidence(),
    cues.Energy(),
    cues.NearestNeighbours(),
    cues.Mahalanobis(),
    cues.Combined([cues.LowConfidence(), cues.NearestNeighbours(), cues.Mahalanobis()], "any"),
]:
    if hasattr(cue, "fit"):
        cue.fit(predict(images[train]), digits[train])
    # The threshold comes from familiar rows that neither the model nor the cue has seen.
    threshold = nm.thresholds.FalseAlarms(0.05).of(cue.score(predict(images[tuning])))
    alarms, *caught = (np.mean(cue.score(p) > threshold) for p in [familiar, *unfamiliar.values()])
    print(f"{type(cue).__name__:<20}{alarms:>10.1%}", *(f"{share:>10.1%}" for share in caught))

# In a corrector, unfamiliar rows abstain, and say why.
corrector = nm.Corrector(cues.NearestNeighbours(), threshold=nm.thresholds.FalseAlarms(0.05))
outcome = corrector.fit(predict(images[tuning]), digits[tuning])(unfamiliar["inverted"])
print(f"\nOn inverted images: {outcome}\nRow 0: {outcome.explain(0)}")
