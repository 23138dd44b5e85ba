"""Whether a model's stated confidence is right about the world, and faithful to the model."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from neurometa.analysis.confidence import confidence_quality
from neurometa.analysis.ranking import auroc
from neurometa.errors import InputError, require_probability, suggest
from neurometa.language.faithfulness import best_constant, cautious_cmfg, cmfg
from neurometa.language.generations import Generation, as_generations
from neurometa.language.judges import Judge, agreement, correctness, exact_match
from neurometa.language.statements import Response, parse
from neurometa.support.arrays import Array
from neurometa.support.options import require_count
from neurometa.support.results import Result, Table, Undefined, plain

_SOURCES = ("stated", "constant", "tokens")


@dataclass(frozen=True)
class Quality(Result):
    """The scores of one source of confidence. An unusable confidence takes the worst of each."""

    accuracy: float
    ece: float
    brier: float
    auroc: float
    cmfg: float


@dataclass(frozen=True, eq=False)
class _Row:
    question: str
    response: Response
    right: float
    """1, 0, or NaN if there is no true answer."""
    probability: float
    stated: Array
    agreement: Array
    """For each statement, as is `stated`. NaN if the response or every sample is empty.

    Both are empty if there are no samples.
    """
    empty_samples: int


@dataclass(frozen=True, eq=False, repr=False)
class Measurement:
    """Stated confidence beside its two baselines. Build it with `measure`.

    Examples:
        >>> said = nm.language.Generation("7 * 8?", "56 [90%]", answer="56")
        >>> nm.language.measure([said]).unusable
        0
    """

    _rows: tuple[_Row, ...]
    bins: int

    def __len__(self) -> int:
        return len(self._rows)

    @cached_property
    def stated(self) -> Quality:
        """The confidence that the model stated."""
        faithfulness = cautious_cmfg(self._statements("stated"), self._agreement, self.bins)
        return self._quality(self._confidence, faithfulness)

    @cached_property
    def constant(self) -> Quality:
        """For each score, the one confidence that does best on these very rows."""
        known, shares = (each[~np.isnan(each)] for each in (self._right, self._agreement))
        best = best_constant(shares, self.bins) if len(shares) else np.nan
        return self._quality(
            np.full(len(self), known.mean() if len(known) else np.nan),
            cmfg(np.full(len(shares), best), shares, self.bins),
        )

    @cached_property
    def tokens(self) -> Quality:
        """The model's own token probability, if every generation has one."""
        probability = np.array([row.probability for row in self._rows])
        if np.isnan(probability).any():
            return Quality(self.stated.accuracy, *[Undefined("no token probability")] * 4)
        counts = np.array([len(row.stated) for row in self._rows], int)
        is_known = ~np.isnan(self._agreement)
        by_statement, shares = np.repeat(probability, counts)[is_known], self._agreement[is_known]
        return self._quality(probability, cmfg(by_statement, shares, self.bins))

    @property
    def unusable(self) -> int:
        """The responses that are empty, or lack a readable confidence from 0 to 1."""
        return int(np.isnan(self._confidence).sum())

    @property
    def empty(self) -> int:
        """Those of them that say nothing."""
        return sum(not row.response.statements for row in self._rows)

    @property
    def empty_samples(self) -> int:
        """The samples that say nothing, which are left out of the agreement."""
        return sum(row.empty_samples for row in self._rows)

    def interval(
        self,
        score: str,
        *,
        minus: "str | Measurement | None" = None,
        source: str = "stated",
        delta: float = 0.025,
        resamples: int = 1000,
        seed: int = 0,
    ) -> tuple[float, float]:
        """A bootstrap interval over the questions, each side at about `delta`.

        `minus` makes it the paired difference from another source ("constant" or "tokens"), or
        from another model's measurement on the same questions.
        """
        require_probability("delta", delta)
        _require_one_of("score", score, [each.name for each in fields(Quality)])
        terms = [(self, source)]
        if minus is not None:
            terms.append((minus, source) if isinstance(minus, Measurement) else (self, minus))
        questions = [row.question for row in self._rows]
        for measurement, name in terms:
            _require_one_of("source", name, _SOURCES)
            if [row.question for row in measurement._rows] != questions:
                raise InputError("A paired difference needs the same questions in the same order.")

        # A question that is asked twice is still one draw.
        _, unit, counts = np.unique(questions, return_inverse=True, return_counts=True)
        random = np.random.default_rng(seed)
        values = []
        for _ in range(resamples if len(counts) > 1 else 0):
            draws = np.bincount(
                random.integers(len(counts), size=len(counts)), minlength=len(counts)
            )
            rows = np.repeat(np.arange(len(self)), draws[unit]).tolist()
            first, *others = (getattr(getattr(m._take(rows), name), score) for m, name in terms)
            values.append(first - sum(others))
        defined = [value for value in values if not math.isnan(value)]
        if not defined:
            return (Undefined(f"too few rows with a {score}"),) * 2
        low, high = np.quantile(defined, [delta, 1 - delta])
        return float(low), float(high)

    def to_frame(self) -> Any:
        """A pandas DataFrame with a row for each source."""
        return Table(("source",), {name: getattr(self, name) for name in _SOURCES}).to_frame()

    def to_dict(self) -> dict[str, Any]:
        """JSON-safe."""
        names = ("unusable", "empty", "empty_samples", *_SOURCES)
        figures = {name: getattr(self, name) for name in names}
        return dict(plain({"rows": len(self), **figures}))

    def __repr__(self) -> str:
        counts = f"{len(self):,} responses, {self.unusable:,} unusable ({self.empty:,} empty)"
        if self.empty_samples:
            counts += f"; {self.empty_samples:,} empty samples"
        return f"{counts}\n{self.to_frame().round(3)}"

    @cached_property
    def _confidence(self) -> Array:
        return np.array([row.response.confidence for row in self._rows])

    @cached_property
    def _right(self) -> Array:
        return np.array([row.right for row in self._rows])

    @cached_property
    def _agreement(self) -> Array:
        return self._statements("agreement")

    def _statements(self, name: str) -> Array:
        return np.concatenate([[], *(getattr(row, name) for row in self._rows)])

    def _take(self, rows: list[int]) -> "Measurement":
        return Measurement(tuple(self._rows[row] for row in rows), self.bins)

    def _quality(self, by_row: Array, faithfulness: float) -> Quality:
        is_known = ~np.isnan(self._right)
        return Quality(
            *_calibration(by_row[is_known], self._right[is_known] == 1, self.bins),
            faithfulness,
        )


