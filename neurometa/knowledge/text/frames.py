"""Exact questions about CTC frames: each is asked again, pruning less, until it is settled."""

import math
import time
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from neurometa.knowledge.diagram import SAFE_MASS
from neurometa.knowledge.text.alphabet import Alphabet, Trellis
from neurometa.support.arrays import Array

TOLERANCE = 2e-5
"""All that pruning drops from a mass is proven to weigh less than this share of it."""
# That for one string, and for rows so short that precision costs little.
_FINE_TOLERANCE, _FEW_FRAMES = 1e-10, 12
# The first cut, for each frame, as a share of the error that can be borne.
_LOG_CUT = np.log(0.018)
_LOG_SAFE = np.log(SAFE_MASS)
# Work is counted in edges. The first budget is some milliseconds, and the last some minutes.
_FIRST_BUDGET, _LAST_BUDGET = 2**21, 2**36
_EDGES_A_SECOND = 1e8
_NO_SHARES = np.zeros((0, 0, 0))


class Best(NamedTuple):
    """A row's best strings in order, with their log-probabilities."""

    strings: list[str]
    log_probs: list[float]
    is_proven: bool


class Frames:
    """Some rows' (rows, frames, classes) logits. `time_limit` is for one question on one row."""

    def __init__(
        self, logits: Array, lengths: Array, alphabet: Alphabet, time_limit: float = np.inf
    ) -> None:
        self._logits, self.lengths = logits, lengths.astype(np.int64)
        self.alphabet, self.time_limit = alphabet, time_limit
        self._spaces: dict[tuple[int, bool], Any] = {}

    def log_mass(
        self, trellis: Trellis, rows: Array, enough: Array, shares: Array = _NO_SHARES
    ) -> Array:
        """The log-probability that a row's string is accepted. NaN if that takes too long.

        Where it is below the row's `enough`, its error is only small against that. `shares`, laid
        out as the logits, is given each class's posterior in each frame.
        """

        def run(now: Array, logs: bool, cuts: Array) -> Any:
            batch = self._weights(logs), self.lengths, rows[now], logs, cuts
            return _kernels().masses(*batch, budget, trellis, self._space(trellis, logs), shares)

        budget = int(min(max(self.time_limit * _EDGES_A_SECOND, _FIRST_BUDGET), _LAST_BUDGET))
        lengths = self.lengths[rows]
        tolerance = np.log(np.where(lengths > _FEW_FRAMES, TOLERANCE, _FINE_TOLERANCE))
        return _settled(run, tolerance + _LOG_CUT - np.log1p(lengths), enough, tolerance)

    def log_probs(self, strings: Sequence[str]) -> Array:
        """The log-probability of one string for each row, summed over its alignments."""

        def run(now: Array, logs: bool, cuts: Array) -> Any:
            spelt = self.alphabet.spellings, letters, ends[now], ends[now + 1]
            return _kernels().string_masses(
                self._weights(logs), self.lengths, now, logs, cuts, *spelt
            )

        letters, ends = self.alphabet.encode(strings)
        tolerance, enough = (np.full(len(strings), x) for x in (np.log(_FINE_TOLERANCE), -np.inf))
        return _settled(run, tolerance + _LOG_CUT - np.log1p(self.lengths), enough, tolerance)

    def best(self, trellis: Trellis, row: int, k: int, floor: float, mass: float = 0.0) -> Best:
        """The k most probable accepted strings above `floor`. `mass` is that of them all."""
        length = int(self.lengths[row])
        tolerance = math.log(TOLERANCE if length > _FEW_FRAMES else _FINE_TOLERANCE)
        # A guess at the k-th weight. One that is too low costs more than a second run.
        cut = max(floor, mass - 3 * math.log2(k + 1)) + 1.5 * _LOG_CUT - math.log1p(length)
        budget, deadline, best = _FIRST_BUDGET, None, None
        while True:
            started = time.monotonic()
            letters, ends, weights, lost, rival = self._searched(
                trellis, row, k, floor, cut, budget
            )
            now = time.monotonic()
            # The clock starts after the first attempt, which may have had to compile the kernel.
            growth = 8.0 if deadline is None else min(8, (deadline - now) / (now - started))
            deadline, is_settled = deadline or now + self.time_limit, False
            if math.isnan(rival):
                budget = int(budget * growth)
            else:
                # No other string can gain more than was dropped, so that must fit in the gap.
                known = min(weights) if len(weights) == k else floor
                gap = -math.expm1(min(rival - known, 0)) if known > -np.inf else 0
                slack = math.log(gap + math.exp(tolerance))
                is_settled, cut = _judged(cut, known, lost, slack)
            best = (letters, ends, weights) if weights or is_settled else best
            if is_settled or (growth < 1.5 and budget != _FIRST_BUDGET) or budget > _LAST_BUDGET:
                return self._rescored(row, *best, is_settled) if best else Best([], [], False)

    def _searched(
        self, trellis: Trellis, row: int, k: int, floor: float, cut: float, budget: int
    ) -> tuple[Array, Array, list[float], float, float]:
        logs = bool(cut < _LOG_SAFE)
        frames, space = self._weights(logs)[row, : self.lengths[row]], self._space(trellis, logs)
        cut, floor = map(float if logs else math.exp, (cut, floor))
        (letters, ends, weights), *bounds = _kernels("text.prefix_search").best_strings(
            frames, logs, cut, budget, trellis, space, self.alphabet.spellings, k, floor
        )
        lost, rival, *found = map(float if logs else _log, [*bounds, *weights.tolist()])
        return letters, ends, found, lost, rival

    def _rescored(
        self, row: int, letters: Array, ends: Array, least: list[float], proven: bool
    ) -> Best:
        """The search is coarse, so the strings that it found are weighed again."""
        if not least:
            return Best([], [], proven)
        text = "".join([self.alphabet.characters[letter] for letter in letters.tolist()])
        cut = min(least) + math.log(_FINE_TOLERANCE / (1 + len(letters) * self.lengths[row]))
        logs, count = bool(cut < _LOG_SAFE), len(least)
        batch = self._weights(logs), self.lengths, np.full(count, row), logs
        cuts = np.full(count, cut if logs else math.exp(cut))
        found = _kernels().string_masses(
            *batch, cuts, self.alphabet.spellings, letters, ends[:-1], ends[1:]
        )
        weights = list(map(float if logs else _log, found[0].tolist()))
        order = sorted(range(count), key=lambda at: -weights[at])
        return Best(
            [text[ends[at] : ends[at + 1]] for at in order], [weights[at] for at in order], proven
        )

    def _space(self, trellis: Trellis, logs: bool) -> Any:
        """The trellis is kept with its workspace, so that its id stays its own."""
        if (key := (id(trellis), logs)) not in self._spaces:
            self._spaces = dict(list(self._spaces.items())[-7:])
            self._spaces[key] = trellis, _kernels().workspace(trellis, self._logits.shape[2], logs)
        return self._spaces[key][1]

    def _weights(self, logs: bool) -> Array:
        return self._log_probs if logs else self._probs

    @cached_property
    def _probs(self) -> Array:
        return np.asarray(_kernels("softmax").of_frames(self._logits, self.lengths))

    @cached_property
    def _log_probs(self) -> Array:
        top = self._logits.max(axis=2, keepdims=True)
        shifted = np.subtract(self._logits, top, dtype=np.float64, order="C")
        return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=2, keepdims=True)))


