"""Learning rules from noisy rows, as weighted MaxSAT.

A set of rules costs `price` for each condition in it, 1 for each row whose result no rule gives,
old or new, and 1 for each row that a new rule gets wrong. Without that last term, a rule could
profit from misread rows by guessing at their results.
"""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import and_
from typing import NamedTuple

import numpy as np

from neurometa.errors import LimitError, NeurometaWarning, RuleError
from neurometa.knowledge.heads import ClassValue
from neurometa.learning.concepts.space import Atom, Hypothesis, Space
from neurometa.learning.concepts.vocabulary import Vocabulary, grounded
from neurometa.learning.slot_inputs import shared_head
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
        self.old_knowledge = vocabulary.knowledge(vocabulary.old_rules())
        self.old = grounded(self.old_knowledge)
        layout = self.old.layout
        self._target = layout.slots[space.target].start
        self._results = layout.heads[space.target].classes
        deciding = {self._target, *np.flatnonzero(layout.is_hidden).tolist()}
        self._deciding = [
            name
            for name in self.old.hard + self.old.soft
            if self.old.conditions[name].slots & deciding
        ]
        # To a condition all new classes are alike, so the first stands in for each.
        atoms = [atom for each in space.conditions for atom in each.atoms(vocabulary.classes[:1])]
        texts = vocabulary.conditions(atoms)
        conditions = grounded(vocabulary.knowledge({text: text for text in texts})).conditions
        for text in texts:
            if conditions[text].slots & deciding:
                raise RuleError(f"The condition {text!r} reads the target or a hidden head.")
        self._atoms = {atom: conditions[text] for atom, text in zip(atoms, texts, strict=True)}

    def learn(self, assignment: Array, classes: Sequence[ClassValue]) -> Theory:
        """The cheapest rules about the new `classes` and the new results."""
        settled = _bits(self._settled(assignment))
        candidates = list(self._candidates(assignment, classes, settled))
        chosen = cheapest(candidates, settled, len(assignment), self._price)
        chosen.sort(key=lambda each: -each.right.bit_count())
        rules = [each.rule for each in chosen]
        faults = int(_faults(chosen, settled, len(assignment)).sum())
        return Theory(rules, faults + self._price * sum(len(rule.body) for rule in rules))

    def faults(self, rules: Sequence[Hypothesis], assignment: Array) -> Array:
        """What each row costs under the old rules and these."""
        chosen = []
        for rule in rules:
            fires = reduce(and_, self._firing(assignment, rule.body))
            right = fires & self._with_result(assignment, rule.conclusion)
            chosen.append(Candidate(rule, fires, right))
        return _faults(chosen, _bits(self._settled(assignment)), len(assignment))

    def _settled(self, assignment: Array) -> Array:
        """The rows for which the old rules allow their own result, and no other old one."""
        truth, trial = assignment[:, self._target], assignment.copy()
        known = len(self._results) - len(self._vocabulary.results)
        result = truth < known
        for code in range(known):
            trial[:, self._target] = code
            result &= self.old.holds(self._deciding, trial) == (truth == code)
        return np.asarray(result)

    def _firing(self, assignment: Array, atoms: Sequence[Atom]) -> list[int]:
        """The rows on which each condition holds."""
        head, is_scored = shared_head(self.old_knowledge), self.old.layout.is_scored
        views: dict[ClassValue | None, Array] = {None: assignment}
        result = []
        for atom in atoms:
            stand_in = None if atom.new is None else self._vocabulary.classes[0]
            if atom.new not in views:
                codes, pair = (
                    np.arange(len(head.classes)),
                    [head.code(atom.new), head.code(stand_in)],
                )
                codes[pair] = pair[::-1]
                views[atom.new] = assignment.copy()
                views[atom.new][:, is_scored] = codes[assignment[:, is_scored]]
            condition = self._atoms[atom._replace(new=stand_in)]
            result.append(_bits(condition.evaluate(views[atom.new]) != 0))
        return result

    def _with_result(self, assignment: Array, value: ClassValue) -> int:
        return _bits(assignment[:, self._target] == self._results.index(value))

    def _candidates(
        self, assignment: Array, classes: Sequence[ClassValue], settled: int
    ) -> Iterator[Candidate]:
        """Rules that mend more rows than they cost and than they spoil. Of twins, the shortest."""
        allowed, new_results = self._space.conclusions or self._results, self._vocabulary.results
        with_result = {
            value: self._with_result(assignment, value)
            for value in self._results
            if value in allowed or value in new_results
        }
        atoms = [atom for each in self._space.conditions for atom in each.atoms(classes)]
        firing = self._firing(assignment, atoms)
        bodies: list[tuple[tuple[int, ...], int]] = [((), (1 << len(assignment)) - 1)]
        seen = set()
        for length in range(1, self._space.max_length + 1):
            if len(bodies) * len(atoms) > MAX_BODIES:
                raise LimitError(f"The space has over {MAX_BODIES:,} bodies: lower `max_length`.")
            price = self._price * length
            bodies = [
                ((*body, at), fires & firing[at])
                for body, fires in bodies
                for at in range(body[-1] + 1 if body else 0, len(atoms))
                if (fires & firing[at] & ~settled).bit_count() > price
            ]
            for body, fires in bodies:
                chosen = tuple(atoms[at] for at in body)
                for value, rows in with_result.items():
                    is_new = value in new_results or any(atom.new is not None for atom in chosen)
                    mended = (fires & rows & ~settled).bit_count()
                    spoilt = (fires & ~rows).bit_count()
                    if is_new and mended > max(price, spoilt) and (fires, value) not in seen:
                        seen.add((fires, value))
                        yield Candidate(Hypothesis(chosen, value), fires, fires & rows)


