"""The loop in which a model and the rules about its new classes improve each other."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from neurometa.evidence import assignment_of
from neurometa.knowledge import Knowledge
from neurometa.knowledge.heads import ClassValue
from neurometa.learning.abduction.explanations import Arrays, RuleExplainer
from neurometa.learning.concepts.induction import Inducer, Theory
from neurometa.learning.concepts.vocabulary import grounded
from neurometa.learning.schedule import Schedule
from neurometa.learning.slots import SlotInputs, classify, read, shared_head
from neurometa.learning.training import train
from neurometa.predictions import Predictions
from neurometa.reasoners.most_probable import MostProbable
from neurometa.support.arrays import Array

_ROW_SECONDS = 1.0


@dataclass
class Refinement:
    """The model has an output for every candidate class. `alive` lists those still believed in.

    Codes and logits are for the items of `slots`, and a code of −1 leaves its item out.
    """

    model: nn.Module
    inducer: Inducer
    slots: SlotInputs
    given: Arrays
    labelled: tuple[Tensor, Array]
    schedule: Schedule
    known: int
    alive: list[int]

    def retrain(self, codes: Array) -> None:
        items = torch.cat([self.labelled[0], self.slots.items[torch.from_numpy(codes >= 0)]])
        truth = torch.from_numpy(np.concatenate([self.labelled[1], codes[codes >= 0]]))

        def loss_of(rows: Array) -> Tensor:
            logits = classify(self.model, items[rows], len(self._classes))
            return nn.functional.cross_entropy(logits, truth[rows].to(logits.device))

        train(self.model, loss_of, len(truth), self.schedule)
        self.schedule = replace(self.schedule, seed=self.schedule.seed + 1)

    def induce(self) -> tuple[Array, Theory]:
        """Read the items and learn rules. A class that the rules can do without joins another."""
        logits = read(self.model, self.slots.items, len(self._classes)).double().numpy()
        logits[
            :, [c for c in range(self.known, len(self._classes)) if c not in self.alive]
        ] = -np.inf
        theory = self._theory(logits, self.alive)
        sizes = np.bincount(logits.argmax(axis=1), minlength=len(self._classes))
        for code in sorted(self.alive, key=sizes.__getitem__):
            others = [each for each in self.alive if each != code]
            trials = [(each, self._theory(each, others)) for each in self._merges(logits, code)]
            merged, rival = min(trials, key=lambda trial: trial[1].cost)
            if rival.cost <= theory.cost:
                logits, theory, self.alive = merged, rival, others
        return logits, theory

    def abduce(self, logits: Array, knowledge: Knowledge) -> Array:
        """The most probable codes that explain the results."""
        predictions, grounding = self._predictions(logits, knowledge), grounded(knowledge)
        rules = grounding.hard + grounding.soft
        rows = np.flatnonzero(~grounding.holds(rules, assignment_of(predictions, grounding)))
        reasoner = MostProbable(knowledge, time_limit=_ROW_SECONDS, progress=False)
        outcome, codes = reasoner.repair(predictions[rows]), logits.argmax(axis=1)
        for name, index in self.slots.index.items():
            found = outcome.codes[name].copy()
            found[~outcome.accepted] = -1
            codes[index[rows][index[rows] >= 0]] = found[index[rows] >= 0]
        return np.asarray(codes)

    def _merges(self, logits: Array, code: int) -> Iterator[Array]:
        """The logits with a class folded into the likeliest old class, and the likeliest new."""
        own = logits[logits.argmax(axis=1) == code]
        for group in (list(range(self.known)), [each for each in self.alive if each != code]):
            if group:
                heir = group[np.bincount(own[:, group].argmax(axis=1), minlength=1).argmax()]
                merged = logits.copy()
                merged[:, heir] = np.maximum(logits[:, heir], logits[:, code])
                merged[:, code] = -np.inf
                yield merged

    def _theory(self, logits: Array, alive: list[int]) -> Theory:
        old = self.inducer.old
        assignment = assignment_of(self._predictions(logits, old.knowledge), old)
        return self.inducer.learn(assignment, [self._classes[code] for code in alive])

    def _predictions(self, logits: Array, knowledge: Knowledge) -> Predictions:
        by_head = {name: logits[index] for name, index in self.slots.index.items()}
        return RuleExplainer(knowledge).predictions(by_head, self.given, self.slots.present)

    @cached_property
    def _classes(self) -> tuple[ClassValue, ...]:
        return shared_head(self.inducer.old.knowledge).classes
