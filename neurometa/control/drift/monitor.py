"""DriftMonitor: notices, without labels, that the rows no longer look like the labelled ones."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from neurometa.control.drift.martingale import Gambler, Ranks
from neurometa.control.shared.modes import require_cues
from neurometa.core.contracts import Cue, checked_score, fitted_copy, name_of, offers, unmet_need
from neurometa.core.predictions import Predictions, labelled
from neurometa.core.violations import broken_rules
from neurometa.correction.corrector import Corrector, Fit
from neurometa.correction.schema import Schema
from neurometa.cues.low_confidence import LowConfidence
from neurometa.errors import InputError, NotFittedError, require_probability
from neurometa.proof.splits import split
from neurometa.support.arrays import Array, chunks, flat

# With more classes or rules than this, watching each one costs more than it shows.
_MOST_APART = 32
_CELLS_PER_SIGNAL = 16


@dataclass(frozen=True)
class Alarm:
    """`row` counts from the start of the stream. `signal` gave the most evidence."""

    row: int
    signal: str
    rose: bool

    def __str__(self) -> str:
        change = "risen" if self.rose else "fallen"
        return f"by row {self.row:,} of the stream, {self.signal} had {change}"


@dataclass(frozen=True, eq=False)
class _Signals:
    """What is watched, in families that each get an equal share of the stake."""

    schema: Schema
    cues: Sequence[Cue]

    def __call__(self, predictions: Predictions) -> dict[tuple[str, str], Array]:
        predictions = self.schema.conform(predictions)
        signals = {
            (f"cue {number}", f"the score of {name_of(cue)}"): checked_score(cue, predictions)
            for number, cue in enumerate(self.cues)
        }
        if predictions.knowledge and predictions.knowledge.rules:
            broken = broken_rules(predictions)
            if len(broken) > 1:
                signals["broken", "the number of rules broken"] = np.sum([*broken.values()], axis=0)
            if len(broken) <= _MOST_APART:
                for rule, rows in broken.items():
                    signals["rules", f"the share of rows that break `{rule}`"] = rows
        for name, head in self.schema.heads.items():
            codes = flat(predictions.codes(name))
            if len(head.attributes or head.classes) <= _MOST_APART:
                for code, value in enumerate(head.attributes or head.classes):
                    count = codes[:, code] if head.attributes else (codes == code).sum(axis=1)
                    signals["classes", f"the share of {value!r} in `{name}`"] = count
        return {key: values.astype(np.float64) for key, values in signals.items()}


@dataclass(eq=False)
class _Watch:
    signals: _Signals
    ranks: list[Ranks]
    gambler: Gambler
    rng: np.random.Generator
    corrector: Corrector | None
    fit: Fit | None
    """What that corrector's `fitted` was when the stream began."""
    last_group: Any = None


