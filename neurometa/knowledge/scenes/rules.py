"""A knowledge's rules across rows, applied to heads whose classes are all known."""

import ast
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

from neurometa.errors import ContradictionError, RuleError
from neurometa.knowledge import algebra
from neurometa.knowledge.components import Component
from neurometa.knowledge.layout import Layout
from neurometa.knowledge.rules import Rule
from neurometa.knowledge.scenes.aggregates import Same
from neurometa.knowledge.scenes.clauses import Clause
from neurometa.knowledge.scenes.language import SceneInterpreter
from neurometa.knowledge.scenes.links import Link
from neurometa.knowledge.syntax.declarations import Declarations
from neurometa.knowledge.syntax.lowering import functions_for, scope_of
from neurometa.knowledge.syntax.parsing import parse


class SceneRules:
    """Each rule across rows as clauses. Get one as `Grounding.across`."""

    def __init__(
        self, knowledge: Declarations, layout: Layout, open_heads: Collection[str]
    ) -> None:
        self.layout = layout
        rules = [knowledge.rules[name] for name in knowledge.scene_rules]
        self.hard = tuple(rule.name for rule in rules if rule.is_hard)
        self.soft = tuple(rule.name for rule in rules if rule.weight is not None)
        self.flags = tuple(rule.name for rule in rules if rule.action == "flag")
        scope = scope_of(knowledge, layout, open_heads) if rules else {}
        self._clauses: dict[str, list[Clause]] = {}
        for rule in rules:
            source = parse(rule.name, str(rule.source))
            reader = SceneInterpreter(source, scope, functions_for(knowledge), layout)
            whole, is_soft = reader.run(), rule.weight is not None
            self._clauses[rule.name] = [
                Clause(
                    rule.name, each, layout, reader.skips_first, is_soft, _is_steady(source.tree)
                )
                for each in ([whole] if is_soft else algebra.conjuncts(whole))
            ]
            for clause in self._clauses[rule.name]:
                _require_usable(clause, rule, is_closed=not open_heads)

    def clauses(self, rules: Iterable[str]) -> list[Clause]:
        return [clause for name in rules for clause in self._clauses[name]]

    @cached_property
    def averaged(self) -> list[int]:
        """The scored slots that a hard `same` names. Their log scores are averaged."""
        clauses = (each for each in self.clauses(self.hard) if isinstance(each.condition, Same))
        return sorted({slot for clause in clauses for slot in clause.slots})

    @cached_property
    def lone_links(self) -> list[Link]:
        """A link for each clause of the hard and the flagging rules."""
        return [Link([each], self.layout) for each in self.clauses(self.hard + self.flags)]

    def links(self, components: Sequence[Component]) -> list[Link]:
        """The hard and soft clauses, grouped so that no slot or rule of a row joins two groups."""
        groups: list[tuple[set[int], list[Clause]]] = []
        for clause in self.clauses(self.hard + self.soft):
            reach, members = set(clause.slots), [clause]
            for component in components:
                if not reach.isdisjoint(slots := component.slots.tolist()):
                    reach.update(slots)
            for group in [group for group in groups if group[0] & reach]:
                groups.remove(group)
                reach, members = reach | group[0], group[1] + members
            groups.append((reach, members))
        bound = {slot for component in components for slot in component.slots.tolist()}
        return [Link(members, self.layout, sorted(reach & bound)) for reach, members in groups]


def _is_steady(tree: ast.expr) -> bool:
    if not isinstance(tree, ast.Compare) or [type(each) for each in tree.ops] != [ast.Eq]:
        return False
    head, other = sorted(map(ast.unparse, [tree.left, *tree.comparators]), key=len)
    return other == f"previous({head})"


def _require_usable(clause: Clause, rule: Rule, is_closed: bool) -> None:
    layout = clause.layout
    for slot in (column % len(layout.owners) for column in clause.reads):
        if layout.is_hidden[slot]:
            raise RuleError(
                f"Rule {rule.name!r} reaches across rows, so it cannot name the hidden head "
                f"{layout.owners[slot].name!r}. State it of the scored heads that fix that one."
            )
    is_alone = rule.is_hard and isinstance(clause.condition, Same)
    has_same = any(isinstance(each, Same) for each in clause.aggregates)
    if has_same and not is_alone and rule.action != "flag":
        raise RuleError(
            f"Rule {rule.name!r} uses `same`, which averages the scores of a scene, so it must "
            "hold without conditions or a weight. For a soft form, use `head == previous(head)`."
        )
    if rule.is_hard and is_closed and clause.condition.high == 0 and not clause.skips_first:
        raise ContradictionError(f"Rule {rule.name!r} can never hold: it contradicts itself.")
