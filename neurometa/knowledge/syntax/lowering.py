"""From the rules of a Knowledge, of whichever kind, to conditions on numbered slots."""

import re
from collections.abc import Collection
from typing import Any

from neurometa.knowledge import algebra
from neurometa.knowledge.expressions import Expr
from neurometa.knowledge.given import Digits
from neurometa.knowledge.heads import Head
from neurometa.knowledge.layout import Layout
from neurometa.knowledge.rules import Rule
from neurometa.knowledge.syntax import foreign
from neurometa.knowledge.syntax.declarations import Declarations
from neurometa.knowledge.syntax.functions import Functions
from neurometa.knowledge.syntax.interpreter import Interpreter, head_values
from neurometa.knowledge.syntax.parsing import parse


def lowered(
    knowledge: Declarations, layout: Layout, open_heads: Collection[str]
) -> dict[str, Expr]:
    """The condition of each rule of one row, and of each padded head: that only its end is pad."""
    scope = scope_of(knowledge, layout, open_heads)
    conditions = {}
    for name, rule in knowledge.rules.items():
        if callable(rule.source):
            conditions[name] = foreign.predicate(name, rule.source, layout)
        elif rule.is_smt:
            conditions[name] = foreign.smt(name, rule.source, layout)
        elif name not in knowledge.scene_rules:
            functions = functions_for(knowledge)
            conditions[name] = Interpreter(parse(name, rule.source), scope, functions).run()
    for name, head in layout.heads.items():
        if head.pad is not None and head.pad in head.classes:
            conditions[f"padding({name})"] = _only_trailing(head, layout.slots[name].start)
    return conditions


def scope_of(
    knowledge: Declarations, layout: Layout, open_heads: Collection[str]
) -> dict[str, Any]:
    """What each name stands for in a rule."""
    numbers = {n: h.numbers(layout) for n, h in layout.heads.items() if isinstance(h, Digits)}
    return {**knowledge.constants, **knowledge.tables, **head_values(layout, open_heads), **numbers}


def functions_for(knowledge: Declarations) -> Functions:
    declared = {name for name, head in knowledge.heads.items() if head.classes}
    return Functions(knowledge.hierarchy, declared)


def names_head(rule: Rule, head: str) -> bool:
    """Whether the rule's source refers to the head."""
    if callable(rule.source):
        return head in foreign.predicate_heads(rule.name, rule.source)
    if rule.is_smt:
        symbols = foreign.smt_script(rule.name, rule.source)[1]
        return any(re.fullmatch(rf"{head}(_\d+)*", symbol) for symbol in symbols)
    return any(node.id == head for node in parse(rule.name, rule.source).free_names())


def _only_trailing(head: Head, start: int) -> Expr:
    is_pad = [value == head.pad for value in head.classes]
    pads = [algebra.lookup(start + at, is_pad) for at in range(head.size)]
    return algebra.all_of(map(algebra.implies, pads, pads[1:]))
