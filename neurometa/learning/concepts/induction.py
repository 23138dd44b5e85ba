"""Learning rules from noisy rows, as weighted MaxSAT.

A set of rules costs `price` for each condition in it, and 1 for each row whose result it does not
give. Where a new rule fires it decides the result, and elsewhere the old rules do.
"""

import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from neurometa.errors import LimitError, NeurometaWarning, RuleError
from neurometa.knowledge.heads import ClassValue
from neurometa.learning.concepts.space import Hypothesis, Space
from neurometa.learning.concepts.vocabulary import Vocabulary, grounded
from neurometa.support.arrays import Array

MAX_BODIES = 1_000_000
_SECONDS = 60


class Theory(NamedTuple):
    """The rules, those that cover most rows first."""

    rules: list[Hypothesis]
    cost: int


class Candidate(NamedTuple):
    """A rule, with the rows on which it fires and those of them that it gets right, as bits."""

    rule: Hypothesis
    fires: int
    right: int


class Inducer:
    """Grounds the space once, to learn from many readings of the same rows."""

    def __init__(self, vocabulary: Vocabulary, space: Space, price: int) -> None:
        self._vocabulary, self._space, self._price = vocabulary, space, price
        self.old = grounded(vocabulary.knowledge(vocabulary.old_rules()))
        layout = self.old.layout
        self._target = layout.slots[space.target].start
        self._results = layout.heads[space.target].classes
        deciding = {self._target, *np.flatnonzero(layout.is_hidden).tolist()}
        self._deciding = [
            name
            for name in self.old.hard + self.old.soft
            if self.old.conditions[name].slots & deciding
        ]
        atoms = [atom for each in space.conditions for atom in each.atoms(vocabulary.classes)]
        texts = vocabulary.conditions(atoms)
        conditions = grounded(vocabulary.knowledge({text: text for text in texts})).conditions
        for text in texts:
            if conditions[text].slots & deciding:
                raise RuleError(f"The condition {text!r} reads the target or a hidden head.")
        self._atoms = [(atom, conditions[text]) for atom, text in zip(atoms, texts, strict=True)]

    def learn(self, assignment: Array, classes: Collection[ClassValue]) -> Theory:
        """The cheapest rules about the new `classes` and the new results."""
        assignment = np.asfortranarray(assignment)
        settled = _bits(self._settled(assignment))
        candidates = list(self._candidates(assignment, classes, settled))
        chosen = cheapest(candidates, settled, len(assignment), self._price)
        chosen.sort(key=lambda each: -each.right.bit_count())
        return Theory(
            [each.rule for each in chosen], cost(chosen, settled, len(assignment), self._price)
        )

    def _settled(self, assignment: Array) -> Array:
        """The rows for which the old rules allow their own result, and no other old one."""
        truth, trial = assignment[:, self._target], assignment.copy(order="F")
        known = len(self._results) - len(self._vocabulary.results)
        result = truth < known
        for code in range(known):
            trial[:, self._target] = code
            result &= self.old.holds(self._deciding, trial) == (truth == code)
        return np.asarray(result)

    def _candidates(
        self, assignment: Array, classes: Collection[ClassValue], settled: int
    ) -> Iterator[Candidate]:
        """Rules that mend more rows than they cost and than they spoil. Of twins, the shortest."""
        allowed, new_results = self._space.conclusions or self._results, self._vocabulary.results
        with_result = {
            value: _bits(assignment[:, self._target] == code)
            for code, value in enumerate(self._results)
            if value in allowed or value in new_results
        }
        atoms = [
            (atom, _bits(condition.evaluate(assignment) != 0))
            for atom, condition in self._atoms
            if atom.new is None or atom.new in classes
        ]
        bodies: list[tuple[tuple[int, ...], int]] = [((), (1 << len(assignment)) - 1)]
        seen = set()
        for length in range(1, self._space.max_length + 1):
            if len(bodies) * len(atoms) > MAX_BODIES:
                raise LimitError(f"The space has over {MAX_BODIES:,} bodies: lower `max_length`.")
            price = self._price * length
            bodies = [
                ((*body, at), fires & atoms[at][1])
                for body, fires in bodies
                for at in range(body[-1] + 1 if body else 0, len(atoms))
                if (fires & atoms[at][1] & ~settled).bit_count() > price
            ]
            for body, fires in bodies:
                chosen = tuple(atoms[at][0] for at in body)
                for value, rows in with_result.items():
                    is_new = value in new_results or any(atom.new is not None for atom in chosen)
                    mended = (fires & rows & ~settled).bit_count()
                    spoilt = (fires & ~rows & settled).bit_count()
                    if is_new and mended > max(price, spoilt) and (fires, value) not in seen:
                        seen.add((fires, value))
                        yield Candidate(Hypothesis(chosen, value), fires, fires & rows)


def cost(chosen: Sequence[Candidate], settled: int, rows: int, price: int) -> int:
    right, wrong = settled, 0
    for each in chosen:
        right, wrong = right | each.right, wrong | (each.fires & ~each.right)
    return rows - (right & ~wrong).bit_count() + price * sum(len(c.rule.body) for c in chosen)


def cheapest(
    candidates: Sequence[Candidate], settled: int, rows: int, price: int
) -> list[Candidate]:
    """The candidates of least `cost` together."""
    import z3

    if not candidates:
        return []
    context = z3.Context()
    optimiser = z3.Optimize(ctx=context)
    optimiser.set(timeout=1000 * _SECONDS)
    used = [z3.Bool(f"rule {at}", context) for at in range(len(candidates))]
    for rule, candidate in zip(used, candidates, strict=True):
        optimiser.add_soft(z3.Not(rule), price * len(candidate.rule.body))

    def any_of(marks: bytes) -> z3.BoolRef:
        return z3.Or([used[at] for at in np.flatnonzero(np.frombuffer(marks, bool))], context)

    right = np.column_stack([_booleans(each.right, rows) for each in candidates])
    wrong = np.column_stack([_booleans(each.fires & ~each.right, rows) for each in candidates])
    # Rows that the same rules mend and spoil make one clause. A settled row needs no mending.
    kinds = Counter(
        (None if is_settled else mends.tobytes(), spoils.tobytes())
        for is_settled, mends, spoils in zip(_booleans(settled, rows), right, wrong, strict=True)
    )
    for (mends, spoils), count in kinds.items():
        is_mended = z3.BoolVal(True, context) if mends is None else any_of(mends)
        optimiser.add_soft(z3.And(is_mended, z3.Not(any_of(spoils))), count)
    if optimiser.check() != z3.sat:
        message = f"The rules are the best found in {_SECONDS} s, and may not be the cheapest."
        warnings.warn(message, NeurometaWarning, stacklevel=2)
    model = optimiser.model()
    return [c for c, rule in zip(candidates, used, strict=True) if z3.is_true(model.eval(rule))]


def _bits(marks: Array) -> int:
    return int.from_bytes(np.packbits(marks, bitorder="little").tobytes(), "little")


def _booleans(bits: int, rows: int) -> Array:
    packed = np.frombuffer(bits.to_bytes(rows // 8 + 1, "little"), np.uint8)
    return np.unpackbits(packed, count=rows, bitorder="little").astype(bool)
