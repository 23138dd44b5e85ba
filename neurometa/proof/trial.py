"""The Trial contract: split the rows, tune out of fold on one part, test once on the other.

Whatever is chosen sees `Trial.tuning` alone. The held-out rows then answer one question, so the
number of things that were tried costs nothing of `delta`.
"""

from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

from neurometa.core.outcome import Outcome
from neurometa.core.predictions import Predictions
from neurometa.core.truth import Truth
from neurometa.errors import require_probability
from neurometa.proof.certificate import Certificate, Ranking, certify, ranking_of
from neurometa.proof.comparison import Comparison, compare
from neurometa.proof.folds import Folds
from neurometa.proof.metrics import Metric
from neurometa.proof.splits import split

HELD_OUT = 0.6


@dataclass(frozen=True)
class Terms:
    """What is to be shown, and how. They are fixed before any row is seen."""

    metric: Metric
    delta: float = 0.05
    min_precision: float | None = None
    require_proof: bool = True
    held_out: float = HELD_OUT
    seed: int = 0

    def __post_init__(self) -> None:
        require_probability("delta", self.delta)
        require_probability("held_out", self.held_out)
        if self.min_precision is not None:
            require_probability("min_precision", self.min_precision)

    def claims(self, is_judged: bool) -> int:
        """The systems that share the certificate's delta: both, if the test picks one."""
        return 2 if is_judged and self.require_proof else 1


class Answers(NamedTuple):
    """One system's outcomes: on the tuning rows, out of fold, and on the held-out rows."""

    tuning: Outcome
    held_out: Outcome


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


class Trial:
    """Labelled rows in two parts, each group on one side."""

    def __init__(self, predictions: Predictions, truth: Truth, terms: Terms) -> None:
        self.predictions, self.truth, self.terms = predictions, truth, terms
        self.tuning_rows, self.held_out_rows = split(
            len(predictions), predictions.groups, terms.held_out, terms.seed
        )
        self.tuning_truth, self.held_out_truth = truth[self.tuning_rows], truth[self.held_out_rows]
        self.tuning = Folds(predictions[self.tuning_rows], self.tuning_truth, terms.seed)
        self.held_out = predictions[self.held_out_rows]

    def test(self, baseline: Answers, rival: Answers, is_judged: bool = True) -> Finding:
        """Whether the rival raises the metric, and the certificate of whichever will be used.

        A rival is not `is_judged` if the metric cannot see what it does. It is then used anyway.
        """
        terms = self.terms
        comparison = compare(
            terms.metric, baseline.held_out, rival.held_out, self.held_out_truth, terms.delta
        )
        return self.conclude(comparison, baseline, rival, is_judged)

    def conclude(
        self, comparison: Comparison, baseline: Answers, rival: Answers, is_judged: bool = True
    ) -> Finding:
        """`test`, given the one comparison of the two on the held-out rows."""
        terms = self.terms
        adopted = comparison.verdict == "helps" or not terms.require_proof
        acts = adopted or not is_judged
        certificate = None
        if terms.min_precision is not None:
            tuning, held_out = self.rankings(rival if acts else baseline)
            certificate = certify(
                tuning, held_out, terms.min_precision, terms.delta, terms.claims(is_judged)
            )
        return Finding(comparison, adopted, acts, certificate, terms=terms)

    def rankings(self, answers: Answers) -> tuple[Ranking, Ranking]:
        """The tuning rows and the held-out rows, by the confidence of their answers."""
        return (
            ranking_of(answers.tuning, self.tuning_truth, self.terms.metric),
            ranking_of(answers.held_out, self.held_out_truth, self.terms.metric),
        )
