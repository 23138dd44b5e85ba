"""The Trial contract: split the rows, tune out of fold on one part, test once on the other.

Whatever is chosen sees `Trial.tuning` alone. The held-out rows then answer one question, so the
number of things that were tried costs nothing of `delta`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral
from typing import NamedTuple, get_args

from neurometa.core.fingerprint import Fingerprint
from neurometa.core.outcome import Outcome
from neurometa.core.predictions import Predictions
from neurometa.core.truth import Truth
from neurometa.errors import InputError, require_probability, suggest
from neurometa.proof.certificate import Certificate, Targets, Test, certify
from neurometa.proof.comparison import Comparison, compare
from neurometa.proof.folds import Folds
from neurometa.proof.metrics import Metric
from neurometa.proof.ranking import RankedBy, Ranking, ranking_of
from neurometa.proof.sample import Sample
from neurometa.proof.sign_test import Per, require_groups
from neurometa.proof.splits import split

HELD_OUT = 0.6


@dataclass(frozen=True)
class Terms:
    """What is to be shown, and how. They are fixed before any row is seen."""

    metric: Metric
    delta: float = 0.05
    min_precision: Targets | None = None
    require_proof: bool = True
    held_out: float = HELD_OUT
    seed: int = 0
    per: Per = "row"

    def __post_init__(self) -> None:
        if self.per not in get_args(Per):
            raise InputError(f"`per` must be 'row' or 'group', not {self.per!r}.")
        if not isinstance(self.seed, Integral) or self.seed < 0:
            raise InputError(f"`seed` must be a whole number, 0 or more, not {self.seed!r}.")
        require_probability("delta", self.delta)
        require_probability("held_out", self.held_out)
        if isinstance(self.min_precision, Mapping):
            object.__setattr__(self, "min_precision", dict(self.min_precision))
            if not self.min_precision:
                raise InputError("min_precision names no class, so no row could be accepted.")
            for label, target in self.min_precision.items():
                require_probability(f"min_precision[{label!r}]", target)
        elif self.min_precision is not None:
            require_probability("min_precision", self.min_precision)

    def targets(self, predictions: Predictions) -> Targets | None:
        """`min_precision`, with any classes spelt as the metric's head spells them."""
        if not isinstance(self.min_precision, Mapping):
            return self.min_precision
        name, *others = predictions.heads if self.metric.head is None else [self.metric.head]
        if others or (head := predictions.head(name)).shape:
            raise InputError(
                "A precision for each class needs one head with one slot. With several heads, "
                "name it in the metric, as in `exact:HEAD`."
            )
        targets = {}
        for label, target in self.min_precision.items():
            if (code := head.code(label)) < 0:
                known = suggest(label, head.classes)
                raise InputError(f"min_precision names the unknown class {label!r}. {known}")
            if head.classes[code] in targets:
                raise InputError(f"min_precision names the class {head.classes[code]!r} twice.")
            targets[head.classes[code]] = target
        return targets


class Answers(NamedTuple):
    """One system's outcomes: on the tuning rows, out of fold, and on the held-out rows."""

    tuning: Outcome
    held_out: Outcome


class Claim(NamedTuple):
    """A system that may come to be certified, and how its answers would be ranked."""

    acts: bool
    """Whether it is the rival, and not the baseline."""
    answers: Answers | Outcome
    """If no label had a say in the system or its ranking, its outcome on all the rows."""
    ranked_by: RankedBy = "confidence_bound"


@dataclass(frozen=True)
class Finding:
    """The result of a trial."""

    comparison: Comparison
    adopted: bool
    acts: bool
    """Adopted, or abstaining under a metric that could not have judged it."""
    certificate: Certificate | None
    _: KW_ONLY
    terms: Terms | None = None
    """None in what was stored before terms were kept."""
    seen: tuple[Fingerprint, ...] = ()
    """Of the trial's rows, and of those that its frozen parts were fitted on."""

    @property
    def caveats(self) -> list[str]:
        """The assumptions that the rows did not meet, for the verdict or the certificate."""
        of_certificate = self.certificate.caveats if self.certificate else ()
        return list(dict.fromkeys([*self.comparison.caveats, *of_certificate]))


