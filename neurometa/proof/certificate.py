"""The certificate: a cut above which rows are precise enough, in the manner of Learn-then-Test."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from neurometa.core.outcome import Outcome
from neurometa.errors import NeurometaWarning
from neurometa.knowledge.heads import ClassValue
from neurometa.proof.outlook import FACTORS, fewest_labels, outlook
from neurometa.proof.ranking import RankedBy, Ranking, answers_of, ranks
from neurometa.proof.sequence import widest_cut
from neurometa.support.arrays import Array

Targets: TypeAlias = float | Mapping[Any, float]
"""One precision for all the accepted rows, or one for each class that may be accepted."""

# Below this share of the rows, a certificate is not worth labelling for.
_WORTH_HAVING = 0.01
# One new row in n + 1 ranks below all n that were tested. So many times that is no chance.
_TOO_MANY_BELOW = 15


@dataclass(frozen=True)
class Certificate:
    """Rows ranked at or above `cut` are `target` precise, unless a `delta` chance came up.

    `coverage` and `precision` were seen on the `rows` that were tested, which also chose the cut.
    """

    target: float
    delta: float
    cut: float | None
    coverage: float
    precision: float
    rows: int
    rows_needed: int | None
    """If refused, a floor on the labelled rows that might do. None if no cut looks precise."""
    ranked_by: RankedBy = "confidence"
    head: str | None = None
    """The head whose answers are certified. None for whole rows."""
    outlook: Mapping[int, float] | None = None
    """The share that would be accepted with 2, 5 and 10 times the labels: an estimate."""
    by_class: Mapping[ClassValue, "Certificate"] | None = None
    """With a precision for each class, their certificates. `target` and `cut` are the lowest."""
    caveats: tuple[str, ...] = ()
    """The assumptions that the rows do not meet, and what was done about each."""
    groups: int | None = None
    """How many the tested rows came in, if they came in groups."""
    lowest: float | None = None
    """If every tested row is accepted, the rank of the last. Nothing is known of rows below it."""

    @property
    def certified(self) -> bool:
        """Whether all that was asked for is shown."""
        return all(each.cut is not None for each in (self.by_class or {"": self}).values())

    def __str__(self) -> str:
        confidence = f"at {100 * (1 - self.delta):g}% confidence"
        if self.by_class:
            found = "; ".join(each._of_class(label) for label, each in self.by_class.items())
            text = f"Together {confidence}: {found}. Rows of other classes are not accepted."
        elif self.certified:
            text = (
                f"{self._claim} {confidence} is certified, accepting {self.coverage:.1%} of "
                f"{self.rows:,} labelled rows."
            )
        else:
            text = (
                f"{self._claim} {confidence} could not be certified on {self.rows:,} labelled "
                f"rows, so no row is accepted. {self.floor}"
            )
        return " ".join(filter(None, [text, self.advice]))

    @property
    def _claim(self) -> str:
        return f"{100 * self.target:g}% precision{f' in {self.head}' if self.head else ''}"

    @property
    def floor(self) -> str:
        """The least that could have been enough, in a sentence."""
        asked = (self.by_class or {"": self}).values()
        fewest = min(fewest_rows(each.target, each.delta / len(asked)) for each in asked)
        if self.groups is None:
            return f"Even with no error it takes {fewest:,} independent accepted rows."
        return (
            f"Rows of one group are not independent, so even with no error it takes {fewest:,} "
            f"groups with accepted rows, and {self.groups:,} were tested."
        )

    def _of_class(self, label: ClassValue) -> str:
        result = f"is certified, accepting {self.coverage:.1%} of all rows"
        return f"{self._claim} for {label!r} {result if self.certified else 'is not certified'}"

    @property
    def advice(self) -> str | None:
        """What would certify more, in a sentence, if anything is worth saying."""
        if not self.outlook:
            return None
        more = "labels" if self.groups is None else "labelled groups"
        if max(self.outlook.values()) >= self.coverage + _WORTH_HAVING:
            factors = _listed([str(factor) for factor in self.outlook])
            shares = _listed([f"{max(each, self.coverage):.0%}" for each in self.outlook.values()])
            return f"With {factors} times the {more}, about {shares} of the rows would be accepted."
        if self.certified:
            return None
        if self.rows_needed is not None:
            return f"Even {max(self.outlook)} times the {more} would be too few: lower the target."
        return (
            "No threshold was that precise on these rows, so more labels may not help. Lower the "
            "target, or give a cue that finds the errors, such as ErrorPredictor."
        )


class Test(NamedTuple):
    """One way of ranking one system's answers, with its share of delta."""

    tested: Ranking
    tuning: Ranking | None
    """Other rows, ranked alike, if any were set aside."""
    share: float = 1.0
    ranked_by: RankedBy = "confidence_bound"


def certify(
    tests: Sequence[Test], targets: Targets, delta: float, head: str | None = None, seed: int = 0
) -> tuple[int, Certificate]:
    """Of the tests, the position of the one that accepts the most, and its certificate."""
    found = [_certificate(test, targets, delta, seed) for test in tests]
    best = max(range(len(tests)), key=lambda number: found[number].coverage)
    hopes = [each.outlook for each in found if each.outlook]
    floors = [each.rows_needed for each in found if each.rows_needed]
    return best, replace(
        found[best],
        head=head,
        groups=_groups(tests[best].tested),
        outlook={f: max(hope[f] for hope in hopes) for f in FACTORS} if hopes else None,
        rows_needed=None if found[best].certified else min(floors, default=None),
    )


