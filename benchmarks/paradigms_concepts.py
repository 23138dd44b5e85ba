"""New concepts: a digit missing from an order, a chess piece, and multiples of three.

The learner is never told whether anything is hidden. Its settings are the defaults, but for the
price of a rule in chess.
"""

from functools import partial
from itertools import product
from pathlib import Path

import networkx as nx
import numpy as np
from harness import Results
from paradigms_common import logits_of, mnist, over_seeds, report, supervised, timed

import neurometa as nm
from neurometa.core.violations import broken_rules
from neurometa.learning import ConceptLearner, Condition, Schedule, Space

WORDS = [
    "zero",
    "one",
    "two",
    "three",
    "four",
    "five",
    "six",
    "seven",
    "eight",
    "nine",
    "ten",
    "eleven",
    "twelve",
]

STRAIGHT = [(-1, 0), (1, 0), (0, -1), (0, 1)]
DIAGONAL = list(product((-1, 1), repeat=2))
# Each move is a step and how often it may be repeated.
PIECES = {
    "bishop": [(*step, 7) for step in DIAGONAL],
    "king": [(*step, 1) for step in STRAIGHT + DIAGONAL],
    "knight": [(r, c, 1) for r, c in product(range(-2, 3), repeat=2) if abs(r * c) == 2],
    "pawn": [(-1, -1, 1), (-1, 1, 1)],
    "queen": [(*step, 7) for step in STRAIGHT + DIAGONAL],
    "rook": [(*step, 7) for step in STRAIGHT],
}
FAIRY_PIECES = {
    "camel": [(r, c, 1) for r, c in product(range(-3, 4), repeat=2) if abs(r * c) == 3],
    "ferz": [(*step, 1) for step in DIAGONAL],
    "nightrider": [(r, c, 7) for r, c, _ in PIECES["knight"]],
    "wazir": [(*step, 1) for step in STRAIGHT],
}
ATTACK = (
    "any(occupied[r, c] and square[r, c] == {new} and occupied[r + n * {down}, c + n * {right}]"
    " for n in range(1, {reach} + 1) for r in STARTS[n * {down}] for c in STARTS[n * {right}])"
)
# For each displacement, the lines from which it stays on the board.
STARTS = {move: [line for line in range(8) if 0 <= line + move < 8] for move in range(-21, 22)}


