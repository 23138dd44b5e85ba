"""The plain way to repair: a general solver, called once for each row.

Each solver takes one row's log-probabilities and returns its best valid labels. The models are
written by hand for their task, as compactly as each solver allows. z3 returns None when it runs out
of time, so its times are lower bounds.
"""

from functools import cache
from itertools import pairwise, product

import numpy as np
import z3
from ortools.sat.python import cp_model
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import csr_array

Z3_SECONDS = 1
DOUBLED = [0, 2, 4, 6, 8, 1, 3, 5, 7, 9]
LUHN = np.array([DOUBLED, range(10)] * 8)
CELLS = list(product(range(9), repeat=2))
UNITS = [
    *([(r, c) for c in range(9)] for r in range(9)),
    *([(r, c) for r in range(9)] for c in range(9)),
    *(
        [(r + i, c + j) for i, j in product(range(3), repeat=2)]
        for r, c in product((0, 3, 6), repeat=2)
    ),
]


def luhn_in_numpy(log_probs):
    """What one would write for this one rule: Viterbi over the sum modulo 10, on a whole batch."""
    rows, sums = np.arange(len(log_probs)), np.arange(10)
    best, choices = np.where(sums == 0, np.zeros((len(rows), 1)), -np.inf), []
    for slot, adds in enumerate(LUHN):
        paths = best[:, (sums[:, None] - adds) % 10] + log_probs[:, slot, None]
        best = paths.max(axis=2)
        choices.append(paths.argmax(axis=2))
    digits, total = np.empty((len(rows), 16), int), np.zeros(len(rows), int)
    for slot in reversed(range(16)):
        digits[:, slot] = choices[slot][rows, total]
        total = (total - LUHN[slot, digits[:, slot]]) % 10
    return digits


def regrets(log_probs):
    """What each class costs against the best. An impossible one costs more than any repair."""
    return np.minimum(log_probs.max(axis=-1, keepdims=True) - log_probs, 1000)


def whole(log_probs):
    return np.rint(regrets(log_probs) * 1e6).astype(np.int64)


def solved_by_highs(costs, constraint, upper=1):
    result = milp(
        costs,
        constraints=constraint,
        integrality=1,
        bounds=Bounds(0, upper),
        options={"mip_rel_gap": 0},
    )
    return result.x


def solved_by_cp_sat(model, chosen, costs):
    model.minimize(cp_model.LinearExpr.weighted_sum(list(chosen.flat), costs.ravel().tolist()))
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    solver.solve(model)
    return np.vectorize(solver.value)(chosen).argmax(axis=-1)


def z3_model(problem):
    problem.set(timeout=1000 * Z3_SECONDS)
    return problem.model() if problem.check() == z3.sat else None


def solved_by_z3(problem, slots, costs):
    for slot, prices in zip(slots, costs.reshape(len(slots), -1).tolist(), strict=True):
        ranked = np.argsort(prices).tolist()
        for rank, (better, worse) in enumerate(pairwise(ranked), start=1):
            if step := prices[worse] - prices[better]:
                problem.add_soft(z3.Or([slot == value for value in ranked[:rank]]), step)
    model = z3_model(problem)
    return model and np.array([model.eval(slot, True).as_long() for slot in slots])


def one_hot(model, *shape):
    chosen = np.array([model.new_bool_var("") for _ in range(np.prod(shape))]).reshape(shape)
    for row in chosen.reshape(-1, shape[-1]):
        model.add_exactly_one(row)
    return chosen


@cache
def card_constraint():
    one_each = np.hstack([np.kron(np.eye(16), np.ones(10)), np.zeros((16, 1))])
    sides = [1] * 16 + [0]
    return LinearConstraint(csr_array(np.vstack([one_each, [*LUHN.flat, -10]])), sides, sides)


def card_by_highs(log_probs):
    chosen = solved_by_highs([*regrets(log_probs).flat, 0], card_constraint(), [1] * 160 + [15])
    return chosen[:160].reshape(16, 10).argmax(axis=1)


def card_by_cp_sat(log_probs):
    model = cp_model.CpModel()
    chosen = one_hot(model, 16, 10)
    total = cp_model.LinearExpr.weighted_sum(list(chosen.flat), LUHN.ravel().tolist())
    model.add(total == 10 * model.new_int_var(0, 15, ""))
    return solved_by_cp_sat(model, chosen, whole(log_probs))


def card_by_z3(log_probs):
    problem, digits = z3.Optimize(), z3.IntVector("digit", 16)
    problem.add([z3.And(digit >= 0, digit <= 9) for digit in digits])
    doubled = [z3.If(digit < 5, 2 * digit, 2 * digit - 9) for digit in digits[::2]]
    problem.add(z3.Sum(*doubled, *digits[1::2]) % 10 == 0)
    return solved_by_z3(problem, digits, whole(log_probs))


@cache
def board_constraint():
    """On the solution alone: a cell shows its digit or a blank, whichever is more probable."""
    variable = np.arange(729).reshape(9, 9, 9)
    groups = [variable[cell] for cell in CELLS]
    groups += [[variable[(*cell, digit)] for cell in unit] for unit in UNITS for digit in range(9)]
    matrix = np.zeros((len(groups), 729))
    np.put_along_axis(matrix, np.array(groups), 1, axis=1)
    return LinearConstraint(csr_array(matrix), 1, 1)


def as_solution(log_probs):
    return np.maximum(log_probs[..., 1:], log_probs[..., :1])


def board_by_highs(log_probs):
    chosen = solved_by_highs(regrets(as_solution(log_probs)).ravel(), board_constraint())
    return chosen.reshape(9, 9, 9).argmax(axis=-1) + 1


def board_by_cp_sat(log_probs):
    model = cp_model.CpModel()
    chosen = one_hot(model, 9, 9, 9)
    for unit, digit in product(UNITS, range(9)):
        model.add_exactly_one(chosen[(*cell, digit)] for cell in unit)
    return solved_by_cp_sat(model, chosen, whole(as_solution(log_probs))) + 1


def board_by_z3(log_probs):
    problem = z3.Optimize()
    chosen = np.array(z3.BoolVector("is", 729)).reshape(9, 9, 9)
    groups = [chosen[cell] for cell in CELLS]
    groups += [[chosen[(*cell, digit)] for cell in unit] for unit in UNITS for digit in range(9)]
    problem.add([z3.PbEq([(each, 1) for each in group], 1) for group in groups])
    for each, price in zip(
        chosen.flat, whole(as_solution(log_probs)).ravel().tolist(), strict=True
    ):
        if price:
            problem.add_soft(z3.Not(each), price)
    model = z3_model(problem)
    return model and np.vectorize(lambda each: z3.is_true(model[each]))(chosen).argmax(axis=-1) + 1


CARD_SOLVERS = {"HiGHS": card_by_highs, "CP-SAT": card_by_cp_sat, "z3 Optimize": card_by_z3}
BOARD_SOLVERS = {"HiGHS": board_by_highs, "CP-SAT": board_by_cp_sat, "z3 Optimize": board_by_z3}