def certified_rows(outcome: Outcome, certificate: Certificate) -> Outcome:
    """The outcome, in which the rows that the certificate does not cover abstain."""
    rank = ranks(outcome, certificate.ranked_by, certificate.head)
    doubt = (
        "its cue scores too high" if certificate.ranked_by == "cue" else "its confidence is too low"
    )
    if not certificate.by_class:
        claim = certificate._claim
        if certificate.cut is None:
            return outcome.abstaining(outcome.accepted, f"{claim} could not be certified")
        _warn_if_untested(rank, outcome, certificate, certificate.groups)
        return outcome.abstaining(~(rank >= certificate.cut), f"{doubt} for {claim}")
    answers, cuts = answers_of(outcome, certificate.head), np.full(len(outcome), np.nan)
    for label, each in certificate.by_class.items():
        cuts[answers == label] = np.nan if each.cut is None else each.cut
        if each.lowest is not None:
            of_class = np.where(answers == label, rank, np.nan)
            _warn_if_untested(of_class, outcome, each, certificate.groups)
    outcome = outcome.abstaining(np.isnan(cuts), "no precision is certified for its class")
    return outcome.abstaining(~(rank >= cuts), f"{doubt} for the precision of its class")


def _warn_if_untested(
    rank: Array, outcome: Outcome, certificate: Certificate, groups: int | None
) -> None:
    """Labelling only the confident rows leaves no trace until the others are answered."""
    if certificate.lowest is None or len(rank) < _TOO_MANY_BELOW:
        return
    below, own = rank < certificate.lowest, outcome.predictions.groups
    tested = min(round(certificate.coverage * certificate.rows), groups or math.inf)
    share = below.sum() / max(np.count_nonzero(~np.isnan(rank)), 1)
    independent = below.sum() if own is None else len(np.unique(own[below]))
    if min(share * tested, independent) >= _TOO_MANY_BELOW:
        warnings.warn(
            f"{below.sum():,} of these {len(rank):,} rows are less sure than any that was labelled "
            f"to certify {certificate._claim}. They are accepted, but the certificate says nothing "
            "of them. Fit again on labelled rows that are drawn at random from such data.",
            NeurometaWarning,
            stacklevel=5,
        )


def promise(ranking: Ranking, targets: Targets, delta: float) -> tuple[float, float]:
    """`Ranking.promise`, summed over the classes if each has its own target."""
    if not isinstance(targets, Mapping):
        return ranking.promise(targets, delta)
    each = [ranking.of_class(label).promise(target, delta) for label, target in targets.items()]
    return sum(rows for rows, _ in each), sum(evidence for _, evidence in each)


def fewest_rows(target: float, delta: float) -> int:
    """The accepted rows that certify `target` when none of them is wrong."""
    return math.ceil(math.log(delta) / math.log(target))


def _certificate(test: Test, targets: Targets, delta: float, seed: int) -> Certificate:
    if isinstance(targets, Mapping):
        return _by_class(test, targets, delta, seed)
    tested, tuning, level = test.tested, test.tuning, delta * test.share
    cut, rows = widest_cut(tested, tuning, targets, level, seed), len(tested.rank)
    found = Certificate(
        targets, delta, cut, 0.0, math.nan, rows, None, test.ranked_by, caveats=tested.caveats
    )
    if rows and cut != -math.inf:
        shares = outlook(tested, tuning, targets, level).tolist()
        found = replace(found, outlook=dict(zip(FACTORS, shares, strict=True)))
    if cut is None:
        labelled = rows + (len(tuning.rank) if tuning else 0)
        return replace(found, rows_needed=fewest_labels(tested, labelled, targets, level))
    accepted = tested.rank >= cut
    precision = float(tested.right[accepted].mean())
    lowest = float(tested.rank[accepted].min()) if cut == -math.inf else None
    return replace(found, coverage=float(accepted.mean()), precision=precision, lowest=lowest)


def _by_class(test: Test, targets: Mapping[Any, float], delta: float, seed: int) -> Certificate:
    def of_class(label: ClassValue) -> Certificate:
        tested, tuning = test.tested.of_class(label), test.tuning and test.tuning.of_class(label)
        own = Test(tested, tuning, test.share / len(targets), test.ranked_by)
        return replace(_certificate(own, targets[label], delta, seed), caveats=())

    by_class = {label: of_class(label) for label in targets}
    parts = list(by_class.values())
    coverage = sum(each.coverage for each in parts)
    right = sum(each.coverage * each.precision for each in parts if each.certified)
    return Certificate(
        min(targets.values()),
        delta,
        min((each.cut for each in parts if each.cut is not None), default=None),
        coverage,
        right / coverage if coverage else math.nan,
        len(test.tested.rank),
        min((each.rows_needed for each in parts if each.rows_needed), default=None),
        test.ranked_by,
        outlook={f: sum(p.outlook[f] if p.outlook else p.coverage for p in parts) for f in FACTORS},
        by_class=by_class,
        caveats=test.tested.caveats,
    )


def _groups(tested: Ranking) -> int | None:
    is_grouped = tested.groups is not None and tested.largest_group > 1
    return len(np.unique(np.asarray(tested.groups))) if is_grouped else None


def _listed(words: list[str]) -> str:
    return f"{', '.join(words[:-1])} and {words[-1]}"
