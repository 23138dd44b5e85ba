"""Corrector: a cue, a threshold and a reasoner, tuned on some rows and tested on the others."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from typing import Any

import numpy as np

from neurometa.core.contracts import (
    Cue,
    Reasoner,
    checked_parts,
    knowledge_of,
    name_of,
    offers,
    require_fitted,
    unmet_need,
)
from neurometa.core.outcome import Outcome
from neurometa.core.predictions import Predictions, labelled, require_predictions
from neurometa.core.wrappers import aimed, frozen_rows
from neurometa.correction.claims import Run
from neurometa.correction.policy import Policy, Trigger
from neurometa.correction.schema import Schema
from neurometa.correction.search import Candidate, Search
from neurometa.cues.low_confidence import LowConfidence
from neurometa.errors import InputError, NeurometaWarning, NotFittedError
from neurometa.files import archive
from neurometa.knowledge import Knowledge
from neurometa.knowledge.heads import ClassValue
from neurometa.proof.certificate import Targets, certified_rows
from neurometa.proof.comparison import Verdict
from neurometa.proof.leaks import leak_caveat, leaking_columns
from neurometa.proof.metrics import Metric, parse_metric
from neurometa.proof.sign_test import Per
from neurometa.proof.trial import HELD_OUT, Answers, Finding, Terms, Trial
from neurometa.reasoners.scenes.live import Live
from neurometa.support.atomic import PathLike
from neurometa.thresholds import Cutoff, FalseAlarms, Threshold


@dataclass(frozen=True, kw_only=True)
class Fit(Finding):
    """All that `Corrector.fit` settles."""

    schema: Schema
    policy: Policy
    candidates: tuple[Candidate, ...]
    absent: Mapping[str, list[ClassValue]] = field(default_factory=dict)
    """By head, the classes or attributes that no tuning row truly has."""

    @property
    def is_judged(self) -> bool:
        """Whether the verdict decided that the policy acts, or does not."""
        return self.policy.reasoner is not None or bool(
            self.terms and self.terms.metric.sees_status
        )


@dataclass(eq=False)
class Corrector:
    """Sends the rows that a cue fires on to a reasoner, if that is shown to help.

    Args:
        cue: A cue, or a list to choose from. With none, the reasoner gets every row.
        reasoner: A reasoner, or a list to choose from. With none, fired rows abstain.
        metric: What must improve, such as "exact", "accuracy:HEAD", "f1:HEAD=CLASS" or `Costs`.
        delta: The chance, at most, of adopting what does not help, or of a false certificate.
        min_precision: Also abstain, from the least confident up, until this is certified. A
            mapping gives each answered class its own, and accepts no other class.
        threshold: A number, or one of `neurometa.thresholds`. By default, the most gain.
        abstain_on: A cue for unfamiliar input. Rows that it fires on abstain, unrepaired.
        abstain_threshold: The threshold of that cue.
        slots: Tell the reasoner which slots the cue suspects.
        require_proof: If false, correct whatever the verdict.
        held_out: The share of the labelled rows, or of their groups, kept for the test.
        seed: Decides which those are.
        per: "group" tests whether a group is more likely to gain than to lose, which takes far
            fewer groups than the claim about the mean over rows.

    Example:
        ```python
        corrector = nm.Corrector(min_precision=0.99).fit(predictions, labels)
        outcome = corrector(new_predictions)  # outcome.accepted marks the rows to trust
        ```
    """

    cue: Cue | Sequence[Cue] | None = None
    reasoner: Reasoner | Sequence[Reasoner] | None = None
    _: KW_ONLY
    metric: str | Metric = "exact"
    delta: float = 0.05
    min_precision: Targets | None = None
    threshold: Threshold | float | None = None
    abstain_on: Cue | None = None
    abstain_threshold: Threshold | float = field(default_factory=lambda: FalseAlarms(0.01))
    slots: bool = False
    require_proof: bool = True
    held_out: float = HELD_OUT
    seed: int = 0
    per: Per = "row"
    fit_: Fit | None = field(default=None, init=False, repr=False)
    stale: str | None = field(default=None, init=False, repr=False)
    """Why the verdict no longer holds, once a monitor has said so."""
    as_fitted: dict[str, Any] | None = field(default=None, init=False, repr=False)
    """The settings that were changed since `fit`, with the values that still apply."""

    def fit(self, predictions: Predictions, labels: Any) -> "Corrector":
        """Choose on one part of the rows, and test that one choice on the other.

        Returns the corrector. It warns if the correction or the certificate is withheld.
        """
        fit_in(self, trial_for(self, predictions, labels))
        self._warn_if_withheld()
        return self

    def __call__(self, predictions: Predictions) -> Outcome:
        """Correct new rows. Keeps no state, so threads and forks may share a corrector."""
        return self._run(self.fitted.policy, predictions)

    def live(self) -> Live:
        """A stream that answers rows as they come, for a `MostProbable` with a `lag` and no cue."""
        policy = self.fitted.policy
        reasoner: Any = policy.reasoner
        if not offers(reasoner, "live") or policy.trigger != Trigger(None, Cutoff(-np.inf)):
            raise InputError(
                "A stream needs a `MostProbable` with a `lag`, and no cue: a cue decides for a "
                "whole scene, once it has ended."
            )
        stream: Live = reasoner.live()
        corrector = self.__copy__()
        stream.caller = lambda step, rows: corrector._run(replace(policy, reasoner=step), rows)
        return stream

    def _run(self, policy: Policy, predictions: Predictions) -> Outcome:
        fit = self.fitted
        if self.as_fitted:
            warnings.warn(self._unapplied, NeurometaWarning, stacklevel=3)
        outcome = policy.run(fit.schema.conform(predictions), fit.acts, source=self.__copy__())
        if fit.certificate:
            outcome = certified_rows(outcome, fit.certificate)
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
        """Whether `min_precision` was asked for and shown, and nothing has changed since."""
        certificate, terms = self.fitted.certificate, self.fitted.terms
        # A mapping can be changed in place, unseen.
        is_changed = self.as_fitted or (terms and terms.min_precision != self.min_precision)
        return bool(certificate and certificate.certified and not self.stale and not is_changed)

    @property
    def knowledge(self) -> Knowledge | None:
        """The knowledge to read this corrector's predictions with."""
        return self.fitted.schema.knowledge

    @property
    def message(self) -> str:
        """What `fit` found, in words."""
        fit = self.fitted
        if fit.acts and not fit.adopted:
            cue = name_of(fit.policy.trigger.cue)
            finding = f"With no reasoner, rows abstain when {cue} fires."
            if fit.certificate and fit.policy.trigger.cutoff.value == np.inf:
                rank = f"where {cue} is highest"
                rank = rank if fit.certificate.ranked_by == "cue" else "that are least confident"
                finding = f"With no reasoner, the rows {rank} abstain."
        else:
            decision = "it is adopted" if fit.adopted else "no label will be changed"
            if fit.adopted and self.verdict != "helps":
                decision += " only because `require_proof` is off"
            verb = "is unproven" if self.verdict == "unproven" else self.verdict
            finding = f"The correction {verb}, so {decision}: {fit.comparison}."
        if self.stale:
            finding = f"The verdict is stale: {self.stale}. Before that: {finding}"
        parts = [self._unapplied, finding, fit.certificate, *fit.caveats]
        return " ".join(str(part) for part in parts if part)

    def mark_stale(self, because: str) -> None:
        """Record that the data have changed. Calls go on as before, until the next `fit`."""
        self.stale = because
        self._warn_if_withheld()

    def save(self, path: PathLike) -> None:
        """Write the fitted corrector, with its knowledge inside, as a zip of JSON and arrays."""
        require_fitted(self, "fit_")
        archive.save(path, self)

    @classmethod
    def load(cls, path: PathLike, *, trusted: bool = False) -> "Corrector":
        """Read a saved corrector. It runs no code from the file, unless that is `trusted`."""
        corrector = archive.load(path, cls, trusted=trusted)
        corrector._warn_if_withheld()
        return corrector

    def __setattr__(self, name: str, value: Any) -> None:
        if self.fit_ is not None and name in _SETTINGS:
            changed = {name: getattr(self, name)} | (self.as_fitted or {})
            if _is_same(changed[name], value):
                del changed[name]
            object.__setattr__(self, "as_fitted", changed or None)
        object.__setattr__(self, name, value)

    def __copy__(self) -> "Corrector":
        # Each outcome keeps one, so that a later `fit` cannot change what it came from.
        copied = object.__new__(type(self))
        vars(copied).update(vars(self))
        return copied

    def __eq__(self, other: object) -> bool:
        """Copies are equal for as long as they share one fit."""
        if not isinstance(other, Corrector) or self.fit_ is None:
            return self is other
        return self.fit_ is other.fit_

    def __hash__(self) -> int:
        return hash(type(self))

    def __str__(self) -> str:
        return repr(self) if self.fit_ is None else self.message

    @property
    def _unapplied(self) -> str:
        if not self.as_fitted:
            return ""
        names = " and ".join(f"`{name}`" for name in self.as_fitted)
        return f"{names} changed after `fit`, and will have no effect until it is called again."

    def _warn_if_withheld(self) -> None:
        is_refused = self.min_precision is not None and not self.certified
        if (
            self.stale
            or self.as_fitted
            or is_refused
            or self.fitted.caveats
            or not self.fitted.acts
        ):
            warnings.warn(self.message, NeurometaWarning, stacklevel=3)


