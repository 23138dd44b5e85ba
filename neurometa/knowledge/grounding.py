"""Knowledge applied to heads whose classes are all known."""

from collections.abc import Collection
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np

from neurometa.errors import ContradictionError, NeurometaError, RuleError
from neurometa.knowledge import algebra
from neurometa.knowledge.components import Component, checks_of, independent_components
from neurometa.knowledge.expressions import Expr
from neurometa.knowledge.heads import Head
from neurometa.knowledge.layout import Layout
from neurometa.knowledge.scenes.links import Link
from neurometa.knowledge.scenes.rules import SceneRules
from neurometa.knowledge.syntax.declarations import Declarations
from neurometa.knowledge.syntax.lowering import lowered, names_head
from neurometa.support.arrays import Array

if TYPE_CHECKING:
    from neurometa.knowledge.checks import Checks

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
        knowledge: Declarations,
        heads: tuple[Head, ...],
        open_heads: frozenset[str],
        unbounded: tuple[str, ...] = (),
    ) -> None:
        self.knowledge, self._open_heads, self.unbounded = knowledge, open_heads, unbounded
        rules = {n: rule for n, rule in knowledge.rules.items() if n not in knowledge.scene_rules}
        self.soft = tuple(name for name, rule in rules.items() if rule.weight is not None)
        self.flags = tuple(name for name, rule in rules.items() if rule.action == "flag")
        self.heads = heads
        extra = [
            Head(PRESENT, (len(unbounded),), (False, True), "given", attributes=unbounded),
            Head(SOFT, (len(self.soft),), (False, True), attributes=self.soft),
        ]
        self.layout = Layout([*heads, *(head for head in extra if head.size)])
        conditions = lowered(knowledge, self.layout, open_heads)
        self.conditions = {name: self._waived(name, each) for name, each in conditions.items()}
        self.hard = tuple(name for name in self.conditions if name not in self.soft + self.flags)
        self.across = SceneRules(knowledge, self.layout, open_heads)
        """The rules across rows. All else here is about the rules of one row."""
        self._components: dict[frozenset[str], list[Component]] = {}

    def components(self, rules: Collection[str]) -> list[Component]:
        """The independent components of some rules, all taken as hard."""
        key = frozenset(rules)
        if key not in self._components:
            chosen = ((name, each) for name, each in self.conditions.items() if name in key)
            self._components[key] = independent_components(chosen, self.layout)
        return self._components[key]

    def holds(
        self,
        rules: Collection[str],
        assignment: Array,
        unique: bool = False,
        undecided: bool = True,
    ) -> Array:
        """Whether each row's known codes can be completed so that all these rules hold."""
        result = np.ones(len(assignment), dtype=bool)
        for component in self.components(rules):
            result &= component.holds(assignment, unique, undecided=undecided)
        return result

    @cached_property
    def repair_components(self) -> list[Component]:
        """What a repair must satisfy: the hard rules, and each soft rule tied to its slot."""
        components = self.components(self.hard)
        self._refuse_contradictions(components)
        if self.soft:
            hard = [(name, self.conditions[name]) for name in self.hard]
            tied = [(name, self._tied(name)) for name in self.soft]
            components = independent_components(hard + tied, self.layout)
        self._refuse_hollow_uniqueness(components)
        return components

    @cached_property
    def links(self) -> list[Link]:
        """What a repair must satisfy across rows."""
        return self.across.links(self.repair_components)

    @cached_property
    def free_slots(self) -> Array:
        """The scored slots that no repair touches."""
        bound = [slot for component in self.repair_components for slot in component.slots.tolist()]
        return np.setdiff1d(np.flatnonzero(self.layout.is_scored), bound)

    @cached_property
    def is_plain(self) -> bool:
        """Whether all rules are hard and compile, and no head is hidden."""
        if self.soft or self.flags or self.layout.is_hidden.any():
            return False
        return all(component.whole for component in self.repair_components)

    def verify(self, repairs: Array) -> None:
        """No engine is taken at its word: evaluate the rules on the assignments that it gave."""
        if not np.count_nonzero(self._repair_checks.broken(repairs)):
            return
        for component in self.repair_components:
            if np.count_nonzero(component.condition.evaluate(repairs)) < len(repairs):
                raise NeurometaError(
                    f"A repair broke {list(component.rules)}. Is a predicate random?"
                )
        raise NeurometaError("A repair broke the rules, and then did not. Is a predicate random?")

    @cached_property
    def checks(self) -> "Checks":
        """Counts the rules that rows break, where no slot is unknown."""
        return checks_of(list(self.conditions.values()))

    @cached_property
    def _repair_checks(self) -> "Checks":
        return checks_of([each for part in self.repair_components for each in part.conditions])

    def _waived(self, name: str, condition: Expr) -> Expr:
        """The condition, for the rows that have every unbounded head that its rule names."""
        rule = self.knowledge.rules.get(name)
        for at, head in enumerate(self.unbounded):
            if rule and names_head(rule, head):
                is_present = self.layout.code(self.layout.slots[PRESENT].start + at)
                condition = algebra.implies(is_present, condition)
        return condition

    def _tied(self, name: str) -> Expr:
        """That a soft rule's slot says whether the rule is obeyed."""
        is_obeyed = self.layout.code(self.layout.slots[SOFT].start + self.soft.index(name))
        condition = self.conditions[name]
        return algebra.choose(is_obeyed, condition, algebra.is_zero(condition))

    def _refuse_hollow_uniqueness(self, components: list[Component]) -> None:
        bound = {slot for component in components for slot in component.slots.tolist()}
        for slot in np.flatnonzero(self.layout.is_unique & (self.layout.sizes > 1)).tolist():
            if slot not in bound:
                raise RuleError(f"{self.layout.name(slot)} is to be unique, but no rule binds it.")
        hidden = {
            slot
            for component in components
            if len(component.unique)
            for slot in component.hidden.tolist()
        }
        for name in self.soft:
            if self.conditions[name].slots & hidden:
                raise RuleError(
                    f"The soft rule {name!r} names a hidden slot, and so would decide between "
                    "solutions that are to be unique. Make it hard, or drop `unique`."
                )

    def _refuse_contradictions(self, components: list[Component]) -> None:
        for component in components:
            heads = {self.layout.owners[slot].name for slot in component.slots.tolist()}
            # Other rows may bring classes that would do.
            if (
                heads or self.layout.heads.keys()
            ) & self._open_heads or not component.is_contradictory:
                continue
            guilty = list(component.rules)
            for name in component.rules:
                rest = [other for other in guilty if other != name]
                guilty = (
                    rest if any(each.is_contradictory for each in self.components(rest)) else guilty
                )
            if len(guilty) == 1:
                raise ContradictionError(
                    f"Rule {guilty[0]!r} can never hold: it contradicts itself."
                )
            raise ContradictionError(
                f"The rules {guilty} contradict each other: no labelling obeys them all."
            )


ground = lru_cache(maxsize=64)(Grounding)
