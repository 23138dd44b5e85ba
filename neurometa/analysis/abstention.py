"""What abstaining on the least confident rows would buy, and how much of it can be certified."""

from dataclasses import dataclass

from neurometa.analysis.certificate import Certificate, Ranking, certify, ranking_of
from neurometa.analysis.metrics import Metric
from neurometa.analysis.results import Result, Table, Undefined, ratio
from neurometa.outcome import Outcome
from neurometa.support.splits import split
from neurometa.truth import Truth

HELD_OUT = 0.6
_TARGETS = (0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999)


@dataclass(frozen=True)
class Abstention(Result):
    """One target precision. Cuts come from the tuning rows, and figures from the held-out ones."""

    coverage: float
    precision: float
    """What to expect, with no guarantee, from the widest cut that met the target when tuning."""
    certified: bool
    certified_coverage: float
    more_rows: float
    """About how many more labelled rows would certify the target, at the error rates seen."""


@dataclass(frozen=True, eq=False)
class Rankings:
    """Two disjoint sets of rows. `claims` is the number of systems that share `delta`."""

    tuning: Ranking
    held_out: Ranking
    claims: int = 1

    @classmethod
    def by_splitting(cls, outcome: Outcome, truth: Truth, metric: Metric, seed: int) -> "Rankings":
        whole = ranking_of(outcome, truth, metric)
        groups = whole.groups
        tuning, held_out = (
            Ranking(whole.rank[rows], whole.right[rows], None if groups is None else groups[rows])
            for rows in split(len(whole.rank), groups, HELD_OUT, seed)
        )
        return cls(tuning, held_out)

    def certificate(self, target: float, delta: float) -> Certificate:
        return certify(self.tuning, self.held_out, target, delta, self.claims)

    def options(self, delta: float, asked: Certificate | None) -> Table[Abstention]:
        """The usual targets, from the last one that is easily met, and any asked for."""
        precision = self.tuning.right.mean()
        usual = {target: self.certificate(target, delta) for target in _TARGETS}
        lowest = max((t for t in usual if t <= precision and usual[t].certified), default=0)
        found = {target: each for target, each in usual.items() if target >= lowest}
        if asked:
            found[asked.target] = asked
        return Table(("target",), {target: self._option(found[target]) for target in sorted(found)})

    def _option(self, certificate: Certificate) -> Abstention:
        cuts = self.tuning.cuts()
        accepted, errors = self.tuning.counts(cuts)
        meeting = cuts[(accepted > 0) & (accepted - errors >= certificate.target * accepted)]
        unreached = Undefined("no threshold is that precise on these rows")
        coverage: float = unreached
        precision: float = unreached
        if len(meeting):
            kept, wrong = (int(count[0]) for count in self.held_out.counts(meeting[-1:]))
            coverage = kept / len(self.held_out.rank)
            precision = ratio(kept - wrong, kept, "no held-out row is accepted")
        if certificate.certified:
            return Abstention(coverage, precision, True, certificate.coverage, 0)
        rows, needed = len(self.tuning.rank) + len(self.held_out.rank), certificate.rows_needed
        more = unreached if needed is None else max(needed - rows, 1)
        return Abstention(coverage, precision, False, Undefined("it is not certified"), more)
