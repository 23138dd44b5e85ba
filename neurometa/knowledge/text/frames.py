"""Exact questions about CTC frames: each is asked again, pruning less, until it is settled."""

import time
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from neurometa.knowledge.diagram import SAFE_MASS
from neurometa.knowledge.text.alphabet import Alphabet, Trellis
from neurometa.support.arrays import Array

# All that pruning drops must weigh less than this share of the answer.
LOG_TOLERANCE = np.log(1e-9)
# The first cut, for each frame, as a share of what the answer is expected to weigh.
_LOG_CUT = np.log(1e-11)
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

    def log_mass(
        self, trellis: Trellis, rows: Array, enough: Array, shares: Array = _NO_SHARES
    ) -> Array:
        """The log-probability that a row's string is accepted. NaN if that takes too long.

        Where it is below the row's `enough`, its error is only small against that. `shares`, laid
        out as the logits, is given each class's posterior in each frame.
        """
        return self._settled(_kernels().masses, rows, enough, trellis, shares)

    def log_probs(self, strings: Sequence[str]) -> Array:
        """The log-probability of one string for each row, summed over its alignments."""
        letters, ends = self.alphabet.encode(strings)
        unknown = np.diff(np.append(0, np.cumsum(letters < 0))[ends])
        rows, result = np.flatnonzero(unknown == 0), np.full(len(strings), -np.inf)
        spelt = self.alphabet.spellings, letters, ends
        result[rows] = self._settled(_kernels().string_masses, rows, result[rows], *spelt)
        return result

    def best(self, trellis: Trellis, row: int, k: int, floor: float, mass: float = 0.0) -> Best:
        """The k most probable accepted strings above `floor`. `mass` is that of them all."""
        cut = max(floor, mass - 3 * k**0.5) + _LOG_CUT - np.log1p(self.lengths[row])
        budget, deadline, best = _FIRST_BUDGET, None, Best([], [], False)
        while True:
            started = time.monotonic()
            found, lost = self._searched(trellis, row, k, floor, cut, budget)
            now = time.monotonic()
            # The clock starts after the first attempt, which may have had to compile the kernel.
            growth = 8.0 if deadline is None else min(8, (deadline - now) / (now - started))
            deadline = deadline or now + self.time_limit
            if found.is_proven:
                known = found.log_probs[-1] if len(found.strings) == k else floor
                is_settled, finer = _judged(np.array(cut), np.array(known), np.array(lost))
                if is_settled:
                    return found
                cut = float(finer)
            else:
                budget = int(budget * growth)
            best = found._replace(is_proven=False) if found.strings else best
            if growth < 1.5 or budget > _LAST_BUDGET:
                return best

    def _searched(
        self, trellis: Trellis, row: int, k: int, floor: float, cut: float, budget: int
    ) -> tuple[Best, float]:
        logs = bool(cut < _LOG_SAFE)
        frames = self._weights(logs)[row, : self.lengths[row]]
        cut, floor = map(float, (cut, floor) if logs else np.exp([cut, floor]))
        found, tree, lost, is_done = _kernels().best_strings(
            frames, logs, cut, budget, trellis, self.alphabet.spellings, k, floor
        )
        found.sort(reverse=True)
        lost, *weights = _in_logs(np.array([lost, *(weight for weight, _ in found)]), logs).tolist()
        return Best([self._spelt(tree, prefix) for _, prefix in found], weights, is_done), lost

    def _spelt(self, tree: Array, prefix: int) -> str:
        letters = []
        while prefix:
            letters.append(self.alphabet.characters[tree.item(prefix, 1)])
            prefix = tree.item(prefix, 0)
        return "".join(reversed(letters))

    def _settled(self, kernel: Callable[..., Array], rows: Array, enough: Array, *of: Any) -> Array:
        result, pending = np.empty(len(rows)), np.arange(len(rows))
        cuts = _LOG_CUT - np.log1p(self.lengths[rows])
        budget = int(np.clip(self.time_limit * _EDGES_A_SECOND, _FIRST_BUDGET, _LAST_BUDGET))
        while len(pending):
            # Plain probabilities go first, and logarithms take the rows that those leave.
            logs = bool((cuts[pending] < _LOG_SAFE).all())
            is_now = (cuts[pending] < _LOG_SAFE) == logs
            now, cut = pending[is_now], cuts[pending[is_now]]
            batch = self._weights(logs), self.lengths, rows[now], logs
            found = kernel(*batch, cut if logs else np.exp(cut), budget, *of)
            result[now], lost = _in_logs(found, logs)
            is_settled, cuts[now] = _judged(cut, np.maximum(result[now], enough[now]), lost)
            pending = np.append(pending[~is_now], now[~is_settled])
        return np.minimum(result, 0)

    def _weights(self, logs: bool) -> Array:
        return self._log_probs if logs else self._probs

    @cached_property
    def _probs(self) -> Array:
        probs = self._shifted()
        np.exp(probs, out=probs)
        probs /= np.einsum("rtc->rt", probs)[..., None]
        return probs

    @cached_property
    def _log_probs(self) -> Array:
        shifted = self._shifted()
        return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=2, keepdims=True)))

    def _shifted(self) -> Array:
        top = self._logits.max(axis=2, keepdims=True)
        return np.asarray(np.subtract(self._logits, top, dtype=np.float64, order="C"))


def _judged(cut: Array, known: Array, lost: Array) -> tuple[Array, Array]:
    """Whether an answer that weighs `known` stands, and if not, the cut to try next."""
    is_safe = (cut < _LOG_SAFE) | (known > _LOG_SAFE)
    is_settled = (is_safe & (lost <= known + LOG_TOLERANCE)) | np.isnan(known)
    with np.errstate(invalid="ignore"):
        # What is dropped falls about in step with the cut.
        finer = cut + np.minimum(known + LOG_TOLERANCE - lost, 0) - 2
    blind = np.where(cut < _LOG_SAFE, -np.inf, 2 * cut)
    return is_settled, np.where(np.isneginf(lost), -np.inf, np.where(known > -np.inf, finer, blind))


def _in_logs(weights: Array, already: bool) -> Array:
    with np.errstate(divide="ignore"):
        return weights if already else np.asarray(np.log(weights))


@cache
def _kernels() -> Any:
    return import_module("neurometa.knowledge.text.kernels")
