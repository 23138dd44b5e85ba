"""`neurometa.audit`, and the choice that it makes when it is given no outcome."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from neurometa import cues, reasoners
from neurometa.analysis.abstention import HELD_OUT, Rankings
from neurometa.analysis.audit import Audit
from neurometa.analysis.comparison import compare
from neurometa.analysis.correctness import answer_marks
from neurometa.analysis.metrics import Metric, parse_metric
from neurometa.analysis.results import Undefined
from neurometa.analysis.selection import Detectors, Selection
from neurometa.contracts import (
    Cue,
    Reasoner,
    checked_score,
    fitted_copy,
    knowledge_of,
    name_of,
    out_of_fold,
    unmet_need,
)
from neurometa.corrector import Corrector
from neurometa.cues.selection import advantage
from neurometa.errors import InputError, NeurometaWarning, require_probability
from neurometa.knowledge import Knowledge
from neurometa.outcome import Outcome
from neurometa.predictions import Predictions
from neurometa.support.arrays import Array
from neurometa.support.splits import split
from neurometa.truth import Truth, labelled
from neurometa.tuning.search import ranking_of

# Choosing fits each part many times, so beyond these sizes further rows all go to the test.
_TUNING_ROWS = (2_000, 10_000)
_TUNING_SCORES = 3_000_000


def audit(
    predictions: Predictions,
    labels: Any,
    outcome: Outcome | Corrector | None = None,
    *,
    metric: str | Metric | None = None,
    delta: float | None = None,
    knowledge: Knowledge | None = None,
    min_precision: float | None = None,
    seed: int = 0,
    images: Any = None,
) -> Audit:
    """Test whether a correction helps, against the model's own labels, and find out why.

    Args:
        outcome: What to judge. An outcome, or a fitted corrector, is judged on all the rows, which
            must be new to it. An unfitted corrector is copied and fitted, and with None a cue and
            a reasoner are chosen too: then the figures are of the rows held out from that.
        metric: What must improve. By default "exact", or that of a corrector.
        delta: The chance of error for each side of the interval: 0.05, or that of a corrector.
        knowledge: Rules and heads, if the predictions do not carry them.
        min_precision: A precision to certify for the accepted rows.
        seed: Decides which rows are held out.
        images: For thumbnails, one for each row: arrays, tensors, PIL images, files or a dataset.
    """
    _check(predictions, outcome, min_precision, images)
    defaults = outcome if isinstance(outcome, Corrector) else Corrector()
    metric = parse_metric(defaults.metric if metric is None else metric)
    delta = defaults.delta if delta is None else delta
    require_probability("delta", delta)
    selection = None
    if isinstance(outcome, Corrector) and outcome.fit_ is not None:
        # An audit is how a corrector is checked on another model, which its calls refuse.
        outcome = outcome(replace(predictions.with_knowledge(knowledge), model_id=None))
    elif not isinstance(outcome, Outcome):
        min_precision = min_precision or defaults.min_precision
        template = replace(defaults, metric=metric, delta=delta, min_precision=min_precision)
        knowledge = knowledge or knowledge_of(*_listed(template.reasoner), *_listed(template.cue))
        predictions, truth = labelled(predictions.with_knowledge(knowledge), labels)
        if outcome is None:
            template = replace(template, held_out=_held_out_share(predictions), seed=seed)
        outcome, selection = _Split(predictions, truth, template).run(choose=outcome is None)
        predictions, labels = outcome.predictions, truth[selection.held_out]
    return Audit.of(
        predictions,
        labels,
        outcome,
        metric,
        delta,
        knowledge=knowledge,
        selection=selection,
        min_precision=min_precision,
        seed=seed,
        images=images,
    )


@dataclass(frozen=True, eq=False)
class _Split:
    """The labelled rows, parted just as `template.fit` parts them."""

    predictions: Predictions
    truth: Truth
    template: Corrector

    def run(self, choose: bool) -> tuple[Outcome, Selection]:
        """The best candidate's answers on the held-out rows, adopted or not."""
        detectors, best = self._detectors(self._detector_candidates() if choose else [])
        corrector = self._chosen(detectors, best) if choose else self._fitted()
        fit = corrector.fitted
        (tuning, tuning_truth), (held_out, held_out_truth) = self._tuning, self._held_out
        acting = fit.policy.run(held_out, act=True)
        served = acting if fit.adopted else fit.policy.run(held_out, act=False)
        rankings = Rankings(
            ranking_of(fit.policy.run(tuning, fit.adopted), tuning_truth, self._metric),
            ranking_of(served, held_out_truth, self._metric),
            claims=1 if fit.policy.reasoner is None else 2,
        )
        certified = corrector(held_out) if fit.certificate else None
        selection = Selection(
            self.predictions, self.truth, self._rows[1], detectors, rankings, certified
        )
        return replace(acting, source=corrector), selection

    def _chosen(self, detectors: Detectors, best: Cue | None) -> Corrector:
        gates = [
            cue
            for cue in self._detector_candidates()
            if not isinstance(detectors.scores[name_of(cue)], Undefined)
            and (not hasattr(cue, "fit") or cue == best)
        ]
        repairs = self._reasoner_candidates()
        corrector = self._fitted(cue=gates, reasoner=repairs)
        if self._rules and not self._helps_when_tuning(corrector):
            # Among many cues and thresholds, one gains a few rows by luck, and would hide the harm.
            corrector = self._fitted(cue=cues.Violation(self._rules), reasoner=repairs)
        if gates and self._metric.sees_status:
            return max(corrector, self._fitted(cue=gates), key=_tuning_gain)
        return corrector

    def _fitted(self, **parts: Any) -> Corrector:
        with warnings.catch_warnings():
            # The report says so when nothing is adopted or certified.
            warnings.filterwarnings("ignore", "The correction |With no reasoner", NeurometaWarning)
            return replace(self.template, **parts).fit(self.predictions, self.truth)

    def _helps_when_tuning(self, corrector: Corrector) -> bool:
        (tuning, truth), fit = self._tuning, corrector.fitted
        idle, acting = Outcome.from_codes(tuning, {}), fit.policy.run(tuning, act=True)
        delta = corrector.delta / len(fit.candidates)
        return compare(self._metric, idle, acting, truth, delta).verdict == "helps"

    def _detectors(self, candidates: Sequence[Cue]) -> tuple[Detectors, Cue | None]:
        """Low confidence stays the best unless another cue beats it by more than chance."""
        tuning, truth = self._tuning
        right, known = answer_marks(Outcome.from_codes(tuning, {}), truth, self._metric.head)
        tuned: dict[str, Array] = {}
        scores: dict[str, Array | Undefined] = {}
        for cue in candidates:
            try:
                out_of_sample = self._out_of_fold(cue)[known]
                fitted = fitted_copy(cue, tuning, truth)
                scores[name_of(cue)] = checked_score(fitted, self._held_out[0])
                tuned[name_of(cue)] = out_of_sample
            except InputError as error:
                scores[name_of(cue)] = Undefined(str(error).rstrip("."))
        if not tuned or not known.any():
            return Detectors(scores, None, None), None
        wrong, baseline = ~right[known], next(iter(tuned.values()))
        name = max(tuned, key=lambda each: advantage(tuned[each], baseline, wrong))
        cut = np.quantile(tuned[name], 1 - wrong.mean(), method="lower")
        best = next(cue for cue in candidates if name_of(cue) == name)
        return Detectors(scores, name, np.asarray(scores[name]) > cut), best

    def _out_of_fold(self, cue: Cue) -> Array:
        tuning, truth = self._tuning
        scores = np.zeros(len(tuning))
        for rows, fitted in out_of_fold(cue, tuning, truth, self.template.seed):
            scores[rows] = checked_score(fitted, tuning[rows])
        return scores

    def _detector_candidates(self) -> list[Cue]:
        head, extra = self._head, []
        if self._rules:
            extra += [cues.Violation(self._rules), cues.InvalidMass(self._rules)]
        if self._other_models:
            extra.append(cues.Disagreement(self._other_models, head))
        candidates = [
            cues.LowConfidence(head),
            *extra,
            *(kind(head) for kind in (cues.Margin, cues.Entropy, cues.Energy, cues.MaxLogit)),
            *(kind(head) for kind in (cues.NearestNeighbours, cues.TrustScore)),
            *(kind(head) for kind in (cues.Mahalanobis, cues.RelativeMahalanobis)),
            cues.ErrorPredictor(head, [c for c in extra if isinstance(c, cues.Disagreement)]),
        ]
        if unmet_need(candidates[0], self.predictions):
            candidates.append(cues.F1Rules(head=head))
        return [cue for cue in candidates if not unmet_need(cue, self.predictions)]

    def _reasoner_candidates(self) -> list[Reasoner]:
        knowledge, head = self.predictions.knowledge, self._head
        candidates: list[Reasoner] = [reasoners.CorrectionRules(self._metric, head=head)]
        if not unmet_need(cues.Margin(head), self.predictions):
            candidates.insert(0, reasoners.Calibrated())
        if self._rules:
            candidates = [reasoners.MostProbable(self._rules)]
        if knowledge and knowledge.hierarchy and self._metric.sees_status:
            candidates.append(reasoners.BackOff(knowledge))
        return [each for each in candidates if not unmet_need(each, self.predictions)]

    @property
    def _metric(self) -> Metric:
        return parse_metric(self.template.metric)

    @property
    def _head(self) -> str | None:
        return self._metric.head if self._metric.head in self.predictions.heads else None

    @property
    def _rules(self) -> Knowledge | None:
        knowledge = self.predictions.knowledge
        return knowledge if knowledge and knowledge.rules else None

    @property
    def _other_models(self) -> list[str]:
        context = self.predictions.context
        return [name for name, value in context.items() if isinstance(value, Predictions)]

    @cached_property
    def _rows(self) -> tuple[Array, Array]:
        rows, groups = len(self.predictions), self.predictions.groups
        return split(rows, groups, self.template.held_out, self.template.seed)

    @cached_property
    def _tuning(self) -> tuple[Predictions, Truth]:
        return self.predictions[self._rows[0]], self.truth[self._rows[0]]

    @cached_property
    def _held_out(self) -> tuple[Predictions, Truth]:
        return self.predictions[self._rows[1]], self.truth[self._rows[1]]


