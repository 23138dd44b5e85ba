"""The hypothesis space: what a rule about a new concept may say."""

import ast
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import product
from string import Formatter
from typing import Any, NamedTuple, TypeAlias

from neurometa.errors import InputError, suggest
from neurometa.knowledge.heads import ClassValue
from neurometa.knowledge.syntax.parsing import parse

NEW = "new"

Relation: TypeAlias = tuple[str, str, str]
"""(subject, relation, object)."""


class Condition:
    """A family of conditions: a `template` in the rule language, and the values of its fields.

    `{new}` stands for a new class, and every other field runs over the keyword of its name.
    `relation` is what a rule that uses the condition says of its concept, as an edge of the
    knowledge graph: three templates, one end of which is "{new}".

    Examples:
        >>> either_is_new = nm.learning.Condition("size[{at}] == {new}", at=[0, 1])
    """

    def __init__(
        self, template: str, /, relation: Relation | None = None, **values: Iterable[Any]
    ) -> None:
        self.template, self.relation = template, relation
        self.values = {name: _plain(list(each)) for name, each in values.items()}
        if relation is not None and (len(relation) != 3 or "{new}" not in relation[::2]):
            raise InputError(
                f'The relation {relation!r} needs three parts, with "{{new}}" at an end.'
            )
        for field in _fields(template, *(relation or ())) - {NEW, *values}:
            raise InputError(f"{{{field}}} has no values in {template!r}. {suggest(field, values)}")

    def atoms(self, new_classes: Sequence[ClassValue]) -> Iterator["Atom"]:
        for new in new_classes if NEW in _fields(self.template) else [None]:
            for values in product(*self.values.values()):
                yield Atom(self, tuple(zip(self.values, values, strict=True)), new)


@dataclass(frozen=True)
class Space:
    """The rules that a `ConceptLearner` may learn.

    Rules of the form `implies(body, target == conclusion)`. `target` is the given head that holds a
    row's result. A body joins up to `max_length` of the `conditions` with `and`, and the conclusion
    is any of the target's classes unless `conclusions` lists them. Only rules about a new class or
    a new result are considered.

    Examples:
        >>> space = nm.learning.Space("less", [nm.learning.Condition("size[0] == {new}")])
    """

    target: str
    conditions: Sequence[Condition]
    _: KW_ONLY
    max_length: int = 2
    conclusions: Sequence[ClassValue] | None = None

    def __post_init__(self) -> None:
        is_usable = all(isinstance(each, Condition) for each in self.conditions)
        if not (self.conditions and is_usable and self.max_length >= 1):
            raise InputError("A Space needs a list of `Condition`s, and a `max_length` above 0.")


class Atom(NamedTuple):
    """A condition with its fields filled in."""

    condition: Condition
    values: tuple[tuple[str, Any], ...]
    new: ClassValue | None

    def text(self, names: Mapping[Any, ClassValue]) -> str:
        """`names` replaces the placeholders of new classes."""
        fields = {**dict(self.values), NEW: names.get(self.new, self.new)}
        return self.condition.template.format_map({k: repr(v) for k, v in fields.items()})

    def relation(self) -> Relation | None:
        """With "{new}" left standing for the concept."""
        if self.condition.relation is None:
            return None
        fields = {**dict(self.values), NEW: "{new}"}
        subject, relation, thing = (part.format_map(fields) for part in self.condition.relation)
        return subject, relation, thing


class Hypothesis(NamedTuple):
    body: tuple[Atom, ...]
    conclusion: ClassValue

    def mentions(self, value: ClassValue) -> bool:
        return any(atom.new == value for atom in self.body)


def tidy(text: str) -> str:
    """A rule without needless brackets."""
    return ast.unparse(parse(text, text).tree)


def _plain(value: Any) -> Any:
    """Something hashable whose `repr` is in the rule language."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(_plain, value)) if isinstance(value, list | tuple | range) else value


def _fields(*templates: str) -> set[str]:
    return {f for each in templates for _, f, _, _ in Formatter().parse(each) if f is not None}
