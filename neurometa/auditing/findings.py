"""Findings: every figure of a finished audit. The report is built from these alone."""

import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from neurometa.analysis import classes, mistakes
from neurometa.analysis.confidence import ConfidenceQuality, confidence_quality
from neurometa.analysis.detection_theory import MetaD
from neurometa.analysis.gains import Breakdown, Rate, break_even
from neurometa.analysis.identities import Arrival, Withdrawal
from neurometa.analysis.ranking import CueQuality
from neurometa.analysis.shared.labelled_slots import one_head
from neurometa.analysis.slices import metadata, slice_values
from neurometa.analysis.weaknesses import WeakSpot, weak_spots
from neurometa.auditing.abstention import Abstention, Expectation, Rankings
from neurometa.auditing.diagnosis import NO_CONFIDENCE, Diagnosis
from neurometa.auditing.rule_use import RuleUse, rule_use
from neurometa.auditing.selection import Selection
from neurometa.auditing.strategies import GainCurve, Strategy
from neurometa.core.outcome import Outcome
from neurometa.core.predictions import Predictions
from neurometa.core.truth import Truth
from neurometa.errors import InputError
from neurometa.knowledge import Knowledge
from neurometa.proof.certificate import Certificate, Targets
from neurometa.proof.comparison import Comparison, Verdict
from neurometa.proof.correctness import answer_marks, scored_heads
from neurometa.proof.metrics import Metric
from neurometa.proof.sample import Sample
from neurometa.proof.trial import Terms
from neurometa.support.arrays import Array
from neurometa.support.results import Table, Undefined, explained, ratio

_UNANSWERED = "no row is answered with the class"


