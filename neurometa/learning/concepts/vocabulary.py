"""Knowledge whose heads have gained classes that its rules were not written for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from neurometa.errors import RuleError
from neurometa.knowledge import Knowledge
from neurometa.knowledge.grounding import Grounding, ground
from neurometa.knowledge.heads import ClassValue
from neurometa.learning.concepts.space import Atom, tidy


@dataclass(frozen=True)
class Vocabulary:
    """The `old` knowledge, with new `classes` in its scored heads and new `results` in `target`.

    `names` replaces the placeholders of new classes.
    """

    old: Knowledge
    target: str
    classes: Sequence[ClassValue]
    results: Sequence[ClassValue]
    names: Mapping[Any, ClassValue] = field(default_factory=dict)

    def knowledge(self, rules: Mapping[str, Any]) -> Knowledge:
        """These rules over the wider heads, with the old constants, tables and hierarchy."""
        named = [self.names.get(each, each) for each in self.classes]
        heads = {}
        for name, head in self.old.heads.items():
            extra = named if head.kind == "scored" else self.results if name == self.target else ()
            heads[name] = replace(head, classes=(*head.classes, *extra)).to_spec()
        return Knowledge(**{**self.old.to_dict(), "heads": heads, "rules": rules})

    def old_rules(self) -> dict[str, dict[str, Any]]:
        """The old rules. One that cannot be read of a new class is silent where there is one."""
        specs = {name: rule.to_spec() for name, rule in self.old.rules.items()}
        for name in self._unreadable(specs):
            if isinstance(text := specs[name].get("rule"), str):
                specs[name]["rule"] = tidy(f"implies({self._familiar(text)}, (\n{text}\n))")
        return specs

    def conditions(self, atoms: Sequence[Atom]) -> list[str]:
        """The atoms as text. One that cannot be read of a new class is false where there is one."""
        texts = [atom.text(self.names) for atom in atoms]
        for text in self._unreadable({text: text for text in texts}):
            texts = [f"{self._familiar(t)} and ({t})" if t == text else t for t in texts]
        return texts

    def _unreadable(self, rules: Mapping[str, Any]) -> list[str]:
        """The rules that do arithmetic on a class, look it up in a map, or the like."""
        try:
            self.knowledge(rules)
        except RuleError:
            if len(rules) == 1:
                return list(rules)
            return [name for name, rule in rules.items() if self._unreadable({name: rule})]
        return []

    def _familiar(self, text: str) -> str:
        """That the slots which a rule reads hold old classes. A faulty rule raises here."""
        grounding = grounded(Knowledge(**{**self.old.to_dict(), "rules": {text: text}}))
        layout = grounding.layout
        tests = [
            f"{layout.name(slot)} in {list(layout.owners[slot].classes)}"
            for slot in sorted(grounding.conditions[text].slots)
            if (self.classes and layout.is_scored[slot])
            or (self.results and layout.owners[slot].name == self.target)
        ]
        return " and ".join(tests) or "True"


def grounded(knowledge: Knowledge) -> Grounding:
    """The grounding of knowledge that declares all its classes."""
    heads = tuple(sorted(knowledge.heads.values(), key=lambda head: head.name))
    return ground(knowledge, heads, frozenset())
