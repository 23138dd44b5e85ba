"""NASR: propose, mask, solve, and widen the mask where that fails."""

import copy
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from neurometa.core.contracts import checked_slot_scores, fitted_copy, joint_needs, require_fitted
from neurometa.core.explanation import Note
from neurometa.core.fingerprint import remembers_rows
from neurometa.core.outcome import ABSTAINED, Outcome
from neurometa.core.predictions import Predictions, labelled
from neurometa.errors import InputError, suggest
from neurometa.knowledge import Knowledge
from neurometa.learning.nasr.mask_and_solver import Learned, MaskPredictor, NeuralSolver
from neurometa.learning.nasr.widening import Repair, joined, repair_widening
from neurometa.learning.schedule import Schedule
from neurometa.learning.training import train
from neurometa.reasoners.most_probable import MostProbable
from neurometa.support.arrays import Array, to_numpy

_ROW_REWARD = 10.0
_SAMPLES = 4


@remembers_rows
@dataclass
class NASR:
    """A reasoner that changes only the slots that a mask doubts (Cornelio et al. 2023).

    Where that leaves no solution the mask widens, in the end to every slot. A row that is
    accepted obeys the hard rules.

    Args:
        knowledge: The heads and the rules.
        mask: Any cue with `score_slots`. By default, a `MaskPredictor`.
        solver: A `NeuralSolver`, whose proposal the mask and the reasoner then work on.
        threshold: The score above which a slot is free in the first attempt.
        widen: If false, a row abstains when the first attempt fails.
        tuning: How `fit` tunes a `MaskPredictor` by REINFORCE. None leaves that out.
        work_price: What tuning pays for each attempt, and for each slot free in it. A right row
            earns 10, and the share of its slots that are right is added.
        patience: Seconds for one row under a mask, where there is no diagram.
        time_limit: The same once every slot is free.
    """

    knowledge: Knowledge
    mask: Any = None
    solver: NeuralSolver | None = None
    _: KW_ONLY
    threshold: float = 0.5
    widen: bool = True
    tuning: Schedule | None = field(default_factory=lambda: Schedule(2, 16, 1e-3))
    work_price: float = 0.0
    patience: float = 0.1
    time_limit: float = 5.0
    mask_: Any = field(default=None, init=False, repr=False)
    solver_: NeuralSolver | None = field(default=None, init=False, repr=False)

    @property
    def needs(self) -> frozenset[str]:
        """What the networks read besides the scores."""
        return joint_needs(each for each in (self.mask, self.solver) if isinstance(each, Learned))

    def fit(self, predictions: Predictions, labels: Any = None) -> Self:
        """`pretrain`, and then `reinforce` if there is a `MaskPredictor` to tune."""
        self.pretrain(predictions, labels)
        if self.tuning is not None and isinstance(self.mask_, MaskPredictor):
            self.reinforce(predictions, labels)
        return self

    def pretrain(self, predictions: Predictions, labels: Any = None) -> Self:
        """Fit copies of the solver and of the mask. The reasoner is not called."""
        for name in self.knowledge.scene_rules:
            raise InputError(
                f"NASR widens its mask row by row, and rule {name!r} ties rows together. "
                "Use `SoftNASR`."
            )
        bound, truth = predictions.with_knowledge(self.knowledge), None
        if labels is not None:
            bound, truth = labelled(bound, labels)
        self.solver_ = fitted_copy(self.solver, bound, truth)
        mask = MaskPredictor(self.knowledge) if self.mask is None else self.mask
        self.mask_ = fitted_copy(mask, self._proposed(bound), truth)
        return self

    def reinforce(self, predictions: Predictions, labels: Any) -> Self:
        """Tune the mask by REINFORCE: sample masks, repair with them, and favour those that pay.

        Each row's samples are compared with one another, which removes the row's own difficulty
        from the gradient. Rows that are already right have nothing to teach, and are left out.
        """
        require_fitted(self, "mask_")
        if not isinstance(self.mask_, MaskPredictor) or self.tuning is None:
            raise InputError("REINFORCE needs a `MaskPredictor` for a mask, and a `tuning`.")
        proposed, truth = labelled(self._proposed(predictions), labels)
        true = joined({name: truth.of_head(name) for name in proposed.heads}, proposed)
        own = joined({name: proposed.codes(name) for name in proposed.heads}, proposed)
        wrong = np.flatnonzero(((own != true) & (true >= 0)).any(axis=1))
        if not len(wrong):
            return self
        mask, rng = copy.copy(self.mask_), np.random.default_rng(self.tuning.seed)
        network, inputs, bare = mask.network(), mask.inputs(proposed), proposed.bare()

        def loss_of(batch: Array) -> Tensor:
            outputs = network(inputs.take(wrong[batch])[0])
            logits = torch.cat([outputs[name][..., 0] for name in proposed.heads], dim=1)
            logits, rows = logits.repeat(_SAMPLES, 1), np.tile(wrong[batch], _SAMPLES)
            doubt = to_numpy(logits, "the mask")
            free = doubt > rng.logistic(size=doubt.shape)
            rewards = self._rewards(self._solve(bare[rows], doubt, free), true[rows])
            by_row = rewards.reshape(_SAMPLES, -1)
            advantage = torch.from_numpy(by_row - by_row.mean(axis=0)).flatten().to(logits)
            surprise = torch.nn.functional.binary_cross_entropy_with_logits(
                logits, torch.from_numpy(free).to(logits), reduction="none"
            )
            return (advantage * surprise.sum(dim=1)).mean()

        train(network, loss_of, len(wrong), self.tuning)
        mask.keep(network)
        self.mask_ = mask
        return self

    def repair(
        self, predictions: Predictions, suspect: Mapping[str, Array] | None = None
    ) -> Outcome:
        """Slots marked in `suspect` are free from the start, beside those that the mask doubts."""
        require_fitted(self, "mask_")
        bound = self._bound(predictions)
        if not len(bound):
            return Outcome.unchanged(bound)
        proposed = self._proposed(bound)
        unscored = {name: np.full(bound.codes(name).shape, -np.inf) for name in bound.heads}
        doubt = joined(unscored | checked_slot_scores(self.mask_, proposed), bound)
        free = (doubt > self.threshold) | _marked(predictions, suspect or {})
        found, freed, _ = self._solve(proposed, doubt, free)

        codes = {name: each.copy() for name, each in found.codes.items()}
        for name in bound.heads:
            codes[name][~found.accepted] = bound.codes(name)[~found.accepted]
        outcome = Outcome.from_codes(bound, codes)
        # Under a mask or a proposal, the reasoner's figures are not those of the model's scores.
        is_masked = freed < free.shape[1]
        is_exact = ~is_masked & (self.solver_ is None)
        failure = np.where(is_masked, ABSTAINED, found.status_codes)
        outcome = replace(
            outcome,
            status_codes=np.where(found.accepted, outcome.status_codes, failure),
            confidence=np.where(is_exact, found.confidence, np.nan),
            valid_mass=np.where(is_exact, found.valid_mass, np.nan),
            tiny_mass=found.tiny_mass,
            least_confidence=np.where(is_exact, found.confidence_bound, np.nan),
            optimal=found.optimal & is_exact,
        )
        return replace(outcome, notes=_notes(outcome, is_masked))

    def _bound(self, predictions: Predictions) -> Predictions:
        bound = predictions.with_knowledge(self.knowledge)
        return bound if self.solver_ is None else self.solver_.conformed(bound)

    def _proposed(self, predictions: Predictions) -> Predictions:
        bound = self._bound(predictions)
        return bound if self.solver_ is None else self.solver_.propose(bound)

    def _solve(self, predictions: Predictions, doubt: Array, free: Array) -> Repair:
        reasoner = MostProbable(self.knowledge, time_limit=self.time_limit, progress=False)
        return repair_widening(reasoner, predictions, doubt, free, self.patience, self.widen)

    def _rewards(self, repair: Repair, truth: Array) -> Array:
        outcome = repair.outcome
        is_right = (joined(dict(outcome.codes), outcome.predictions) == truth) | (truth < 0)
        earned = _ROW_REWARD * is_right.all(axis=1) + is_right.mean(axis=1)
        return np.asarray(earned - self.work_price * repair.work)


def _marked(predictions: Predictions, suspect: Mapping[str, Array]) -> Array:
    marks = {name: np.zeros(predictions.codes(name).shape, bool) for name in predictions.heads}
    for name, mask in suspect.items():
        if name not in marks:
            raise InputError(f"`suspect` names the unknown head {name!r}. {suggest(name, marks)}")
        mask, shape = to_numpy(mask, "`suspect`"), marks[name].shape
        if mask.shape != shape or mask.dtype != bool:
            raise InputError(f"`suspect[{name!r}]` must be booleans of shape {shape}.")
        marks[name] = mask
    return joined(marks, predictions)


def _notes(outcome: Outcome, is_masked: Array) -> tuple[Note, ...]:
    is_repaired, has_failed = outcome.status == "repaired", ~outcome.accepted
    return (
        Note.where(is_repaired & is_masked, "this is the best valid labelling under the mask"),
        Note.where(is_repaired & ~is_masked, "this is the best valid labelling, with no mask"),
        Note.where(has_failed & is_masked, "no acceptable labelling was found under the mask"),
        Note.where(has_failed & ~is_masked, "no acceptable labelling was found, even with no mask"),
    )
