"""A fitted cue, threshold and reasoner, ready to run."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from neurometa.core.contracts import (
    Cue,
    Reasoner,
    assessed,
    checked_repair,
    checked_score,
    checked_slot_scores,
    name_of,
)
from neurometa.core.explanation import Note
from neurometa.core.outcome import Outcome
from neurometa.core.predictions import Predictions
from neurometa.core.violations import flagged
from neurometa.knowledge.heads import UNDECLARED
from neurometa.support.arrays import Array, flat
from neurometa.thresholds import Cutoff


@dataclass(frozen=True)
class Trigger:
    """A cue and its threshold. With no cue, every row scores 0."""

    cue: Cue | None
    cutoff: Cutoff

    def __call__(self, predictions: Predictions) -> tuple[Array, Array]:
        """Each row's score, and whether it fires."""
        if self.cue is None or not len(predictions):
            scores = np.zeros(len(predictions))
        else:
            scores = checked_score(self.cue, predictions)
        return scores, self.cutoff.fires(scores, predictions)


@dataclass(frozen=True)
class Policy:
    """Rows that `guard` fires on abstain. Others are acted on if `trigger` fires."""

    trigger: Trigger
    reasoner: Reasoner | None = None
    slot_cut: float | None = None
    guard: Trigger | None = None
    obeys_flags: bool = False
    """Whether rows that break a flagging rule abstain, fired or not and adopted or not."""
    idle: Trigger | None = None
    """What marks the suspect rows while the correction is not adopted, if not `trigger`."""

    @property
    def parts(self) -> list[Any]:
        """The cues and the reasoner."""
        cues = [each.cue for each in (self.trigger, self.guard, self.idle) if each]
        return [part for part in (*cues, self.reasoner) if part is not None]

    def run(self, predictions: Predictions, act: bool, source: Any = None) -> Outcome:
        """Without `act`, labels stay the model's, and the outcome only reports what fired."""
        scores, fired = (self.trigger if act else self.idle or self.trigger)(predictions)
        unfamiliar = self.guard(predictions)[1] if self.guard else None
        if not act or not len(predictions):
            outcome = Outcome.unchanged(predictions)
        elif self.reasoner is None:
            because = f"{name_of(self.trigger.cue)} fired"
            outcome = Outcome.unchanged(predictions).abstaining(fired, because)
        else:
            outcome = self._repaired(predictions, fired, unfamiliar)
        if self.obeys_flags:
            outcome = outcome.abstaining(flagged(predictions), "it breaks a flagging rule")
        for name in predictions.given:
            if np.count_nonzero(is_undeclared := flat(predictions.codes(name)) == UNDECLARED):
                because = f"the value of {name} is undeclared"
                outcome = outcome.abstaining(is_undeclared.any(axis=1), because)
        notes = outcome.notes
        if not act and fired.any():
            notes += (Note.where(fired, "the correction is not adopted, although the cue fired"),)
        outcome = _stamped(outcome, fired=fired, score=scores, notes=notes, source=source)
        if self.guard and unfamiliar is not None:
            return outcome.abstaining(unfamiliar, f"{name_of(self.guard.cue)} found it unfamiliar")
        return outcome

    def repair(self, predictions: Predictions) -> Outcome:
        """What the reasoner makes of every row, fired or not."""
        assert self.reasoner is not None
        suspect = None
        if self.slot_cut is not None:
            suspect = suspects(checked_slot_scores(self.trigger.cue, predictions), self.slot_cut)
        return checked_repair(self.reasoner, predictions, suspect)

    def _repaired(
        self, predictions: Predictions, fired: Array, unfamiliar: Array | None
    ) -> Outcome:
        if unfamiliar is not None and predictions.scenes is not None:
            # An unfamiliar row stays between its neighbours, but keeps its own labels.
            own = Outcome.unchanged(predictions[unfamiliar])
            return self._repaired(predictions, fired, None).patched(unfamiliar.nonzero()[0], own)
        sent = scene_wide(fired, predictions) if unfamiliar is None else fired & ~unfamiliar
        rows = sent.nonzero()[0]
        if len(rows) == len(predictions):
            return self.repair(predictions)
        outcome = assessed(self.reasoner, predictions)
        return outcome.patched(rows, self.repair(predictions[rows])) if len(rows) else outcome


def _stamped(outcome: Outcome, **fields: Any) -> Outcome:
    """`dataclasses.replace` in a fifth of the time, for fields that no cached property reads."""
    stamped = object.__new__(type(outcome))
    vars(stamped).update(vars(outcome), **fields)
    return stamped


def scene_wide(values: Array, predictions: Predictions) -> Array:
    """Each row's score, or whether it fires, as a gate sees it: a reasoner gets whole scenes."""
    scenes = predictions.by_scene
    return values if scenes is None else scenes.highest(values)


def suspects(slot_scores: dict[str, Array], cut: float) -> dict[str, Array]:
    return {name: (scores > cut) | (cut == -np.inf) for name, scores in slot_scores.items()}
