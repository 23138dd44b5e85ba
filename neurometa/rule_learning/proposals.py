"""Proposing conditions for the rows that share a label, and conjoining them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

import numpy as np

from neurometa.core.contracts import require_fitted
from neurometa.core.predictions import Predictions
from neurometa.core.truth import Truth
from neurometa.errors import InputError
from neurometa.knowledge import Head
from neurometa.knowledge.heads import distinct_values
from neurometa.rule_learning.conditions import Condition, LearnedRule, Term, holds, listed, parse
from neurometa.rule_learning.features import Column, Columns
from neurometa.support.arrays import Array, flat
from neurometa.support.options import require_count

_BEAM = 16
# A number with more distinct values than this gets thresholds, and is not compared for equality.
_MOST_LEVELS = 8
# Denser at the ends, where the errors of a good model are.
_QUANTILES = np.array([1, 2, 5, *range(10, 100, 10), 95, 98, 99]) / 100


class Found(NamedTuple):
    """A conjunction, where it holds, and its total worth in standard errors."""

    condition: Condition
    cover: Array
    evidence: float


@dataclass(frozen=True, eq=False)
class Cases:
    """The labelled rows on which one slot got one label, and the conditions open to them."""

    head: Head
    slot: int
    code: int
    rows: Array
    true: Array
    conditions: list[Condition]
    cover: Array
    """(conditions, rows): where each holds."""

    def rule(self, condition: Condition, cover: Array, answer: int | None = None) -> LearnedRule:
        is_hit = self.true != self.code if answer is None else self.true == answer
        return LearnedRule(
            self.head.slot_name(self.slot),
            self.head.classes[self.code],
            condition,
            int((cover & is_hit).sum()),
            int(cover.sum()),
            None if answer is None else self.head.classes[answer],
        )

    def conjunctions(self, worth: Array, among: Array, most: int, min_rows: int) -> list[Found]:
        """Beam search for up to `most` conditions that together pick out rows of high worth.

        It starts from no condition, on the rows `among`, and adds one only for more evidence.
        """
        cover = self.cover.T.astype(np.float32)
        powers = (worth / (np.abs(worth).max() or 1)) ** np.arange(3)[:, None]
        beam = [Found((), among, float(_evidence(powers @ among, min_rows)))]
        found = list(beam)
        for _ in range(most):
            weighted = np.array([each.cover for each in beam]) * powers[:, None]
            evidence = _evidence(weighted.astype(np.float32) @ cover, min_rows)
            evidence[evidence <= np.array([[each.evidence + 1e-3] for each in beam])] = -np.inf
            wider: dict[bytes, Found] = {}
            for at in np.argsort(-evidence, axis=None, kind="stable"):
                parent, added = divmod(int(at), len(self.conditions))
                if len(wider) == _BEAM or evidence[parent, added] == -np.inf:
                    break
                rows = beam[parent].cover & self.cover[added]
                condition = _joined(beam[parent].condition, self.conditions[added])
                wider.setdefault(rows.tobytes(), Found(condition, rows, evidence[parent, added]))
            if not (beam := list(wider.values())):
                break
            found += beam
        return found


@dataclass
class RuleLearner:
    """The options and the state of every part that learns rules. Print one to read them.

    Args:
        head: The head to learn rules for. By default, every head that has true labels.
        conditions: Sources or columns to make conditions from, and conditions written out, such as
            `["coarse", "context.speed > 30"]`. By default, whatever the predictions hold.
        conjoin: The most conditions that one rule joins with `and`.
        min_rows: The fewest fitting rows on which a condition that is not written out must hold.
    """

    _: KW_ONLY
    head: str | None = None
    conditions: Sequence[str] | None = None
    conjoin: int = 1
    min_rows: int = 5
    rules_: tuple[LearnedRule, ...] | None = field(default=None, init=False, repr=False)

    @property
    def rules(self) -> tuple[LearnedRule, ...]:
        require_fitted(self, "rules_")
        return self.rules_ or ()

    def __str__(self) -> str:
        return repr(self) if self.rules_ is None else listed(self.rules_)

    def _cases(self, predictions: Predictions, truth: Truth, head: str | None) -> Iterator[Cases]:
        """The cases of each slot and label that is ever wrong."""
        require_count("conjoin", self.conjoin)
        require_count("min_rows", self.min_rows)
        columns = Columns(predictions)
        stated = None if self.conditions is None else _stated(self.conditions, columns)
        labelled = [name for name in predictions.heads if name in truth.codes]
        for name in [head] if head else labelled or predictions.heads:
            declared = predictions.head(name)
            codes, true = flat(predictions.codes(name)), flat(truth.of_head(name))
            for slot in range(declared.size):
                own, actual = codes[:, slot], true[:, slot]
                offered = columns.offered(name, slot) if stated is None else stated
                offered = [each for each in offered if each != declared.slot_name(slot)]
                for code in np.unique(own[(actual >= 0) & (actual != own)]).tolist():
                    rows = np.flatnonzero((own == code) & (actual >= 0))
                    pairs = list(self._candidates(offered, columns, rows))
                    cover = np.array([mask for _, mask in pairs], bool).reshape(-1, len(rows))
                    conditions = [condition for condition, _ in pairs]
                    yield Cases(declared, slot, code, rows, actual[rows], conditions, cover)

    def _candidates(
        self, offered: Sequence[str | Condition], columns: Columns, rows: Array
    ) -> Iterator[tuple[Condition, Array]]:
        for each in offered:
            if not isinstance(each, str):
                yield each, holds(each, columns, rows)
                continue
            column = columns[each].take(rows)
            for term in _terms(each, column, self.min_rows):
                mask = term.holds(column)
                if np.count_nonzero(mask) >= self.min_rows:
                    yield (term,), mask


def _stated(entries: Any, columns: Columns) -> list[str | Condition]:
    """Names of columns, and parsed conditions, in the order given."""
    result: list[str | Condition] = []
    for entry in entries if isinstance(entries, list | tuple) else [entries]:
        if not isinstance(entry, str):
            raise InputError(
                f"A condition is text, not {type(entry).__name__}. Put an array of your own in "
                "the context, and name it as `context.NAME`."
            )
        source = columns.sources.get(entry.partition("[")[0])
        if entry in columns.sources:
            result += columns.sources[entry].slots
        else:
            result.append(entry if source and entry in source.slots else parse(entry, columns))
    return result


def _terms(name: str, column: Column, min_rows: int) -> Iterator[Term]:
    cells = column.values[column.present]
    levels = distinct_values(cells)
    is_numeric = not column.is_label and all(type(level) in (int, float) for level in levels)
    if is_numeric and (len(levels) > _MOST_LEVELS or float in map(type, levels)):
        ranked = np.sort(cells.astype(np.float64))
        for low in np.unique(ranked[(_QUANTILES * (len(ranked) - 1)).astype(int)]).tolist():
            if low < ranked[-1]:
                cut = _roundest(low, float(ranked[np.searchsorted(ranked, low, side="right")]))
                yield from (Term(name, sign, cut) for sign in ("<=", ">"))
    else:
        counts = Counter(cells.tolist())
        for level in levels:
            if counts[level] >= min_rows and isinstance(level, int | float | str):
                yield Term(name, "==", level)
                if len(levels) > 2:
                    yield Term(name, "!=", level)


def _roundest(low: float, high: float) -> float:
    """The number with the fewest digits that is at least `low` and below `high`."""
    rounded = (float(f"{low / 2 + high / 2:.{digits}g}") for digits in range(1, 18))
    return next((each for each in rounded if low <= each < high), low)


def _joined(first: Condition, second: Condition) -> Condition:
    """Both conditions. A lone bound that narrows the rows replaces any on the same side."""
    new, *others = second
    if not others and new.sign not in ("==", "!="):
        first = tuple(term for term in first if (term.column, term.sign) != (new.column, new.sign))
    return (*first, *second)


def _evidence(sums: Array, min_rows: int) -> Array:
    rows, total, squares = sums
    return np.where(rows >= min_rows, total / np.sqrt(np.maximum(squares, 1e-12)), -np.inf)
