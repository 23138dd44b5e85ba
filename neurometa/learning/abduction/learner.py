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
from neurometa.learning.abduction.even_start import even_out
from neurometa.learning.abduction.explanations import Arrays, RuleExplainer
from neurometa.learning.abduction.loss import AbductiveLoss, Method
from neurometa.learning.abduction.readings import Sample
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
_SAMPLED = 256
# "best" would commit to an untrained model's guesses, so this share of a run uses the likelihood.
_WARM_UP = 0.3
# Wrong readings that nearly work leave about a quarter of the slots overruled, and sound ones 1%.
_STUCK = 0.15
_FEWEST_STEPS = 20  # A shorter run is a trial of the code, and cannot be called stuck.


@dataclass
class AbductiveLearner:
    """Trains `model` in place, so that what it reads in a row's slots explains the row's result.

    Args:
        model: Maps a batch of single inputs, such as images of one digit, to class logits.
        knowledge: Rules in which the result is a given head, or a function.
        method: "likelihood" learns from all the explanations in proportion, and "best" from the
            most probable one, with label smoothing.
        schedule: How long and how fast to train.
        safe_start: If the model explains the results no better than by chance, shrink its last
            layer, so that random preferences cannot mislead it, and have "best" begin with the
            likelihood. A trained model is left alone.

    After `fit`, `losses_` holds each epoch's mean loss, `unexplained_` the rows that had no
    explanation when last seen, and `confusable_` the groups of classes that the results cannot
    tell apart. `evened_` says whether the last layer was shrunk. `overruled_` is the share of the
    model's readings that the best explanations change, and `stuck_` says whether it is too high.

    Examples:
        >>> adding = nm.learning.BlackBox(sum, range(10))
        >>> learner = nm.learning.AbductiveLearner(model, adding).fit(pairs, sums)  # doctest: +SKIP
    """

    model: nn.Module
    knowledge: Knowledge | BlackBox
    method: Method = "likelihood"
    _: KW_ONLY
    schedule: Schedule = field(default_factory=Schedule)
    safe_start: bool = True
    losses_: list[float] | None = field(default=None, init=False, repr=False)
    evened_: bool = field(default=False, init=False, repr=False)
    overruled_: float | None = field(default=None, init=False, repr=False)
    stuck_: bool | None = field(default=None, init=False, repr=False)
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
        rng = np.random.default_rng(self.schedule.seed)
        some = np.random.default_rng(0).permutation(len(slots))[:_SAMPLED]
        sample = Sample(loss.explainer, slots[some], _at(facts, some), len(head.classes))
        warms_up = False
        if len(slots):
            self._check_classes(loss, facts, slots.present, codes)
            warms_up = self._start(sample) and self.method == "best" and sample.has_likelihood
        warm_up = _WARM_UP * len(slots) * self.schedule.epochs if warms_up else 0
        likelihood = AbductiveLoss(self.knowledge, reduction="none")
        is_unexplained = np.zeros(len(slots), dtype=bool)

        def loss_of(rows: Array) -> Tensor:
            nonlocal warm_up
            batch = slots[rows]
            known = torch.from_numpy(rng.permutation(len(codes))[: len(rows)])
            seen = torch.cat([batch.items, items[known]])
            logits, of_known = classify(self.model, seen, len(head.classes)).split_with_sizes(
                [len(batch.items), len(known)]
            )
            scores, results = batch.spread(logits), _at(facts, rows)
            losses: Tensor = loss(scores, results, batch.present)
            is_unexplained[rows] = to_numpy(losses.isinf(), "the loss")
            total = losses[losses.isfinite()].sum()
            if self.method == "best":
                total = total - _SMOOTHING * logits.log_softmax(dim=1).mean(dim=1).sum()
            if warm_up > 0:  # Only the gradient changes, so that `losses_` stay comparable.
                warm_up -= len(rows)
                instead = likelihood(scores, results, batch.present)[losses.isfinite()].sum()
                total = instead + (total - instead).detach()
            truth = torch.from_numpy(codes)[known].to(logits.device)
            total = total + nn.functional.cross_entropy(of_known, truth, reduction="sum")
            return total / len(rows)

        self.losses_ = train(self.model, loss_of, len(slots), self.schedule)
        self._check_progress(sample, slots)
        self.unexplained_ = np.flatnonzero(is_unexplained)
        if is_unexplained.mean() > _TOLERATED:
            first = self.unexplained_[0]
            results = {name: values[[first]].tolist()[0] for name, values in facts.items()}
            warnings.warn(
                f"No explanation was found for {is_unexplained.sum():,} of {len(slots):,} rows, "
                f"such as row {first}, with {results}. They taught the model nothing.",
                NeurometaWarning,
                stacklevel=3,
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

    def _start(self, sample: Sample) -> bool:
        """Even out a model that is untrained, and return whether it is."""
        is_untrained = self.safe_start and not sample.is_trained(self.model, self.method == "best")
        self.evened_ = (
            is_untrained
            and sample.favours_some_class
            and even_out(self.model, sample.slots.items[:_COMPARED], sample.classes)
        )
        return is_untrained

    def _check_progress(self, sample: Sample, slots: SlotInputs) -> None:
        some = slots.items[:: max(len(slots.items) // _COMPARED, 1)]
        logits = read(self.model, some, sample.classes)
        own, explained = sample.readings(self.model)
        self.overruled_ = float(np.mean(own != explained)) if len(own) else 0.0
        is_flat = bool(
            (some != some[:1]).any() and torch.allclose(logits, logits[:1], rtol=0, atol=1e-4)
        )
        steps = self.schedule.epochs * len(slots) / self.schedule.batch_size
        self.stuck_ = is_flat or (self.overruled_ > _STUCK and steps >= _FEWEST_STEPS)
        if is_flat:
            message = (
                "The model gives every input the same scores, so it has learned nothing. If it "
                "started from zeros, start from random weights, or pass a few `labelled` inputs."
            )
        else:
            message = (
                f"The model is stuck on a wrong reading, or has not trained for long enough: the "
                f"results overrule {self.overruled_:.0%} of what it reads in its own training "
                "rows. If `losses_` were still falling, train for longer. If not, start from a new "
                "model with another seed, or pass a few `labelled` inputs."
            )
        if self.stuck_:
            warnings.warn(message, NeurometaWarning, stacklevel=4)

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
                stacklevel=4,
            )


def _at(facts: Arrays, rows: Array) -> Arrays:
    return {name: values[rows] for name, values in facts.items()}


def _padded(logits: Array, classes: tuple[Any, ...], present: Array) -> Predictions:
    if present.all():
        return Predictions.from_logits({HEAD: logits}, classes=classes)
    head = {"shape": present.shape[1:], "classes": [*classes, ""], "pad": ""}
    wider = np.pad(logits, [(0, 0), (0, 0), (0, 1)])
    return RuleExplainer(Knowledge({HEAD: head})).predictions({HEAD: wider}, {}, {HEAD: present})
