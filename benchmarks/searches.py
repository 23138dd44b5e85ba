"""Rules with no diagram: hard searches under `unique`, and the bound on their confidence.

Times are processor times. So is the time limit here, so that a busy machine changes no answer.
"""

import time
from itertools import product
from unittest import mock

import numpy as np
from baselines import board_by_highs
from harness import main
from repair import load
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

import neurometa as nm
from neurometa.reasoners import MostProbable

TEMPLATES = [
    "({} + {} + {}) % 3 == 0",
    "{} < {} or {} == 1",
    "{} != {} or {} > 1",
    "{} + {} == 2 * {}",
    "all_different([{}, {}, {}])",
    "{} * {} >= {}",
]


def timed(work, *arguments):
    start = time.process_time()
    with mock.patch("time.monotonic", time.process_time):
        return work(*arguments), time.process_time() - start


def hard_boards(data, results):
    """The two sides take turns, ten boards at a time."""
    boards, labels = load(data / "sudoku", "photos_weak.npz")
    reasoner, log_probs = MostProbable(boards.knowledge), boards.scores().log_probs()
    reasoner.repair(boards[6])
    own = highs = timeouts = unproven = right = 0
    for start in range(0, len(boards), 10):
        rows = slice(start, start + 10)
        outcome, seconds = timed(reasoner.repair, boards[rows])
        own += seconds
        highs += timed(list, map(board_by_highs, log_probs[rows]))[1]
        timeouts += (outcome.status == "timeout").sum()
        unproven += (outcome.accepted & ~outcome.optimal).sum()
        right += (outcome.labels["cell"] == labels["cell"][rows]).all(axis=(1, 2)).sum()
    results.add("photos_weak: ours, with `unique`, ms a board", 1e3 * own / len(boards))
    results.add("photos_weak: HiGHS, without it, ms a board", 1e3 * highs / len(boards))
    results.add("photos_weak: ratio to HiGHS", own / highs, at_most=2)
    results.add("photos_weak: boards with the status `timeout`", timeouts, at_most=0)
    results.add("photos_weak: valid, but not proven the best in time", unproven, at_most=0)
    results.add("photos_weak: read right, %", 100 * right / len(boards))


def bound_on_boards(data, results):
    boards, labels = load(data / "sudoku", "clues34.npz")
    default = MostProbable.bound_work
    times, outcomes = dict.fromkeys((0, default, 4 * default), np.inf), {}
    for _, work in product(range(5), times):
        reasoner = MostProbable(boards.knowledge, bound_work=work, progress=False)
        outcomes[work], seconds = timed(reasoner.repair, boards)
        times[work] = min(times[work], seconds)
    is_right = (outcomes[0].labels["cell"] == labels["cell"]).all(axis=(1, 2))
    results.add("clues34: boards read wrongly after repair", (~is_right).sum())
    for work, outcome in outcomes.items():
        name, is_default = f"clues34, bound_work={work}", work == default
        auroc = roc_auc_score(is_right, outcome.confidence_bound)
        results.add(f"{name}: AUROC", auroc, at_least=0.9 if is_default else None)
        results.add(f"{name}: median bound", np.median(outcome.confidence_bound))
        results.add(f"{name}: ms a board", 1e3 * times[work] / len(boards))
        ratio = times[work] / times[0]
        results.add(f"{name}: times the time with none", ratio, at_most=2 if is_default else None)


def generated(rng):
    """Knowledge with a hidden slot, and by Python's own `eval`, the labellings that obey it."""
    names, is_unique = ["d[0]", "d[1]", "d[2]", "d[3]", "h"], bool(rng.integers(2))
    rules = [each.format(*rng.permutation(names)) for each in rng.choice(TEMPLATES, 3)]
    code = compile(" and ".join(f"({rule})" for rule in rules), "rules", "eval")
    scope = {"all_different": lambda values: len(set(values)) == len(values)}
    labellings = np.array(list(product(range(4), repeat=4)))
    ways = np.array(
        [sum(eval(code, scope | {"d": d, "h": h}) for h in range(4)) for d in labellings]
    )
    heads = {
        "d": {"shape": [4], "classes": range(4)},
        "h": {"classes": range(4), "hidden": True, "unique": is_unique},
    }
    knowledge = nm.Knowledge(heads, {f"rule{at}": rule for at, rule in enumerate(rules)})
    return knowledge, labellings[ways == 1 if is_unique else ways > 0]


def bound_against_brute_force(data, results):
    rng, shares = np.random.default_rng(0), {0: [], 4: [], 16: [], 256: []}
    for number in range(200):
        knowledge, valid = generated(rng)
        if not len(valid):
            continue
        logits = rng.normal(size=(5, 4, 4)) + 4 * np.eye(4)[rng.choice(valid, 5)]
        logits *= rng.uniform(0.5, 2)
        posterior = softmax(logits[:, range(4), valid].sum(axis=2), axis=1).max(axis=1)
        predictions = nm.Predictions.from_logits(logits, knowledge=knowledge)
        engine = {0: "highs", 1: "z3"}.get(number % 10, "search")
        for work, found in shares.items():
            reasoner = MostProbable(knowledge, engine=engine, bound_work=work, time_limit=60)
            found += list(reasoner.repair(predictions).confidence_bound / posterior)
    results.add("generated rules: rows", len(shares[0]))
    above = sum(not share <= 1 for found in shares.values() for share in found)
    results.add("generated rules: bounds above the true posterior", above, at_most=0)
    for work, found in shares.items():
        results.add(f"generated rules, bound_work={work}: mean share of it", np.mean(found))


if __name__ == "__main__":
    main(__doc__, hard_boards, bound_on_boards, bound_against_brute_force)
