"""Adding new rules to old knowledge, which gives way exactly where the two conflict."""

import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

from neurometa.errors import RuleError
from neurometa.knowledge import Knowledge, algebra
from neurometa.knowledge.components import Component
from neurometa.knowledge.expressions import Expr
from neurometa.knowledge.layout import Layout
from neurometa.knowledge.solvers.deadlines import OutOfTimeError
from neurometa.knowledge.solvers.oracle import Refusal
from neurometa.learning.concepts.space import Hypothesis, tidy
from neurometa.learning.concepts.vocabulary import Vocabulary, grounded

_SECONDS = 10.0


class Revision(NamedTuple):
    knowledge: Knowledge
    specialised: dict[str, list[str]]
    """For each rule that gave way, the new rules that it gave way to."""


def revised(vocabulary: Vocabulary, rules: Sequence[Hypothesis]) -> Revision:
    """The old rules and the new, of which the earlier take precedence.

    An old rule R conflicts with `implies(body, conclusion)` if some labelling, seen or not, has
    the body and the conclusion and breaks R. It then becomes `implies(not body, R)`. For a body
    l₁ … l_m that is the same as the m rules "R, unless l_j" of Huang et al. (2023).
    """
    target, specs = vocabulary.target, vocabulary.old_rules()
    names = rule_names(vocabulary, rules)
    bodies = {
        name: " and ".join(f"({text})" for text in vocabulary.conditions(rule.body))
        for name, rule in zip(names, rules, strict=True)
    }
    conclusions = {name: rule.conclusion for name, rule in zip(names, rules, strict=True)}
    # Soft and flagging rules give way like hard ones.
    plain = {
        name: {key: spec[key] for key in spec.keys() & {"rule", "smt"}}
        for name, spec in specs.items()
    }
    grounding = grounded(vocabulary.knowledge(plain | bodies))
    layout, conditions = grounding.layout, dict(grounding.conditions)
    slot, results = layout.slots[target].start, layout.heads[target].classes
    deciding = [name for name in specs if slot in conditions[name].slots]
    background = [
        condition
        for name, condition in conditions.items()
        if name not in (*deciding, *names)
        and (name not in specs or vocabulary.old.rules[name].is_hard)
    ]

    specialised: dict[str, list[str]] = {}
    for name, conclusion in conclusions.items():
        concluded = algebra.lookup(slot, [value == conclusion for value in results])
        derived = [*background, conditions[name], concluded]
        for other in deciding:
            if _is_possible([*derived, algebra.is_zero(conditions[other])], layout):
                specialised.setdefault(other, []).append(name)
        rivals = [other for other in names[: names.index(name)] if conclusions[other] != conclusion]
        for other in rivals:
            if _is_possible([*background, conditions[name], conditions[other]], layout):
                specialised.setdefault(name, []).append(other)
        specs[name] = {"rule": tidy(f"implies({bodies[name]}, {target} == {conclusion!r})")}

    for name, winners in specialised.items():
        if not isinstance(text := specs[name].get("rule"), str):
            raise RuleError(
                f"Rule {name!r} conflicts with `{specs[winners[0]]['rule']}`. Write it in the "
                "rule language, so that it can be specialised."
            )
        unless = " and ".join(f"not ({bodies[winner]})" for winner in winners)
        specs[name]["rule"] = tidy(f"implies({unless}, (\n{text}\n))")
    # No old rule can give a new result, so the new rules are the only ways to it.
    for result in vocabulary.results:
        if ways := [f"({bodies[name]})" for name in names if conclusions[name] == result]:
            [name] = unused_names("only", 1, specs)
            specs[name] = {"rule": tidy(f"implies({target} == {result!r}, {' or '.join(ways)})")}
    return Revision(vocabulary.knowledge(specs), specialised)


def rule_names(vocabulary: Vocabulary, rules: Sequence[Hypothesis]) -> list[str]:
    return unused_names("learned", len(rules), vocabulary.old.rules)


def unused_names(stem: str, count: int, taken: Collection[object]) -> list[str]:
    names = (f"{stem}_{number}" for number in range(1, len(taken) + count + 1))
    return [name for name in names if name not in taken][:count]


def _is_possible(conditions: Sequence[Expr], layout: Layout) -> bool:
    """True if undecided: specialising a rule that had no conflict does no harm."""
    component = Component(conditions, (), layout)
    oracle = component.oracle(component.slots.tolist())
    try:
        return not isinstance(oracle.check({}, time.monotonic() + _SECONDS, unique=False), Refusal)
    except OutOfTimeError:
        return True
