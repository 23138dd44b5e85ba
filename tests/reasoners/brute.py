"""Small random knowledge, and its answers by brute force: Python itself evaluates the rules."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import product

import numpy as np

import neurometa as nm

CONSTANTS = {"W": [3, 1, 4, 1], "RANK": {"cat": 2, "dog": 0, "eel": 1}}


def luhn(digits):
    doubled = [sum(divmod(2 * d, 10)) for d in list(digits)[-2::-2]]
    return (sum(doubled) + sum(list(digits)[::-2])) % 10 == 0


FUNCTIONS = {
    "implies": lambda a, b: not a or b,
    "all_different": lambda items: len(set(items)) == len(items),
    "exactly": lambda k, items: sum(map(bool, items)) == k,
    "at_most": lambda k, items: sum(map(bool, items)) <= k,
    "at_least": lambda k, items: sum(map(bool, items)) >= k,
    "table": lambda slots, rows: list(slots) in [list(row) for row in rows],
    "matches": lambda slots, pattern: bool(re.fullmatch(pattern, "".join(map(str, slots)))),
    "number": lambda slots: int("".join(map(str, slots))),
    "luhn": luhn,
}


class RuleWriter:
    def __init__(self, rng, slots):
        self.rng, self.slots = rng, slots

    def one(self, options):
        return options[self.rng.integers(len(options))]

    def some(self, count):
        return ", ".join(self.one(self.slots) for _ in range(count))

    def term(self, depth):
        if depth == 0:
            slot = self.one(self.slots)
            return self.one([slot, slot, f"W[{slot}]", "RANK[pet]", str(self.rng.integers(-2, 5))])
        a, b = self.term(depth - 1), self.term(depth - 1)
        return self.one(
            [
                a,
                f"({a} + {b})",
                f"({a} - {b})",
                f"({a} * {b})",
                f"({a} % {self.one([2, 3, -3])})",
                f"({a} // {self.one([2, -2])})",
                f"abs({a})",
                f"({a} if {self.condition(depth - 1)} else {b})",
                f"sum(v for v in x if v != {self.one(self.slots)})",
                f"number([{self.some(2)}])",
                f"W[{a} % 4]",
                f"x[{a} % 3]",
            ]
        )

    def condition(self, depth):
        a, b = self.term(depth), self.term(depth)
        rows = self.rng.integers(3, size=(6, 2)).tolist()
        atoms = [
            f"{a} {self.one(['==', '!=', '<', '<=', '>', '>='])} {b}",
            f"{a} {self.one(['!=', '<=', '>='])} {b}",
            f"0 <= {a} < {b} + 2",
            f"{a} {self.one(['in', 'not in'])} [0, 2, {b}]",
            f"pet {self.one(['==', '!=', '<'])} '{self.one(['cat', 'dog', 'eel'])}'",
            f"all_different([{self.some(self.one([2, 3]))}])",
            f"table([{self.some(2)}], {rows})",
            f"matches([{self.some(3)}], '{self.one(['0*[12].*', '(1|20)+.?', '[^0]{2,}0?'])}')",
            f"not luhn([{self.some(3)}])",
        ]
        if depth == 0:
            return f"({self.one(atoms)})"
        p, q = self.condition(depth - 1), self.condition(depth - 1)
        count = self.one(["exactly", "at_most", "at_least"])
        joined = [f"{p} and {q}", f"{p} or {q}", f"not {p}", f"implies({p}, {q})", f"{p} == {q}"]
        return f"({self.one([*atoms, *joined, f'{count}(1, [{p}, {q}, x[0] > 0])'])})"


@dataclass
class Case:
    knowledge: nm.Knowledge
    predictions: nm.Predictions
    posteriors: list
    """For each row, the weight of each valid (x, pet), by its codes."""
    valid_masses: list
    witnesses: list

    def labelling(self, outcome, row):
        return (*outcome.codes["x"][row].tolist(), int(outcome.codes["pet"][row]))


def random_case(seed, *, hidden=False, unique=False, given=False, soft=False, rows=5):
    rng = np.random.default_rng(seed)
    pets = ["cat", "dog", "eel"]
    heads = {"x": {"shape": [3], "classes": [0, 1, 2]}, "pet": {"classes": pets}}
    slots = ["x[0]", "x[1]", "x[2]"]
    rules = {}
    if soft:
        rules["soft"] = {"rule": RuleWriter(rng, slots).condition(1), "weight": 1.5}
    if hidden:
        heads["h"] = {"shape": [2], "classes": [0, 1, 2], "hidden": True, "unique": unique}
        slots = [*slots, "h[0]", "h[1]"]
        rules["binds"] = "h[0] <= x[0] and h[1] >= x[1] - h[0]"
    if given:
        heads["g"] = {"classes": [0, 1, 3], "given": True}
        slots = [*slots, "g"]
    rules |= {f"r{n}": RuleWriter(rng, slots).condition(2 - n) for n in range(2)}
    knowledge = nm.Knowledge(heads, rules, constants=CONSTANTS)

    probs = rng.dirichlet([0.7] * 3, size=(rows, 4))
    probs[0, 0] = [0.6, 0, 0.4]
    facts = [[0, 1, 3, None][row % 4] for row in range(rows)]
    predictions = nm.Predictions.from_probs(
        {"x": probs[:, :3], "pet": probs[:, 3]},
        knowledge=knowledge,
        given={"g": facts} if given else None,
    )
    return Case(
        knowledge, predictions, *_enumerated(knowledge, probs, facts if given else [0] * rows, pets)
    )


def _enumerated(knowledge, probs, facts, pets):
    code = {name: compile(rule.source, name, "eval") for name, rule in knowledge.rules.items()}
    hard = [code[name] for name in code if name != "soft"]
    hiddens = list(product(range(3), repeat=2)) if "h" in knowledge.heads else [()]
    fits, price = defaultdict(set), {}
    for labelling in product(range(3), repeat=4):
        scope = {**FUNCTIONS, **CONSTANTS, "x": labelling[:3], "pet": pets[labelling[3]]}
        price[labelling] = 1 if "soft" not in code or eval(code["soft"], scope) else math.exp(-1.5)
        for h, g in product(hiddens, [0, 1, 3] if "g" in knowledge.heads else [0]):
            if all(eval(rule, scope | {"h": h, "g": g}) for rule in hard):
                fits[labelling, g].add(h)
                fits[labelling, None].add(h)
    is_unique = "h" in knowledge.heads and knowledge.heads["h"].unique
    posteriors, masses, witnesses = [], [], []
    for row, fact in zip(probs, facts, strict=True):
        valid = {
            labelling: math.prod(row[slot, c] for slot, c in enumerate(labelling))
            for (labelling, g), found in fits.items()
            if g == fact and (len(found) == 1 or not is_unique)
        }
        posteriors.append({each: p * price[each] for each, p in valid.items() if p})
        masses.append(sum(valid.values()))
        witnesses.append({each: fits[each, fact] for each in valid})
    return posteriors, masses, witnesses
