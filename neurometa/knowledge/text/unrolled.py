"""Any other part of a rule: read once for each length, as if the text were that many slots."""

import ast
import string
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from neurometa.errors import InputError, LimitError
from neurometa.knowledge import algebra
from neurometa.knowledge.compiler.graphs import Graph, TooLargeError
from neurometa.knowledge.compiler.translation import MAX_CELLS, compile_in_order
from neurometa.knowledge.expressions import Expr
from neurometa.knowledge.heads import Head
from neurometa.knowledge.syntax import patterns
from neurometa.knowledge.syntax.declarations import Declarations
from neurometa.knowledge.syntax.parsing import Source
from neurometa.knowledge.syntax.values import Choice, Grid
from neurometa.knowledge.text.automaton import DEAD, Automaton
from neurometa.knowledge.text.conditions import DIGITS, Condition, grouped, passed
from neurometa.knowledge.text.reading import TextInterpreter
from neurometa.support.arrays import Array

MAX_LENGTHS = 100
"""How many lengths may each need a diagram of their own."""

_COUNTING = ("length", "fills")
# These tell characters apart only as digits, or by patterns.
_COARSE = (*_COUNTING, "number", "luhn", "matches")


@dataclass(frozen=True)
class Unrolled(Condition):
    """The part `node` of a rule on the head `text`, with these values of other heads."""

    source: Source
    node: ast.expr
    text: str
    knowledge: Declarations
    others: tuple[tuple[str, Any], ...]

    @property
    def effort(self) -> int:
        return 1 if self._only_counts or self._reach is not None else 2

    def holds(self, strings: Sequence[str]) -> Array:
        # With all of ASCII, the alphabet seldom changes from batch to batch.
        characters = "".join(sorted({*string.printable, *"".join(strings)}))
        samples, column_of = _grouped(self, characters)
        code = dict(zip(characters, column_of.tolist(), strict=True))
        cut = [each[: self._reach] for each in strings]
        lengths, result = np.array([len(each) for each in cut]), np.zeros(len(cut), dtype=bool)
        for length in np.unique(lengths).tolist():
            rows = np.flatnonzero(lengths == length)
            codes = np.array([[code[c] for c in cut[row]] for row in rows], dtype=np.int64)
            result[rows] = _condition(self, samples, length).evaluate(codes) != 0
        return result

    def automaton(self, characters: str, lengths: Sequence[int]) -> Automaton:
        if self._reach is not None:
            lengths = sorted({min(length, self._reach) for length in lengths})
        automaton = _automaton(self, characters, tuple(lengths))
        if automaton is None:
            raise TooLargeError
        return automaton

    def kind(self, character: str) -> Hashable:
        """The same for characters that this condition cannot tell apart."""
        if self._only_counts:
            return None
        if not all(function in _COARSE for function, _ in self._uses):
            return character
        return DIGITS.get(character), passed(self._tests, character)

    @cached_property
    def _uses(self) -> list[tuple[str | None, ast.expr | None]]:
        """For each mention of the text: the function that it goes to, and its first subscript."""
        above = {kid: node for node in ast.walk(self.node) for kid in ast.iter_child_nodes(node)}
        uses = []
        for name in ast.walk(self.node):
            if isinstance(name, ast.Name) and name.id == self.text:
                node: ast.AST = name
                keys: list[ast.expr] = []
                while isinstance(outer := above.get(node), ast.Subscript) and outer.value is node:
                    node, keys = outer, [*keys, outer.slice]
                is_first = isinstance(outer, ast.Call) and outer.args[0] is node
                function = ast.unparse(outer.func) if is_first else None  # type: ignore[union-attr]
                uses.append((function, keys[0] if keys else None))
        return uses

    @cached_property
    def _only_counts(self) -> bool:
        return all(function in _COUNTING for function, _ in self._uses)

    @cached_property
    def _reach(self) -> int | None:
        """How many leading characters decide it, if that is plain to see."""
        reach = 0
        for _, key in self._uses:
            match key:
                case ast.Constant(value=int(index)):
                    reach = max(reach, index + 1)
                case ast.Slice(None | ast.Constant(), ast.Constant(value=int(stop)), None):
                    reach = max(reach, stop)
                case _:
                    return None
        return reach

    @cached_property
    def _tests(self) -> list[Any]:
        """The tests on single characters in whatever could be a pattern here."""
        nodes = list(ast.walk(self.node))
        names = {node.id for node in nodes if isinstance(node, ast.Name)}
        reachable = [
            [node.value for node in nodes if isinstance(node, ast.Constant)],
            [value for name, value in self.knowledge.constants.items() if name in names],
            [table.rows for name, table in self.knowledge.tables.items() if name in names],
            [value for _, value in self.others],
        ]
        tests: dict[Any, None] = {}
        for text in dict.fromkeys(_texts(reachable)):
            with suppress(InputError):
                tests |= dict.fromkeys(patterns.character_tests(patterns.start_of(text)))
        return list(tests)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _texts(item)


