"""Conditions on one string. Each can test strings directly, and can become an automaton.

The two ways share little code, so the first is a check on the second. Conditions are values:
equal ones share what is compiled.
"""

import operator
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from typing import Any, ClassVar

import numpy as np

from neurometa.knowledge.compiler.graphs import TooLargeError
from neurometa.knowledge.syntax import patterns
from neurometa.knowledge.text.automaton import DEAD, Automaton
from neurometa.support.arrays import Array

DIGITS = {str(digit): digit for digit in range(10)}

_DOUBLED = (0, 2, 4, 6, 8, 1, 3, 5, 7, 9)


class Condition(ABC):
    @property
    def effort(self) -> int:
        """0 if the automaton serves any length. Higher, the more that it costs for each length."""
        return 0

    @abstractmethod
    def holds(self, strings: Sequence[str]) -> Array:
        """Whether each string meets it."""

    @abstractmethod
    def automaton(self, characters: str, lengths: Sequence[int]) -> Automaton:
        """One that is right about the strings of these lengths. May raise TooLargeError."""


@dataclass(frozen=True)
class Not(Condition):
    part: Condition

    @property
    def effort(self) -> int:
        return self.part.effort

    def holds(self, strings: Sequence[str]) -> Array:
        return ~self.part.holds(strings)

    def automaton(self, characters: str, lengths: Sequence[int]) -> Automaton:
        return self.part.automaton(characters, lengths).negated()


@dataclass(frozen=True)
class _Junction(Condition):
    parts: tuple[Condition, ...]
    _IS_ALL: ClassVar[bool]

    @classmethod
    def of(cls, conditions: Iterable[Condition]) -> Condition:
        """Flattened, with the cheap parts first."""
        nested = (each.parts if isinstance(each, cls) else [each] for each in conditions)
        parts = dict.fromkeys(part for each in nested for part in each)
        if (decided := NEVER if cls._IS_ALL else ALWAYS) in parts:
            return decided
        ordered = sorted(parts, key=lambda part: part.effort)
        return ordered[0] if len(ordered) == 1 else cls(tuple(ordered))

    @property
    def effort(self) -> int:
        return max((part.effort for part in self.parts), default=0)

    def holds(self, strings: Sequence[str]) -> Array:
        result = np.full(len(strings), self._IS_ALL)
        for part in self.parts:
            undecided = np.flatnonzero(result == self._IS_ALL)
            result[undecided] = part.holds([strings[at] for at in undecided.tolist()])
        return result


class AllOf(_Junction):
    _IS_ALL = True

    def automaton(self, characters: str, lengths: Sequence[int]) -> Automaton:
        automaton, left_out = self.relaxed(characters, lengths)
        if left_out:
            raise TooLargeError
        return automaton

    def relaxed(self, characters: str, lengths: Sequence[int]) -> tuple[Automaton, list[Condition]]:
        """The automaton of the parts that fit the budget, and the other parts."""
        so_far, left_out = Automaton.constant(len(characters), True), list(self.parts)
        for part in self.parts:
            if part.effort:
                lengths = sorted({*lengths} & {*so_far.lengths(max(lengths, default=0))})
            with suppress(TooLargeError):
                own = part.automaton(characters, lengths)
                is_first = len(left_out) == len(self.parts)
                so_far = own if is_first else so_far.joined(own, both=True).minimal()
                left_out.remove(part)
        return so_far, left_out


class AnyOf(_Junction):
    _IS_ALL = False

    def automaton(self, characters: str, lengths: Sequence[int]) -> Automaton:
        return reduce(
            lambda so_far, part: so_far.joined(
                part.automaton(characters, lengths), False
            ).minimal(),
            self.parts,
            Automaton.constant(len(characters), False),
        )


ALWAYS, NEVER = AllOf(()), AnyOf(())


def negation(condition: Condition) -> Condition:
    return NEVER if condition == ALWAYS else ALWAYS if condition == NEVER else Not(condition)


@dataclass(frozen=True)
class Pattern(Condition):
    """The whole string matches a regular expression. Unlike `re`, it never backtracks."""

    pattern: str

    def __post_init__(self) -> None:
        patterns.start_of(self.pattern)

    def holds(self, strings: Sequence[str]) -> Array:
        start = patterns.start_of(self.pattern)
        return np.array([() in _unfolded(reduce(_after, each, start)) for each in strings], bool)

    def automaton(self, characters: str, lengths: Sequence[int]) -> Automaton:
        start = patterns.start_of(self.pattern)
        tests = patterns.character_tests(start)
        return _explored(
            start,
            lambda state, character: _after(state, character) or None,
            lambda state: () in _unfolded(state),
            *grouped(characters, lambda character: passed(tests, character)),
        )


@dataclass(frozen=True)
class Words(Condition):
    """The string is one of a list."""

    words: frozenset[str] = field(repr=False)

    def holds(self, strings: Sequence[str]) -> Array:
        return np.array([each in self.words for each in strings], dtype=bool)

    def automaton(self, characters: str, lengths: Sequence[int]) -> Automaton:
        return _lexicon(self.words, characters)