_SETTINGS = frozenset(each.name for each in fields(Corrector) if each.init)


def _is_same(old: object, new: object) -> bool:
    return old is new or (isinstance(old, str | int | float | dict) and old == new)


def trial_for(corrector: Corrector, predictions: Predictions, labels: Any) -> Trial:
    """The labelled rows under the corrector's knowledge, parted on its terms."""
    require_predictions(predictions, "A corrector")
    terms = Terms(
        parse_metric(corrector.metric),
        corrector.delta,
        corrector.min_precision,
        corrector.require_proof,
        corrector.held_out,
        corrector.seed,
        corrector.per,
    )
    cues, reasoners = _candidates(corrector)
    knowledge = knowledge_of(*reasoners, *cues, corrector.abstain_on)
    fitted_on = frozen_rows([*cues, *reasoners, corrector.abstain_on])
    return Trial(*labelled(predictions.with_knowledge(knowledge), labels), terms, fitted_on)


def fit_in(corrector: Corrector, trial: Trial) -> Run:
    """The work of `fit`, without its warning. An audit reports on the answers."""
    cues, reasoners = _candidates(corrector)
    if cues == [LowConfidence()] and unmet_need(cues[0], trial.predictions):
        raise InputError(
            "These predictions are bare labels, with no confidence to rank the rows by. Pass the "
            "model's scores, or `confidence=`, or give the corrector a cue."
        )
    cue, threshold = corrector.abstain_on, corrector.abstain_threshold
    search = Search(trial, corrector.threshold, corrector.slots)
    choice = search.choose(cues, reasoners, None if cue is None else (cue, threshold))
    policy, is_judged = choice.policy, bool(reasoners) or trial.terms.metric.sees_status
    idle = Answers(choice.idle, policy.run(trial.held_out, act=False))
    acting = Answers(choice.acting, policy.run(trial.held_out, act=True))
    run = Run(trial, choice, idle, acting, is_judged, corrector.threshold)
    if leaks := _leaks_in_use(run):
        caveat = leak_caveat(leaks, "The verdict holds only if new rows come with it too.")
        trial.sample = trial.sample.with_caveat(caveat)
    finding = trial.judge(trial.compare(idle, acting), is_judged)
    if trial.targets is not None:
        policy, certificate = run.certified(finding.acts)
        finding = replace(finding, certificate=certificate)
    truth = trial.tuning_truth
    corrector.fit_ = Fit(
        **vars(finding),
        schema=Schema.of(trial.predictions),
        policy=policy,
        candidates=choice.candidates,
        absent={name: head.absent_from(truth.codes[name]) for name, head in truth.heads.items()},
    )
    corrector.stale = corrector.as_fitted = None
    return run


