"""The values that a tie's other heads may have in each row, and what each asks of the text."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from neurometa.core.predictions import Predictions
from neurometa.core.scores.text import Mass, Text
from neurometa.core.text.ties import Tie
from neurometa.errors import LimitError, RuleError
from neurometa.knowledge.heads import MISSING, UNDECLARED, Head
from neurometa.knowledge.syntax.mentions import completed, is_unbounded
from neurometa.knowledge.text.conditions import ALWAYS, AllOf, AnyOf, Condition
from neurometa.knowledge.text.reading import Spelt
from neurometa.knowledge.text.translation import condition_of
from neurometa.support.arrays import Array, flat

MAX_SETTINGS = 10_000
"""How many ways the other heads of a tie may be labelled in one row."""

Label = tuple[int, ...] | str | None
"""The codes of a head's slots, negative where unknown. Or a text head's string, or None."""


class Way(NamedTuple):
    """One way of filling in the unknown slots, and each rule's condition on the text if so."""

    conditions: tuple[tuple[str, Condition], ...]
    hidden: tuple[tuple[str, tuple[int, ...]], ...]

    def condition(self, rules: Sequence[str]) -> Condition:
        return AllOf.of(condition for name, condition in self.conditions if name in rules)


@dataclass(frozen=True, eq=False)
class Setting:
    """A label for each of the tie's other heads. With an undeclared given value it has no way."""

    labels: tuple[Label, ...]
    ways: tuple[Way, ...]


@dataclass(frozen=True, eq=False)
class Cases:
    """A case is a row in one setting."""

    rows: Array
    log_prior: Array
    """The log-probability of its labels."""
    settings: Array
    groups: dict[tuple[Way, ...], Array]
    """The cases, by what they ask."""
    is_own: Array
    unlisted: Array
    """For each row, a bound on the log-probability of all the labels that are in no case."""
    rival: Array
    """The same, for any one of them."""
    has_more: Array
    """The rows for which a greater `width` would give more cases."""

    @classmethod
    def of_labels(cls, tie: Tie, predictions: Predictions, codes: Mapping[str, Array]) -> "Cases":
        """One case for each row, with these codes."""
        known = [_known(tie, predictions, name, codes) for name in tie.others]
        return _joined(tie, predictions, [_Options.certain(labels) for labels in known])

    @classmethod
    def of_scores(cls, tie: Tie, predictions: Predictions, width: int, seconds: float) -> "Cases":
        """Every labelling of a head with slots, and the `width` best strings of a text head."""
        options = [
            _Options.of_scores(predictions, name, width, seconds)
            if name in predictions.heads
            else _Options.certain(_known(tie, predictions, name, {}))
            for name in tie.others
        ]
        return _joined(tie, predictions, options)


def asked(ways: Iterable[Way], rules: Sequence[str]) -> Condition:
    """That the rules all hold, in one way or another."""
    return AnyOf.of(way.condition(rules) for way in ways)


class _Options(NamedTuple):
    """One head's part of `Cases`. Each row's first label is the model's own."""

    labels: Sequence[Label]
    which: Array
    """(rows, choices): positions in `labels`."""
    log_probs: Array
    unlisted: Array | float = -np.inf
    rival: Array | float = -np.inf
    has_more: Array | bool = False

    @classmethod
    def certain(cls, labels: Sequence[Label]) -> "_Options":
        distinct, which = numbered(labels)
        return cls(distinct, which[:, None], np.zeros((len(which), 1)))

    @classmethod
    def of_scores(cls, predictions: Predictions, name: str, width: int, limit: float) -> "_Options":
        scores, head = predictions.scores(name), predictions.head(name)
        if isinstance(scores, Text):
            return cls._of_text(scores, width, limit)
        every = _fillings(head, (MISSING,) * head.size)
        labels, own = numbered([*every, *map(tuple, flat(scores.codes).tolist())])
        log_probs = scores.log_probs().reshape(len(predictions), head.size, -1)
        totals = np.full((len(predictions), len(labels)), -np.inf)
        totals[:, : len(every)] = log_probs[:, np.arange(head.size), np.array(every)].sum(axis=2)
        which = (own[len(every) :, None] + np.arange(len(labels))) % len(labels)
        return cls(labels, which, np.take_along_axis(totals, which, axis=1))

    @classmethod
    def _of_text(cls, scores: Text, width: int, time_limit: float) -> "_Options":
        reader, certain = scores.reader(time_limit), Mass(np.zeros(()), np.array(-np.inf))
        # A list of candidates is short, and is taken whole.
        width = MAX_SETTINGS if scores.is_listed else width
        lists = [reader.best(ALWAYS, r, width, -np.inf, certain) for r in range(len(scores.codes))]
        own = zip(scores.strings, scores.log_confidence().tolist(), lists, strict=True)
        by_row: list[dict[Label, float]] = [
            dict([(string, weight), *zip(best.strings, best.log_probs, strict=True)])
            for string, weight, best in own
        ]
        has_more = np.array([len(best.strings) == width or not best.is_proven for best in lists])
        left = np.log([max(1 - sum(map(math.exp, row.values())), 1e-9) for row in by_row])
        unlisted = np.where(has_more, left, scores.unlisted)
        last = [b.log_probs[-1] if b.is_proven and len(b.strings) == width else 0 for b in lists]
        sizes = np.array([len(row) for row in by_row])
        is_used = np.arange(sizes.max()) < sizes[:, None]
        which, log_probs = np.zeros(is_used.shape, np.intp), np.full(is_used.shape, -np.inf)
        labels, which[is_used] = numbered([each for row in by_row for each in row])
        log_probs[is_used] = [each for row in by_row for each in row.values()]
        return cls(labels, which, log_probs, unlisted, np.minimum(unlisted, last), has_more)


