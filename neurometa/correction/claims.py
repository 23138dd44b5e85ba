"""What a corrector may come to certify: which answers, ranked how, and tested on which rows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from neurometa.core.contracts import has_learned
from neurometa.correction.policy import Policy, Trigger
from neurometa.correction.search import Choice
from neurometa.cues.low_confidence import LowConfidence
from neurometa.proof.certificate import Certificate, promise
from neurometa.proof.ranking import RankedBy
from neurometa.proof.trial import Answers, Claim, Trial
from neurometa.thresholds import Cutoff

_NEVER = Cutoff(np.inf)


@dataclass(frozen=True, eq=False)
class Run:
    """How the model alone and the chosen policy answered in a trial, and what may be claimed.

    A claim that owes nothing to the labels is tested on all the rows, and any other on those held
    out. Which claims are of the first kind must follow from the settings alone.
    """

    trial: Trial
    choice: Choice
    idle: Answers
    acting: Answers
    is_judged: bool
    threshold: object

    @cached_property
    def claims(self) -> list[Claim]:
        if self._may_drop_gate:
            return self._without_gate()
        if not self.is_judged or not self.trial.terms.require_proof:
            return [self._of_policy()]
        own = self._of_policy()
        return [own, *self._of_idle(may_tune=isinstance(own.answers, Answers))]

    def certified(self, acts: bool) -> tuple[Policy, Certificate]:
        """The certificate, and the policy whose answers it is about."""
        claim, certificate = self.trial.certify(self.claims, acts)
        is_ungated = self._may_drop_gate and not isinstance(claim.answers, Answers)
        return self._ungated if is_ungated else self.choice.policy, certificate

    @property
    def _may_drop_gate(self) -> bool:
        """Whether the cue only serves the certificate, so that a cut may stand in for it."""
        return not self.is_judged and self.threshold is None and self.choice.policy.guard is None

    @property
    def _ungated(self) -> Policy:
        policy = self.choice.policy
        return replace(policy, trigger=Trigger(policy.trigger.cue, _NEVER))

    def _of_policy(self) -> Claim:
        policy = self.choice.policy
        is_ungated = policy.trigger.cue is None and self.threshold is None
        if self._is_fixed and (is_ungated or isinstance(self.threshold, int | float)):
            return Claim(True, policy.run(self.trial.predictions, act=True), self._plain_ranking)
        return Claim(True, self.acting, self._best_ranking(self.acting))

    def _of_idle(self, may_tune: bool) -> list[Claim]:
        ranked_by = self._best_ranking(self.idle)
        tuned = Claim(False, self.idle, ranked_by)
        if self.choice.policy.guard:
            return [tuned]
        return [self._of_model(acts=False), *([tuned] if ranked_by == "cue" and may_tune else [])]

    def _without_gate(self) -> list[Claim]:
        claims, cue = [self._of_model(acts=True)], self.choice.policy.trigger.cue
        if len(self.choice.candidates) == 1 and cue == LowConfidence():
            return claims
        # Groups need cuts that are fixed in advance, and a cue's scale is not known then.
        if self._is_fixed and self.trial.sample.largest_group == 1:
            claims.append(Claim(True, self._ungated.run(self.trial.predictions, act=True), "cue"))
        return [*claims, Claim(True, self.acting, self._best_ranking(self.acting))]

    def _of_model(self, acts: bool) -> Claim:
        """The model's own labels, by its own confidence."""
        bare = Policy(Trigger(None, _NEVER), obeys_flags=self.choice.policy.obeys_flags)
        return Claim(acts, bare.run(self.trial.predictions, act=False), self._head_or_confidence)

    @property
    def _is_fixed(self) -> bool:
        """Whether the parts were neither chosen nor fitted."""
        policy = self.choice.policy
        is_tuned = len(self.choice.candidates) > 1 or policy.guard or policy.slot_cut is not None
        return not is_tuned and not any(map(has_learned, policy.parts))

    @property
    def _plain_ranking(self) -> RankedBy:
        return "confidence_bound" if self.choice.policy.reasoner else self._head_or_confidence

    @property
    def _head_or_confidence(self) -> RankedBy:
        heads = self.trial.predictions.heads
        return (
            "head"
            if len(heads) > 1 and self.trial.terms.metric.head in heads
            else "confidence_bound"
        )

    def _best_ranking(self, answers: Answers) -> RankedBy:
        """The most promising on the tuning rows. A tie goes to the plainer."""
        trial, rankings = self.trial, list[RankedBy](["confidence_bound", self._head_or_confidence])
        if (targets := trial.targets) is None:
            return self._plain_ranking
        if self.choice.policy.trigger.cue is not None:
            rankings.append("cue")
        return max(
            dict.fromkeys(rankings),
            key=lambda ranked_by: promise(
                trial.ranking(answers.tuning, trial.tuning_truth, ranked_by),
                targets,
                trial.terms.delta,
            ),
        )
