"""Correction rules: conditions under which one label should be another (EDCR)."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from neurometa.core.contracts import require_no_text
from neurometa.core.explanation import Note, Reason
from neurometa.core.fingerprint import remembers_rows
from neurometa.core.outcome import Outcome
from neurometa.core.predictions import Predictions, labelled
from neurometa.errors import InputError
from neurometa.reasoners.shared.objectives import Objective, objective_for
from neurometa.rule_learning.conditions import LearnedRule, matches
from neurometa.rule_learning.features import Columns
from neurometa.rule_learning.proposals import Cases, RuleLearner
from neurometa.support.arrays import Array, flat

# The classes tried in place of a label: those that it most often stands in for.
_ANSWERS_TRIED = 10


@remembers_rows
@dataclass
class CorrectionRules(RuleLearner):
    """Learns a list of "if the label is i and a condition holds, it is j". The first to match wins.

    In the manner of Xi et al. (arXiv 2308.14250), but a rule must raise the metric, where theirs
    must raise the precision of j. So a class that the model never predicts can be an answer too.
    For each label, the rule with the most evidence is taken, its rows are set aside, and so on.

    Args:
        metric: What each rule must raise, as for the Corrector. By default, accuracy.
        min_evidence: The least gain that makes a rule, in standard errors.

    The other options are those of `RuleLearner`.
    """

    metric: Any = None
    _: KW_ONLY
    conjoin: int = 3
    min_evidence: float = 3.0

    def fit(self, predictions: Predictions, labels: Any = None) -> "CorrectionRules":
        require_no_text(self, predictions)
        if not self.min_evidence > 0:
            raise InputError(f"min_evidence must be above 0, not {self.min_evidence!r}.")
        predictions, truth = labelled(predictions, labels)
        objective = objective_for(self.metric, predictions, truth)
        head = self.head or objective.head
        if head and not self.head and head in truth.codes and head not in predictions.heads:
            head = None  # A hidden head has no labels to correct, so those of the others are.
        rounds: list[tuple[float, tuple[LearnedRule, ...]]] = []
        for _ in range(objective.rounds):
            rules = tuple(
                rule
                for cases in self._cases(predictions, truth, head)
                for rule in self._learned(cases, objective)
            )
            rounds.append((objective.review(_applied(rules, predictions, None)), rules))
        self.rules_ = max(rounds, key=lambda each: each[0])[1]
        return self

    def repair(
        self, predictions: Predictions, suspect: Mapping[str, Array] | None = None
    ) -> Outcome:
        """A changed slot's confidence is its rule's record. With `suspect`, only those change."""
        return _applied(self.rules, _with_answers(predictions, self.rules), suspect)

    def _learned(self, cases: Cases, objective: Objective) -> Iterator[LearnedRule]:
        confusions = Counter(np.sort(cases.true[cases.true != cases.code]).tolist())
        worths = {
            answer: objective.worth(cases, answer)
            for answer, rows in confusions.most_common(_ANSWERS_TRIED)
            if rows >= self.min_rows
        }
        left = np.ones(len(cases.rows), dtype=bool)
        while proposals := [
            found
            for worth in worths.values()
            # No condition has more evidence than the root of the number of rows that gain.
            if (worth[left] > 0).sum() >= self.min_evidence**2
            for found in cases.conjunctions(worth, left, self.conjoin, self.min_rows)
            if found.evidence >= self.min_evidence
        ]:
            condition, cover, _ = max(proposals, key=lambda found: found.evidence)
            answer = max(worths, key=lambda j: worths[j][cover].sum())
            yield cases.rule(condition, cover, answer)
            left = left & ~cover


def _applied(
    rules: tuple[LearnedRule, ...], predictions: Predictions, suspect: Mapping[str, Array] | None
) -> Outcome:
    heads = predictions.heads
    codes = {name: predictions.codes(name).copy() for name in heads}
    log_chance = {name: flat(predictions.scores(name).log_confidence()).copy() for name in heads}
    applied = {name: np.full(log_chance[name].shape, -1, dtype=np.int32) for name in heads}
    for number, (rule, name, slot, rows) in enumerate(matches(rules, Columns(predictions))):
        rows = rows[applied[name][rows, slot] < 0]
        if suspect is not None:
            rows = rows[flat(suspect[name])[rows, slot]] if name in suspect else rows[:0]
        flat(codes[name])[rows, slot] = heads[name].code(rule.answer)
        log_chance[name][rows, slot] = np.log(rule.chance)
        applied[name][rows, slot] = number
    confidence = np.exp(np.hstack(list(log_chance.values())).sum(axis=1))
    numbers = np.hstack(list(applied.values()))
    note = Note.where(numbers.max(axis=1) >= 0, partial(_reason, rules, numbers))
    return replace(Outcome.from_codes(predictions, codes, confidence), notes=(note,))


def _with_answers(predictions: Predictions, rules: tuple[LearnedRule, ...]) -> Predictions:
    """The predictions, with the rules' answers among their classes."""
    columns, heads = Columns(predictions), dict(predictions.heads)
    for rule in rules:
        head = heads[columns.locate(rule.slot)[0].head.name]
        if rule.answer is None or head.code(rule.answer) >= 0:
            continue
        if not predictions.scores(head.name).has_open_classes:
            raise InputError(f"Head {head.name!r} lacks the class that `{rule}` answers.")
        heads[head.name] = replace(head, classes=(*head.classes, rule.answer))
    return predictions if heads == predictions.heads else predictions.with_heads(heads)


def _reason(rules: tuple[LearnedRule, ...], applied: Array, row: int) -> Reason:
    texts = [f"`{rules[number]}`" for number in applied[row] if number >= 0]
    return Reason(f"{' and '.join(texts)} applied")
