"""`neurometa.audit`, and the choice that it makes when it is given no outcome."""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from neurometa import cues, reasoners
from neurometa.analysis.abstention import HELD_OUT, Rankings
from neurometa.analysis.audit import Audit
from neurometa.analysis.certificate import Ranking, ranking_of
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
from neurometa.corrector import Corrector, Run
from neurometa.cues.selection import advantage
from neurometa.errors import InputError, NeurometaWarning, require_probability
from neurometa.knowledge import Knowledge
from neurometa.outcome import Outcome
from neurometa.predictions import Predictions
from neurometa.support.arrays import Array, flat
from neurometa.support.splits import split, units
from neurometa.truth import Truth, labelled

# Choosing fits each part many times, so beyond these sizes further rows all go to the test.
_TUNING_ROWS = (2_000, 10_000)
_TUNING_SCORES = 3_000_000
_FEWEST_TO_LEARN = 6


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
        seed: Decides which rows are held out, unless an unfitted corrector does so with its own.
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
        knowledge = knowledge or knowledge_of(template.reasoner, template.cue)
        predictions, truth = labelled(predictions.with_knowledge(knowledge), labels)
        if outcome is None:
            template = replace(template, held_out=_held_out_share(predictions, truth), seed=seed)
        choice = _Choice(predictions, truth, template)
        outcome, selection = choice.automatic() if outcome is None else choice.as_stated()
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


class _Tried(NamedTuple):
    """A cue, with its scores on the tuning rows out of fold, and on the held-out rows."""

    cue: Cue
    tuning: Array
    held_out: Array


class _Fitted(NamedTuple):
    corrector: Corrector
    run: Run


class _Choice:
    """The labelled rows, parted just as `template.fit` parts them, and what to choose from."""

    def __init__(self, predictions: Predictions, truth: Truth, template: Corrector) -> None:
        # Worked out once here, it is carried into every slice.
        predictions.log_confidence()
        self.predictions, self.truth, self.template = predictions, truth, template
        self.metric = parse_metric(template.metric)
        tuning, self.positions = split(
            len(predictions), predictions.groups, template.held_out, template.seed
        )
        self.tuning, self.tuning_truth = predictions[tuning], truth[tuning]
        self.held_out = predictions[self.positions]
        model = Outcome.from_codes(self.tuning, {})
        self.marks = answer_marks(model, self.tuning_truth, self.metric.head)

    def as_stated(self) -> tuple[Outcome, Selection]:
        return self._reported(self._fitted(), Detectors({}))

    def automatic(self) -> tuple[Outcome, Selection]:
        with warnings.catch_warnings(action="ignore", category=NeurometaWarning):
            # Candidates that nobody asked for have nothing to warn of.
            return self._reported(*self._best())

    def _best(self) -> tuple[_Fitted, Detectors]:
        head = self.metric.head if self.metric.head in self.predictions.heads else None
        tried, failed = {}, {}
        for cue in _candidate_cues(self.predictions, head):
            try:
                tried[name_of(cue)] = self._tried(cue)
            except InputError as error:
                failed[name_of(cue)] = Undefined(str(error).rstrip("."))
        detectors = self._detectors(tried, failed)
        gates = [
            each.cue
            for name, each in tried.items()
            if name == detectors.best or not hasattr(each.cue, "fit")
        ]
        labelled_units = np.unique(units(len(self.tuning), self.tuning.groups)[self.marks.known])
        repairs = _candidate_reasoners(self.predictions, head, self.metric, len(labelled_units))
        if not gates and not repairs:
            raise InputError(
                "The model states no confidence, so a cue has to be learned, and "
                f"{len(self.predictions):,} rows are too few: pass more labelled rows."
            )
        best = self._fitted(cue=gates, reasoner=repairs)
        plain = tried["Violation"].cue if "Violation" in tried else None
        if plain and best.corrector.fitted.policy.trigger.cue != plain and self._is_luck(best):
            best = self._fitted(cue=plain, reasoner=repairs)
        if gates and self.metric.sees_status:
            best = max(best, self._fitted(cue=gates), key=_tuning_gain)
        return best, detectors

    def _tried(self, cue: Cue) -> _Tried:
        scores = np.zeros(len(self.tuning))
        for rows, fitted in out_of_fold(cue, self.tuning, self.tuning_truth, self.template.seed):
            scores[rows] = checked_score(fitted, self.tuning[rows])
        fitted = fitted_copy(cue, self.tuning, self.tuning_truth)
        return _Tried(cue, scores, checked_score(fitted, self.held_out))

    def _detectors(self, tried: dict[str, _Tried], failed: dict[str, Undefined]) -> Detectors:
        """The first cue stays the best, unless another beats it by more than chance."""
        scores: dict[str, Array | Undefined] = {name: each.held_out for name, each in tried.items()}
        scores |= failed
        right, known = self.marks
        if not tried or not known.any():
            return Detectors(scores)
        tuned = {name: each.tuning[known] for name, each in tried.items()}
        wrong, baseline = ~right[known], next(iter(tuned.values()))
        best = max(tuned, key=lambda name: advantage(tuned[name], baseline, wrong))
        cut = np.quantile(tuned[best], 1 - wrong.mean(), method="lower")
        rankings = Rankings(
            self._ranking(tried[best].tuning, self.tuning, self.tuning_truth),
            self._ranking(tried[best].held_out, self.held_out, self.truth[self.positions]),
        )
        return Detectors(scores, best, tried[best].held_out > cut, rankings)

    def _ranking(self, scores: Array, predictions: Predictions, truth: Truth) -> Ranking:
        right, known = answer_marks(Outcome.from_codes(predictions, {}), truth, self.metric.head)
        return Ranking(-scores[known], right[known])

    def _fitted(self, **parts: Any) -> _Fitted:
        corrector = replace(self.template, **parts)
        return _Fitted(corrector, corrector._trial(self.predictions, self.truth))

    def _is_luck(self, fitted: _Fitted) -> bool:
        """Among many cues and thresholds one gains a few rows by chance, and would hide harm."""
        corrector, run = fitted
        delta = corrector.delta / len(corrector.fitted.candidates)
        tuned = compare(self.metric, run.tuning_idle, run.tuning_acting, self.tuning_truth, delta)
        return tuned.verdict != "helps"

    def _reported(self, fitted: _Fitted, detectors: Detectors) -> tuple[Outcome, Selection]:
        """The corrector's answers on the held-out rows, as if it were adopted."""
        corrector, run = fitted
        tuning, held_out = (
            (run.tuning_acting, run.acting) if corrector.adopted else (run.tuning_idle, run.idle)
        )
        # Where the held-out rows decide between two systems, each has half of delta.
        is_judged = corrector.fitted.policy.reasoner is not None or self.metric.sees_status
        rankings = Rankings(
            ranking_of(tuning, self.tuning_truth, self.metric),
            ranking_of(held_out, self.truth[self.positions], self.metric),
            claims=2 if is_judged and corrector.require_proof else 1,
        )
        certified = corrector(self.held_out) if corrector.fitted.certificate else None
        selection = Selection(
            self.predictions, self.truth, self.positions, detectors, rankings, certified
        )
        return replace(run.acting, source=corrector), selection


