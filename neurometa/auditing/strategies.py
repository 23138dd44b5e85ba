"""The same reasoner behind different gates: never, always, a cue, and a perfect error detector."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from neurometa.core.outcome import KEPT, Outcome
from neurometa.core.truth import Truth
from neurometa.proof.comparison import Verdict, compare
from neurometa.proof.metrics import Metric
from neurometa.proof.sign_test import Per
from neurometa.support.arrays import Array
from neurometa.support.results import Result

_POINTS = 40


@dataclass(frozen=True)
class Strategy(Result):
    value: float
    """The metric."""
    fixed: int
    broken: int
    interval: tuple[float, float]
    verdict: Verdict
    sent: int
    """The cost: how many rows go to the reasoner."""


@dataclass(frozen=True, eq=False)
class GainCurve(Result):
    """Sending the share `sent` of the rows, which score above `threshold`, gains this much."""

    threshold: Array
    sent: Array
    gain: Array


@dataclass(frozen=True, eq=False)
class Gates:
    """The model's own answers, and the reasoner's on every row."""

    never: Outcome
    always: Outcome
    truth: Truth
    metric: Metric
    per: Per = "row"

    def strategy(self, sent: Array, delta: float) -> Strategy:
        found = compare(self.metric, self.never, self._gated(sent), self.truth, delta, per=self.per)
        return Strategy(
            found.after, found.fixed, found.broken, found.interval, found.verdict, int(sent.sum())
        )

    def curve(self, scores: Array) -> GainCurve:
        """The gain at a grid of thresholds, denser where few rows fire."""
        levels = np.quantile(scores, 1 - np.linspace(0, 1, _POINTS) ** 2, method="lower")
        cuts = np.unique(np.append(levels, [-np.inf, np.inf]))[::-1]
        masks = [(scores > cut) | (cut == -np.inf) for cut in cuts]
        values = np.array([self.metric.value(self._gated(mask), self.truth) for mask in masks])
        return GainCurve(cuts, np.mean(masks, axis=1), values - values[0])

    def _gated(self, sent: Array) -> Outcome:
        """Enough of an outcome for a metric. `patched` would copy the scores of the rows sent."""

        def chosen(new: Array, old: Any) -> Array:
            return np.asarray(np.where(sent.reshape(-1, *[1] * (new.ndim - 1)), new, old))

        always = self.always
        return replace(
            always,
            codes={name: chosen(c, self.never.codes_of(name)) for name, c in always.codes.items()},
            nodes={name: chosen(nodes, None) for name, nodes in always.nodes.items()},
            status_codes=chosen(always.status_codes, KEPT),
        )
