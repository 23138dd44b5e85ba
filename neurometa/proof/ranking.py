"""Labelled rows, in the order in which a certificate would accept them."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

import numpy as np

from neurometa.core.evidence import grounding_of
from neurometa.core.outcome import GENERALISED, Outcome
from neurometa.core.truth import Truth
from neurometa.knowledge.heads import ClassValue
from neurometa.proof.bounds import Bets, log_tail
from neurometa.proof.correctness import slot_answer_marks
from neurometa.proof.metrics import Metric
from neurometa.proof.sample import Sample, labelling_of, unlabelled_heads
from neurometa.support.arrays import Array

RankedBy: TypeAlias = Literal["confidence_bound", "head", "cue", "confidence"]
"""The outcome's `confidence_bound`, the model's confidence in one head, or minus the cue's score.

Only stored certificates have "confidence": their cuts were not tested on the bound.
"""

_CUTS = 200


@dataclass(frozen=True, eq=False)
class Ranking:
    """Rows with a known truth. Those whose `rank` is NaN are never accepted."""

    rank: Array
    right: Array
    groups: Array | None = None
    """Numbered from 0."""
    largest_group: int = 1
    """The most rows known in any group, here or not."""
    answers: Array | None = None
    """The class answered, and None for an ancestor, if the claim is about one slot."""
    caveats: tuple[str, ...] = ()
    _bets: dict[int, Bets] = field(default_factory=dict, init=False, repr=False)

    def of_class(self, label: ClassValue) -> "Ranking":
        """The ranking in which only the rows answered with this class can be accepted."""
        return replace(self, rank=np.where(self.answers == label, self.rank, np.nan))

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

    def bets(self, cut: float) -> Bets:
        """On the groups. Each is kept, since every target tests much the same cuts."""
        assert self.groups is not None
        accepted = self.rank >= cut
        if (count := int(np.count_nonzero(accepted))) not in self._bets:
            self._bets[count] = Bets(self.right, 1.0 * accepted, self.groups, self.largest_group)
        return self._bets[count]

    def p_value(self, cut: float, target: float) -> float:
        """Against the claim that rows at or above the cut are at most `target` precise."""
        if self.largest_group == 1:
            return math.exp(log_tail(*self.counts(np.array([cut])), target)[0])
        return math.exp(-max(self.bets(cut).log_wealth(target), 0))

    def promise(self, target: float, delta: float) -> tuple[int, float]:
        """For comparing rankings on tuning rows: the rows they could certify, then the evidence."""
        accepted, errors = self.counts(self.cuts())
        log_p = log_tail(accepted, errors, target)
        return int(accepted[log_p <= math.log(delta)].max(initial=0)), -float(log_p.min())


def ranking_of(
    outcome: Outcome,
    truth: Truth,
    metric: Metric,
    ranked_by: RankedBy = "confidence_bound",
    sample: Sample | None = None,
) -> Ranking:
    """The rows that can test a claim of precision. Where labels are biased, the rest are wrong."""
    sample = sample or Sample.of(outcome.predictions, truth)
    slots = slot_answer_marks(outcome, truth, metric.head)
    labelling = labelling_of(outcome, slots, needs_every_slot=True)
    rows = (labelling.counts | labelling.is_biased) & (sample.flaw is None)
    caveats = (sample.flaw, *labelling.caveats, *unlabelled_heads(outcome, truth, metric.head))
    groups = outcome.predictions.groups
    return Ranking(
        ranks(outcome, ranked_by, metric.head)[rows],
        np.asarray(slots.right.all(axis=1))[rows],
        None if groups is None else np.unique(groups[rows], return_inverse=True)[1],
        sample.largest_group,
        None if (answers := answers_of(outcome, metric.head)) is None else answers[rows],
        tuple(filter(None, caveats)),
    )


def ranks(outcome: Outcome, ranked_by: RankedBy, head: str | None) -> Array:
    """What a cut is applied to, and NaN for rows that are not accepted anyway.

    Where the outcome has no confidence, the model's probability of its labels stands in.
    """
    if ranked_by == "cue":
        return np.where(outcome.accepted, -outcome.score, np.nan)
    rank = np.where(outcome.accepted, _confidence(outcome, ranked_by), np.nan)
    unknown = np.flatnonzero(np.isnan(rank) & outcome.accepted)
    rank[unknown] = 1
    heads = [head] if ranked_by == "head" and head else outcome.predictions.heads
    for name in heads if len(unknown) else ():
        scores = outcome.predictions.scores(name).take(unknown)
        rank[unknown] *= np.exp(scores.log_prob(outcome.codes[name][unknown]))
    return rank


def _confidence(outcome: Outcome, ranked_by: RankedBy) -> Array | float:
    if ranked_by == "head":
        return np.nan
    if ranked_by == "confidence_bound":
        return outcome.confidence_bound
    # Such a cut was tested when wide tables were searched, and so gave no posterior.
    is_posterior = ~np.isnan(outcome.valid_mass)
    if is_posterior.any() and outcome.predictions.knowledge is not None:
        components = grounding_of(outcome.predictions).repair_components
        if any(component.fits_only_sparsely for component in components):
            return np.where(is_posterior, np.nan, outcome.confidence)
    return outcome.confidence


def answers_of(outcome: Outcome, head: str | None) -> Array | None:
    """Each row's class, if the head, or else the model, has just one slot."""
    heads = outcome.predictions.heads
    name, *others = heads if head is None else [head]
    if others or name not in heads or heads[name].shape:
        return None
    answers = outcome.labels[name]
    if outcome.nodes:
        return np.where(outcome.status_codes == GENERALISED, np.array(None), answers)
    return answers
