"""Regular expressions over slots, unrolled into a condition with one layer of states per slot."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np

from neurometa.errors import LimitError, RuleError
from neurometa.knowledge import algebra
from neurometa.knowledge.accepts import Accepts
from neurometa.knowledge.expressions import Expr
from neurometa.knowledge.syntax.values import Choice

MAX_STATES = 20_000
# Unrolled, a pattern nests as deep as it has slots, and takes memory in their square.
_MAX_UNROLLED = 100

_CATEGORIES = {"DIGIT": r"\d", "SPACE": r"\s", "WORD": r"\w"}

# What is left to match: items that are ("one", regex), ("any", branches) or ("repeat", …).
Rest: TypeAlias = tuple[Any, ...]
State: TypeAlias = frozenset[Rest]


@lru_cache(maxsize=1024)
def start_of(pattern: str) -> State:
    # Python's own parser, so that a pattern means here what it means to `re`. It is private, so
    # a change to it must not stop the rules that have no pattern.
    parser = import_module("re._parser")
    try:
        tree = parser.parse(pattern)
    except (re.error, OverflowError) as error:
        raise RuleError(f"the pattern {pattern!r} is not valid: {error}.") from None
    if tree.state.flags & ~re.UNICODE:
        raise RuleError("a pattern cannot set flags.")
    return frozenset([_sequence(tree, at_start=True, at_end=True)])


def character_tests(ways: Iterable[Rest]) -> list[re.Pattern[str]]:
    """Every test on one character that a match can come to."""
    tests: list[re.Pattern[str]] = []
    for kind, body, *_ in (item for rest in ways for item in rest):
        tests += [body] if kind == "one" else character_tests(body if kind == "any" else [body])
    return list(dict.fromkeys(tests))


def advanced(unfolded: State, character: str) -> State:
    return frozenset(rest[1:] for rest in unfolded if rest and rest[0][1].match(character))


def full_match(pattern: str, texts: Sequence[Choice]) -> Expr:
    """Whether the slots' texts, joined, match the whole pattern."""
    start, matcher = start_of(pattern), Matcher()
    layers: list[dict[State, list[State]]] = []
    states = [start]
    for text in texts:
        layers.append({s: [matcher.after(s, option) for option in text.options] for s in states})
        states = list(dict.fromkeys(s for targets in layers[-1].values() for s in targets if s))
    if len(texts) > _MAX_UNROLLED:
        return _as_one_node(texts, layers, {s: () in matcher.unfolded(s) for s in states})
    accepts: dict[State, Expr] = {s: algebra.constant(() in matcher.unfolded(s)) for s in states}
    for text, layer in zip(reversed(texts), reversed(layers), strict=True):
        accepts = {
            state: algebra.any_of(
                algebra.all_of(
                    [algebra.pick(text.selector, [t == target for t in targets]), accepts[target]]
                )
                for target in dict.fromkeys(targets)
                if target
            )
            for state, targets in layer.items()
        }
    return accepts[start]


def _as_one_node(
    texts: Sequence[Choice], layers: list[dict[State, list[State]]], ends: dict[State, bool]
) -> Expr:
    """The layers as tables of moves. Each gains a last state, from which nothing can match."""
    moves = []
    states: list[list[State]] = [*map(list, layers[1:]), list(ends)]
    for text, layer, following in zip(texts, layers, states, strict=True):
        number, dead = {state: at for at, state in enumerate(following)}, len(following)
        rows = [[number.get(target, dead) for target in targets] for targets in layer.values()]
        moves.append(np.array([*rows, [dead] * len(text.options)], dtype=np.int32))
    selectors = tuple(text.selector for text in texts)
    run = Accepts(selectors, 0, 1, tuple(moves), np.array([*ends.values(), False]))
    return run if run.slots else algebra.constant(run.evaluate(np.zeros((1, 0), dtype=int))[0])


class Matcher:
    """Partial derivatives: a state is the set of ways in which the match can go on."""

    def __init__(self) -> None:
        self._unfolded: dict[State, State] = {}
        self._work = 0

    def after(self, state: State, text: str) -> State:
        for character in text:
            state = advanced(self.unfolded(state), character)
        return state

    def unfolded(self, state: State) -> State:
        """The same ways, each either finished or waiting for one character."""
        if state not in self._unfolded:
            seen, pending = set(state), list(state)
            while pending:
                fresh = set(_alternatives(pending.pop())) - seen
                seen |= fresh
                pending += fresh
                self._work += 1
                if self._work > MAX_STATES:
                    raise LimitError(
                        f"the pattern needs more than the limit of {MAX_STATES:,} states."
                    )
            self._unfolded[state] = frozenset(r for r in seen if not r or r[0][0] == "one")
        return self._unfolded[state]


def _alternatives(rest: Rest) -> Iterator[Rest]:
    match rest[:1]:
        case [("any", branches)]:
            yield from (branch + rest[1:] for branch in branches)
        case [("repeat", body, least, most)]:
            if least == 0:
                yield rest[1:]
            if most != 0:
                again = ("repeat", body, max(least - 1, 0), most and most - 1)
                yield (*body, again, *rest[1:])


def _sequence(tree: Any, at_start: bool = False, at_end: bool = False) -> Rest:
    sequence: list[Any] = []
    for position, (code, value) in enumerate(tree):
        ends = at_start and position == 0, at_end and position == len(tree) - 1
        match code.name:
            case "LITERAL" | "NOT_LITERAL" | "ANY" | "IN":
                sequence.append(("one", re.compile(_character(code.name, value))))
            case "BRANCH":
                sequence.append(("any", tuple(_sequence(branch, *ends) for branch in value[1])))
            case "SUBPATTERN" if not (value[1] or value[2]):
                sequence.extend(_sequence(value[3], *ends))
            case "MAX_REPEAT" | "MIN_REPEAT":
                most = None if str(value[1]) == "MAXREPEAT" else value[1]
                sequence.append(("repeat", _sequence(value[2]), value[0], most))
            case "AT" if value.name.startswith("AT_BEGINNING") and ends[0]:
                pass
            case "AT" if value.name.startswith("AT_END") and ends[1]:
                pass
            case _:
                raise RuleError(
                    "a pattern cannot have flags, inner anchors, look-arounds, back-references or "
                    "possessive repeats."
                )
    return tuple(sequence)


def _character(kind: str, value: Any) -> str:
    """The source of a pattern for one character."""
    match kind:
        case "ANY":
            return "."
        case "IN":
            return f"[{''.join(_character(code.name, part) for code, part in value)}]"
        case "NEGATE":
            return "^"
        case "NOT_LITERAL":
            return f"[^{re.escape(chr(value))}]"
        case "RANGE":
            return "-".join(re.escape(chr(end)) for end in value)
        case "CATEGORY":
            escape = _CATEGORIES[value.name.rsplit("_", 1)[1]]
            return escape.upper() if "_NOT_" in value.name else escape
    return re.escape(chr(value))
