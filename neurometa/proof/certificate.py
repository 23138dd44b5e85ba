"""Certifying the precision of accepted rows, in the manner of Learn-then-Test.

The tuning rows lay out a sequence of ever wider cuts. The held-out rows test them in that order
and stop at the first failure, so the chance of certifying any imprecise cut is at most delta.
"""

import math
from dataclasses import dataclass

import numpy as np

from neurometa.core.outcome import Outcome
from neurometa.core.truth import Truth
from neurometa.proof.bounds import Bets
from neurometa.proof.correctness import answer_marks
from neurometa.proof.metrics import Metric
from neurometa.proof.splits import are_independent
from neurometa.support.arrays import Array

_CUTS = 200


@dataclass(frozen=True, eq=False)
class Ranking:
    """Rows with a known truth. Those whose `rank` is NaN are never accepted."""

    rank: Array
    right: Array
    groups: Array | None = None

    def counts(self, cuts: Array) -> tuple[Array, Array]:
        """For each cut, the rows at or above it, and the errors among them."""
        ranked = ~np.isnan(self.rank)
        accepted, errors = (
            mask.sum() - np.searchsorted(np.sort(self.rank[mask]), cuts)
            for mask in (ranked, ranked & ~self.right)
        )
        return accepted, errors

    def cuts(self) -> Array:
        """Candidate cuts, from the narrowest to accepting everything."""
        ranks = np.sort(self.rank[~np.isnan(self.rank)])
        picks = ranks[:: max(1, len(ranks) // _CUTS)]
        return np.unique(np.append(picks, -np.inf))[::-1]

    def p_value(self, cut: float, target: float) -> float:
        """Against the claim that rows at or above the cut are at most `target` precise."""
        accepted = self.rank >= cut
        if are_independent(self.groups):
            errors = (accepted & ~self.right).sum()
            return float(np.exp(_log_tail(accepted.sum(), errors, target)))
        bets = Bets(self.right.astype(float), accepted.astype(float), self.groups)
        return math.exp(-max(bets.log_wealth(target), 0))


@dataclass(frozen=True)
class Certificate:
    """Rows ranked at or above `cut` are `target` precise, unless a `delta` chance came up.

    `coverage` and `precision` were seen on the held-out rows, which also chose among the cuts.
    """

    target: float
    delta: float
    cut: float | None
    coverage: float
    precision: float
    rows: int
    rows_needed: int | None
    """If refused, the fewest labelled rows that might do. None if no cut looks precise enough."""

    @property
    def certified(self) -> bool:
        return self.cut is not None

    def __str__(self) -> str:
        claim = f"{100 * self.target:g}% precision at {100 * (1 - self.delta):g}% confidence"
        if self.certified:
            return f"{claim} is certified, accepting {self.coverage:.1%} of the held-out rows."
        outlook = (
            "No threshold was that precise on these rows, so more of them may not help."
            if self.rows_needed is None
            else f"At the error rate seen, it takes at least {self.rows_needed:,} labelled rows."
        )
        return (
            f"{claim} could not be certified on {self.rows:,} held-out rows, so no row is "
            f"accepted. Even with no error it takes {fewest_rows(self.target, self.delta):,} "
            f"independent accepted rows. {outlook}"
        )


def ranking_of(outcome: Outcome, truth: Truth, metric: Metric) -> Ranking:
    right, known = answer_marks(outcome, truth, metric.head)
    groups = outcome.predictions.groups
    return Ranking(
        final_confidence(outcome)[known], right[known], None if groups is None else groups[known]
    )


def final_confidence(outcome: Outcome) -> Array:
    """What `min_precision` ranks by, and NaN for rows that are not accepted anyway.

    Where the outcome has no confidence, the model's probability of its labels stands in.
    """
    rank = np.where(outcome.accepted, outcome.confidence, np.nan)
    unknown = np.flatnonzero(np.isnan(rank) & outcome.accepted)
    rank[unknown] = 1
    for name in outcome.predictions.heads if len(unknown) else ():
        scores = outcome.predictions.scores(name).take(unknown)
        rank[unknown] *= np.exp(scores.log_prob(outcome.codes[name][unknown]))
    return rank


def fewest_rows(target: float, delta: float) -> int:
    """The accepted rows that certify `target` when none of them is wrong."""
    return math.ceil(math.log(delta) / math.log(target))


def certify(
    tuning: Ranking, held_out: Ranking, target: float, delta: float, claims: int = 1
) -> Certificate:
    """The widest cut that can be certified.

    `claims` is the number of systems among which the held-out rows also choose. They share delta.
    """
    cuts = tuning.cuts()
    evidence = _log_tail(*tuning.counts(cuts), target)
    start = len(cuts) - 1 - int(np.argmin(evidence[::-1]))
    widest = None
    for cut in cuts[start:].tolist():
        if held_out.p_value(cut, target) > delta / claims:
            break
        widest = cut
    rows = len(held_out.rank)
    if widest is None:
        needed = _rows_needed(tuning, held_out, target, delta / claims)
        return Certificate(target, delta, None, 0.0, math.nan, rows, needed)
    accepted = held_out.rank >= widest
    precision = float(held_out.right[accepted].mean())
    return Certificate(target, delta, widest, float(accepted.mean()), precision, rows, None)


def promising_coverage(ranking: Ranking, target: float, delta: float) -> tuple[int, float]:
    """For comparing rankings on tuning rows: the rows they could certify, then the evidence."""
    accepted, errors = ranking.counts(ranking.cuts())
    log_p = _log_tail(accepted, errors, target)
    return int(accepted[log_p <= math.log(delta)].max(initial=0)), -float(log_p.min())


def _log_tail(accepted: Array, errors: Array, target: float) -> Array:
    from scipy.special import bdtr

    return np.asarray(np.log(np.maximum(bdtr(errors, accepted, 1 - target), 1e-300)))


def _rows_needed(tuning: Ranking, held_out: Ranking, target: float, delta: float) -> int | None:
    """Scale up the rows at hand, at their error rates, until some cut would pass."""
    cuts = tuning.cuts()
    accepted, errors = np.add(tuning.counts(cuts), held_out.counts(cuts))
    rows = len(tuning.rank) + len(held_out.rank)
    scale = len(held_out.rank) / rows
    if held_out.groups is not None:
        scale *= len(np.unique(held_out.groups)) / max(len(held_out.groups), 1)
    for factor in 1.1 ** np.arange(1, 100):
        expected = (accepted * scale * factor).astype(int), np.ceil(errors * scale * factor)
        if _log_tail(*expected, target).min() <= math.log(delta):
            return int(round(rows * factor, 1 - int(math.log10(rows * factor))) + 0.5)
    return None


def certified_rows(outcome: Outcome, certificate: Certificate) -> Outcome:
    """The outcome, in which the rows that the certificate does not cover abstain."""
    claim = f"{100 * certificate.target:g}% precision"
    if certificate.cut is None:
        return outcome.abstaining(np.ones(len(outcome), bool), f"{claim} could not be certified")
    is_doubtful = final_confidence(outcome) < certificate.cut
    return outcome.abstaining(is_doubtful, f"its confidence is too low for {claim}")