def cheapest(
    candidates: Sequence[Candidate], settled: int, rows: int, price: int
) -> list[Candidate]:
    """The candidates that cost least together."""
    import z3

    if not candidates:
        return []
    context = z3.Context()
    optimiser = z3.Optimize(ctx=context)
    optimiser.set(timeout=1000 * _SECONDS)
    used = [z3.Bool(f"rule {at}", context) for at in range(len(candidates))]
    for rule, candidate in zip(used, candidates, strict=True):
        optimiser.add_soft(z3.Not(rule), price * len(candidate.rule.body))

    def kinds(by_rule: list[int]) -> Iterator[tuple[z3.BoolRef, int]]:
        """Rows marked for the same rules make one clause: whether any is used, and how many."""
        marks = np.column_stack([_booleans(each, rows) for each in by_rule])
        for kind, count in Counter(row.tobytes() for row in marks[marks.any(axis=1)]).items():
            yield z3.Or([used[at] for at in np.flatnonzero(np.frombuffer(kind, bool))]), count

    for is_mended, count in kinds([each.right & ~settled for each in candidates]):
        optimiser.add_soft(is_mended, count)
    for is_spoilt, count in kinds([each.fires & ~each.right for each in candidates]):
        optimiser.add_soft(z3.Not(is_spoilt), count)
    if optimiser.check() != z3.sat:
        message = f"The rules are the best found in {_SECONDS} s, and may not be the cheapest."
        warnings.warn(message, NeurometaWarning, stacklevel=2)
    model = optimiser.model()
    return [c for c, rule in zip(candidates, used, strict=True) if z3.is_true(model.eval(rule))]


def _faults(chosen: Sequence[Candidate], settled: int, rows: int) -> Array:
    right, wrong = settled, 0
    for each in chosen:
        right, wrong = right | each.right, wrong | (each.fires & ~each.right)
    return np.add(~_booleans(right, rows), _booleans(wrong, rows), dtype=int)


def _bits(marks: Array) -> int:
    return int.from_bytes(np.packbits(marks, bitorder="little").tobytes(), "little")


def _booleans(bits: int, rows: int) -> Array:
    packed = np.frombuffer(bits.to_bytes(rows // 8 + 1, "little"), np.uint8)
    return np.unpackbits(packed, count=rows, bitorder="little").astype(bool)