def _settled(
    run: Callable[[Array, bool, Array], Array], cuts: Array, enough: Array, tolerance: Array
) -> Array:
    """`run(which, logs, cuts)` gives some masses, and what it dropped from each."""
    result, is_open = np.empty(len(cuts)), np.ones(len(cuts), dtype=bool)
    while is_open.any():
        # Plain probabilities go first, and logarithms take the rows that those leave.
        logs = bool((cuts[is_open] < _LOG_SAFE).all())
        now = np.flatnonzero(is_open & ((cuts < _LOG_SAFE) == logs))
        found = run(now, logs, cuts[now] if logs else np.exp(cuts[now]))
        with np.errstate(divide="ignore"):
            result[now], lost = found if logs else np.log(found)
        known = np.maximum(result[now], enough[now])
        is_open[now] = ~((lost <= known + tolerance[now]) & (known > _LOG_SAFE))
        for place in np.flatnonzero(is_open[now]):
            at = now[place]
            is_settled, cuts[at] = _judged(cuts[at], known[place], lost[place], tolerance[at])
            is_open[at] = not is_settled
    return np.minimum(result, 0)


def _judged(cut: float, known: float, lost: float, tolerance: float) -> tuple[bool, float]:
    """Whether an answer that weighs `known` stands, and if not, the cut to try next."""
    is_safe = cut < _LOG_SAFE or known > _LOG_SAFE
    if math.isnan(known) or (is_safe and lost <= known + tolerance):
        return True, cut
    if lost == -np.inf:
        return False, -np.inf
    if known == -np.inf:
        return False, -np.inf if cut < _LOG_SAFE else 1.5 * cut
    # What is dropped falls about in step with the cut.
    return False, cut + 1.1 * min(known + tolerance - lost, 0) - 1


def _log(weight: float) -> float:
    return math.log(weight) if weight else -np.inf


@cache
def _kernels(module: str = "text.kernels") -> Any:
    return import_module(f"neurometa.knowledge.{module}")
