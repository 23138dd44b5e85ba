"""The loop in which a model and the rules about its new classes improve each other."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from neurometa.core.evidence import assignment_of
from neurometa.core.predictions import Predictions
from neurometa.knowledge import Knowledge
from neurometa.knowledge.heads import ClassValue
from neurometa.learning.abduction.explanations import Arrays, RuleExplainer
from neurometa.learning.concepts.induction import Inducer, Theory
from neurometa.learning.concepts.vocabulary import grounded
from neurometa.learning.schedule import Schedule
from neurometa.learning.slot_inputs import SlotInputs, classify, read, shared_head
from neurometa.learning.training import train
from neurometa.reasoners.most_probable import MostProbable
from neurometa.support.arrays import Array, flat

_ROW_SECONDS = 1.0
_DOUBTFUL_SHARE = 0.1
# Inputs read this surely are kept, or most rows with many slots would be lost to a good model.
_SURE = 0.99
# Enough rows to rank the classes that another might join.
_HEIR_ROWS = 400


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
        truth = np.concatenate([self.labelled[1], codes[codes >= 0]])
        # Labelled inputs are repeated where a new class would outnumber, and swallow, the old.
        new_size = np.sum(truth >= self.known) / max(len(self.alive), 1)
        repeats = max(int(new_size * self.known / np.sum(truth < self.known)) - 1, 0)
        order = np.append(np.arange(len(truth)), np.tile(np.arange(len(self.labelled[1])), repeats))

        def loss_of(rows: Array) -> Tensor:
            logits = classify(self.model, items[order[rows]], len(self._classes))
            wanted = torch.from_numpy(truth[order[rows]]).to(logits.device)
            return nn.functional.cross_entropy(logits, wanted)

        train(self.model, loss_of, len(order), self.schedule)
        self.schedule = replace(self.schedule, seed=self.schedule.seed + 1)

    def induce(self) -> tuple[Array, Theory]:
        """Read the items and learn rules. A class that the rules can do without joins another."""
        logits = read(self.model, self.slots.items, len(self._classes)).double().numpy()
        for code in set(range(self.known, len(self._classes))) - set(self.alive):
            logits[:, code] = -np.inf
        rows = self._clear_rows(logits)
        theory = self._theory(logits, rows, self.alive)
        sizes = np.bincount(logits.argmax(axis=1), minlength=len(self._classes))
        for code in sorted(self.alive, key=sizes.__getitem__):
            others = [each for each in self.alive if each != code]
            for heir in self._heirs(logits, theory, code, others):
                merged = logits.copy()
                merged[:, heir], merged[:, code] = logits[:, [heir, code]].max(axis=1), -np.inf
                if (rival := self._theory(merged, rows, others)).cost <= theory.cost:
                    logits, theory, self.alive = merged, rival, others
                    break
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

    def _heirs(self, logits: Array, theory: Theory, code: int, others: list[int]) -> list[int]:
        """The other new class, and then the old one, that fit best in the place of this one."""
        assignment = self._assignment(logits)
        is_own = (assignment == code) & self.inducer.old.layout.is_scored
        rows = np.flatnonzero(is_own.any(axis=1))[:_HEIR_ROWS]
        heirs = [*range(self.known), *others]
        trials = np.vstack([np.where(is_own[rows], heir, assignment[rows]) for heir in heirs])
        faults = self.inducer.faults(theory.rules, trials).reshape(len(heirs), len(rows))
        old, new = np.split(faults.sum(axis=1), [self.known])
        return [*([others[new.argmin()]] if others else []), int(old.argmin())]

    def _clear_rows(self, logits: Array) -> Array:
        """The rows that hold none of the most doubtful inputs of a class. New classes count as one.

        Misread rows speak against true rules, and for rules about combinations that never occur.
        """
        from scipy.special import softmax

        old, new = np.hsplit(softmax(logits, axis=1), [self.known])
        probs = np.column_stack([old, new.sum(axis=1)])
        codes, confidence = probs.argmax(axis=1), probs.max(axis=1)
        is_doubtful = np.zeros(len(codes), dtype=bool)
        for code in np.unique(codes):
            own = confidence[codes == code]
            is_doubtful[codes == code] = own < min(np.quantile(own, _DOUBTFUL_SHARE), _SURE)
        index = np.hstack([flat(each) for each in self.slots.index.values()])
        return np.flatnonzero(~(is_doubtful[index] & (index >= 0)).any(axis=1))

    def _theory(self, logits: Array, rows: Array, alive: list[int]) -> Theory:
        classes = [self._classes[code] for code in alive]
        return self.inducer.learn(self._assignment(logits)[rows], classes)

    def _assignment(self, logits: Array) -> Array:
        inducer = self.inducer
        return assignment_of(self._predictions(logits, inducer.old_knowledge), inducer.old)

    def _predictions(self, logits: Array, knowledge: Knowledge) -> Predictions:
        by_head = {name: logits[index] for name, index in self.slots.index.items()}
        return RuleExplainer(knowledge).predictions(by_head, self.given, self.slots.present)

    @cached_property
    def _classes(self) -> tuple[ClassValue, ...]:
        return shared_head(self.inducer.old_knowledge).classes
