"""Endless readings of valid labellings, with errors put in."""

import numpy as np

from neurometa.knowledge import Head
from neurometa.support.arrays import Array

BORROWING = 0.5
# Rivals are drawn in proportion to this power of their probability, so that unlikely ones occur.
_FLATTENING = 0.3


class Corruption:
    """Makes up scores for one head, out of the model's real ones.

    In the share `borrowing` of the rows, each slot takes the scores of a random slot of its true
    class. The others keep their own, which show where the model errs. At the `rate`, a slot is then
    made wrong: half the time by a real mistake on its class, if there was one, and otherwise by
    exchanging the true class with a rival. A slot whose truth is unknown is left alone.
    """

    def __init__(
        self, head: Head, probs: Array, truth: Array, rate: float, borrowing: float = BORROWING
    ) -> None:
        self._probs, self._truth, self._rate, self._borrowing = probs, truth, rate, borrowing
        # The attributes of a multi-label head are different questions.
        offsets = 2 * np.arange(head.size) if head.attributes else 0
        self._kinds = np.where(truth < 0, -1, truth + offsets)
        self._all = _Pools(self._kinds, truth >= 0)
        self._wrong = _Pools(self._kinds, (truth >= 0) & (probs.argmax(-1) != truth))

    def draw(self, rows: Array, rng: np.random.Generator) -> Array:
        """(rows, slots, classes) probabilities."""
        kinds, truth = self._kinds[rows], self._truth[rows]
        is_corrupted = (rng.random(kinds.shape) < self._rate) & (truth >= 0)
        mistakes = self._wrong.draw(kinds, rng)
        is_real = is_corrupted & (mistakes >= 0) & (rng.random(kinds.shape) < 0.5)
        source = np.where(is_real, mistakes, self._all.draw(kinds, rng))
        pool = self._probs.reshape(-1, self._probs.shape[-1])
        is_own = (truth < 0) | ((rng.random((len(rows), 1)) < 1 - self._borrowing) & ~is_real)
        probs = np.where(is_own[..., None], self._probs[rows], pool[source])

        at = np.nonzero(is_corrupted & ~is_real)
        with np.errstate(divide="ignore"):
            odds = _FLATTENING * np.log(probs[at]) + rng.gumbel(size=probs[at].shape)
        # The true class is drawn only where it has no possible rival.
        odds[np.arange(len(odds)), truth[at]] = -1e9
        true, rival = (*at, truth[at]), (*at, odds.argmax(-1))
        probs[true], probs[rival] = probs[rival], probs[true]
        return probs


class _Pools:
    """The flat positions of the chosen slots, by kind."""

    def __init__(self, kinds: Array, chosen: Array) -> None:
        order = np.argsort(kinds[chosen], kind="stable")
        self._kinds = kinds[chosen][order]
        self._positions = np.append(np.flatnonzero(chosen)[order], -1)

    def draw(self, kinds: Array, rng: np.random.Generator) -> Array:
        """A random position for each kind, and −1 where it has none."""
        start, stop = (np.searchsorted(self._kinds, k) for k in (kinds, kinds + 1))
        drawn = start + (rng.random(kinds.shape) * (stop - start)).astype(np.intp)
        return np.asarray(self._positions[np.where(stop > start, drawn, -1)])
