"""`check_cue` and `check_reasoner`: the contract, tried on a part from every side."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from neurometa.analysis.ranking import auroc
from neurometa.core.contracts import (
    Cue,
    Reasoner,
    checked_repair,
    checked_score,
    checked_slot_scores,
    head_of,
    knowledge_of,
    name_of,
    needs_of,
    offers,
    unmet_need,
)
from neurometa.core.outcome import KEPT, REPAIRED, Outcome
from neurometa.core.predictions import Predictions, labelled
from neurometa.core.truth import Truth
from neurometa.errors import InputError, suggest
from neurometa.files import archive
from neurometa.proof.correctness import label_marks
from neurometa.proof.splits import split
from neurometa.support.arrays import Array, flat, read_only
from neurometa.testing.examples import example, rebuilt

_CHECKS = (
    "output",
    "direction",
    "batch",
    "order",
    "state",
    "dtypes",
    "absent_class",
    "read_only",
    "refitting",
    "needs",
    "saving",
)
_FEWEST_ROWS = 20


def check_cue(
    cue: Cue,
    predictions: Predictions | None = None,
    labels: Any = None,
    *,
    skip: Collection[str] = (),
) -> None:
    """Raise an AssertionError that lists each way in which a cue breaks the contract.

    It runs on copies of the cue, fitted on some of the labelled rows and called on the others.
    Without `predictions`, those are made up by `example`. `skip` names checks to leave out.

    Examples:
        >>> nm.testing.check_cue(nm.cues.Margin())
    """
    _CueSuite(cue, *_rows_for(cue, predictions, labels)).run(skip)


def check_reasoner(
    reasoner: Reasoner,
    predictions: Predictions | None = None,
    labels: Any = None,
    *,
    skip: Collection[str] = (),
) -> None:
    """Raise an AssertionError that lists each way in which a reasoner breaks the contract.

    It works as `check_cue` does. Its direction is that of its confidence, if it gives one.

    Examples:
        >>> nm.testing.check_reasoner(nm.reasoners.MostProbable(knowledge))
    """
    _ReasonerSuite(reasoner, *_rows_for(reasoner, predictions, labels)).run(skip)


def _rows_for(part: Any, predictions: Predictions | None, labels: Any) -> tuple[Predictions, Truth]:
    if isinstance(part, type):
        raise InputError(f"Pass an instance, such as {part.__name__}(), not the class.")
    if predictions is None:
        predictions, labels = example(knowledge_of(part), head_of(part))
    if need := unmet_need(part, predictions):
        raise InputError(
            f"{name_of(part)} needs {need}: pass predictions that have it, and labels."
        )
    if len(predictions) < _FEWEST_ROWS:
        raise InputError(f"The checks take at least {_FEWEST_ROWS} rows, not {len(predictions)}.")
    return labelled(predictions.with_knowledge(knowledge_of(part)), labels)


@dataclass
class _Suite(ABC):
    """Each name in `_CHECKS` is a method, which raises if the part fails it."""

    part: Any
    predictions: Predictions
    truth: Truth

    def __post_init__(self) -> None:
        self.fitting, self.calling = split(len(self.predictions), self.predictions.groups, 0.4, 0)
        self.rows = self.predictions[self.calling]

    @abstractmethod
    def answers(self, part: Any, predictions: Predictions) -> dict[str, Array]:
        """What the part says of each row, as named arrays of numbers."""

    @abstractmethod
    def output(self) -> None: ...

    @abstractmethod
    def direction(self) -> None: ...

    def run(self, skip: Collection[str]) -> None:
        skipped = {skip} if isinstance(skip, str) else set(skip)
        for name in skipped - set(_CHECKS):
            raise InputError(f"There is no check {name!r}. {suggest(name, _CHECKS)}")
        failures: dict[str, Exception] = {}
        for name in (name for name in _CHECKS if name not in skipped):
            try:
                getattr(self, name)()
            except Exception as error:
                failures[name] = error
                if name == "output":
                    break
        if failures:
            lines = (f"\n- {name}: {_described(error)}" for name, error in failures.items())
            message = f"{name_of(self.part)} fails these checks:{''.join(lines)}"
            raise AssertionError(message) from next(iter(failures.values()))

    def batch(self) -> None:
        if scenes := self.rows.by_scene:
            self.same_for(np.flatnonzero(scenes.numbers == 0), "when its scene comes alone")
            self.same_for(np.flatnonzero(scenes.numbers % 2 == 0), "when other scenes are left out")
            return
        ranked = np.argsort(flat(next(iter(self.usual.values())))[:, 0])
        for row in ranked[np.linspace(0, len(ranked) - 1, 5, dtype=int)]:
            self.same_for([row], "when it comes alone")
        self.same_for([ranked[-1]] * 200, "among 200 copies of itself")
        self.same_for(range(len(self.rows) // 2), "when half of the batch is left out")

    def order(self) -> None:
        rows = np.random.default_rng(0).permutation(len(self.rows))
        if scenes := self.rows.by_scene:
            # The scenes are interleaved, and each keeps its own order.
            rows[np.argsort(scenes.numbers[rows], kind="stable")] = scenes.sequence
        self.same_for(rows, "in another order")

    def state(self) -> None:
        part = self.fresh(self.fitting)
        first = self.answers(part, self.rows)
        self.answers(part, self.predictions[self.fitting[:_FEWEST_ROWS]])
        _require_same(first, self.answers(part, self.rows), "when it is asked again")

    def dtypes(self) -> None:
        short = rebuilt(self.rows, lambda array: array.astype(np.float16))
        wide = self.answers(self.fitted, rebuilt(short, lambda array: array.astype(np.float64)))
        for name, rows in (("float16", short), ("float32", rebuilt(short, np.float32))):
            _require_same(wide, self.answers(self.fitted, rows), f"in {name}", tolerance=1e-2)

    def absent_class(self) -> None:
        name = next(name for name in self.predictions.heads if name in self.truth.codes)
        true, own = self.truth.codes[name][self.fitting], self.predictions.codes(name)[self.fitting]
        seen, counts = np.unique(true[true >= 0], return_counts=True)
        rarest = seen[np.argmin(counts)]
        without = self.fitting[~flat((true == rarest) | (own == rarest)).any(axis=1)]
        if len(without) >= len(self.fitting) / 4:
            part = self.fresh(without)
        else:
            # Nearly every row has the class in some slot, so only its true labels can go.
            codes = {**self.truth.codes, name: self.truth.codes[name].copy()}
            codes[name][codes[name] == rarest] = -1
            part = self.fresh(self.fitting, truth=Truth(self.truth.heads, codes))
        self.answers(part, self.rows)

    def read_only(self) -> None:
        rows, labels = self.predictions[self.fitting], self.truth[self.fitting].labels
        before = _contents(rows, labels)
        part = copy.deepcopy(self.part)
        if offers(part, "fit"):
            part.fit(rows, labels)
        self.answers(part, rows)
        for name, _ in _contents(rows, labels).items() - before.items():
            raise AssertionError(f"it changed the {name} that it was given.")

    def refitting(self) -> None:
        part = self.fresh(self.fitting, start=self.fresh(self.calling))
        when = "if it was fitted on other rows first (does `fit` start afresh, with a fixed seed?)"
        _require_same(self.usual, self.answers(part, self.rows), when)

    def needs(self) -> None:
        if (needs := needs_of(self.part)) is None:
            return
        least = rebuilt(self.predictions, only=needs)
        try:
            self.answers(self.fresh(self.fitting, predictions=least), least[self.calling])
        except Exception as error:
            fault = f"it fails when given only what `needs` lists ({_described(error)})"
            raise AssertionError(fault) from error

    def saving(self) -> None:
        loaded = archive.loads(archive.dumps(self.fitted), type(self.fitted), trusted=True)
        _require_same(self.usual, self.answers(loaded, self.rows), "once it is saved and loaded")

    @cached_property
    def fitted(self) -> Any:
        return self.fresh(self.fitting)

    @cached_property
    def usual(self) -> dict[str, Array]:
        return self.answers(self.fitted, self.rows)

    def fresh(
        self,
        rows: Array,
        start: Any = None,
        predictions: Predictions | None = None,
        truth: Truth | None = None,
    ) -> Any:
        """A copy of the part, or of `start`, fitted on some rows."""
        part = copy.deepcopy(self.part if start is None else start)
        if offers(part, "fit"):
            part.fit((predictions or self.predictions)[rows], (truth or self.truth)[rows].labels)
        return part

    def same_for(self, rows: Any, when: str) -> None:
        index = np.array(rows)
        expected = {name: values[index] for name, values in self.usual.items()}
        _require_same(expected, self.answers(self.fitted, self.rows[index]), when)

    def require_rising(self, scores: Array, outcome: Outcome, fault: str) -> None:
        """Fail if wrong rows score below right ones by more than chance would explain."""
        head = head_of(self.part)
        head = head if head in self.truth.codes else None
        right, known = label_marks(outcome, self.truth[self.calling], head).by_row()
        known = known & ~np.isnan(scores)
        wrong = ~right[known]
        if pairs := wrong.sum() * (~wrong).sum():
            area = auroc(scores[known], wrong)
            if area < 0.5 - 3 * np.sqrt((len(wrong) + 1) / (12 * pairs)):
                raise AssertionError(f"{fault} (AUROC {area:.2f}).")


class _CueSuite(_Suite):
    def answers(self, part: Any, predictions: Predictions) -> dict[str, Array]:
        result = {"score": checked_score(part, predictions)}
        if offers(part, "score_slots"):
            slots = checked_slot_scores(part, predictions)
            result |= {f"score for {name!r}": scores for name, scores in slots.items()}
        return {name: scores.copy() for name, scores in result.items()}

    def output(self) -> None:
        self.usual  # noqa: B018

    def direction(self) -> None:
        fault = "wrong rows score lower than right ones, but higher must be more suspect"
        for scores in self.usual.values():
            self.require_rising(flat(scores).max(axis=1), Outcome.unchanged(self.rows), fault)


class _ReasonerSuite(_Suite):
    def answers(self, part: Any, predictions: Predictions) -> dict[str, Array]:
        outcome = checked_repair(part, predictions)
        labels = {f"label for {name!r}": codes.copy() for name, codes in outcome.codes.items()}
        return labels | {"status": outcome.status_codes, "confidence": outcome.confidence}

    def output(self) -> None:
        heads = self.rows.heads
        every_slot = {name: read_only(np.ones(self.rows.codes(name).shape, bool)) for name in heads}
        for suspect in (None, every_slot):
            _require_coherent(checked_repair(self.fitted, self.rows, suspect))
        if offers(self.fitted, "assess"):
            judged = self.fitted.assess(self.rows).with_heads_of(self.rows)
            _require_coherent(judged)
            if any((judged.codes[name] != self.rows.codes(name)).any() for name in heads):
                raise AssertionError("`assess` changed labels.")

    def direction(self) -> None:
        outcome = checked_repair(self.fitted, self.rows)
        # The confidence in an ancestor says nothing of the label below it.
        doubt = np.where(outcome.status_codes <= REPAIRED, -outcome.confidence, np.nan)
        self.require_rising(doubt, outcome, "it is more confident when it is wrong")


def _require_coherent(outcome: Outcome) -> None:
    for name, head in outcome.predictions.heads.items():
        codes = outcome.codes[name]
        if codes.shape != (len(outcome), *head.shape) or codes.dtype.kind not in "iub":
            raise AssertionError(
                f"its codes for {name!r} are {codes.dtype} of shape {codes.shape}."
            )
        if not 0 <= codes.min() <= codes.max() < len(head.classes):
            raise AssertionError(f"it gave labels for {name!r} that are not among its classes.")
    due = Outcome.from_codes(outcome.predictions, outcome.codes).status_codes
    for row in np.flatnonzero((outcome.status_codes <= REPAIRED) & (outcome.status_codes != due)):
        labels = "the same" if due[row] == KEPT else "changed"
        raise AssertionError(f"row {row} is {outcome.status[row]}, but its labels are {labels}.")
    if ((outcome.confidence < 0) | (outcome.confidence > 1 + 1e-6)).any():
        raise AssertionError("its confidence is outside 0 to 1.")
    outcome.explain(int(np.argmax(outcome.status_codes)))


def _require_same(
    expected: Mapping[str, Array], actual: Mapping[str, Array], when: str, tolerance: float = 1e-4
) -> None:
    """Whole numbers must be equal, and others near, by the measure of their own spread."""
    for name, values in expected.items():
        # An outcome may leave out a hidden head when none of its rows solves it.
        other = actual.get(name, np.full(values.shape, -1))
        share = tolerance if values.dtype.kind == "f" else 0
        sizes = np.abs(values[np.isfinite(values)].astype(float))
        slack = share * np.median(sizes) + 1e-9 if len(sizes) else 0
        is_near = np.isclose(other, values, rtol=share, atol=slack, equal_nan=True)
        for place in map(tuple, np.argwhere(~is_near)):
            raise AssertionError(
                f"a row's {name} goes from {values[place]:.6g} to {other[place]:.6g} {when}."
            )


def _contents(predictions: Predictions, labels: Mapping[str, Array]) -> dict[str, bytes]:
    found = {"embeddings": predictions.embeddings}
    found |= {f"context {name!r}": value for name, value in predictions.context.items()}
    for name in predictions.heads:
        found[f"scores of {name!r}"] = predictions.scores(name).values
        found[f"labels of {name!r}"] = predictions.codes(name)
        found[f"embeddings of {name!r}"] = predictions.slot_embeddings(name)
        found[f"true labels of {name!r}"] = labels.get(name)
    return {name: each.tobytes() for name, each in found.items() if isinstance(each, np.ndarray)}


def _described(error: Exception) -> str:
    return str(error) if type(error) is AssertionError else f"{type(error).__name__}: {error}"
