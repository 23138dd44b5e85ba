"""Corrector: a cue, a threshold and a reasoner, tuned on some rows and tested on the others."""

import copy
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from neurometa.analysis.certificate import Certificate, certify, final_confidence, ranking_of
from neurometa.analysis.comparison import Comparison, Verdict, compare
from neurometa.analysis.metrics import Metric, parse_metric
from neurometa.contracts import Cue, Reasoner, knowledge_of, name_of, require_fitted
from neurometa.cues.low_confidence import LowConfidence
from neurometa.errors import InputError, NeurometaWarning, NotFittedError, require_probability
from neurometa.knowledge import Knowledge
from neurometa.knowledge.heads import ClassValue
from neurometa.outcome import Outcome
from neurometa.predictions import Predictions
from neurometa.support.atomic import PathLike
from neurometa.support.splits import split
from neurometa.truth import labelled
from neurometa.tuning.policy import Policy
from neurometa.tuning.schema import Schema
from neurometa.tuning.search import Candidate, Search
from neurometa.tuning.thresholds import FalseAlarms, Threshold


@dataclass(frozen=True)
class Fit:
    """All that `Corrector.fit` settles."""

    schema: Schema
    policy: Policy
    comparison: Comparison
    adopted: bool
    acts: bool
    """Adopted, or abstaining under a metric that could not have judged it."""
    certificate: Certificate | None
    candidates: tuple[Candidate, ...]
    absent: Mapping[str, list[ClassValue]] = field(default_factory=dict)
    """By head, the classes or attributes that no tuning row truly has."""


class Run(NamedTuple):
    """The model alone and the chosen policy: on the tuning rows, out of fold, and on the rest."""

    tuning_idle: Outcome
    tuning_acting: Outcome
    idle: Outcome
    acting: Outcome