@lru_cache(maxsize=256)
def _grouped(part: Unrolled, characters: str) -> tuple[str, Array]:
    return grouped(characters, part.kind)


@lru_cache(maxsize=4096)
def _condition(part: Unrolled, samples: str, length: int) -> Expr:
    """The part as a condition on `length` slots, whose classes are the samples."""
    whole = _slots(part.text, samples, 1 << length.bit_length())
    heads = {**dict(part.others), part.text: whole.at(slice(length))}
    return TextInterpreter(part.source, part.node, part.knowledge, heads).run()


@lru_cache(maxsize=64)
def _slots(name: str, samples: str, count: int) -> Grid:
    head, cells = Head(name, (count,), tuple(samples)), np.empty(count, dtype=object)
    for slot in range(count):
        cells[slot] = Choice(
            algebra.lookup(slot, range(len(samples))), head.classes, slot, head, True
        )
    return Grid(head, cells)


@lru_cache(maxsize=256)
def _automaton(part: Unrolled, characters: str, lengths: tuple[int, ...]) -> Automaton | None:
    samples, column_of = _grouped(part, characters)
    if len(lengths) > MAX_LENGTHS and part.effort > 1:
        return None
    try:
        conditions = {length: _condition(part, samples, length) for length in reversed(lengths)}
        graphs, cells = {}, 0
        for length, condition in conditions.items():
            graphs[length] = compile_in_order(condition, np.full(length, len(samples)))
            if (cells := cells + graphs[length].cells) > MAX_CELLS:
                return None
        return _union(graphs, len(samples), column_of)
    except (TooLargeError, LimitError):
        return None


def _union(graphs: dict[int, Graph], width: int, column_of: Array) -> Automaton:
    """Run every length's graph at once. Longer strings than any are judged as the longest."""
    longest = max(graphs, default=0)
    running = {length: graph for length, graph in graphs.items() if graph.slots}
    layers = {n: dict(zip(graph.slots, graph.tables, strict=True)) for n, graph in running.items()}
    # A state is a node of each graph that is still running, and they are in order of length.
    lengths, states = sorted(running), np.zeros((1, len(running)), dtype=np.int64)
    tables, accepts, count = [], [], 1
    for at in range(longest + 1):
        nodes = np.zeros(len(states), dtype=np.int64)
        if at in running:
            nodes, states, lengths = states[:, 0], states[:, 1:], lengths[1:]
        accepts.append(graphs[at].values[nodes] != 0 if at in graphs else nodes == DEAD)
        if at == longest:
            tables.append(np.repeat(np.arange(count - len(states), count), width))
            break
        if (count + len(states) * len(lengths)) * width > 4 * MAX_CELLS:
            raise TooLargeError
        moved = np.zeros((len(states), width, 1 + len(lengths)), dtype=np.int64)
        for column, length in enumerate(lengths):
            own, table = states[:, column], layers[length].get(at)
            moved[..., 1 + column] = own[:, None] if table is None else table[own]
        distinct, targets = np.unique(moved.reshape(-1, moved.shape[2]), False, True, axis=0)
        tables.append(count + targets.ravel())
        states, count = distinct[:, 1:], count + len(distinct)
    table = np.concatenate(tables).reshape(count, width)
    return Automaton.of_table(table, column_of, np.concatenate(accepts)).minimal()
