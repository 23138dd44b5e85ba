"""Knowledge applied to heads whose classes are all known."""

import re
from collections.abc import Collection
from functools import cached_property, lru_cache

import numpy as np

from neurometa.errors import ContradictionError, NeurometaError, RuleError
from neurometa.knowledge import algebra
from neurometa.knowledge.base import Knowledge
from neurometa.knowledge.expressions import Expr
from neurometa.knowledge.heads import Head
from neurometa.knowledge.language import foreign
from neurometa.knowledge.language.functions import Functions
from neurometa.knowledge.language.interpreter import Interpreter, head_values
from neurometa.knowledge.language.syntax import parse
from neurometa.knowledge.layout import Layout
from neurometa.knowledge.parts import Part, independent_parts
from neurometa.knowledge.rules import Rule
from neurometa.support.arrays import Array

SOFT = "soft rules"
"""A head of the layout with a boolean slot for each soft rule: whether it is obeyed."""
PRESENT = "present values"
"""One with a boolean slot for each unbounded head: whether the row has its value."""


class Grounding:
    """Each rule as a condition on numbered slots. Get one from `ground`, which caches them.

    The classes of `open_heads` are only those seen so far. A row that lacks a value of an
    `unbounded` head could have any at all, so the rules that name that head do not bind it.
    """

    def __init__(
        self,
        knowledge: Knowledge,
        heads: tuple[Head, ...],
        open_heads: frozenset[str],
        unbounded: tuple[str, ...] = (),
    ) -> None:
        self.knowledge, self._open_heads, self.unbounded = knowledge, open_heads, unbounded
        rules = knowledge.rules
        self.soft = tuple(name for name, rule in rules.items() if rule.weight is not None)
        self.flags = tuple(name for name, rule in rules.items() if rule.action == "flag")
        self.heads = heads
        extra = [
            Head(PRESENT, (len(unbounded),), (False, True), "given", attributes=unbounded),
            Head(SOFT, (len(self.soft),), (False, True), attributes=self.soft),
        ]
        self.layout = Layout([*heads, *(head for head in extra if head.size)])
        self.conditions = self._conditions()
        self.hard = tuple(name for name in self.conditions if name not in self.soft + self.flags)
        self._parts: dict[frozenset[str], list[Part]] = {}

    def parts(self, rules: Collection[str]) -> list[Part]:
        """The independent parts of some rules, all taken as hard."""
        key = frozenset(rules)
        if key not in self._parts:
            chosen = ((name, each) for name, each in self.conditions.items() if name in key)
            self._parts[key] = independent_parts(chosen, self.layout)
        return self._parts[key]

    def holds(
        self,
        rules: Collection[str],
        assignment: Array,
        unique: bool = False,
        undecided: bool = True,
    ) -> Array:
        """Whether each row's known codes can be completed so that all these rules hold."""
        result = np.ones(len(assignment), dtype=bool)
        for part in self.parts(rules):
            result &= part.holds(assignment, unique, undecided=undecided)
        return result

    @cached_property
    def repair_parts(self) -> list[Part]:
        """What a repair must satisfy: the hard rules, and each soft rule tied to its slot."""
        parts = self.parts(self.hard)
        self._refuse_contradictions(parts)
        if self.soft:
            start = self.layout.slots[SOFT].start
            tied = [
                (
                    name,
                    algebra.choose(
                        self.layout.code(start + at),
                        self.conditions[name],
                        algebra.is_zero(self.conditions[name]),
                    ),
                )
                for at, name in enumerate(self.soft)
            ]
            parts = independent_parts(
                [*((n, self.conditions[n]) for n in self.hard), *tied], self.layout
            )
        for part in parts:
            for name in set(part.rules) & set(self.soft) if len(part.unique) else ():
                if self.conditions[name].slots & set(part.hidden.tolist()):
                    raise RuleError(
                        f"The soft rule {name!r} names a hidden slot, and so would decide between "
                        "solutions that are to be unique. Make it hard, or drop `unique`."
                    )
        bound = {slot for part in parts for slot in part.slots.tolist()}
        for slot in np.flatnonzero(self.layout.is_unique & (self.layout.sizes > 1)).tolist():
            if slot not in bound:
                raise RuleError(f"{self.layout.name(slot)} is to be unique, but no rule binds it.")
        return parts

    @cached_property
    def free_slots(self) -> Array:
        """The scored slots that no repair touches."""
        bound = [slot for part in self.repair_parts for slot in part.slots.tolist()]
        return np.setdiff1d(np.flatnonzero(self.layout.is_scored), bound)

    @cached_property
    def is_plain(self) -> bool:
        """Whether all rules are hard and compile, and no head is hidden."""
        if self.soft or self.flags or self.layout.is_hidden.any():
            return False
        return all(part.whole for part in self.repair_parts)

    def verify(self, repairs: Array) -> None:
        """No engine is taken at its word: evaluate the rules on the assignments that it gave."""
        for part in self.repair_parts:
            if np.count_nonzero(part.condition.evaluate(repairs)) < len(repairs):
                raise NeurometaError(f"A repair broke {list(part.rules)}. Is a predicate random?")

    def _conditions(self) -> dict[str, Expr]:
        knowledge, layout = self.knowledge, self.layout
        slots = head_values(layout, self._open_heads)
        slots = {head.name: slots[head.name] for head in self.heads}
        scope = {**knowledge.constants, **knowledge.tables, **slots}
        declared = {name for name, head in knowledge.heads.items() if head.classes}
        conditions = {}
        for name, rule in knowledge.rules.items():
            if callable(rule.source):
                conditions[name] = foreign.predicate(name, rule.source, layout)
            elif rule.is_smt:
                conditions[name] = foreign.smt(name, rule.source, layout)
            else:
                functions = Functions(knowledge.hierarchy, declared)
                conditions[name] = Interpreter(parse(name, rule.source), scope, functions).run()
            for at, unbounded in enumerate(self.unbounded):
                if _names(rule, unbounded):
                    is_present = layout.code(layout.slots[PRESENT].start + at)
                    conditions[name] = algebra.implies(is_present, conditions[name])
        for head in self.heads:
            if head.pad is not None and head.pad in head.classes:
                start, is_pad = (
                    layout.slots[head.name].start,
                    [value == head.pad for value in head.classes],
                )
                pads = [algebra.lookup(start + at, is_pad) for at in range(head.size)]
                conditions[f"padding({head.name})"] = algebra.all_of(
                    map(algebra.implies, pads, pads[1:])
                )
        return conditions

    def _refuse_contradictions(self, parts: list[Part]) -> None:
        for part in parts:
            heads = {self.layout.owners[slot].name for slot in part.slots.tolist()}
            # Other rows may bring classes that would do.
            if (heads or self.layout.heads.keys()) & self._open_heads or not part.is_contradictory:
                continue
            guilty = list(part.rules)
            for name in part.rules:
                rest = [other for other in guilty if other != name]
                guilty = rest if any(each.is_contradictory for each in self.parts(rest)) else guilty
            if len(guilty) == 1:
                raise ContradictionError(
                    f"Rule {guilty[0]!r} can never hold: it contradicts itself."
                )
            raise ContradictionError(
                f"The rules {guilty} contradict each other: no labelling obeys them all."
            )


def _names(rule: Rule, head: str) -> bool:
    if callable(rule.source):
        return head in foreign.predicate_heads(rule.name, rule.source)
    if rule.is_smt:
        symbols = foreign.smt_script(rule.name, rule.source)[1]
        return any(re.fullmatch(rf"{head}(_\d+)*", symbol) for symbol in symbols)
    return any(node.id == head for node in parse(rule.name, rule.source).free_names())


ground = lru_cache(maxsize=64)(Grounding)
