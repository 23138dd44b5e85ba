"""Learn a concept that neither the model nor the rules have, from the results of rows alone.

Three tasks: a digit that is missing from an order, a chess piece, and a new kind of pair.
"""

import argparse
from itertools import combinations, product

import networkx as nx
import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

import neurometa as nm
from neurometa.learning import ConceptLearner, Condition, Schedule, Space

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="use fewer rows")
count = 3000 if parser.parse_args().quick else 6000

rng = np.random.default_rng(0)
images, digits = load_digits(return_X_y=True)
images = torch.tensor(images / 16).float()
labelled, held_out, pool = np.split(rng.permutation(len(digits)), [700, 1100])


def discover(names, knowledge, space, graph, shown, given, present=None):
    """Digit i stands for names[i]. The model starts with only the classes of the knowledge."""
    known = next(iter(knowledge.heads.values())).classes
    codes = np.array([known.index(name) if name in known else -1 for name in names] + [-1] * 9)
    train, spare = (rows[codes[digits[rows]] >= 0] for rows in (labelled, held_out))
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, len(known)))
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(60):
        optimiser.zero_grad()
        nn.CrossEntropyLoss()(model(images[train]), torch.tensor(codes[digits[train]])).backward()
        optimiser.step()

    chosen = np.empty_like(shown)
    for digit in np.unique(shown):
        chosen[shown == digit] = rng.choice(pool[digits[pool] == digit], (shown == digit).sum())
    learner = ConceptLearner(
        model, knowledge, space, graph, clusters=4, schedule=Schedule(3, 256, 0.01)
    ).fit(
        images[chosen],
        given,
        present=present,
        labelled=(images[train], np.array(names)[digits[train]]),
        held_out=images[spare],
    )
    assert learner.concepts_, "nothing was found"
    for concept in learner.concepts_:
        print(f"\nFound {concept.name or concept.value!r}:")
        for rule in concept.rules:
            print(f"  {learner.knowledge_.rules[rule].source}")
    print(f"Specialised: {list(learner.specialised_)}")
    return learner


def less_than():
    words = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
    known = [word for word in words if word != "six"]
    knowledge = nm.Knowledge(
        heads={
            "digit": {"shape": [2], "classes": known},
            "less": {"classes": [False, True], "given": True},
        },
        constants={
            "UP_TO": {word: known[: at + 1] for at, word in enumerate(known)},
            "FROM": {word: known[at:] for at, word in enumerate(known)},
        },
        tables={"below": list(combinations(known, 2))},
        rules={"order": "less == table(digit, below)"},
    )
    conditions = [
        Condition("digit[{at}] == {new}", at=[0, 1]),
        Condition("digit[0] in UP_TO[{word}]", ("{word}", "successor", "{new}"), word=known),
        Condition("digit[1] in FROM[{word}]", ("{new}", "successor", "{word}"), word=known),
    ]
    graph = nx.DiGraph()
    nx.add_path(graph, words, relation="successor")
    pairs = rng.integers(10, size=(count, 2))
    is_less = pairs[:, 0] < pairs[:, 1]
    learner = discover(words, knowledge, Space("less", conditions), graph, pairs, is_less)
    learner.knowledge_.save("less_than.toml")


def chess():
    """Two pieces on a 3 × 3 board. It is safe when neither attacks the other."""
    steps = [step for step in product(range(-2, 3), repeat=2) if any(step)]
    moves = {
        "knight": [(r, c) for r, c in steps if abs(r * c) == 2],
        "pawn": [(-1, -1), (-1, 1)],
        "rook": [(r, c) for r, c in steps if r * c == 0],
        "bishop": [(r, c) for r, c in steps if abs(r) == abs(c)],
    }
    names = list(moves)
    attack = (
        "any(square[r, c] == {new} and used[r, c] and used[r + {down}, c + {right}] for r in "
        "range(3) for c in range(3) if 0 <= r + {down} < 3 and 0 <= c + {right} < 3)"
    )
    one_move = attack.format(new="piece", down="down", right="right")
    attacks = f"any({one_move} for piece, down, right in MOVES)"
    knowledge = nm.Knowledge(
        heads={
            "square": {"shape": [3, 3], "classes": names[1:]},
            "used": {"shape": [3, 3], "classes": [False, True], "given": True},
            "safe": {"classes": [False, True], "given": True},
        },
        constants={"MOVES": [[piece, *step] for piece in names[1:] for step in moves[piece]]},
        rules={"safe": f"implies(safe, not {attacks})", "unsafe": f"implies(not safe, {attacks})"},
    )
    relation = ("{new}", "moves", "({down}, {right})")
    conditions = [Condition(attack, relation, down=[r], right=[c]) for r, c in steps]
    graph = nx.DiGraph((p, str(step), {"relation": "moves"}) for p in moves for step in moves[p])

    used = (rng.random((count, 9)).argsort(axis=1) < 2).reshape(count, 3, 3)
    pieces, places = rng.integers(4, size=(count, 2)), np.argwhere(used)[:, 1:].reshape(count, 2, 2)
    is_safe = [
        tuple(there - here) not in moves[names[one]]
        and tuple(here - there) not in moves[names[two]]
        for (one, two), (here, there) in zip(pieces, places, strict=True)
    ]
    space = Space("safe", conditions, max_length=1, conclusions=[False])
    discover(names, knowledge, space, graph, pieces.ravel(), {"used": used, "safe": is_safe}, used)


def multiples_of_three():
    knowledge = nm.Knowledge(
        heads={
            "digit": {"shape": [2], "classes": range(10)},
            "kind": {"classes": ["even", "odd"], "given": True},
        },
        rules={
            "even": "(kind == 'even') == all(d % 2 == 0 for d in digit)",
            "odd": "(kind == 'odd') == all(d % 2 == 1 for d in digit)",
        },
    )
    relation = ("{new}", "remainder", "{r} mod {m}")
    conditions = [
        Condition("digit[{at}] % {m} == {r}", relation, at=[0, 1], m=[m], r=range(m))
        for m in range(2, 6)
    ]
    graph = nx.DiGraph(
        (f"multiples of {m}", f"0 mod {m}", {"relation": "remainder"}) for m in range(2, 10)
    )
    pairs = rng.integers(10, size=(count, 2))
    kinds = np.select(
        [(pairs % m == r).all(axis=1) for m, r in [(3, 0), (2, 0), (2, 1)]],
        ["other", "even", "odd"],
        default="",
    )
    space, kept = Space("kind", conditions), kinds != ""
    print(discover(range(10), knowledge, space, graph, pairs[kept], kinds[kept]).knowledge_)


less_than()
chess()
multiples_of_three()
