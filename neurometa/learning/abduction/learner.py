"""Training a classifier when only each row's result is known."""

import warnings
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from neurometa.core.predictions import Predictions
from neurometa.errors import NeurometaWarning
from neurometa.knowledge import Head, Knowledge
from neurometa.learning.abduction.black_box import HEAD, BlackBox
from neurometa.learning.abduction.explanations import Arrays, RuleExplainer
from neurometa.learning.abduction.loss import AbductiveLoss, Method
from neurometa.learning.abduction.symmetry import confusable
from neurometa.learning.schedule import Schedule
from neurometa.learning.slot_inputs import SlotInputs, classify, labelled_items, read, shared_head
from neurometa.learning.training import train
from neurometa.support.arrays import Array, to_numpy
from neurometa.support.isolation import with_gradients

# A few unexplained rows are noise in the results, or long rows that the model still misreads.
_TOLERATED = 0.05
# Label smoothing. Without it, a class that is seldom the best guess early on never is again.
_SMOOTHING = 0.25
_COMPARED = 128


@dataclass
class AbductiveLearner:
    """Trains `model` in place, so that what it reads in a row's slots explains the row's result.

    Args:
        model: Maps a batch of single inputs, such as images of one digit, to class logits.
        knowledge: Rules in which the result is a given head, or a function.
        method: "likelihood" learns from all the explanations in proportion, and "best" from the
            most probable one, with label smoothing.

    After `fit`, `losses_` holds each epoch's mean loss, `unexplained_` the rows that had no
    explanation when last seen, and `confusable_` the groups of classes that the results cannot
    tell apart.

    Examples:
        >>> adding = nm.learning.BlackBox(sum, range(10))
        >>> learner = nm.learning.AbductiveLearner(model, adding).fit(pairs, sums)  # doctest: +SKIP
    """

    model: nn.Module
    knowledge: Knowledge | BlackBox
    method: Method = "likelihood"
    _: KW_ONLY
    schedule: Schedule = field(default_factory=Schedule)
    losses_: list[float] | None = field(default=None, init=False, repr=False)
    unexplained_: Array | None = field(default=None, init=False, repr=False)
    confusable_: list[list[Any]] | None = field(default=None, init=False, repr=False)

    @with_gradients()
    def fit(
        self, inputs: Any, given: Any = None, *, present: Any = None, labelled: Any = None
    ) -> Self:
        """Learn from the rows' results, `given`, and from any `labelled` single inputs.

        `inputs` is (rows, *shape, …), or a list of rows that differ in length, or a mapping from
        head name to either. With `present`, (rows, *shape) booleans, it holds just the inputs of
        the marked slots, one after another.
        """
        loss, head = self._loss(), self._head()
        slots = SlotInputs.of(inputs, loss.explainer.heads, present)
        facts = loss.explainer.facts(given)
        slots.require_rows(facts)
        items, codes = labelled_items(
            (slots.items[:0], []) if labelled is None else labelled, head, slots.items
        )
        if len(slots):
            self._check_classes(loss, facts, slots.present, codes)
        rng = np.random.default_rng(self.schedule.seed)
        is_unexplained = np.zeros(len(slots), dtype=bool)

        def loss_of(rows: Array) -> Tensor:
            batch = slots[rows]
            known = torch.from_numpy(rng.permutation(len(codes))[: len(rows)])
            seen = torch.cat([batch.items, items[known]])
            logits, of_known = classify(self.model, seen, len(head.classes)).split_with_sizes(
                [len(batch.items), len(known)]
            )
            results = {name: values[rows] for name, values in facts.items()}
            losses: Tensor = loss(batch.spread(logits), results, batch.present)
            is_unexplained[rows] = to_numpy(losses.isinf(), "the loss")
            truth = torch.from_numpy(codes)[known].to(logits.device)
            total = nn.functional.cross_entropy(of_known, truth, reduction="sum")
            if self.method == "best":
                total = total - _SMOOTHING * logits.log_softmax(dim=1).mean(dim=1).sum()
            return (total + losses[losses.isfinite()].sum()) / len(rows)

        self.losses_ = train(self.model, loss_of, len(slots), self.schedule)
        self._check_movement(slots.items, len(head.classes))
        self.unexplained_ = np.flatnonzero(is_unexplained)
        if is_unexplained.mean() > _TOLERATED:
            first = self.unexplained_[0]
            results = {name: values[[first]].tolist()[0] for name, values in facts.items()}
            warnings.warn(
                f"No explanation was found for {is_unexplained.sum():,} of {len(slots):,} rows, "
                f"such as row {first}, with {results}. They taught the model nothing.",
                NeurometaWarning,
                stacklevel=2,
            )
        return self

    def predict(self, inputs: Any, given: Any = None, *, present: Any = None) -> Predictions:
        """What the model reads. With `given`, the predictions carry the knowledge, for repair.

        Under a `BlackBox`, rows shorter than the longest are padded with the class "".
        """
        explainer, classes = self._loss().explainer, self._head().classes
        slots = SlotInputs.of(inputs, explainer.heads, present)
        spread = slots.spread(read(self.model, slots.items, len(classes)))
        logits = {name: to_numpy(each, "the logits") for name, each in spread.items()}
        if not isinstance(explainer, RuleExplainer):
            return _padded(logits[HEAD], classes, slots.present[HEAD])
        if given is None:
            heads = {name: head.to_spec() for name, head in explainer.heads.items()}
            explainer = RuleExplainer(Knowledge(heads))
        return explainer.predictions(logits, explainer.facts(given), slots.present)

    def _loss(self) -> AbductiveLoss:
        return AbductiveLoss(self.knowledge, self.method, reduction="none")

    def _head(self) -> Head:
        knowledge = self.knowledge
        return knowledge.heads[HEAD] if isinstance(knowledge, BlackBox) else shared_head(knowledge)

    def _check_movement(self, items: Tensor, classes: int) -> None:
        some = items[:: max(len(items) // _COMPARED, 1)]
        logits = read(self.model, some, classes)
        if (some != some[:1]).any() and torch.allclose(logits, logits[:1], rtol=0, atol=1e-4):
            warnings.warn(
                "The model gives every input the same scores, so it has learned nothing. If it "
                "started from zeros, start from random weights, or pass a few `labelled` inputs.",
                NeurometaWarning,
                stacklevel=3,
            )

    def _check_classes(
        self, loss: AbductiveLoss, facts: Arrays, present: Arrays, known: Array
    ) -> None:
        anchored = np.unique(known).tolist()
        groups = confusable(loss.explainer, facts, present, anchored, self.schedule.seed)
        self.confusable_ = [self._head().values[group].tolist() for group in groups]
        if groups:
            warnings.warn(
                f"The results cannot tell apart the classes within each of {self.confusable_}, so "
                "the model may learn them in any order. Pass a few `labelled` inputs of each.",
                NeurometaWarning,
                stacklevel=3,
            )


def _padded(logits: Array, classes: tuple[Any, ...], present: Array) -> Predictions:
    if present.all():
        return Predictions.from_logits({HEAD: logits}, classes=classes)
    head = {"shape": present.shape[1:], "classes": [*classes, ""], "pad": ""}
    wider = np.pad(logits, [(0, 0), (0, 0), (0, 1)])
    return RuleExplainer(Knowledge({HEAD: head})).predictions({HEAD: wider}, {}, {HEAD: present})
