"""The answers open to `BackOff`: for each slot, its label and then ever wider ancestors."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neurometa.core.scores.base import Scores
from neurometa.core.truth import Truth
from neurometa.errors import InputError
from neurometa.knowledge import Hierarchy
from neurometa.knowledge.heads import ClassValue
from neurometa.support.arrays import Array, Rows, chunks

# How many rows a pooled rate is worth, against those of one node or class.
_POOLED_ROWS = 10
# What a step up costs at least. One that adds no leaves is all but free.
_LEAST_LOSS = 1e-3


@dataclass(frozen=True, eq=False)
class Ladders:
    """The slots of all rows stand in one line. Rung 0 of each is the model's own label."""

    scores: Scores
    hierarchy: Hierarchy
    nodes: tuple[ClassValue, ...]
    """The head's classes, then the nodes above them. A class that is above another recurs."""
    rungs: Array
    """(slots, rungs) positions in `nodes`, and −1 past the end of a ladder."""

    @classmethod
    def of(cls, scores: Scores, hierarchy: Hierarchy, max_leaves: int | None) -> "Ladders":
        if max_leaves is not None and max_leaves < 1:
            raise InputError(f"max_leaves must be 1 or more, not {max_leaves!r}.")
        classes = [hierarchy.node(value) for value in scores.head.classes]
        widest = max_leaves or len(hierarchy.leaves)
        above: dict[ClassValue, int] = {}
        ladders = {
            code: [
                above.setdefault(node, len(classes) + len(above))
                for node in hierarchy.lineage(classes[code])[1:]
                if hierarchy.size(node) <= widest
            ]
            for code in np.unique(scores.codes).tolist()
        }
        table = np.full((len(classes), 1 + max(map(len, ladders.values()), default=0)), -1)
        for code, ladder in ladders.items():
            table[code, : 1 + len(ladder)] = [code, *ladder]
        return cls(scores, hierarchy, (*classes, *above), table[scores.codes.ravel()])

    @cached_property
    def exists(self) -> Array:
        return self.rungs >= 0

    def least_prices(self, risks: Array) -> Array:
        """For each rung, the price of information from which it beats all above it, and silence.

        So the best answer at some price is the first rung whose least price is no higher.
        """
        information = np.array([*map(self.hierarchy.information, self.nodes), 0])[self.rungs]
        prices = risks / np.maximum(information, _LEAST_LOSS)
        for above in range(1, self.rungs.shape[1]):
            saved = risks[:, :above] - risks[:, [above]]
            lost = np.maximum(information[:, :above] - information[:, [above]], _LEAST_LOSS)
            np.maximum(prices[:, :above], saved / lost, out=prices[:, :above])
        return np.where(self.exists, prices, np.finfo(float).max)

    def ancestors_at(self, rung: Array) -> Array:
        """The node on one rung of each slot, and None where that is the label itself."""
        places = np.where(rung > 0, self.rungs[np.arange(len(rung)), rung], -1)
        return np.array([*self.nodes, None], dtype=object)[places]

    def mass_outside(self) -> Array:
        """(slots, rungs) probabilities, under the scores, of the classes outside each rung."""
        head = self.scores.head
        result = np.empty(self.rungs.shape)
        for rows in chunks(len(self.scores.codes), head.size * len(head.classes), cells=1 << 22):
            probs = np.exp(self.scores.take(rows).log_probs()).reshape(-1, len(head.classes))
            slots = slice(rows.start * head.size, rows.stop * head.size)
            rungs = self.rungs[slots]
            for code in np.unique(rungs[:, 0]):
                same = np.flatnonzero(rungs[:, 0] == code)
                outside = np.ones((rungs.shape[1], len(head.classes)), dtype=bool)
                for rung, node in enumerate(rungs[same[0]].tolist()):
                    outside[rung, self._covered(node)] = False
                result[slots][same] = np.einsum("sk,rk->sr", probs[same], outside)
        return result

    def marks(self, truth: Truth, believed: Array) -> tuple[Array, Array]:
        """How right and how wrong each rung is: 1 or 0, and neither if the truth is unknown.

        A rung below a truth that is known only at an ancestor gets a share of each. Leaving it out
        would count only the safe answers on such rows. The share is that seen where the truth is
        exact and below the same ancestor, and with few such rows, what the model `believed`.
        """
        name, count = self.scores.head.name, len(self.scores.head.classes)
        codes = truth.of_head(name).ravel()
        is_known = codes >= 0
        right = 1.0 * np.isin(self.rungs * count + np.maximum(codes, 0)[:, None], self._covers)
        vague = truth.general.get(name, np.array([])).ravel()
        places = defaultdict(list)
        for at, node in enumerate(self.nodes):
            places[node].append(at)
        for true in set(vague.tolist()) - {None}:
            is_above, is_within = np.zeros((2, len(self.nodes)), dtype=bool)
            is_above[[at for n in self.hierarchy.ancestors(true) for at in places[n]]] = True
            is_within[self._within.get(self.hierarchy.node(true), [])] = True
            exact = (codes >= 0) & is_within[np.maximum(codes, 0)]
            hits, seen = (self._totals(each, exact) for each in (right, self.exists))
            slots = vague == true
            rungs = self.rungs[slots]
            share = _shrunk(hits[rungs], seen[rungs], believed[slots])
            right[slots] = np.where(is_above[rungs], 1, share * is_within[rungs])
            is_known |= slots
        counts = is_known[:, None] & self.exists
        return right * counts, (1 - right) * counts

    def escapes(self, learned: Mapping[ClassValue, float]) -> Array:
        """(slots, rungs) shares of errors that leave each rung: as learned, or else by chance."""
        shares = [learned.get(*pair) for pair in zip(self.nodes, self._chance, strict=True)]
        return np.where(self._is_ancestor, np.array(shares, dtype=float)[self.rungs], 1)

    def learn_escapes(self, wrong: Array) -> tuple[Array, dict[ClassValue, float]]:
        """`escapes` with each slot's own truth left out, and the shares to keep."""
        escaped = wrong * self._is_ancestor
        counted = escaped + np.maximum(wrong[:, :1] - wrong, 0) * self._is_ancestor
        errors, left = self._totals(counted), self._totals(escaped)
        # Few errors fall below a small node, so it leans on the others of about its size.
        band = np.log2([self.hierarchy.size(node) for node in self.nodes]).astype(int)
        pooled = (np.bincount(band, left)[band] + self._chance) / (
            np.bincount(band, errors)[band] + 1
        )
        pooled[self._chance == 0] = 0
        held_out = _shrunk(
            left[self.rungs] - escaped, errors[self.rungs] - counted, pooled[self.rungs]
        )
        first = len(self.scores.head.classes)
        shares = _shrunk(left, errors, pooled)[first:].tolist()
        learned = dict(zip(self.nodes[first:], shares, strict=True))
        return np.where(self._is_ancestor, held_out, 1), learned

    def error_rates(self, learned: Mapping[ClassValue, float]) -> Array:
        """For each slot, how often its label is wrong. A class never met counts as always."""
        return np.array([learned.get(node, 1.0) for node in self.nodes])[self.rungs[:, 0]]

    def learn_error_rates(
        self, right: Array, wrong: Array
    ) -> tuple[Array, dict[ClassValue, float]]:
        """`error_rates` from the other half of the slots, and the rates to keep.

        Leaving out one slot would not do: a wrong one would get the lower rate in its class.
        """
        codes, count = self.rungs[:, 0], len(self.scores.head.classes)
        is_wrong, is_known = wrong[:, 0], right[:, 0] + wrong[:, 0]
        pooled = (is_wrong.sum() + 1) / (is_known.sum() + 2)

        def rates(used: Array) -> Array:
            errors, seen = (np.bincount(codes, each * used, count) for each in (is_wrong, is_known))
            return _shrunk(errors, seen, pooled)

        half = np.random.default_rng(0).random(len(codes)) < 0.5
        held_out = np.where(half, rates(~half)[codes], rates(half)[codes])
        return held_out, dict(zip(self.nodes[:count], rates(is_known > 0).tolist(), strict=True))

    def _totals(self, values: Array, slots: Rows = slice(None)) -> Array:
        """(slots, rungs) values, summed by node."""
        exists = self.exists[slots]
        return np.bincount(self.rungs[slots][exists], values[slots][exists], len(self.nodes))

    @cached_property
    def _is_ancestor(self) -> Array:
        return self.rungs >= len(self.scores.head.classes)

    @cached_property
    def _chance(self) -> Array:
        """By node, the share of errors that would leave it if they fell on any other leaf alike."""
        total = len(self.hierarchy.leaves)
        return np.array([(total - self.hierarchy.size(n)) / max(total - 1, 1) for n in self.nodes])

    @cached_property
    def _within(self) -> dict[ClassValue, list[int]]:
        """For each node of the hierarchy, the positions in `nodes` of those at or below it."""
        within = defaultdict(list)
        for at, node in enumerate(self.nodes):
            for ancestor in self.hierarchy.ancestors(node):
                within[ancestor].append(at)
        return within

    @cached_property
    def _covers(self) -> Array:
        """In order, `node × classes + class` wherever the node is right if the class is true."""
        count = len(self.scores.head.classes)
        pairs = [code * count + code for code in range(count)]
        for at, node in enumerate(self.nodes[count:], count):
            pairs += [at * count + code for code in self._within[node] if code < count]
        return np.array(pairs, dtype=np.int64)

    def _covered(self, node: int) -> Array:
        """The classes for which a node is right."""
        count = len(self.scores.head.classes)
        first, last = np.searchsorted(self._covers, [node * count, (node + 1) * count])
        return np.asarray(self._covers[first:last] % count)


def _shrunk(events: Array, rows: Array, pooled: Array | float) -> Array:
    return np.asarray((events + _POOLED_ROWS * pooled) / (rows + _POOLED_ROWS))
