"""Knowledge as a Python function from a row's labels to its result."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from itertools import product
from typing import Any

import numpy as np

from neurometa.errors import InputError, RuleError
from neurometa.knowledge import Head
from neurometa.knowledge.heads import class_values
from neurometa.learning.abduction.explanations import Arrays, Explained
from neurometa.support.arrays import Array, to_numpy

HEAD = "symbol"
RESULT = "result"

# A labelling this far below the best explanation, in nats, adds too little to be worth a call.
_NEGLIGIBLE = 10.0
_FLOAT32_DECIMALS = 4


class BlackBox:
    """A Python function as the knowledge for abductive learning.

    `function(labels)` gives a row's result, or None if the labels make no sense. That is the form
    of ABLkit's `logic_forward`. Rows may differ in length. For each length with at most `max_calls`
    labellings, the function is tabulated once and abduction is exact. Longer rows try their `tries`
    most probable labellings. Floats are compared to `decimals` places.

    Examples:
        >>> adding = nm.learning.BlackBox(sum, range(10))
    """

    def __init__(
        self,
        function: Callable[[list[Any]], Any],
        classes: Iterable[Any],
        *,
        max_calls: int = 500_000,
        tries: int = 128,
        decimals: int = 9,
    ) -> None:
        if not callable(function) or tries < 1:
            raise InputError("A BlackBox takes a function, its classes, and at least one try.")
        self.function, self.classes = function, class_values(HEAD, classes)
        self.max_calls, self.tries, self.decimals = max_calls, tries, decimals
        self._tables: dict[int, dict[Hashable, Array]] = {}

    @property
    def heads(self) -> Mapping[str, Head]:
        return {HEAD: Head(HEAD, (-1,), self.classes)}

    def facts(self, given: Any) -> dict[str, Array]:
        results = given.get(RESULT) if isinstance(given, Mapping) else given
        if not isinstance(results, Iterable):
            raise InputError("A BlackBox needs `given`: the result of each row.")
        if (
            str(getattr(results, "dtype", "")).endswith("float32")
            and self.decimals > _FLOAT32_DECIMALS
        ):
            values = to_numpy(results, "`given`")
            if (np.nan_to_num(values) % 1).any():
                raise InputError(
                    f"float32 results cannot match to {self.decimals} decimals: pass float64, or "
                    "set `decimals` to 4 or fewer."
                )
        keys = np.fromiter(map(self._key, results), dtype=object)
        for row in (row for row, key in enumerate(keys) if key is None):
            raise InputError(f"The result of row {row} is missing, or is not finite.")
        return {RESULT: keys}

    def explain(self, logits: Arrays, given: Arrays, present: Arrays, best: bool) -> Explained:
        from scipy.special import log_softmax

        scores, results = logits[HEAD].astype(np.float64), given[RESULT]
        masks = present.get(HEAD, np.ones(scores.shape[:2], dtype=bool))
        if len(masks) != len(scores):
            raise InputError(f"`present` has {len(masks)} rows, and the logits {len(scores)}.")
        if scores.shape != (len(results), *masks.shape[1:], len(self.classes)):
            raise InputError(
                f"Expected logits of shape ({len(results)}, slots, {len(self.classes)}), "
                f"but got {scores.shape}."
            )
        if np.isnan(scores).any():
            raise InputError(
                f"Found a NaN in the logits, row {np.argwhere(np.isnan(scores))[0, 0]}."
            )
        log_probs = log_softmax(scores, axis=-1)
        log_weight, posterior = np.full(len(results), -np.inf), np.zeros(scores.shape)
        for row, (result, mask) in enumerate(zip(results, masks, strict=True)):
            slots = np.flatnonzero(mask)
            found = self._explanations(log_probs[row, slots], result)
            weights = log_probs[row, slots, found].sum(axis=1)
            if weights.max(initial=-np.inf) == -np.inf:
                continue
            if best:
                found, weights = found[[weights.argmax()]], weights[[weights.argmax()]]
            log_weight[row] = np.logaddexp.reduce(weights)
            np.add.at(posterior[row], (slots, found), np.exp(weights - log_weight[row])[:, None])
        return Explained(log_weight, {HEAD: np.exp(log_probs)}, {HEAD: posterior})

    def holds(self, codes: Arrays, given: Arrays, present: Arrays) -> Array:
        rows = zip(codes[HEAD], present[HEAD], given[RESULT], strict=True)
        return np.array([self._result(row[mask].tolist()) == r for row, mask, r in rows], bool)

    def _explanations(self, log_probs: Array, result: Hashable) -> Array:
        """The (explanations, slots) codes of one row."""
        length = len(log_probs)
        if len(self.classes) ** length <= self.max_calls:
            return self._table(length).get(result, np.empty((0, length), np.intp))
        found, floor = [], -np.inf
        labellings, weights = _most_probable(log_probs, self.tries)
        for codes, weight in zip(labellings.tolist(), weights.tolist(), strict=True):
            if weight <= floor:
                break
            if self._result(codes) == result:
                found.append(codes)
                floor = max(floor, weight - _NEGLIGIBLE)
        return np.array(found, np.intp).reshape(len(found), length)

    def _table(self, length: int) -> dict[Hashable, Array]:
        if length not in self._tables:
            table = defaultdict(list)
            for codes in product(range(len(self.classes)), repeat=length):
                if (result := self._result(codes)) is not None:
                    table[result].append(codes)
            self._tables[length] = {key: np.array(rows, np.intp) for key, rows in table.items()}
        return self._tables[length]

    def _result(self, codes: Iterable[int]) -> Hashable:
        labels = [self.classes[code] for code in codes]
        try:
            result = self.function(labels)
        except Exception as error:
            raise RuleError(
                f"The function raised {error!r} on {labels}. Return None for labels like these."
            ) from error
        return None if result is None else self._key(result)

    def _key(self, result: Any) -> Hashable:
        if hasattr(result, "tolist"):
            result = result.tolist()
        if isinstance(result, list | tuple):
            return tuple(map(self._key, result))
        if isinstance(result, float):
            return round(result, self.decimals) if math.isfinite(result) else None
        if not isinstance(result, Hashable):
            raise InputError(f"The result {result!r} cannot be compared: use a number or a tuple.")
        return result


def _most_probable(log_probs: Array, count: int) -> tuple[Array, Array]:
    """The `count` best labellings in order, and their weights. Slots are independent, so a beam
    of that width loses none."""
    labellings, weights = np.empty((1, 0), np.intp), np.zeros(1)
    for slot in log_probs:
        weights = (weights[:, None] + slot).ravel()
        kept = np.argpartition(-weights, min(count, len(weights)) - 1)[:count]
        labellings = np.column_stack([labellings[kept // len(slot)], kept % len(slot)])
        weights = weights[kept]
    order = np.argsort(-weights, kind="stable")
    return labellings[order], weights[order]