def _held_out_share(predictions: Predictions) -> float:
    width = sum(head.size * len(head.classes) for head in predictions.heads.values())
    tuning_rows = np.clip(_TUNING_SCORES / max(width, 1), *_TUNING_ROWS)
    return max(HELD_OUT, float(1 - tuning_rows / max(len(predictions), 1)))


def _tuning_gain(corrector: Corrector) -> float:
    return max(candidate.gain for candidate in corrector.fitted.candidates)


def _listed(parts: Any) -> list[Any]:
    return list(parts) if isinstance(parts, list | tuple) else [parts]


def _check(predictions: Any, outcome: Any, min_precision: float | None, images: Any) -> None:
    if not isinstance(predictions, Predictions):
        raise InputError(
            f"An audit takes Predictions, not {type(predictions).__name__}: "
            "use `Predictions.from_logits` or `from_probs`."
        )
    if not isinstance(outcome, Outcome | Corrector | None):
        raise InputError(
            f"`outcome` must be an Outcome or a Corrector, not {type(outcome).__name__}. "
            "Wrap labels with `Outcome.from_labels(predictions, labels)`."
        )
    if min_precision is not None:
        require_probability("min_precision", min_precision)
    if images is not None and not (hasattr(images, "__len__") and len(images) == len(predictions)):
        raise InputError(f"`images` must hold one image for each of the {len(predictions):,} rows.")
