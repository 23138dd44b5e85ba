"""What abstaining on the least confident rows would buy, and how much of it can be certified."""

from collections.abc import Sequence
from dataclasses import dataclass

from neurometa.core.outcome import Outcome
from neurometa.core.truth import Truth
from neurometa.proof.certificate import Certificate, Targets, Test, certify
from neurometa.proof.metrics import Metric
from neurometa.proof.ranking import Ranking, ranking_of
from neurometa.proof.sample import Sample
from neurometa.proof.splits import split
from neurometa.proof.trial import HELD_OUT
from neurometa.support.results import Result, Table, Undefined, ratio

_TARGETS = (0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999)
_UNREACHED = Undefined("no threshold is that precise on these rows")


@dataclass(frozen=True)
class Expectation(Result):
    """The widest cut that met a target on the tuning rows, as it did on the held-out ones."""

    coverage: float
    precision: float


@dataclass(frozen=True)
class Abstention(Expectation):
    """What to expect of one target precision, with no guarantee, and what can be certified."""

    certified: bool
    certified_coverage: float
    more_rows: float
    """The further labelled rows that would certify the target, if the best cut seen holds up."""
    coverage_with_more: float = 0.0
    """About how much could be certified with five times the labels."""


@dataclass(frozen=True, eq=False)
class Rankings:
    """Two disjoint sets of rows, for what to expect, and the tests behind a certificate."""

    tuning: Ranking
    held_out: Ranking
    tests: Sequence[Test] = ()
    head: str | None = None
    seed: int = 0

    @classmethod
    def by_splitting(
        cls, outcome: Outcome, truth: Truth, metric: Metric, sample: Sample | None, seed: int
    ) -> "Rankings":
        """For an outcome that owes nothing to these rows, so that all of them can test it."""
        whole = ranking_of(outcome, truth, metric, sample=sample)
        parts = split(len(whole.rank), whole.groups, HELD_OUT, seed) if len(whole.rank) else ()
        tuning, held_out = [Ranking(whole.rank[r], whole.right[r]) for r in parts] or [whole] * 2
        return cls(tuning, held_out, [Test(whole, None)], metric.head, seed)

    def certificate(self, targets: Targets, delta: float) -> Certificate:
        return certify(self.tests, targets, delta, self.head, self.seed)[1]

    def options(self, delta: float, asked: Certificate | None) -> Table[Abstention]:
        """The usual targets, from the last one that is easily met, and any asked for."""
        if not len(self.tuning.rank):
            return Table(("target",), reason="these rows can test no claim about whole rows")
        precision = self.tuning.right.mean()
        usual = {target: self.certificate(target, delta) for target in _TARGETS}
        lowest = max((t for t in usual if t <= precision and usual[t].certified), default=0)
        found = {target: each for target, each in usual.items() if target >= lowest}
        if asked and not asked.by_class:
            found[asked.target] = asked
        return Table(("target",), {target: self._option(found[target]) for target in sorted(found)})

    def expectations(self) -> Table[Expectation]:
        return Table(("target",), {target: self._expected(target) for target in _TARGETS})

    def _expected(self, target: float) -> Expectation:
        cuts = self.tuning.cuts()
        accepted, errors = self.tuning.counts(cuts)
        meeting = cuts[(accepted > 0) & (accepted - errors >= target * accepted)]
        if not len(meeting):
            return Expectation(_UNREACHED, _UNREACHED)
        kept, wrong = (int(count[0]) for count in self.held_out.counts(meeting[-1:]))
        precision = ratio(kept - wrong, kept, "no held-out row is accepted")
        return Expectation(kept / len(self.held_out.rank), precision)

    def _option(self, certificate: Certificate) -> Abstention:
        expected = self._expected(certificate.target)
        coverage, precision = expected.coverage, expected.precision
        hoped = (certificate.outlook or {}).get(5, certificate.coverage)
        if certificate.certified:
            return Abstention(coverage, precision, True, certificate.coverage, 0, hoped)
        rows, needed = len(self.tuning.rank) + len(self.held_out.rank), certificate.rows_needed
        more = _UNREACHED if needed is None else max(needed - rows, 1)
        return Abstention(coverage, precision, False, Undefined("it is not certified"), more, hoped)