def _leaks_in_use(run: Run) -> list[str]:
    """The leaking columns which, when reversed, change what the policy does."""
    rows, outcome = run.trial.held_out, run.acting.held_out

    def is_used(name: str) -> bool:
        other = run.choice.policy.run(rows.with_context(**{name: rows.context[name][::-1]}), True)
        return not np.array_equal(other.status_codes, outcome.status_codes) or (
            not np.allclose(other.score, outcome.score)
        )

    return list(
        filter(is_used, leaking_columns(run.trial.tuning.predictions, run.trial.tuning_truth))
    )


def _candidates(corrector: Corrector) -> tuple[list[Cue | None], list[Reasoner]]:
    cues = checked_parts("cue", corrector.cue, "score")
    reasoners = checked_parts("reasoner", corrector.reasoner, "repair")
    checked_parts("abstain_on", corrector.abstain_on, "score")
    if any(each != each for each in (corrector.threshold, corrector.abstain_threshold)):
        raise InputError("A threshold cannot be NaN.")
    if corrector.slots and not cues:
        raise InputError("`slots=True` needs a cue that scores slots.")
    cues, reasoners = ([aimed(p, corrector.metric) for p in parts] for parts in (cues, reasoners))
    return cues or [None if reasoners else LowConfidence()], reasoners
