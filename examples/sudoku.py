"""Read Sudoku boards from pictures, and let the rules of the game mend the misread cells."""

import argparse

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

import neurometa as nm
from neurometa import reasoners

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="read fewer boards")
count = 20 if parser.parse_args().quick else 500

knowledge = nm.Knowledge(
    heads={
        "cell": {"shape": [9, 9], "classes": range(10)},  # 0 is a blank
        "solution": {"shape": [9, 9], "classes": range(1, 10), "hidden": True, "unique": True},
    },
    rules={
        "clues": "all(cell[r, c] in (0, solution[r, c]) for r in range(9) for c in range(9))",
        "rows": "all(all_different(solution[r, :]) for r in range(9))",
        "columns": "all(all_different(solution[:, c]) for c in range(9))",
        "boxes": "all(all_different(solution[r:r+3, c:c+3]) for r in (0, 3, 6) for c in (0, 3, 6))",
    },
)

rng = np.random.default_rng(0)
images, digits = load_digits(return_X_y=True)
images = images / 16
images[digits == 0] = 0  # blank cells are empty pictures
training, unseen = np.array_split(rng.permutation(len(digits)), 2)
model = LogisticRegression(C=10, max_iter=1000).fit(images[training], digits[training])

# Renaming the digits of a puzzle gives another, which also has one solution.
PUZZLE = "530070000600195000098000060800060003400803001700020006060000280000419005000080079"
puzzle = np.array(list(map(int, PUZZLE))).reshape(9, 9)
boards = np.array([np.append(0, 1 + rng.permutation(9))[puzzle] for _ in range(count)])
written = np.choose(
    boards, [rng.choice(unseen[digits[unseen] == d], boards.shape) for d in range(10)]
)
pictures = images[written]

probs = model.predict_proba(pictures.reshape(-1, 64)).reshape(count, 9, 9, 10)
predictions = nm.Predictions.from_probs(probs, knowledge=knowledge)
outcome = reasoners.MostProbable(knowledge).repair(predictions)

print(outcome)
print(nm.audit(predictions, boards, outcome).summary)
row = np.flatnonzero(outcome.status == "repaired")[0]
print(outcome.explain(row))
print(outcome.hidden["solution"][row])
