"""What an expert would use for one job: scipy, a few lines of numpy or torch, KLay or toulbar2.

Each is written for its one rule, checks no input, and is built before the clock starts.
"""

import numpy as np
import torch
from baselines import LUHN
from scipy.optimize import linear_sum_assignment

# BEFORE[slot, total, digit] is the Luhn total from which that digit leads to this one.
BEFORE = (np.arange(10)[:, None] - LUHN[:, None, :]) % 10
DIGITS_OF_COST = 7


def assigned_by_scipy(logits):
    return np.array([linear_sum_assignment(row, maximize=True)[1] for row in logits])


def is_a_by_numpy(fine, coarse, parents):
    """From probabilities: the best fine class, and its posterior."""
    joint = coarse.take(parents, axis=1)
    joint *= fine
    best = joint.argmax(axis=1)
    return best, joint[np.arange(len(best)), best] / joint.sum(axis=1)


def card_by_numpy(logits):
    """One card's best valid digits, by Viterbi's recursion over the Luhn total."""
    best, choices = np.array([0] + [-np.inf] * 9), []
    for before, scores in zip(BEFORE, logits, strict=True):
        offers = best[before] + scores
        choices.append(offers.argmax(axis=1))
        best = offers.max(axis=1)
    total, digits = 0, np.empty(16, int)
    for slot in reversed(range(16)):
        digits[slot] = choices[slot][total]
        total = BEFORE[slot, total, digits[slot]]
    return digits


def luhn_loss_by_torch(logits):
    """In linear space, which is the quicker way, and is safe for 16 digits."""
    mass = torch.zeros(len(logits), 10, dtype=logits.dtype)
    mass[:, 0] = 1
    for before, probs in zip(torch.from_numpy(BEFORE), logits.softmax(-1).unbind(1), strict=True):
        mass = (mass[:, before] * probs[:, None]).sum(-1)
    return -mass[:, 0].log().mean()


def klay_module(steps, sizes, end, semiring):
    """The circuit of an automaton that starts in state 0, over the slots' classes side by side.

    `steps(slot, state, code)` is the next state, or None.
    """
    import klay

    circuit, first = klay.Circuit(), np.cumsum([1, *sizes]).tolist()
    nodes = {0: circuit.true_node()}
    for slot, size in enumerate(sizes):
        offers = {}
        for state, node in nodes.items():
            for code in range(size):
                if (after := steps(slot, state, code)) is not None:
                    literal = circuit.literal_node(first[slot] + code)
                    offers.setdefault(after, []).append(circuit.and_node([node, literal]))
        nodes = {state: circuit.or_node(each) for state, each in offers.items()}
    circuit.set_root(nodes[end])
    circuit.remove_unused_nodes()
    module = circuit.to_torch_module(semiring, compile=False)
    # No literal is negated, so KLay is spared working the negations out.
    return lambda probs: module(probs, probs)[:, 0]


def solved_by_toulbar2(log_probs, post):
    """One row's best labels. `post(problem)` adds the rules on the variables 0, 1, …"""
    import pytoulbar2

    problem = pytoulbar2.CFN(1e6, resolution=DIGITS_OF_COST)
    for slot, scores in enumerate(log_probs):
        problem.AddVariable(f"x{slot}", range(len(scores)))
        problem.AddFunction([slot], (scores.max() - scores).tolist())
    post(problem)
    return np.array(problem.Solve()[0])