def _candidate_cues(predictions: Predictions, head: str | None) -> list[Cue]:
    """Those whose needs are met, the baseline first."""
    knowledge = predictions.knowledge
    others = [name for name, each in predictions.context.items() if isinstance(each, Predictions)]
    disagreement = [cues.Disagreement(others, head)] if others else []
    found: list[Cue] = [cues.LowConfidence(head)]
    if knowledge and knowledge.rules:
        found += [cues.Violation(knowledge), cues.InvalidMass(knowledge)]
    found += [
        *disagreement,
        *(kind(head) for kind in (cues.Margin, cues.Entropy, cues.Energy, cues.MaxLogit)),
        *(kind(head) for kind in (cues.NearestNeighbours, cues.TrustScore)),
        *(kind(head) for kind in (cues.Mahalanobis, cues.RelativeMahalanobis)),
        cues.ErrorPredictor(head, disagreement),
    ]
    if unmet_need(found[0], predictions):
        found.append(cues.F1Rules(head=head))
    return [cue for cue in found if not unmet_need(cue, predictions)]


def _candidate_reasoners(
    predictions: Predictions, head: str | None, metric: Metric, labelled_units: int
) -> list[Reasoner]:
    """The rules if there are any, and otherwise whatever can be learned from the rows."""
    knowledge, can_learn = predictions.knowledge, labelled_units >= _FEWEST_TO_LEARN
    has_scores = all(predictions.scores(name).form != "labels" for name in predictions.heads)
    found: list[Reasoner] = []
    if knowledge and knowledge.rules:
        found.append(reasoners.MostProbable(knowledge))
    elif can_learn:
        found += [reasoners.Calibrated()] if has_scores else []
        found.append(reasoners.CorrectionRules(metric, head=head))
    if can_learn and knowledge and knowledge.hierarchy and metric.sees_status:
        leaves = set(map(str, knowledge.hierarchy.leaves))
        found += [
            reasoners.BackOff(knowledge, head=name)
            for name, each in predictions.heads.items()
            if not each.attributes and leaves.issuperset(map(str, each.classes))
        ]
    return found


def _held_out_share(predictions: Predictions, truth: Truth) -> float:
    width = sum(head.size * len(head.classes) for head in predictions.heads.values())
    tuning_rows = np.clip(_TUNING_SCORES / max(width, 1), *_TUNING_ROWS)
    known = sum(flat(codes >= 0).any(axis=1) for codes in truth.codes.values())
    return max(HELD_OUT, float(1 - tuning_rows / max(np.count_nonzero(known), 1)))


def _tuning_gain(fitted: _Fitted) -> float:
    return max(candidate.gain for candidate in fitted.corrector.fitted.candidates)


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