@dataclass(eq=False)
class DriftMonitor:
    """Watches cue scores, rule violations and the mix of predicted classes for any change.

    If the stream is exchangeable with the reference rows, the chance that it ever raises an alarm
    is at most `false_alarms`, however long it runs. Memory does not grow. It keeps state, so use
    one for each stream, and pickle it to carry on later. It then holds a copy of the corrector:
    serve that, or set `monitor.corrector` to the one that you serve.

    Args:
        corrector: A fitted corrector. Its cues are watched, and an alarm marks its verdict stale.
        cues: Other cues to watch. Low confidence always is, where there are confidences.
        false_alarms: The chance, at most, of an alarm on a stream that never changes.
        seed: Splits the reference rows, and breaks ties.

    Examples:
        >>> monitor = nm.control.DriftMonitor().fit(predictions[:200])
        >>> alarm = monitor.update(predictions[200:])  # None, while the rows are alike
    """

    corrector: Corrector | None = None
    cues: Sequence[Cue] = ()
    _: KW_ONLY
    false_alarms: float = 0.01
    seed: int = 0
    rows: int = field(default=0, init=False)
    """The rows of the stream so far."""
    alarm: Alarm | None = field(default=None, init=False)
    """The first alarm. It stands until the next `fit`."""
    watch_: _Watch | None = field(default=None, init=False, repr=False)

    def fit(self, reference: Predictions, labels: Any = None) -> "DriftMonitor":
        """Start a new stream, to be held against the reference rows.

        Those are the corrector's own labelled rows, or any others like them that it never saw.
        Labels are needed only for `cues` that learn from them.
        """
        require_probability("false_alarms", self.false_alarms)
        require_cues(self.cues)
        schema = self.corrector.fitted.schema if self.corrector else Schema.of(reference)
        reference = schema.conform(reference)
        cues, rows = self._fitted_cues(reference, labels)
        signals = _Signals(schema, cues)
        columns = signals(reference[rows[_first_of_groups(reference[rows], None)]])
        if not columns:
            raise InputError("There is nothing to watch: pass `cues`, or confidences or rules.")
        typical, earlier = split(len(next(iter(columns.values()))), None, 0.7, self.seed)
        sizes = Counter(family for family, _ in columns)
        self.watch_ = _Watch(
            signals,
            [Ranks.of(values[typical], values[earlier]) for values in columns.values()],
            Gambler(np.array([1 / (len(sizes) * sizes[family]) for family, _ in columns])),
            np.random.default_rng(self.seed),
            self.corrector,
            self.corrector.fitted if self.corrector else None,
        )
        self.rows, self.alarm = 0, None
        return self

    def update(self, predictions: Predictions) -> Alarm | None:
        """Take the next rows, in the order in which they came. Returns the alarm, if there is one.

        With `groups`, only a group's first row counts, and a group's rows must come together.
        """
        if self.watch_ is None:
            raise NotFittedError("This DriftMonitor is not fitted: call `fit(reference)`.")
        self._require_same_fit(self.watch_)
        if self.alarm is None and len(predictions):
            self.alarm = self._first_alarm(self.watch_, predictions)
        if self.alarm and self.corrector and self.corrector.stale is None:
            self.corrector.mark_stale(str(self.alarm))
        self.rows += len(predictions)
        return self.alarm

    def _require_same_fit(self, watch: _Watch) -> None:
        """An alarm speaks only of the fit that the stream began with, or of a copy of it."""
        if self.corrector is None:
            return
        fit, is_reassigned = self.corrector.fitted, self.corrector is not watch.corrector
        if is_reassigned and (watch.fit is None or fit.comparison == watch.fit.comparison):
            watch.corrector, watch.fit = self.corrector, fit
        if fit is not watch.fit:
            raise InputError(
                "The corrector was fitted anew since this monitor was: call "
                "`monitor.fit(reference)` with its new rows."
            )

    def _first_alarm(self, watch: _Watch, predictions: Predictions) -> Alarm | None:
        columns = watch.signals(predictions)
        rows = _first_of_groups(predictions, watch.last_group)
        watch.last_group = None if predictions.groups is None else predictions.groups[-1]
        for some in chunks(len(rows), len(columns) * _CELLS_PER_SIGNAL):
            ties = watch.rng.random((len(rows[some]), len(columns)))
            steps = zip(watch.ranks, columns.values(), ties.T, strict=True)
            wealth = watch.gambler(np.column_stack([r(v[rows[some]], t) for r, v, t in steps]))
            is_rich = np.logaddexp.reduce(flat(wealth), axis=1) >= -math.log(self.false_alarms)
            if is_rich.any():
                row = int(np.argmax(is_rich))
                signal, side = divmod(int(np.argmax(wealth[row])), 2)
                return Alarm(self.rows + int(rows[some][row]), list(columns)[signal][1], side == 0)
        return None

    def _fitted_cues(self, reference: Predictions, labels: Any) -> tuple[list[Cue], Array]:
        """The cues to watch, and the reference rows that none of them was fitted on."""
        policy = self.corrector.fitted.policy if self.corrector else None
        triggers = [policy.trigger, policy.guard] if policy else []
        cues: list[Cue] = [each.cue for each in triggers if each and each.cue is not None]
        others, rows = list(self.cues), np.arange(len(reference))
        if any(offers(cue, "fit") for cue in [*cues, *others]):
            # The corrector's own split: if these are its rows, it has not seen the second part.
            owner = self.corrector or Corrector(seed=self.seed)
            fitting, rows = split(len(reference), reference.groups, owner.held_out, owner.seed)
            truth = None if labels is None else labelled(reference, labels)[1][fitting]
            others = [fitted_copy(cue, reference[fitting], truth) for cue in others]
        cues += others
        if LowConfidence() not in cues and not unmet_need(LowConfidence(), reference):
            cues.append(LowConfidence())
        return cues, rows


def _first_of_groups(predictions: Predictions, last_group: Any) -> Array:
    """The rows that stand for their groups, but for one that carries on the last batch's last."""
    if predictions.groups is None:
        return np.arange(len(predictions))
    first = np.sort(np.unique(predictions.groups, return_index=True)[1])
    carries_on = last_group is not None and predictions.groups[0] == last_group
    return first[1:] if carries_on else first