class Trial:
    """Labelled rows in two parts, each group on one side.

    `fitted_on` are the rows that any frozen parts were fitted on, which can test nothing.
    """

    def __init__(
        self,
        predictions: Predictions,
        truth: Truth,
        terms: Terms,
        fitted_on: Iterable[Fingerprint] = (),
    ) -> None:
        self.predictions, self.truth, self.terms = predictions, truth, terms
        if terms.per == "group":
            require_groups(predictions)
        self.targets = terms.targets(predictions)
        self.tuning_rows, self.held_out_rows = split(
            len(predictions), predictions.groups, terms.held_out, terms.seed
        )
        self.tuning_truth, self.held_out_truth = truth[self.tuning_rows], truth[self.held_out_rows]
        self.tuning = Folds(predictions[self.tuning_rows], self.tuning_truth, terms.seed)
        self.held_out = predictions[self.held_out_rows]
        self.fitted_on = tuple(fitted_on)
        self.sample = Sample.of(predictions, truth, self.fitted_on)

    def test(self, baseline: Answers, rival: Answers, is_judged: bool = True) -> Finding:
        """Whether the rival raises the metric, and the certificate of whichever will be used.

        A rival is not `is_judged` if the metric cannot see what it does. It is then used anyway.
        """
        return self.conclude(self.compare(baseline, rival), baseline, rival, is_judged)

    def conclude(
        self, comparison: Comparison, baseline: Answers, rival: Answers, is_judged: bool = True
    ) -> Finding:
        """`test`, given the one comparison of the two on the held-out rows."""
        finding = self.judge(comparison, is_judged)
        if self.targets is None:
            return finding
        claims = [Claim(True, rival), Claim(False, baseline)]
        claims = claims if is_judged and self.terms.require_proof else claims[:1]
        return replace(finding, certificate=self.certify(claims, finding.acts)[1])

    def compare(self, baseline: Answers, rival: Answers) -> Comparison:
        terms, outcomes = self.terms, (baseline.held_out, rival.held_out)
        truth = self.held_out_truth
        return compare(terms.metric, *outcomes, truth, terms.delta, self.sample, terms.per)

    def judge(self, comparison: Comparison, is_judged: bool) -> Finding:
        """The finding, as yet with no certificate."""
        adopted = comparison.verdict == "helps" or not self.terms.require_proof
        acts, seen = adopted or not is_judged, (Fingerprint.of(self.predictions), *self.fitted_on)
        return Finding(comparison, adopted, acts, None, terms=self.terms, seen=seen)

    def certify(self, claims: Sequence[Claim], acts: bool) -> tuple[Claim, Certificate]:
        """Of the claims for the system in use, the one that accepts most, and its certificate."""
        assert self.targets is not None
        terms, tests = self.terms, self.tests(claims, acts)
        best, certificate = certify(tests, self.targets, terms.delta, terms.metric.head, terms.seed)
        if not certificate.certified and (uneven := self.sample.uneven_groups):
            certificate = replace(certificate, caveats=(*certificate.caveats, uneven))
        return [claim for claim in claims if claim.acts == acts][best], certificate

    def tests(self, claims: Sequence[Claim], acts: bool) -> list[Test]:
        """The tests for the system in use. The other's claims keep their shares of delta.

        A claim on all the rows has one share. Those on the held-out rows have one between them,
        so the tuning rows may decide how many of these there are.
        """
        tuned = sum(isinstance(claim.answers, Answers) for claim in claims)
        share = 1 / (len(claims) - tuned + bool(tuned))
        return [
            Test(*self.rankings(answers, ranked_by)[::-1], share / tuned, ranked_by)
            if isinstance(answers, Answers)
            else Test(self.ranking(answers, self.truth, ranked_by), None, share, ranked_by)
            for of_rival, answers, ranked_by in claims
            if of_rival == acts
        ]

    def rankings(
        self, answers: Answers, ranked_by: RankedBy = "confidence_bound"
    ) -> tuple[Ranking, Ranking]:
        """The tuning rows and the held-out rows, in the order in which they would be accepted."""
        return (
            self.ranking(answers.tuning, self.tuning_truth, ranked_by),
            self.ranking(answers.held_out, self.held_out_truth, ranked_by),
        )

    def ranking(self, outcome: Outcome, truth: Truth, ranked_by: RankedBy) -> Ranking:
        return ranking_of(outcome, truth, self.terms.metric, ranked_by, self.sample)
