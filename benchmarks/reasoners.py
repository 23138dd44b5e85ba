"""Reasoners beyond the diagram: Sudoku by search and optimiser, back-off, and learned rules."""

import time

import numpy as np
from baselines import BOARD_SOLVERS, UNITS
from harness import main, seconds
from learned_reasoners import audioset, constraints, imagenet, several_models, trajectories
from repair import load

from neurometa import reasoners

SOLVER_ROWS = {"HiGHS": 50, "CP-SAT": 20, "z3 Optimize": 5}


def share_right(answers, truth):
    return 100 * (np.ma.filled(answers, -1) == truth).all(axis=(1, 2)).mean()


def invalid_repairs(outcome):
    """Checked here by hand, apart from the library's own evaluator."""
    repaired = outcome[outcome.status == "repaired"]
    cells, solutions = repaired.labels["cell"], repaired.hidden["solution"].filled(0)
    rows, columns = np.array(UNITS).transpose(2, 0, 1)
    is_solved = (np.sort(solutions[:, rows, columns]) == np.arange(1, 10)).all(axis=(1, 2))
    return (~(is_solved & ((cells == 0) | (cells == solutions)).all(axis=(1, 2)))).sum()


def sudoku(data, results):
    for name in ("clues34", "clues17"):
        boards, labels = load(data / "sudoku", f"{name}.npz")
        # The solvers give no confidence. `searches.py` has the cost of ours.
        reasoner = reasoners.MostProbable(boards.knowledge, progress=False, bound_work=0)
        outcome = reasoner.repair(boards)
        results.add(
            f"{name}: read right before, %", share_right(boards.labels["cell"], labels["cell"])
        )
        solved = share_right(outcome.hidden["solution"], labels["solution"])
        results.add(f"{name}: solutions right, %", solved, at_least=99.3)

        own = seconds(lambda r=reasoner, b=boards: r.repair(b), 2) / len(boards)
        results.add(f"{name}: MostProbable, ms a board", 1e3 * own)
        times, log_probs = {}, boards.scores().log_probs()
        for solver, solve in BOARD_SOLVERS.items():
            rows = log_probs[: SOLVER_ROWS[solver]]
            times[solver] = seconds(lambda f=solve, r=rows: list(map(f, r)), 2) / len(rows)
            results.add(f"{name}: {solver}, without `unique`, ms a board", 1e3 * times[solver])
        fastest = min(times, key=times.get)
        results.add(f"{name}: times faster than {fastest}", times[fastest] / own, at_least=20)


def photos(data, results):
    for name, target in {"photos_strong": 98, "photos_weak": 18.8}.items():
        boards, labels = load(data / "sudoku", f"{name}.npz")
        start = time.perf_counter()
        outcome = reasoners.MostProbable(boards.knowledge, progress=False).repair(boards)
        results.add(f"{name}: s in all", time.perf_counter() - start, at_most=300)
        results.add(
            f"{name}: read right before, %", share_right(boards.labels["cell"], labels["cell"])
        )
        results.add(
            f"{name}: read right, %",
            share_right(outcome.labels["cell"], labels["cell"]),
            at_least=target,
        )
        results.add(f"{name}: boards out of time", (outcome.status == "timeout").sum())
        results.add(f"{name}: invalid boards marked repaired", invalid_repairs(outcome), at_most=0)


if __name__ == "__main__":
    main(__doc__, sudoku, photos, trajectories, imagenet, audioset, constraints, several_models)
