"""Solve handwritten Sudoku: a learned mask marks the clues to doubt, and a solver does the rest."""

import argparse

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

import neurometa as nm
from neurometa.learning import NASR, MaskPredictor, Schedule

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="use fewer boards")
count = 40 if parser.parse_args().quick else 500

knowledge = nm.Knowledge(
    heads={
        "cell": {"shape": [9, 9], "classes": range(10)},  # 0 is a blank cell
        "solution": {"shape": [9, 9], "classes": range(1, 10), "hidden": True, "unique": True},
    },
    rules={
        "clues": "all(cell[r, c] == 0 or cell[r, c] == solution[r, c]"
        " for r in range(9) for c in range(9))",
        "rows": "all(all_different(solution[r, :]) for r in range(9))",
        "columns": "all(all_different(solution[:, c]) for c in range(9))",
        "boxes": "all(all_different(solution[r:r + 3, c:c + 3])"
        " for r in (0, 3, 6) for c in (0, 3, 6))",
    },
)
PUZZLE = "530070000600195000098000060800060003400803001700020006060000280000419005000080079"

rng = np.random.default_rng(0)
images, digits = load_digits(return_X_y=True)
seen, spare, unseen = np.array_split(rng.permutation(np.flatnonzero(digits)), 3)
reader = LogisticRegression(C=30, max_iter=1000).fit(images[seen] / 16, digits[seen])
probs = np.pad(reader.predict_proba(images / 16), [(0, 0), (1, 0)])


def shuffled_puzzle():
    """Renaming the digits, and moving lines within and between bands, gives another puzzle."""
    rows, columns = (
        np.concatenate([3 * band + rng.permutation(3) for band in rng.permutation(3)]) for _ in "rc"
    )
    names = np.append(0, rng.permutation(9) + 1)
    return names[np.array(list(PUZZLE), dtype=int).reshape(9, 9)[np.ix_(rows, columns)]]


def boards(pool):
    cells = np.array([shuffled_puzzle() for _ in range(count)])
    scores = np.eye(10)[cells]
    for digit in range(1, 10):
        scores[cells == digit] = probs[
            rng.choice(pool[digits[pool] == digit], (cells == digit).sum())
        ]
    return nm.Predictions.from_probs(scores, knowledge=knowledge), cells


mask = MaskPredictor(knowledge, schedule=Schedule(epochs=6, batch_size=8, learning_rate=0.01))
nasr = NASR(knowledge, mask, tuning=Schedule(1, 8, 0.001), work_price=0.05).fit(*boards(spare))

test, cells = boards(unseen)
outcome = nasr.repair(test)
for name, result in {
    "No repair": nm.Outcome.unchanged(test),
    "NASR": outcome,
    "MostProbable": nm.reasoners.MostProbable(knowledge).repair(test),
}.items():
    print(f"{name:<14}{(result.labels['cell'] == cells).all(axis=(1, 2)).mean():.1%} of boards")
row = np.argmax(outcome.status == "repaired")
print(f"\n{outcome.explain(row)}\n{outcome.hidden['solution'][row]}")
