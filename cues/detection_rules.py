"""Error detection rules: for each predicted class, conditions under which it is wrong (EDCR).

A slot scores 0 unless a rule flags it. If some do, it scores the highest chance among them of
being right about that, so `score > 0` is the published flag and a threshold can drop weak rules.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

import numpy as np

from neurometa.core.contracts import require_fitted, require_no_text
from neurometa.core.fingerprint import remembers_rows
from neurometa.core.predictions import Predictions, labelled
from neurometa.core.truth import Truth
from neurometa.errors import require_probability
from neurometa.knowledge import Head, Knowledge
from neurometa.rule_learning.conditions import Condition, LearnedRule, Term, matches, spelt
from neurometa.rule_learning.features import Column, Columns
from neurometa.rule_learning.proposals import Cases, RuleLearner
from neurometa.support.arrays import Array, flat


@remembers_rows
@dataclass
class _DetectionRules(RuleLearner, ABC):
    exclusions_: tuple[LearnedRule, ...] = field(default=(), init=False, repr=False)
    heads_: tuple[Head, ...] = field(default=(), init=False, repr=False)

    @abstractmethod
    def _select(self, cover: Array, wrong: Array, actual: int) -> list[int]:
        """Choose among (conditions, rows). `actual` counts all rows truly of the class."""

    def fit(self, predictions: Predictions, labels: Any = None) -> Self:
        require_no_text(self, predictions)
        predictions, truth = labelled(predictions, labels)
        rules = []
        for cases in self._cases(predictions, truth, self.head):
            wrong = cases.true != cases.code
            pool = [
                *zip(cases.conditions, cases.cover, strict=True),
                *self._conjoined(cases, wrong),
            ]
            cover = np.array([mask for _, mask in pool], dtype=bool).reshape(-1, len(wrong))
            actual = int((flat(truth.codes[cases.head.name])[:, cases.slot] == cases.code).sum())
            rules += [cases.rule(*pool[at]) for at in self._select(cover, wrong, actual)]
        self.rules_ = tuple(rules)
        self.exclusions_ = tuple(_exclusions(self.rules_, predictions, truth))
        self.heads_ = tuple(predictions.all_heads.values())
        return self

    def score(self, predictions: Predictions) -> Array:
        by_slot = np.hstack([flat(each) for each in self.score_slots(predictions).values()])
        return np.asarray(by_slot.max(axis=1))

    def score_slots(self, predictions: Predictions) -> dict[str, Array]:
        scores = {name: np.zeros(predictions.codes(name).shape) for name in predictions.heads}
        for rule, head, slot, rows in matches(self.rules, Columns(predictions)):
            column = flat(scores[head])[:, slot]
            column[rows] = np.maximum(column[rows], rule.chance)
        return scores

    def constraints(self, weight: float | None = None) -> Knowledge:
        """The labels that exclude each other, recovered from the rules that read only heads.

        Those that the true labels broke in fitting, or never tried, are left out. A `weight` makes
        the rest soft.
        """
        require_fitted(self, "rules_")
        excluded: dict[str, list[str]] = {}
        for rule in self.exclusions_:
            excluded.setdefault(f"{rule.slot} == {rule.label!r}", []).append(spelt(rule.condition))
        soft = {} if weight is None else {"weight": weight}
        return Knowledge(
            {
                head.name: (replace(head, classes=()) if head.inferred else head).to_spec()
                for head in self.heads_
                if head.kind != "hidden"
            },
            {
                premise: {"rule": f"implies({premise}, not ({' or '.join(conditions)}))", **soft}
                for premise, conditions in excluded.items()
            },
        )

    def _conjoined(self, cases: Cases, wrong: Array) -> list[tuple[Condition, Array]]:
        if self.conjoin == 1:
            return []
        everywhere = np.ones(len(wrong), dtype=bool)
        found = cases.conjunctions(wrong - wrong.mean(), everywhere, self.conjoin, self.min_rows)
        return [(each.condition, each.cover) for each in found if len(each.condition) > 1]


@remembers_rows
@dataclass
class RecallBudgetRules(_DetectionRules):
    """Rules that catch the most errors while each class loses less than `budget` of its recall.

    Follows Xi et al. (arXiv 2308.14250): among the conditions that keep the right rows flagged
    below `budget` × the rows truly of the class, add the one that catches the most errors.

    Their learner goes on while any condition fits, even if it catches nothing. This one stops
    there, unless `spend_all` is set. The other options are those of `RuleLearner`.
    """

    budget: float = 0.1
    _: KW_ONLY
    spend_all: bool = False

    def fit(self, predictions: Predictions, labels: Any = None) -> Self:
        require_probability("budget", self.budget)
        return super().fit(predictions, labels)

    def _select(self, cover: Array, wrong: Array, actual: int) -> list[int]:
        chosen: list[int] = []
        flagged = np.zeros(len(wrong), dtype=bool)
        while True:
            caught, lost = _newly(cover, flagged, wrong)
            fits = (flagged & ~wrong).sum() + lost < self.budget * actual
            # A class that is never right has no recall to lose.
            fits |= lost == 0
            fits &= (caught + lost if self.spend_all else caught) > 0
            if not fits.any():
                return chosen
            chosen.append(int(np.argmax(np.where(fits, caught, -1))))
            flagged |= cover[chosen[-1]]


@dataclass
class F1Rules(_DetectionRules):
    """Rules with the best F1 at finding the errors of each class, which needs no budget.

    Follows Kricheli et al. (CIKM 2024): add the condition that flags the fewest new rows for each
    new error, again and again, then keep the start of that list with the best F1. The options are
    those of `RuleLearner`.
    """

    def _select(self, cover: Array, wrong: Array, actual: int) -> list[int]:
        chosen: list[int] = []
        flagged, f1 = np.zeros(len(wrong), dtype=bool), [0.0]
        while True:
            caught, lost = _newly(cover, flagged, wrong)
            if not caught.any():
                return chosen[: int(np.argmax(f1))]
            purity = caught / np.maximum(caught + lost, 1)
            # Of equally pure conditions the widest is taken, which keeps the list short.
            chosen.append(int(np.argmax(np.where(purity == purity.max(), caught, -1))))
            flagged |= cover[chosen[-1]]
            f1.append(2 * (flagged & wrong).sum() / (flagged.sum() + wrong.sum()))


def _newly(cover: Array, flagged: Array, wrong: Array) -> tuple[Array, Array]:
    """For each condition, the wrong rows and the right rows that it would add to those flagged."""
    return cover[:, wrong & ~flagged].sum(axis=1), cover[:, ~wrong & ~flagged].sum(axis=1)


def _exclusions(
    rules: tuple[LearnedRule, ...], predictions: Predictions, truth: Truth
) -> Iterator[LearnedRule]:
    """The rules that compare only heads with classes, and that no row's truth matches."""
    columns = Columns(predictions)

    def matched(term: Term) -> Array:
        source, slot = columns.locate(term.column)
        head = source.head
        if head.kind == "given":
            return term.holds(columns[term.column])
        if head.name not in truth.codes:
            return np.zeros(len(predictions), dtype=bool)
        codes = flat(truth.codes[head.name])[:, slot]
        return term.holds(Column(head.values[np.maximum(codes, 0)], codes >= 0, True))

    for rule in rules:
        terms = (Term(rule.slot, "==", rule.label), *rule.condition)
        is_on_heads = all(
            term.sign in ("==", "!=")
            and columns.locate(term.column)[0].head.name in predictions.all_heads
            for term in terms
        )
        if not is_on_heads:
            continue
        premise, *others = map(matched, terms)
        # A class that was never the truth has had no chance to refute anything.
        if premise.any() and not np.all([premise, *others], axis=0).any():
            yield rule