@dataclass(frozen=True, eq=False, repr=False)
class Findings:
    """The model's own labels against an outcome, on the same rows, in figures.

    Whatever goes beyond the verdict is worked out when it is first asked for. A method that takes
    a head needs none if the metric names one, or there is only one.
    """

    outcome: Outcome
    truth: Truth
    metric: Metric
    comparison: Comparison
    diagnosis: Diagnosis
    all_rows: tuple[Predictions, Truth]
    """Every row that was passed in, tuning rows included."""
    broken_by_truth: dict[str, Array]
    selection: Selection | None = None
    min_precision: Targets | None = None
    seed: int = 0
    images: Any = None
    sample: Sample | None = None

    @property
    def rows(self) -> int:
        """How many rows the verdict rests on: those with a truth that took no part in choosing."""
        return self.comparison.rows

    @property
    def before(self) -> float:
        return explained(self.comparison.before, _UNANSWERED)

    @property
    def after(self) -> float:
        return explained(self.comparison.after, _UNANSWERED)

    @property
    def fixed(self) -> int:
        return self.comparison.fixed

    @property
    def broken(self) -> int:
        return self.comparison.broken

    @property
    def interval(self) -> tuple[float, float]:
        return self.comparison.interval

    @property
    def verdict(self) -> Verdict:
        return self.comparison.verdict

    @property
    def coverage(self) -> float:
        """The share of rows that are accepted."""
        return ratio(int(self.answers.accepted.sum()), len(self.answers), "there are no rows")

    @property
    def precision(self) -> float:
        """The share of accepted rows that are right."""
        right, known = answer_marks(self.answers, self.truth, self.metric.head)
        counted = right[known & self.answers.accepted]
        return ratio(int(counted.sum()), len(counted), "no row with a known truth is accepted")

    @property
    def model_accuracy(self) -> float:
        """The share of rows that the model alone gets wholly right."""
        right, known = self.diagnosis.before
        return ratio(int(right[known].sum()), int(known.sum()), "no row has a known truth")

    @property
    def has_rules(self) -> bool:
        """Whether the user brought any."""
        knowledge = self.all_rows[0].knowledge
        return bool(knowledge and knowledge.rules and not self.suggested)

    @property
    def suggested(self) -> Knowledge | None:
        """The rules that an audit with none found on its tuning rows, whether or not they help."""
        return self.selection.suggested if self.selection else None

    @cached_property
    def corrector(self) -> Any:
        """A copy of the fitted `Corrector` that was audited or chosen, or None."""
        return copy.copy(self.outcome.source)

    @property
    def positions(self) -> Array:
        """Where each row of `outcome` stands among the rows that were passed in."""
        return self.selection.held_out if self.selection else np.arange(len(self.outcome))

    @property
    def heads(self) -> list[str]:
        """The heads that the metric scores."""
        return scored_heads(self.outcome, self.truth, self.metric.head)

    @cached_property
    def certificate(self) -> Certificate | None:
        """What became of `min_precision`, if it was asked for."""
        if self.min_precision is None:
            return None
        if self.selection:
            return self.outcome.source.fitted.certificate  # type: ignore[no-any-return]
        terms = Terms(self.metric, self.comparison.delta, self.min_precision)
        targets = terms.targets(self.outcome.predictions)
        return self._rankings.certificate(targets, terms.delta) if targets else None

    @property
    def caveats(self) -> list[str]:
        """The assumptions that these rows do not meet, for the verdict or the certificate."""
        of_certificate = self.certificate.caveats if self.certificate else ()
        return list(dict.fromkeys([*self.comparison.caveats, *of_certificate]))

    @cached_property
    def abstention(self) -> Table[Abstention]:
        """By target precision: the coverage to expect, and whether it can be certified."""
        if not self.diagnosis.confidences:
            return Table(("target",), reason=NO_CONFIDENCE)
        try:
            return self._rankings.options(self.comparison.delta, self.certificate)
        except InputError:
            return Table(("target",), reason="there are too few labelled rows to split")

    @cached_property
    def cue_abstention(self) -> Table[Expectation]:
        """By target precision: what to expect from abstaining where the best cue fires."""
        detectors = self.diagnosis.detectors
        if detectors is None or detectors.rankings is None:
            return Table(("target",), reason="no cue was chosen")
        return detectors.rankings.expectations()

    @cached_property
    def cues(self) -> Table[CueQuality]:
        """How well each cue finds the model's errors."""
        return self.diagnosis.cue_qualities()

    @cached_property
    def confidence(self) -> Table[ConfidenceQuality]:
        """Sensitivity and bias of the model's confidence, and of the outcome's if it differs."""
        stated = self.diagnosis.confidences
        qualities = {name: confidence_quality(*pair) for name, pair in stated.items()}
        return Table(("of",), qualities, None if qualities else NO_CONFIDENCE)

    @cached_property
    def meta_d(self) -> MetaD | Undefined:
        return self.diagnosis.meta_d(self.heads)

    @cached_property
    def strategies(self) -> Table[Strategy]:
        """Correcting never, always, behind the cue, and behind a perfect error detector."""
        return self.diagnosis.strategies(self.comparison.delta)

    @cached_property
    def gain_curve(self) -> GainCurve | Undefined:
        return self.diagnosis.gain_curve()

    @cached_property
    def breakdown(self) -> Breakdown | Undefined:
        """Where the gain is lost, in whole rows."""
        return self.diagnosis.breakdown()

    @property
    def break_even(self) -> Table[Rate]:
        if isinstance(self.breakdown, Undefined):
            return Table(("rate",), reason=self.breakdown.reason)
        return break_even(self.breakdown)

    @cached_property
    def rules(self) -> Table[RuleUse]:
        """How often the model, and the true labels themselves, break each rule."""
        marks, changes = self.diagnosis.before, self.diagnosis.changes
        by_truth = {name: rows[self.positions] for name, rows in self.broken_by_truth.items()}
        return rule_use(self.outcome.predictions, by_truth, marks, changes)

    @cached_property
    def weak_spots(self) -> Table[WeakSpot]:
        """The classes, slices and clusters on which the model fails, among all the rows."""
        head, delta = self.metric.head, self.comparison.delta
        return weak_spots(*self.all_rows, head=head, delta=delta, seed=self.seed)

    def per_class(self, head: str | None = None) -> Table[classes.ClassChange]:
        """Precision and recall of each class, before and after."""
        return classes.per_class(self.outcome, self.truth, head=head or self.metric.head)

    def detection(self, head: str | None = None) -> Table[Withdrawal]:
        """For each class, whether leaving the flagged rows unanswered raises its precision."""
        return classes.detection(
            self.outcome.predictions,
            self.truth,
            self.diagnosis.flagged[1],
            head=head or self.metric.head,
            delta=self.comparison.delta,
        )

    def reassignment(self, head: str | None = None) -> Table[Arrival]:
        """For each class, whether the rows moved into it raise its precision."""
        return classes.reassignment(
            self.outcome, self.truth, head=head or self.metric.head, delta=self.comparison.delta
        )

    def confusions(self, head: str | None = None) -> Table[mistakes.Confusion]:
        """The model's commonest mistakes, over all the rows that were passed in."""
        return mistakes.confusions(*self.all_rows, head=head or self.metric.head)

    def label_errors(self, head: str | None = None) -> Table[mistakes.LabelError]:
        """The true labels that may be wrong, over all the rows that were passed in."""
        return mistakes.label_errors(*self.all_rows, head=head or self.metric.head)

    def unfitted_classes(self, head: str | None = None) -> list[Any]:
        """The classes of which the corrector saw no row when it was tuned."""
        name = one_head(self.outcome, self.truth, head or self.metric.head)[2].name
        source = self.outcome.source
        return list(source.fitted.absent.get(name, [])) if source else []

    def by_slice(self, slices: Any) -> Table[Comparison]:
        """The comparison within each slice, given a value for every row that was passed in.

        The slices share `delta`. Those that have no true labels are left out.
        """
        values = slice_values(slices, len(self.all_rows[0]))[self.positions]
        return self.diagnosis.by_slice(values, self.comparison.delta)

    @cached_property
    def slices(self) -> dict[str, Table[Comparison]]:
        """`by_slice` for each given head and context column that has few values."""
        return {name: self.by_slice(each) for name, each in metadata(self.all_rows[0]).items()}

    @cached_property
    def by_head(self) -> dict[str, dict[str, Any]]:
        """For each scored head, the result of each method that takes one, by the method's name."""
        of_any = [self.per_class, self.detection, self.reassignment, self.unfitted_classes]
        of_mistakes, predictions = [self.confusions, self.label_errors], self.outcome.predictions
        return {
            head: {
                method.__name__: method(head)
                for method in of_any * (head not in predictions.text_heads)
                + of_mistakes * (head in predictions.heads)
            }
            for head in self.heads
        }

    @property
    def answers(self) -> Outcome:
        """What `coverage` and `precision` are of: `outcome`, or the certified corrector's own."""
        certified = self.selection.certified if self.selection else None
        return self.outcome if certified is None else certified

    @cached_property
    def _rankings(self) -> Rankings:
        if self.selection:
            return self.selection.rankings
        return Rankings.by_splitting(self.outcome, self.truth, self.metric, self.sample, self.seed)
