"""The built-in functions of the rule language. Those that take slots skip a head's pad."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from neurometa.errors import InputError, RuleError
from neurometa.knowledge import algebra
from neurometa.knowledge.expressions import Expr
from neurometa.knowledge.hierarchy import Hierarchy
from neurometa.knowledge.syntax import operators, relations, values
from neurometa.knowledge.syntax.patterns import full_match
from neurometa.knowledge.syntax.table_rule import one_of_rows
from neurometa.knowledge.syntax.values import Choice, Guarded, condition, describe, integer

_MAX_DIGITS = 300
_MAX_LENGTHS = 500
_MAX_PAIRWISE = 150
_DOUBLED = (0, 2, 4, 6, 8, 1, 3, 5, 7, 9)
_DIGITS: dict[object, int] = {key: digit for digit in range(10) for key in (digit, str(digit))}


@dataclass
class Functions:
    """One method for each function. The knowledge lists the classes of the `declared` heads."""

    hierarchy: Hierarchy | None
    declared: Collection[str]
    requirements: list[Expr] = field(default_factory=list)
    """What must hold for the numbers read so far to be numbers. A comparison takes these over."""

    def abs(self, value: Any) -> Expr:
        number, zero = integer(value), algebra.constant(0)
        return algebra.choose(algebra.at_most(zero, number), number, algebra.subtract(zero, number))

    def range(self, *bounds: Any) -> list[int]:
        if not all(isinstance(bound, int) for bound in bounds) or bounds[2:] == (0,):
            raise RuleError("`range` needs constant integers, and a step other than 0.")
        numbers = range(*bounds)
        values.require_few(len(numbers[: values.MAX_ITEMS + 1]))
        return list(numbers)

    def sum(self, terms: Any) -> Expr:
        return algebra.add(_each(terms, integer, absent=0))

    def all(self, conditions: Any) -> Expr:
        return algebra.all_of(_each(conditions, condition, absent=1))

    def any(self, conditions: Any) -> Expr:
        return algebra.any_of(_each(conditions, condition, absent=0))

    def exactly(self, count: Any, conditions: Any) -> Expr:
        return algebra.equal(_count(conditions), integer(count))

    def at_most(self, count: Any, conditions: Any) -> Expr:
        return algebra.at_most(_count(conditions), integer(count))

    def at_least(self, count: Any, conditions: Any) -> Expr:
        return algebra.at_most(integer(count), _count(conditions))

    def length(self, slots: Any) -> Expr:
        return algebra.add(_each(slots, lambda _: algebra.constant(1), absent=0))

    def fills(self, slots: Any, count: Any) -> Expr:
        """Slots are as many as their head declares. Only text has to be held to a length."""
        return algebra.constant(1)

    def all_different(self, slots: Any) -> Expr:
        present = [_present(item) for item in _listed(slots)]
        terms = operators.comparable([item.value for item in present])
        if len(terms) > 2 and not all(map(algebra.table_of, terms)):
            values.require_few(len(terms), _MAX_PAIRWISE)
        # An absent item takes a value that nothing else has.
        spare = max((term.high for term in terms), default=0) + 1
        return algebra.all_different(
            [
                algebra.choose(condition(item.guard), term, algebra.constant(spare + number))
                for number, (item, term) in enumerate(zip(present, terms, strict=True))
            ]
        )

    def number(self, slots: Any) -> Expr:
        digits, is_number = _digits(slots)
        self.requirements.append(is_number)
        return _by_length(digits, _positional)

    def luhn(self, slots: Any) -> Expr:
        digits, is_number = _digits(slots)
        return algebra.all_of([is_number, _by_length(digits, _luhn)])

    def matches(self, slots: Any, pattern: Any) -> Expr:
        texts = [
            values.as_choice(values.choose(item.guard, values.pointwise(str, item.value), ""))
            for item in map(_present, values.leaves(slots))
        ]
        patterns = values.as_choice(pattern)
        if not all(isinstance(option, str) for option in patterns.options):
            raise RuleError(f"`matches` needs a pattern as text, not {describe(pattern)}.")
        cases = []
        for each in dict.fromkeys(patterns.options):
            is_chosen = algebra.pick(patterns.selector, [each == o for o in patterns.options])
            cases.append(algebra.implies(is_chosen, full_match(each, texts)))
        return algebra.all_of(cases)

    def is_a(self, child: Any, ancestor: Any) -> Expr:
        hierarchy = self.hierarchy
        if hierarchy is None:
            raise RuleError("`is_a` needs a hierarchy, and the knowledge has none.")
        below, above = _present(child), _present(ancestor)
        try:
            related = relations.is_a(hierarchy, below.value, above.value)
        except InputError as error:
            raise RuleError(str(error)) from None
        return algebra.implies(
            algebra.all_of([condition(below.guard), condition(above.guard)]), related
        )

    def table(self, slots: Any, rows: Any) -> Expr:
        return one_of_rows(slots, rows, self.declared)


def _listed(value: Any) -> list[Any]:
    if not values.is_list(value):
        raise RuleError(f"expected a list or a head with several slots, but got {describe(value)}.")
    return list(values.leaves(value))


def _present(item: Any) -> Guarded:
    """The item, guarded so that it does not count when it is a pad or was filtered out."""
    guard, value = (item.guard, item.value) if isinstance(item, Guarded) else (True, item)
    if not isinstance(value, Choice) or value.head is None or value.head.pad is None:
        return Guarded(value, guard)
    is_real = algebra.pick(value.selector, [option != value.head.pad for option in value.options])
    return Guarded(values.narrowed(value, is_real), algebra.all_of([condition(guard), is_real]))


def _each(collection: Any, convert: Callable[[Any], Expr], absent: int) -> list[Expr]:
    return [
        algebra.choose(condition(item.guard), convert(item.value), algebra.constant(absent))
        for item in map(_present, _listed(collection))
    ]


def _count(conditions: Any) -> Expr:
    return algebra.add(_each(conditions, condition, absent=0))


def _digits(slots: Any) -> tuple[list[tuple[Guarded, Expr]], Expr]:
    """Each item with its digit, and whether all those that are present are digits."""
    digits, checks = [], []
    for leaf in values.leaves(slots):
        if isinstance(leaf, Guarded):
            raise RuleError("the digits of a number cannot be filtered by a slot.")
        item = _present(leaf)
        choice = values.as_choice(item.value)
        is_digit = [isinstance(o, int | str) and o in _DIGITS for o in choice.options]
        if not any(is_digit):
            raise RuleError(f"expected a digit, but got {describe(item.value)}.")
        checks.append(
            algebra.implies(condition(item.guard), algebra.pick(choice.selector, is_digit))
        )
        table = [_DIGITS[o] if ok else 0 for o, ok in zip(choice.options, is_digit, strict=True)]
        digits.append((item, algebra.pick(choice.selector, table)))
    return digits, algebra.all_of(checks)


def _by_length(digits: list[tuple[Guarded, Expr]], read: Callable[[list[Expr]], Expr]) -> Expr:
    """Read the digits that are present, with a case for each place where the pads can start."""
    guards: dict[str, dict[int, Expr]] = {}
    for item, _ in digits:
        if item.guard is not True:
            guards.setdefault(item.value.head.name, {})[item.value.slot] = item.guard
    runs = [sorted(run.items()) for run in guards.values()]
    result: Expr | None = None
    for number, lengths in enumerate(product(*(range(len(run) + 1) for run in runs))):
        values.require_few(number, _MAX_LENGTHS)
        absent = {slot for run, n in zip(runs, lengths, strict=True) for slot, _ in run[n:]}
        case = read(
            [d for item, d in digits if item.guard is True or item.value.slot not in absent]
        )
        # Later cases are longer, and are tested first.
        reaches = algebra.all_of(run[n - 1][1] for run, n in zip(runs, lengths, strict=True) if n)
        result = case if result is None else algebra.choose(reaches, case, result)
    assert result is not None
    return result


def _positional(digits: list[Expr]) -> Expr:
    values.require_few(len(digits), _MAX_DIGITS)
    places = enumerate(reversed(digits))
    return algebra.add(reversed([algebra.multiply(algebra.constant(10**p), d) for p, d in places]))


def _luhn(digits: list[Expr]) -> Expr:
    terms = [
        algebra.pick(d, _DOUBLED) if (len(digits) - at) % 2 == 0 else d
        for at, d in enumerate(digits)
    ]
    return algebra.is_zero(algebra.remainder(algebra.add(terms), 10))