def _joined(tie: Tie, predictions: Predictions, options: Sequence[_Options]) -> Cases:
    count = len(predictions)
    _require_few(math.prod(each.which.shape[1] for each in options), tie.others)
    log_prior = np.zeros((count, 1))
    for each in options:
        log_prior = flat(log_prior[:, :, None] + each.log_probs[:, None])
    rows, choice = np.nonzero((log_prior > -np.inf) | (np.arange(log_prior.shape[1]) == 0))
    choices = np.unravel_index(choice, [*(each.which.shape[1] for each in options), 1])
    chosen = [each.which[rows, own] for each, own in zip(options, choices, strict=False)]
    which = np.zeros(len(rows), dtype=np.int64)
    for each, own in zip(options, chosen, strict=True):
        which = np.unique(which * len(each.labels) + own, return_inverse=True)[1]

    heads = [_head(tie, predictions, name) for name in tie.others]
    order, settings = np.argsort(which, kind="stable"), np.empty(len(rows), dtype=object)
    groups: dict[tuple[Way, ...], list[Array]] = defaultdict(list)
    for cases in np.split(order, np.flatnonzero(np.diff(which[order], prepend=-1)))[1:]:
        labels = tuple(
            each.labels[own[cases[0]]] for each, own in zip(options, chosen, strict=True)
        )
        settings[cases] = setting = Setting(labels, _ways(tie, heads, labels))
        groups[setting.ways].append(cases)

    unlisted, rival = np.full((2, count), -np.inf)
    has_more, tops = np.zeros(count, bool), [each.log_probs.max(axis=1) for each in options]
    for at, each in enumerate(options):
        if np.any(each.unlisted > -np.inf):
            bests = (np.maximum(tops[n], o.rival) for n, o in enumerate(options) if n != at)
            unlisted = np.logaddexp(unlisted, each.unlisted)
            rival, has_more = np.maximum(rival, each.rival + sum(bests)), has_more | each.has_more
    by_ways = {ways: np.concatenate(cases) for ways, cases in groups.items()}
    return Cases(
        rows, log_prior[rows, choice], settings, by_ways, choice == 0, unlisted, rival, has_more
    )


def numbered(items: Iterable[Any]) -> tuple[list[Any], Array]:
    """The distinct items in order, and each item's position among them."""
    numbers: dict[Any, int] = {}
    which = np.array([numbers.setdefault(each, len(numbers)) for each in items], dtype=np.intp)
    return list(numbers), which


def _head(tie: Tie, predictions: Predictions, name: str) -> Head:
    head = predictions.all_heads[name]
    if head.unique:
        raise RuleError(
            f"Head {name!r} is tied to the text head {tie.text!r}, so cannot be unique."
        )
    return completed(head, tie.knowledge) if head.kind == "given" and head.inferred else head


def _known(
    tie: Tie, predictions: Predictions, name: str, codes: Mapping[str, Array]
) -> list[Label]:
    head = _head(tie, predictions, name)
    if head.kind == "given":
        known = head.lookup(predictions.given[name])
    else:
        known = codes.get(name, np.full((len(predictions), head.size), MISSING))
    if head.is_text:
        return [None if code < 0 else str(head.classes[code]) for code in known.ravel().tolist()]
    return list(map(tuple, flat(known).tolist()))


def _ways(tie: Tie, heads: Sequence[Head], labels: Sequence[Label]) -> tuple[Way, ...]:
    fillings: list[Sequence[Label]] = []
    for head, label in zip(heads, labels, strict=True):
        if not isinstance(label, tuple) or min(label) >= 0:
            fillings.append([label])
        elif UNDECLARED in label and head.kind == "given":
            return ()
        elif head.kind == "given" and head.inferred and is_unbounded(head.name, tie.knowledge):
            fillings.append([None])
        else:
            fillings.append(_fillings(head, label))
    _require_few(math.prod(map(len, fillings)), tie.others)
    return tuple(dict.fromkeys(_way(tie, heads, filled) for filled in product(*fillings)))


def _way(tie: Tie, heads: Sequence[Head], labels: Sequence[Any]) -> Way:
    """A rule is waived if it names a head that could have any value at all."""
    pairs = list(zip(heads, labels, strict=True))
    values = {head.name: _value(head, label) for head, label in pairs if label is not None}
    conditions = {
        rule: condition_of(tie.knowledge, rule, tie.text, tuple((n, values[n]) for n in names))
        if values.keys() >= {*names}
        else ALWAYS
        for rule, names in tie.rules.items()
    }
    hidden = tuple((head.name, label) for head, label in pairs if head.kind == "hidden")
    return Way(tuple(conditions.items()), hidden)


def _fillings(head: Head, codes: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Every way of giving the unknown slots a class, with any pads at the end."""
    choices = [range(len(head.classes)) if code < 0 else [code] for code in codes]
    _require_few(math.prod(map(len, choices)), [head.name])
    pads = ((each, [code == head.pad_code for code in each]) for each in product(*choices))
    return [each for each, is_pad in pads if is_pad == sorted(is_pad)]


def _value(head: Head, label: Any) -> Any:
    if head.is_text:
        return Spelt(label)
    cells: Any = tuple(head.classes[code] for code in label if code != head.pad_code)
    if head.attributes:
        return frozenset(zip(head.attributes, cells, strict=True))
    for length in head.shape[:0:-1]:
        cells = tuple(cells[at : at + length] for at in range(0, len(cells), length))
    return cells if head.shape else cells[0]


def _require_few(count: int, heads: Sequence[str]) -> None:
    if count > MAX_SETTINGS:
        raise LimitError(
            f"A rule ties {list(heads)} to a text head, and a row could label them in more than "
            f"the limit of {MAX_SETTINGS:,} ways."
        )
