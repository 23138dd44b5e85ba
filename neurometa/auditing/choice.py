"""The cue and the reasoner that an audit chooses when it is given no outcome."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from neurometa import cues, reasoners
from neurometa.auditing.abstention import Rankings
from neurometa.auditing.rule_use import broken_by_truth
from neurometa.auditing.selection import Detectors, Selection
from neurometa.core.contracts import (
    Cue,
    Reasoner,
    checked_score,
    knowledge_of,
    name_of,
    offers,
    unmet_need,
)
from neurometa.core.outcome import Outcome
from neurometa.core.predictions import Predictions
from neurometa.core.text.ties import ties_of
from neurometa.core.truth import Truth
from neurometa.correction.claims import Run
from neurometa.correction.corrector import Corrector, fit_in, trial_for
from neurometa.cues.shared.advantage import advantage
from neurometa.errors import InputError, NeurometaWarning
from neurometa.knowledge import Knowledge
from neurometa.proof.comparison import compare
from neurometa.proof.correctness import answer_marks
from neurometa.proof.leaks import leak_caveat, leaking_columns
from neurometa.proof.metrics import Metric
from neurometa.proof.ranking import Ranking
from neurometa.proof.splits import units
from neurometa.proof.trial import HELD_OUT
from neurometa.suggestion.suggest import suggest_rules
from neurometa.support.arrays import Array, flat
from neurometa.support.results import Undefined
from neurometa.support.rows import FrozenMap

# Choosing fits each part many times, so beyond these sizes further rows all go to the test.
_TUNING_ROWS = (2_000, 10_000)
_TUNING_SCORES = 3_000_000
_FEWEST_TO_LEARN = 6
_FIRST_WEIGHT = 5.0


class _Tried(NamedTuple):
    """A cue, with its scores on the tuning rows out of fold, and on the held-out rows."""

    cue: Cue
    tuning: Array
    held_out: Array


class _Fitted(NamedTuple):
    corrector: Corrector
    run: Run


class Choice:
    """One trial, in which `template` is fitted with each of the parts to choose from."""

    def __init__(self, predictions: Predictions, truth: Truth, template: Corrector) -> None:
        # Worked out once here, it is carried into every slice.
        predictions.log_confidence()
        self.template, self.trial = template, trial_for(template, predictions, truth)
        self.predictions, self.metric = self.trial.predictions, self.trial.terms.metric
        self.tuning, self.tuning_truth = self.trial.tuning.predictions, self.trial.tuning_truth
        self.held_out = self.trial.held_out
        model = Outcome.from_codes(self.tuning, {})
        self.marks = answer_marks(model, self.tuning_truth, self.metric.head)

    def without_leaks(self) -> "Choice":
        """Nobody asked for a column that gives the truth away, and new rows would not have it."""
        if not (leaks := leaking_columns(self.tuning, self.tuning_truth)):
            return self
        kept = {name: each for name, each in self.predictions.context.items() if name not in leaks}
        predictions = replace(self.predictions, context=FrozenMap(kept))
        choice = Choice(predictions, self.trial.truth, self.template)
        caveat = leak_caveat(leaks, "It was left out. To use it, pass a Corrector of your own.")
        choice.trial.sample = choice.trial.sample.with_caveat(caveat)
        return choice

    def as_stated(self) -> tuple[Outcome, Selection]:
        return self._reported(self._fitted(), Detectors({}))

    def automatic(self) -> tuple[Outcome, Selection]:
        with warnings.catch_warnings(action="ignore", category=NeurometaWarning):
            # Candidates that nobody asked for have nothing to warn of.
            suggested = self._suggested()
            found = suggested and self._under(suggested)
            outcome, selection = found or self._reported(*self._best())
        return outcome, replace(selection, suggested=suggested)

    def _suggested(self) -> Knowledge | None:
        """Rules from the tuning rows alone, if the user brought none."""
        knowledge = self.predictions.knowledge
        if (knowledge and knowledge.rules) or not self._can_learn(self.marks.known):
            return None
        suggested = suggest_rules(self.tuning, self.tuning_truth, seed=self.trial.terms.seed)
        return suggested if suggested.rules else None

    def _under(self, suggested: Knowledge) -> tuple[Outcome, Selection] | None:
        """The same choice with suggested rules, if they win it. The split stays the same."""
        try:
            ruled = self.predictions.with_knowledge(suggested)
            choice = Choice(ruled, self.trial.truth, self.template)
            choice.trial.sample = self.trial.sample
            best, detectors = choice._best(self._reasoners())
        except InputError:
            # The true labels may suggest what the model could never obey.
            return None
        used = knowledge_of(best.corrector.fitted.policy.reasoner)
        wins = used and used.rules and _tuning_gain(best) > 0
        return choice._reported(best, detectors) if wins else None

    def _best(self, rivals: Sequence[Reasoner] = ()) -> tuple[_Fitted, Detectors]:
        tried, failed = {}, {}
        for cue in _candidate_cues(self.predictions, self._head):
            try:
                tried[name_of(cue)] = self._tried(cue)
            except InputError as error:
                failed[name_of(cue)] = Undefined(str(error).rstrip("."))
        detectors = self._detectors(tried, failed)
        gates = [
            each.cue
            for name, each in tried.items()
            if name == detectors.best or not offers(each.cue, "fit")
        ]
        repairs = [*self._reasoners(), *rivals]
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

    @property
    def _head(self) -> str | None:
        return self.metric.head if self.metric.head in self.predictions.heads else None

    def _reasoners(self) -> list[Reasoner]:
        can_learn = self._can_learn(self.marks.known)
        found = _candidate_reasoners(self.predictions, self._head, self.metric, can_learn)
        found = [each for each in found if not unmet_need(each, self.predictions)]
        knowledge = self.predictions.knowledge
        if knowledge and self.predictions.text_heads:
            return self._on_text(knowledge, found) if can_learn else found
        if knowledge and _weighs_heads(self.predictions, knowledge):
            by_truth = broken_by_truth(self.tuning, self.tuning_truth)
            broken = [by_truth[name] for name, rule in knowledge.rules.items() if rule.is_hard]
            if self._can_learn(self.marks.known & ~np.any(broken, axis=0)):
                found.append(reasoners.MostProbable(knowledge, fit_heads=True))
        return found

    def _on_text(self, knowledge: Knowledge, as_stated: list[Reasoner]) -> list[Reasoner]:
        """Real truths break real rules, so the rules on text are also tried with fitted weights.

        A hard form that the truths do break is left out: its confidence is not to be believed.
        """
        ties, document = ties_of(self.tuning), knowledge.to_dict()
        hard = [name for tie in ties for name in tie.hard]
        if not hard and not any(tie.soft for tie in ties):
            return as_stated
        for name in hard:
            document["rules"][name]["weight"] = _FIRST_WEIGHT
        soft = reasoners.MostProbable(
            Knowledge(**document) if hard else knowledge, fit_weights=True
        )
        try:
            self.trial.tuning.fitted(soft)
        except InputError:  # such as too many soft rules, or no truth among the candidates
            return as_stated
        by_truth = broken_by_truth(self.tuning, self.tuning_truth)
        return [soft] if any(by_truth[name].any() for name in hard) else [*as_stated, soft]

    def _can_learn(self, rows: Array) -> bool:
        """Whether these tuning rows come from enough groups to fit anything on."""
        return len(np.unique(units(len(self.tuning), self.tuning.groups)[rows])) >= _FEWEST_TO_LEARN

    def _tried(self, cue: Cue) -> _Tried:
        folds = self.trial.tuning
        return _Tried(cue, folds.scores(cue), checked_score(folds.fitted(cue), self.held_out))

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
            self._ranking(tried[best].held_out, self.held_out, self.trial.held_out_truth),
        )
        return Detectors(scores, best, tried[best].held_out > cut, rankings)

    def _ranking(self, scores: Array, predictions: Predictions, truth: Truth) -> Ranking:
        right, known = answer_marks(Outcome.from_codes(predictions, {}), truth, self.metric.head)
        return Ranking(-scores[known], right[known])

    def _fitted(self, **parts: Any) -> _Fitted:
        corrector = replace(self.template, **parts)
        return _Fitted(corrector, fit_in(corrector, self.trial))

    def _is_luck(self, fitted: _Fitted) -> bool:
        """Among many cues and thresholds one gains a few rows by chance, and would hide harm."""
        corrector, run = fitted
        delta = corrector.delta / len(corrector.fitted.candidates)
        outcomes = run.idle.tuning, run.acting.tuning
        tuned = compare(self.metric, *outcomes, self.tuning_truth, delta, per=corrector.per)
        return tuned.verdict != "helps"

    def _reported(self, fitted: _Fitted, detectors: Detectors) -> tuple[Outcome, Selection]:
        """The corrector's answers on the held-out rows, as if it were adopted."""
        corrector, run = fitted
        rankings = Rankings(
            *self.trial.rankings(run.acting if corrector.adopted else run.idle),
            self.trial.tests(run.claims, corrector.fitted.acts),
            self.metric.head,
            self.trial.terms.seed,
        )
        certified = corrector(self.held_out) if corrector.fitted.certificate else None
        selection = Selection(
            self.predictions,
            self.trial.truth,
            self.trial.held_out_rows,
            detectors,
            rankings,
            certified,
            self.trial.sample,
        )
        return replace(run.acting.held_out, source=corrector), selection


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
    predictions: Predictions, head: str | None, metric: Metric, can_learn: bool
) -> list[Reasoner]:
    """The rules if there are any, and otherwise whatever can be learned from the rows."""
    knowledge = predictions.knowledge
    has_scores = all(predictions.scores(name).has_distribution for name in predictions.heads)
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


def _weighs_heads(predictions: Predictions, knowledge: Knowledge) -> bool:
    """Whether weights for the heads could change a label: against each other, or a soft rule."""
    is_soft = [rule.weight is not None for rule in knowledge.rules.values()]
    return bool(is_soft) and (len(predictions.heads) > 1 or any(is_soft))


def held_out_share(predictions: Predictions, truth: Truth) -> float:
    width = sum(h.size * len(h.without_strings.classes) for h in predictions.heads.values())
    tuning_rows = np.clip(_TUNING_SCORES / max(width, 1), *_TUNING_ROWS)
    known = sum(flat(codes >= 0).any(axis=1) for codes in truth.codes.values())
    return max(HELD_OUT, float(1 - tuning_rows / max(np.count_nonzero(known), 1)))


def _tuning_gain(fitted: _Fitted) -> float:
    return max(candidate.gain for candidate in fitted.corrector.fitted.candidates)