@dataclass(eq=False)
class Corrector:
    """Sends the rows that a cue fires on to a reasoner, if that is shown to help.

    Args:
        cue: A cue, or a list to choose from. With none, the reasoner gets every row.
        reasoner: A reasoner, or a list to choose from. With none, fired rows abstain.
        metric: What must improve, such as "exact", "accuracy:HEAD", "f1:HEAD=CLASS" or `Costs`.
        delta: The chance, at most, of adopting what does not help, or of a false certificate.
        min_precision: Also abstain, from the least confident up, until this is certified.
        threshold: A number, or one of `neurometa.thresholds`. By default, the most gain.
        abstain_on: A cue for unfamiliar input. Rows that it fires on abstain, unrepaired.
        abstain_threshold: The threshold of that cue.
        slots: Tell the reasoner which slots the cue suspects.
        require_proof: If false, correct whatever the verdict.
        held_out: The share of the labelled rows, or of their groups, kept for the test.
        seed: Decides which those are.
    """

    cue: Cue | Sequence[Cue] | None = None
    reasoner: Reasoner | Sequence[Reasoner] | None = None
    _: KW_ONLY
    metric: str | Metric = "exact"
    delta: float = 0.05
    min_precision: float | None = None
    threshold: Threshold | float | None = None
    abstain_on: Cue | None = None
    abstain_threshold: Threshold | float = field(default_factory=lambda: FalseAlarms(0.01))
    slots: bool = False
    require_proof: bool = True
    held_out: float = 0.6
    seed: int = 0
    fit_: Fit | None = field(default=None, init=False, repr=False)
    stale: str | None = field(default=None, init=False, repr=False)
    """Why the verdict no longer holds, once a monitor has said so."""

    def fit(self, predictions: Predictions, labels: Any) -> "Corrector":
        """Choose on one part of the rows, and test that one choice on the other."""
        self._trial(predictions, labels)
        self._warn_if_withheld()
        return self

    def _trial(self, predictions: Predictions, labels: Any) -> Run:
        """The work of `fit`, without its warning. An audit reports on the outcomes."""
        cues, reasoners = self._candidates()
        metric = parse_metric(self.metric)
        knowledge = knowledge_of(*reasoners, *cues, self.abstain_on)
        predictions, truth = labelled(predictions.with_knowledge(knowledge), labels)
        tuning, testing = split(len(predictions), predictions.groups, self.held_out, self.seed)

        guard = None if self.abstain_on is None else (self.abstain_on, self.abstain_threshold)
        choice = Search(
            predictions[tuning],
            truth[tuning],
            metric,
            self.threshold,
            self.slots,
            self.min_precision,
            self.delta,
            self.seed,
        ).choose(cues, reasoners, guard)

        idle, acting = (choice.policy.run(predictions[testing], act) for act in (False, True))
        comparison = compare(metric, idle, acting, truth[testing], self.delta)
        adopted = comparison.verdict == "helps" or not self.require_proof
        is_judged = bool(reasoners) or metric.sees_status
        acts = adopted or not is_judged

        certificate = None
        if self.min_precision is not None:
            certificate = certify(
                ranking_of(choice.acting if acts else choice.idle, truth[tuning], metric),
                ranking_of(acting if acts else idle, truth[testing], metric),
                self.min_precision,
                self.delta,
                claims=2 if is_judged and self.require_proof else 1,
            )
        schema = Schema.of(predictions)
        absent = {n: head.absent_from(truth.codes[n][tuning]) for n, head in truth.heads.items()}
        self.fit_ = Fit(
            schema, choice.policy, comparison, adopted, acts, certificate, choice.candidates, absent
        )
        self.stale = None
        return Run(choice.idle, choice.acting, idle, acting)

    def __call__(self, predictions: Predictions) -> Outcome:
        """Correct new rows. Keeps no state, so threads and forks may share a corrector."""
        fit = self.fitted
        outcome = fit.policy.run(fit.schema.conform(predictions), fit.acts, source=self)
        if fit.certificate:
            outcome = _certified_rows(outcome, fit.certificate)
            if fit.policy.reasoner is None:
                outcome = replace(outcome, fired=~outcome.accepted)
        return outcome

    @property
    def fitted(self) -> Fit:
        """The chosen parts, the held-out comparison, the certificate and the candidates tried."""
        if self.fit_ is None:
            raise NotFittedError("This Corrector is not fitted: call `fit(predictions, labels)`.")
        return self.fit_

    @property
    def verdict(self) -> Verdict:
        return self.fitted.comparison.verdict

    @property
    def adopted(self) -> bool:
        """Whether calls change labels."""
        return self.fitted.adopted

    @property
    def certified(self) -> bool:
        """Whether `min_precision` was asked for and shown, and the verdict is not stale."""
        certificate = self.fitted.certificate
        return bool(certificate and certificate.certified and not self.stale)

    @property
    def knowledge(self) -> Knowledge | None:
        """The knowledge to read this corrector's predictions with."""
        return self.fitted.schema.knowledge

    @property
    def message(self) -> str:
        """What `fit` found, in words."""
        fit = self.fitted
        if fit.acts and not fit.adopted:
            finding = (
                f"With no reasoner, rows abstain when {name_of(fit.policy.trigger.cue)} fires."
            )
        else:
            decision = "it is adopted" if fit.adopted else "no label will be changed"
            if fit.adopted and self.verdict != "helps":
                decision += " only because `require_proof` is off"
            verb = "is unproven" if self.verdict == "unproven" else self.verdict
            finding = f"The correction {verb}, so {decision}: {fit.comparison}."
        if self.stale:
            finding = f"The verdict is stale: {self.stale}. Before that: {finding}"
        return f"{finding} {fit.certificate}" if fit.certificate else finding

    def mark_stale(self, because: str) -> None:
        """Record that the data have changed. Calls go on as before, until the next `fit`."""
        self.stale = because
        self._warn_if_withheld()

    def save(self, path: PathLike) -> None:
        """Write the fitted corrector, with its knowledge inside, as a zip of JSON and arrays."""
        from neurometa.files import archive

        require_fitted(self, "fit_")
        archive.save(path, self)

    @classmethod
    def load(cls, path: PathLike, *, trusted: bool = False) -> "Corrector":
        """Read a saved corrector. It runs no code from the file, unless that is `trusted`."""
        from neurometa.files import archive

        corrector = archive.load(path, cls, trusted=trusted)
        corrector._warn_if_withheld()
        return corrector

    def __str__(self) -> str:
        return repr(self) if self.fit_ is None else self.message

    def _warn_if_withheld(self) -> None:
        is_refused = self.min_precision is not None and not self.certified
        if self.stale or is_refused or not self.fitted.acts:
            warnings.warn(self.message, NeurometaWarning, stacklevel=3)

    def _candidates(self) -> tuple[list[Cue | None], list[Reasoner]]:
        require_probability("delta", self.delta)
        require_probability("held_out", self.held_out)
        if self.min_precision is not None:
            require_probability("min_precision", self.min_precision)
        cues, reasoners = (
            _parts("cue", self.cue, "score"),
            _parts("reasoner", self.reasoner, "repair"),
        )
        if any(each != each for each in (self.threshold, self.abstain_threshold)):
            raise InputError("A threshold cannot be NaN.")
        _parts("abstain_on", self.abstain_on, "score")
        if self.slots and not cues:
            raise InputError("`slots=True` needs a cue that scores slots.")
        cues, reasoners = (
            [_aimed(part, self.metric) for part in parts] for parts in (cues, reasoners)
        )
        return cues or [None if reasoners else LowConfidence()], reasoners


def _parts(role: str, given: Any, method: str) -> list[Any]:
    parts = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    for part in parts:
        if isinstance(part, type | Mapping) or not hasattr(part, method):
            raise InputError(f"`{role}` must be an object with a `{method}` method, not {part!r}.")
    return parts


def _aimed(part: Any, metric: str | Metric) -> Any:
    """A part that learns towards a metric, and names none, takes the corrector's."""
    if not hasattr(part, "fit") or getattr(part, "metric", "") is not None:
        return part
    aimed = copy.copy(part)
    aimed.metric = metric
    return aimed


def _certified_rows(outcome: Outcome, certificate: Certificate) -> Outcome:
    claim = f"{100 * certificate.target:g}% precision"
    if certificate.cut is None:
        return outcome.abstaining(np.ones(len(outcome), bool), f"{claim} could not be certified")
    is_doubtful = final_confidence(outcome) < certificate.cut
    return outcome.abstaining(is_doubtful, f"its confidence is too low for {claim}")