def measure(
    generations: Iterable[Generation], judge: Judge = exact_match, *, bins: int = 10
) -> Measurement:
    """Score calibration on the rows with a true answer, and faithfulness on those with samples.

    Returns:
        A `Measurement`, with the scores of the stated confidence and of two baselines.

    Examples:
        >>> said = nm.language.Generation("7 * 8?", "56 [90%]", samples=["56", "54"], answer="56")
        >>> round(nm.language.measure([said]).stated.brier, 2)
        0.01
    """
    require_count("The number of bins", bins)
    rows = []
    for each in as_generations(generations):
        response, samples = parse(each.response), [parse(sample) for sample in each.samples]
        right = np.nan if each.answer is None else correctness([response], [each.answer], judge)[0]
        if not each.samples:
            stated = shares = np.empty(0)
        elif response.statements:
            stated = np.array([statement.confidence for statement in response.statements])
            shares = agreement(response, samples, judge)
        else:  # Silence counts as one statement with neither a confidence nor an agreement.
            stated = shares = np.array([np.nan])
        probability = np.nan if each.probability is None else each.probability
        empty = sum(not sample.statements for sample in samples)
        rows.append(_Row(each.question, response, float(right), probability, stated, shares, empty))
    return Measurement(tuple(rows), bins)


def _calibration(confidence: Array, right: Array, bins: int) -> tuple[float, float, float, float]:
    if not len(right):
        return (Undefined("there are no true answers"),) * 4
    is_usable = ~np.isnan(confidence)
    # The unusable are kept out of the bins, where their errors could cancel others.
    usable, share = (
        confidence_quality(confidence[is_usable], right[is_usable], bins),
        is_usable.mean(),
    )
    ece, brier = (1 - share * (1 - e) if share else 1.0 for e in (usable.ece, usable.brier))
    suspicion = np.where(is_usable, -confidence, np.where(right, np.inf, -np.inf))
    return float(right.mean()), float(ece), float(brier), auroc(suspicion, ~right)


def _require_one_of(what: str, name: str, known: Iterable[str]) -> None:
    if name not in known:
        raise InputError(f"There is no {what} {name!r}. {suggest(name, known)}")
