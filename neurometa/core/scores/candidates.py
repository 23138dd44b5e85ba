"""Scores that are a few whole strings with their probabilities, as a beam search gives them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from neurometa.core.scores.base import Scores
from neurometa.core.scores.text import Mass, Reader, Text, interned
from neurometa.core.scores.validation import float_copy, refuse
from neurometa.errors import InputError
from neurometa.knowledge.heads import Head
from neurometa.knowledge.text.conditions import Condition
from neurometa.knowledge.text.frames import Best
from neurometa.support.arrays import Array, chunks, is_missing, read_only, to_numpy

# Wide enough for scores that were summed in half precision.
_SUM_TOLERANCE = 0.02
_ROWS = 4096
# Even a list that sums to 1 can lack the truth, and a temperature must be able to say so.
_LEAST_UNLISTED = np.log(1e-6)


@dataclass(frozen=True, eq=False)
class Candidates(Text):
    """`values` are the (rows, k) log-probabilities of `candidates`, −inf where there is none."""

    values: Array
    candidates: Array

    form = "candidates"
    is_listed = True

    @classmethod
    def of(cls, head: Head, data: Any, confidence: Any = None) -> Self:
        """From (rows, k) strings and their log-probabilities. Rows may differ in length."""
        what = f"the candidates of head {head.name!r}"
        scored = f"the log-probabilities of head {head.name!r}"
        if confidence is None:
            raise InputError(f"There are no log-probabilities for {what}.")
        strings, counts = _padded(data, None, what)
        numbers, stated = _padded(confidence, -np.inf, scored)
        if counts != stated:
            row = next((at for at, n in enumerate(counts) if stated[at : at + 1] != [n]), None)
            place = "their number of rows" if row is None else f"row {row}"
            raise InputError(f"The candidates and {scored} differ in length, in {place}.")
        values = float_copy(numbers, scored).astype(np.float64)
        cells = strings.ravel().tolist()
        is_text = np.array([isinstance(cell, str) for cell in cells], bool).reshape(strings.shape)
        is_other = ~is_text
        is_other[~is_text] = [not is_missing(cell) for cell in strings[~is_text].tolist()]
        refuse(head, is_other, what, 0, "a value that is not a string")
        refuse(head, ~is_text & (values > -np.inf), what, 0, "a score that has no string")
        strings = np.where(is_text, strings, "").astype(object)
        values[np.isnan(values) & (strings == "")] = -np.inf
        refuse(head, np.isnan(values), scored, 0, "a NaN")
        fault = "a value above 0 (take the logarithm of a probability)"
        refuse(head, values > _SUM_TOLERANCE, scored, 0, fault)
        fault = (
            "probabilities that sum to more than 1 (pass each string's total log-probability, "
            "with no length penalty, and a string that was sampled twice only once)"
        )
        refuse(head, np.exp(values).sum(axis=1) > 1 + _SUM_TOLERANCE, scored, 0, fault)
        strings[np.isneginf(values)] = ""
        own = strings[np.arange(len(values)), values.argmax(axis=1)]
        return cls(*interned(head, own.tolist()), read_only(values), read_only(strings))

    @property
    def unlisted(self) -> Array:
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(-np.expm1(np.minimum(_log_sum(self.values), 0))))

    @property
    def is_empty(self) -> Array:
        return np.asarray(np.isneginf(self.values).all(axis=1))

    def spans(self) -> list[slice]:
        return list(chunks(len(self.codes), 1, _ROWS))

    def reader(self, time_limit: float = np.inf) -> Reader:
        return _Listed(self)

    def tempered(self, temperature: float) -> Self:
        """The unlisted mass is tempered as if it were one more candidate."""
        values = np.column_stack([self.values, np.maximum(self.unlisted, _LEAST_UNLISTED)])
        values /= temperature
        return replace(self, values=read_only((values - _log_sum(values)[:, None])[:, :-1]))

    def answering(self, codes: Array, confidence: Array, posterior: Array | None) -> Scores:
        return sole_candidates(self, codes, confidence)

    def arrays(self) -> dict[str, Array | None]:
        return {"candidates": self.candidates.astype(str), "logprobs": self.values}


def sole_candidates(scores: Text, codes: Array, confidence: Array) -> Candidates:
    """Each row's answer as its one candidate: with its confidence, or else with its probability."""
    with np.errstate(divide="ignore"):
        values = np.log(confidence)
    if (is_unknown := ~np.isfinite(values)).any():
        values[is_unknown] = scores.take(np.flatnonzero(is_unknown)).log_prob(codes[is_unknown])
    strings = np.array(scores.strings_of(codes), dtype=object)
    return Candidates(scores.head, read_only(codes), values[:, None], strings[:, None])


class _Listed(Reader):
    def __init__(self, scores: Candidates) -> None:
        self._strings, self._unlisted = scores.candidates, scores.unlisted
        self._values = scores.values - np.maximum(_log_sum(scores.values), 0)[:, None]
        self._tested: dict[Condition, dict[str, bool]] = {}

    def log_mass(self, condition: Condition, rows: Array, enough: Array) -> Mass:
        is_valid = self._holds(condition, self._strings[rows])
        return Mass(_log_sum(np.where(is_valid, self._values[rows], -np.inf)), self._unlisted[rows])

    def best(self, condition: Condition, row: int, k: int, floor: float, mass: Mass) -> Best:
        totals: dict[str, float] = {}
        is_valid = self._holds(condition, self._strings[row])
        for each, value in zip(
            self._strings[row, is_valid], self._values[row, is_valid], strict=True
        ):
            totals[each] = float(np.logaddexp(totals.get(each, -np.inf), value))
        best = sorted((each for each in totals if totals[each] > floor), key=lambda s: -totals[s])
        return Best(best[:k], [totals[each] for each in best[:k]], True)

    def log_probs(self, strings: Sequence[str]) -> Array:
        is_copy = self._strings == np.array(strings, dtype=object)[:, None]
        return _log_sum(np.where(is_copy, self._values, -np.inf))

    def _holds(self, condition: Condition, strings: Array) -> Array:
        tested, cells = self._tested.setdefault(condition, {}), strings.ravel().tolist()
        if new := [each for each in dict.fromkeys(cells) if each not in tested]:
            tested.update(zip(new, condition.holds(new).tolist(), strict=True))
        return np.array([tested[each] for each in cells], dtype=bool).reshape(strings.shape)


def _log_sum(values: Array) -> Array:
    return np.asarray(np.logaddexp.reduce(values, axis=1, initial=-np.inf))


def _padded(data: Any, filler: Any, what: str) -> tuple[Array, list[int]]:
    """(rows, k) cells, with k at least 1, and how many each row came with."""
    if not isinstance(data, list | tuple):
        data = np.atleast_1d(to_numpy(data, what))
        if data.ndim == 2 and data.shape[1]:
            cells = (
                np.where(np.ma.getmaskarray(data), filler, data) if np.ma.is_masked(data) else data
            )
            return cells, [data.shape[1]] * len(data)
    rows = [to_numpy(row, what) if hasattr(row, "detach") else row for row in data]
    if not all(isinstance(row, list | tuple | np.ndarray) and np.ndim(row) == 1 for row in rows):
        raise InputError(f"Expected shape (rows, k) for {what}: a list for each row.")
    counts = [len(row) for row in rows]
    cells = np.full((len(rows), max([1, *counts])), filler, dtype=object)
    for at, row in enumerate(rows):
        cells[at, : len(row)] = list(row)
    return cells, counts
