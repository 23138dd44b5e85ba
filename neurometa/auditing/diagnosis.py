"""Why a correction did what it did. Each part is worked out when it is first asked for."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from neurometa.analysis.detection_theory import MetaD, meta_d
from neurometa.analysis.gains import Breakdown, breakdown
from neurometa.analysis.ranking import CueQuality, cue_quality
from neurometa.analysis.slices import members
from neurometa.auditing.selection import Detectors
from neurometa.auditing.strategies import GainCurve, Gates, Strategy
from neurometa.core.contracts import name_of
from neurometa.core.outcome import GENERALISED, KEPT, Outcome
from neurometa.core.predictions import Predictions
from neurometa.core.truth import Truth
from neurometa.correction.policy import scene_wide
from neurometa.proof.comparison import Comparison, compare
from neurometa.proof.correctness import Marks, answer_marks, label_marks
from neurometa.proof.metrics import Metric, RowMetric
from neurometa.proof.sign_test import Per
from neurometa.support.arrays import Array
from neurometa.support.results import Table, Undefined

BASELINE = "LowConfidence"
NO_CONFIDENCE = "the model states no confidence"
_NO_REASONER = "there is no reasoner, so no label can change"


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """`seen` is the rows as the outcome's source saw them, with any context that it needs."""

    model: Outcome
    outcome: Outcome
    truth: Truth
    metric: Metric
    seen: Predictions
    detectors: Detectors | None
    per: Per = "row"

    @property
    def policy(self) -> Any:
        """The cue, threshold and reasoner of the corrector that gave the outcome, if one did."""
        return None if self.outcome.source is None else self.outcome.source.fitted.policy

    @cached_property
    def before(self) -> Marks:
        return answer_marks(self.model, self.truth, self.metric.head)

    @cached_property
    def after(self) -> Marks:
        return answer_marks(self.outcome, self.truth, self.metric.head)

    @cached_property
    def wrong(self) -> Array:
        return np.asarray(self.before.known & ~self.before.right)

    @cached_property
    def changes(self) -> Array:
        """For each row, above 0 if it was fixed and below 0 if it was broken."""
        if not isinstance(self.metric, RowMetric) or self.metric.unit != "row":
            return np.asarray((self.after.right.astype(int) - self.before.right) * self.after.known)
        old, new = (self.metric.rows(each, self.truth) for each in (self.model, self.outcome))
        return np.asarray(((new.values - old.values) * old.weights).round(12))

    @cached_property
    def is_idle(self) -> bool:
        """Whether every label is still the model's own."""
        outcome = self.outcome
        return not (outcome.status_codes == GENERALISED).any() and all(
            np.array_equal(codes, self.model.codes_of(name))
            for name, codes in outcome.codes.items()
        )

    @property
    def could_act(self) -> bool:
        """Whether the reasoner does anything to any row, fired or not."""
        return bool(self._gates and (not self.is_idle or self._gates.always.status_codes.any()))

    @cached_property
    def log_confidence(self) -> Array:
        """The model's own, in the head that the metric names, or else in all."""
        predictions, head = self.model.predictions, self.metric.head
        return predictions.log_confidence(head if head in predictions.heads else None)

    @cached_property
    def confidences(self) -> dict[str, tuple[Array, Array]]:
        """Stated confidences, and which of those rows are right. The outcome's if it differs."""
        stated = {}
        if self.metric.head in (None, *self.model.codes):
            stated["model"] = np.exp(self.log_confidence), self.before
        if not np.allclose(self.outcome.confidence, self.model.confidence, equal_nan=True):
            # An outcome's confidence is in all its labels, whichever head the metric names.
            whole = (
                self.metric.head if self.truth.codes.keys().isdisjoint(self.model.codes) else None
            )
            stated["outcome"] = (
                self.outcome.confidence,
                answer_marks(self.outcome, self.truth, whole),
            )
        return {
            name: (confidence[rows], right[rows])
            for name, (confidence, (right, known)) in stated.items()
            if (rows := known & (confidence >= 0) & (confidence <= 1 + 1e-9)).any()
        }

    @property
    def cue_name(self) -> str | None:
        """What to call the cue that decided which rows were acted on, if one did."""
        if self.policy:
            return None if self.policy.trigger.cue is None else name_of(self.policy.trigger.cue)
        return None if np.isnan(self.outcome.score).any() else "the cue"

    @cached_property
    def cue_scores(self) -> dict[str, Array | Undefined]:
        """Every cue at hand, starting with the baseline."""
        is_bare = np.isnan(self.log_confidence).any()
        scores: dict[str, Array | Undefined] = {
            BASELINE: Undefined(NO_CONFIDENCE) if is_bare else -self.log_confidence
        }
        if self.detectors:
            scores |= self.detectors.scores
        if self.cue_name and self.cue_name not in scores:
            scores[self.cue_name] = self.outcome.score
        return scores

    @cached_property
    def flagged(self) -> tuple[str, Array]:
        """The detector that is analysed class by class: its name, and the rows that it flags."""
        fired = self.outcome.fired
        is_selective = self.cue_name and not fired.all()
        detectors = self.detectors
        if detectors and detectors.best and detectors.flagged is not None:
            is_settled = self.policy and self.outcome.source.verdict != "unproven"
            if not (is_selective and is_settled):
                return detectors.best, detectors.flagged
        if self.cue_name and is_selective:
            return self.cue_name, fired
        return "the correction", self.outcome.status_codes != KEPT

    def cue_qualities(self) -> Table[CueQuality]:
        known, wrong = self.before.known, self.wrong
        qualities = {
            name: CueQuality(int(known.sum()), int(wrong.sum()), scores, scores, scores)
            if isinstance(scores, Undefined)
            else cue_quality(scores[known], wrong[known])
            for name, scores in self.cue_scores.items()
        }
        return Table(("cue",), qualities)

    def by_slice(self, values: Array, delta: float) -> Table[Comparison]:
        known = label_marks(self.model, self.truth, self.metric.head).by_row().known
        parts = {value: rows for value, rows in members(values).items() if known[rows].any()}
        found = {
            value: compare(
                self.metric,
                self.model[rows],
                self.outcome[rows],
                self.truth[rows],
                delta / len(parts),
                per=self.per,
            )
            for value, rows in parts.items()
        }
        return Table(("slice",), found)

    def meta_d(self, heads: list[str]) -> MetaD | Undefined:
        head = self.truth.heads[heads[0]]
        if len(heads) > 1 or head.size > 1 or len(head.classes) != 2:
            return Undefined("meta-d′ takes one slot with two classes")
        if "model" not in self.confidences:
            return Undefined(NO_CONFIDENCE)
        true = self.truth.codes[head.name].ravel()
        rows = true >= 0
        return meta_d(self.log_confidence[rows], self.before.right[rows], true[rows])

    def strategies(self, delta: float) -> Table[Strategy]:
        if self._gates is None:
            return Table(("strategy",), reason=_NO_REASONER)
        everything = np.ones(len(self.outcome), dtype=bool)
        gates = {"never": ~everything, "always": everything}
        if self.policy:
            gates["cue"] = self._sent
        gates["oracle"] = scene_wide(self.wrong, self.seen)
        found = {name: self._gates.strategy(sent, delta) for name, sent in gates.items()}
        return Table(("strategy",), found)

    def gain_curve(self) -> GainCurve | Undefined:
        """Behind the corrector's cue or, if there is none, behind low confidence."""
        if self._gates is None:
            return Undefined(_NO_REASONER)
        scores = self.outcome.score if self.cue_name else self.cue_scores[BASELINE]
        if isinstance(scores, Undefined):
            return scores
        if not len(scores):
            return Undefined("there are no rows")
        return self._gates.curve(scene_wide(scores, self.seen))

    def breakdown(self) -> Breakdown | Undefined:
        if self._gates is None:
            return Undefined(_NO_REASONER)
        right, known = answer_marks(self._gates.always, self.truth, self.metric.head)
        known = known & self.before.known
        sent = self._sent if self.cue_name else self.outcome.status_codes != KEPT
        return breakdown(self.wrong[known], sent[known], ~right[known])

    @cached_property
    def _sent(self) -> Array:
        guard = self.policy and self.policy.guard
        fired = scene_wide(self.outcome.fired, self.seen)
        return fired & ~guard(self.seen)[1] if guard else fired

    @cached_property
    def _gates(self) -> Gates | None:
        always = self.outcome
        if self.policy:
            if self.policy.reasoner is None:
                return None
            always = self.policy.repair(self.seen).with_heads_of(self.model.predictions)
        return Gates(self.model, always, self.truth, self.metric, self.per)