class Task:
    """MNIST digits stand for `classes`. A model is trained on labelled images of the known ones.

    Those, the held-out images and the images in the rows are all different.
    """

    def __init__(
        self, data: Path, classes: list, hidden: list, labelled: int, seed: int, width: int = 16
    ) -> None:
        self.data, self.classes, self.seed = data, np.array(classes), seed
        self.known = [each for each in classes if each not in hidden]
        self.rng = np.random.default_rng(seed)
        self.images, self.digits = mnist(data, "train")
        order = self.rng.permutation(len(self.digits))
        is_known = np.isin(self.digits, [classes.index(each) for each in self.known])
        self.spare, self.pool = order[:20_000], order[20_000:]
        self.held_out, self.labelled = np.split(self.spare[is_known[self.spare]], [3000])
        self.labelled = self.labelled[:labelled]
        codes = np.unique(self.digits[self.labelled], return_inverse=True)[1]
        self.model = supervised(self.images[self.labelled], codes, 20_000 // labelled, seed, width)

    def drawn(self, digits: np.ndarray):
        """An image of each digit, with no repeats until there are no more."""
        chosen = np.empty(digits.shape, dtype=int)
        for digit in np.unique(digits):
            own = self.pool[self.digits[self.pool] == digit]
            chosen[digits == digit] = np.resize(own, (digits == digit).sum())
        return self.images[chosen]

    def learn(self, knowledge, space, graph, digits, given, present=None, **settings):
        schedule = Schedule(1, 128, seed=self.seed)
        learner = ConceptLearner(self.model, knowledge, space, graph, schedule=schedule, **settings)
        fit = partial(
            learner.fit,
            self.drawn(digits),
            given,
            labelled=(self.images[self.labelled], self.classes[self.digits[self.labelled]]),
            held_out=self.images[self.held_out],
            present=present,
        )
        return timed(fit)

    def accuracy(self, model, classes) -> float:
        """On the test images of all the classes. A concept is right only under its right name."""
        images, digits = mnist(self.data, "test")
        rows = digits < len(self.classes)
        read = np.array(classes)[logits_of(model, images[rows]).argmax(-1)]
        return 100 * np.mean(read == self.classes[digits[rows]])

    def figures(self, learner: ConceptLearner, head: str, seconds: float) -> dict[str, float]:
        return {
            "% of images before": self.accuracy(self.model, self.known),
            "% of images": self.accuracy(learner.model_, learner.knowledge_.heads[head].classes),
            "seconds": seconds,
        }


def gives_exactly(knowledge: nm.Knowledge, target: str, results: dict[tuple, object]) -> bool:
    """Whether, for each pair of digits, the knowledge allows the result listed and no other."""
    if not {digit for pair in results for digit in pair} <= {*knowledge.heads["digit"].classes}:
        return False
    rows = list(product(results, knowledge.heads[target].classes))
    pairs, values = zip(*rows, strict=True)
    predictions = nm.Predictions.from_labels(
        np.array(pairs), knowledge=knowledge, given={target: values}
    )
    is_broken = np.any(list(broken_rules(predictions).values()), axis=0)
    return is_broken.tolist() == [results[pair] != value for pair, value in rows]


def order_with(data: Path, hidden: list[str], seed: int) -> dict[str, float]:
    task = Task(data, WORDS[:10], hidden, 10_000, seed)
    known = task.known
    knowledge = nm.Knowledge(
        heads={
            "digit": {"shape": [2], "classes": known},
            "less": {"classes": [False, True], "given": True},
        },
        constants={
            "UP_TO": {word: known[: at + 1] for at, word in enumerate(known)},
            "FROM": {word: known[at:] for at, word in enumerate(known)},
        },
        tables={"below": [(a, b) for at, a in enumerate(known) for b in known[at + 1 :]]},
        rules={"order": "less == table(digit, below)"},
    )
    conditions = [
        Condition("digit[{at}] == {new}", at=[0, 1]),
        Condition("digit[0] in UP_TO[{word}]", ("{word}", "successor", "{new}"), word=known),
        Condition("digit[1] in FROM[{word}]", ("{new}", "successor", "{word}"), word=known),
    ]
    graph = nx.DiGraph()
    nx.add_path(graph, WORDS, relation="successor")
    digits = task.rng.integers(10, size=(10_000, 2))
    learner, seconds = task.learn(
        knowledge, Space("less", conditions), graph, digits, digits[:, 0] < digits[:, 1]
    )
    truth = {(WORDS[a], WORDS[b]): a < b for a, b in product(range(10), repeat=2)}
    return task.figures(learner, "digit", seconds) | {
        "concepts": len(learner.concepts_),
        "right names": sorted(str(c.name) for c in learner.concepts_) == sorted(hidden),
        "right rules": gives_exactly(learner.knowledge_, "less", truth),
    }


def less_than(data: Path, results: Results) -> None:
    targets = {"% of images": 97, "right names": 1, "right rules": 1}
    for word in WORDS[1:9]:
        mean = over_seeds(partial(order_with, data, [word]))
        report(results, f"Less-than without {word}", mean, targets)


def two_hidden(data: Path, results: Results) -> None:
    mean = over_seeds(partial(order_with, data, ["two", "seven"]))
    report(results, "Less-than without two and seven", mean, {"right names": 1, "right rules": 1})


def nothing_hidden(data: Path, results: Results) -> None:
    mean = over_seeds(partial(order_with, data, []))
    results.add("Less-than with nothing hidden: concepts invented", mean["concepts"], at_most=0)
    mean = over_seeds(partial(chess_with, data, None))
    results.add("Chess with nothing hidden: concepts invented", mean["concepts"], at_most=0)


def offsets(moves: list[tuple[int, int, int]]) -> set[tuple[int, int]]:
    steps = {(n * down, n * right) for down, right, reach in moves for n in range(1, reach + 1)}
    return {step for step in steps if max(map(abs, step)) < 8}


def boards(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """(count, 64) piece codes, −1 where empty, and whether no piece attacks another.

    Pieces are placed safely while there is room, up to a random number from 2 to 14. On every
    other board the last one is then placed unsafely: at random, almost no board would be safe.
    """
    squares = list(product(range(8), repeat=2))
    attacks = np.array(
        [
            [[(r - down, c - right) in steps for r, c in squares] for down, right in squares]
            for steps in map(offsets, PIECES.values())
        ]
    )
    result, is_safe = np.full((count, 64), -1), np.arange(count) % 2 == 0
    for board, stays_safe in zip(result, is_safe, strict=True):
        is_clash = np.zeros((len(PIECES), 64), dtype=bool)
        for _ in range(rng.integers(2, 15) - (not stays_safe)):
            if not len(places := np.argwhere(~is_clash & (board < 0))):
                break
            piece = rng.choice(np.flatnonzero(np.bincount(places[:, 0])))
            square = rng.choice(places[places[:, 0] == piece, 1])
            board[square] = piece
            is_clash |= attacks[piece, square] | attacks[:, :, square]
        if not stays_safe:
            piece, square = rng.choice(np.argwhere(is_clash & (board < 0)))
            board[square] = piece
    return result, is_safe


def chess_with(data: Path, hidden: str | None, seed: int) -> dict[str, float]:
    missing = [hidden] if hidden else []
    task = Task(data, list(PIECES), missing, 10_000, seed, width=32)
    reached = {piece: offsets(PIECES[piece]) for piece in task.known}
    moves = [
        [*step, [piece for piece in reached if step in reached[piece]]]
        for step in sorted(set().union(*reached.values()))
    ]
    attacks = (
        "any(occupied[r, c] and square[r, c] in who and occupied[r + down, c + right]"
        " for down, right, who in MOVES for r in STARTS[down] for c in STARTS[right])"
    )
    knowledge = nm.Knowledge(
        heads={
            "square": {"shape": [8, 8], "classes": task.known},
            "occupied": {"shape": [8, 8], "classes": [False, True], "given": True},
            "safe": {"classes": [False, True], "given": True},
        },
        constants={"MOVES": moves, "STARTS": STARTS},
        rules={"safe": f"implies(safe, not {attacks})", "unsafe": f"implies(not safe, {attacks})"},
    )
    label = "{down} down, {right} right, up to {reach} times"
    conditions = [
        Condition(ATTACK, ("{new}", "moves", label), down=[down], right=[right], reach=[1, 7])
        for down, right in product(range(-3, 4), repeat=2)
        if down or right
    ]
    graph = nx.DiGraph(
        (piece, label.format(down=down, right=right, reach=reach), {"relation": "moves"})
        for piece, own in (PIECES | FAIRY_PIECES).items()
        for down, right, reach in own
    )
    pieces, is_safe = boards(5000, task.rng)
    occupied = (pieces >= 0).reshape(-1, 8, 8)
    learner, seconds = task.learn(
        knowledge,
        Space("safe", conditions, max_length=1, conclusions=[False]),
        graph,
        pieces[pieces >= 0],
        {"occupied": occupied, "safe": is_safe},
        occupied,
        price=1,  # As few as five boards are unsafe by one move of the knight alone.
    )
    learned = [{move for *_, move in concept.relations} for concept in learner.concepts_]
    return task.figures(learner, "square", seconds) | {
        "concepts": len(learned),
        "right name": [concept.name for concept in learner.concepts_] == missing,
        "right moves": learned == [set(graph[piece]) for piece in missing],
    }


def chess(data: Path, results: Results) -> None:
    for piece in ("knight", "bishop"):
        mean = over_seeds(partial(chess_with, data, piece))
        targets = {"% of images": 99, "right name": 1, "right moves": 1}
        report(results, f"Chess without the {piece}", mean, targets)


def multiples_of_three(data: Path, results: Results) -> None:
    """A new result, which overlaps both old ones. 5% as many images are labelled as are in rows."""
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
        *(
            Condition("digit[{at}] % {m} == {r}", relation, at=[0, 1], m=[m], r=range(m))
            for m in range(2, 6)
        ),
        Condition("digit[{at}] < {bound}", at=[0, 1], bound=range(1, 10)),
    ]
    graph = nx.DiGraph(
        (f"multiples of {WORDS[m]}", f"0 mod {m}", {"relation": "remainder"}) for m in range(2, 10)
    )
    kinds = {
        (a, b): "other" if a % 3 == b % 3 == 0 else None if (a + b) % 2 else ["even", "odd"][a % 2]
        for a, b in product(range(10), repeat=2)
    }

    def run(seed: int) -> dict[str, float]:
        task = Task(data, list(range(10)), [], 1000, seed)
        pairs = task.rng.choice([pair for pair, kind in kinds.items() if kind], 10_000)
        given = [kinds[a, b] for a, b in pairs]
        space = Space("kind", conditions, max_length=3)
        learner, seconds = task.learn(knowledge, space, graph, pairs, given)
        return task.figures(learner, "digit", seconds) | {
            "right name": [concept.name for concept in learner.concepts_] == ["multiples of three"],
            "right rules": gives_exactly(learner.knowledge_, "kind", kinds),
            "old rules specialised": len(learner.specialised_.keys() & knowledge.rules),
        }

    targets = {"right name": 1, "right rules": 1, "old rules specialised": 2}
    report(results, "Multiples of three", over_seeds(run), targets)