@dataclass(frozen=True)
class Luhn(Condition):
    """One digit or more, which pass the Luhn check."""

    def holds(self, strings: Sequence[str]) -> Array:
        def total(digits: str) -> int:
            return sum(map(int, digits[::-2])) + sum(_DOUBLED[int(d)] for d in digits[-2::-2])

        return np.array([is_number(each) and total(each) % 10 == 0 for each in strings], bool)

    def automaton(self, characters: str, lengths: Sequence[int]) -> Automaton:
        # The sum if the string ends here, and what it adds if one more digit follows.
        def step(sums: tuple[int, int], digit: int) -> tuple[int, int]:
            return (sums[1] + digit) % 10, (sums[0] + _DOUBLED[digit]) % 10

        return _of_digits((0, 0), step, lambda sums: sums[0] == 0, characters)


@dataclass(frozen=True)
class Number(Condition):
    """One digit or more, whose value, or its remainder, passes `operator.TEST(…, bound)`."""

    test: str
    bound: int
    modulus: int | None = None

    def holds(self, strings: Sequence[str]) -> Array:
        def passes(digits: str) -> bool:
            # `int` refuses thousands of digits.
            value = reduce(lambda total, digit: total * 10 + DIGITS[digit], digits, 0)
            return self._passes(value % self.modulus if self.modulus else value, self.bound)

        return np.array([is_number(each) and passes(each) for each in strings], dtype=bool)

    def automaton(self, characters: str, lengths: Sequence[int]) -> Automaton:
        if modulus := self.modulus:
            return _of_digits(
                0,
                lambda rest, digit: (rest * 10 + digit) % modulus,
                lambda rest: self._passes(rest, self.bound),
                characters,
            )
        bound = [int(digit) for digit in str(max(self.bound, 0)).lstrip("0")]

        # How many significant digits have been read, and how they compare with the bound's.
        def step(state: tuple[int, int], digit: int) -> tuple[int, int]:
            count, order = state
            if count == digit == 0:
                return state
            if count >= len(bound):
                return len(bound) + 1, 0
            return count + 1, order or (digit > bound[count]) - (digit < bound[count])

        goal = (len(bound), 0) if self.bound >= 0 else (-1, 0)
        return _of_digits((0, 0), step, lambda state: self._passes(state, goal), characters)

    def _passes(self, value: Any, bound: Any) -> bool:
        return bool(getattr(operator, self.test)(value, bound))


@dataclass(frozen=True)
class Opaque(Condition):
    """A Python function of the string, which no automaton can stand for."""

    test: Callable[[str], bool]

    def holds(self, strings: Sequence[str]) -> Array:
        return np.array([self.test(each) for each in strings], dtype=bool)

    def automaton(self, characters: str, lengths: Sequence[int]) -> Automaton:
        raise TooLargeError


def is_number(string: str) -> bool:
    return string.isascii() and string.isdigit()


def passed(tests: Iterable[re.Pattern[str]], character: str) -> tuple[bool, ...]:
    return tuple(test.match(character) is not None for test in tests)


def grouped(characters: str, kind: Callable[[str], Hashable]) -> tuple[str, Array]:
    """One character of each kind, and for every character, which of those stands for it."""
    numbers: dict[Hashable, int] = {}
    column_of = np.array([numbers.setdefault(kind(c), len(numbers)) for c in characters], np.int64)
    return "".join(characters[at] for at in np.unique(column_of, True)[1]), column_of


def _explored(
    start: Any,
    step: Callable[[Any, str], Any],
    accepts: Callable[[Any], bool],
    samples: str,
    column_of: Array,
) -> Automaton:
    """The automaton of all the states that `step` reaches. None is the dead one."""
    numbers, states, table = {None: DEAD, start: 0}, [start], []
    for state in states:
        for target in (step(state, character) for character in samples):
            if target not in numbers:
                numbers[target] = len(states)
                states.append(target)
            table.append(numbers[target])
        if len(states) > patterns.MAX_STATES:
            raise TooLargeError
    moves = np.array(table, dtype=np.int64).reshape(len(states), len(samples))
    return Automaton.of_table(moves, column_of, np.array([*map(accepts, states)])).minimal()


def _of_digits(
    start: Any, step: Callable[[Any, int], Any], accepts: Callable[[Any], bool], characters: str
) -> Automaton:
    """Of one digit or more. A state is whether any has been read, and the caller's own."""
    return _explored(
        (False, start),
        lambda state, c: (True, step(state[1], DIGITS[c])) if c in DIGITS else None,
        lambda state: state[0] and accepts(state[1]),
        *grouped(characters, DIGITS.get),
    )


@lru_cache(maxsize=16)
def _lexicon(words: frozenset[str], characters: str) -> Automaton:
    code = {character: at for at, character in enumerate(characters)}
    spelt = ([code.get(character, DEAD) for character in word] for word in words)
    return Automaton.of_words(len(code), [word for word in spelt if DEAD not in word]).minimal()


@lru_cache(maxsize=1 << 14)
def _unfolded(state: patterns.State) -> patterns.State:
    return patterns.Matcher().unfolded(state)


@lru_cache(maxsize=1 << 16)
def _after(state: patterns.State, character: str) -> patterns.State:
    return patterns.advanced(_unfolded(state), character)
