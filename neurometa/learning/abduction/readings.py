"""What a model's readings of a sample of rows show: whether it is untrained, and whether stuck."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from neurometa.errors import LimitError
from neurometa.learning.abduction.explanations import Arrays, Explained, Explainer
from neurometa.learning.slot_inputs import SlotInputs, read
from neurometa.support.arrays import Array, to_numpy

# The least fall in the loss, from inputs that are shuffled among the slots, that shows training.
_TRAINED = 0.15


@dataclass(frozen=True, eq=False)
class Sample:
    """Some of the training rows, with their results."""

    explainer: Explainer
    slots: SlotInputs
    facts: Arrays
    classes: int

    def is_trained(self, model: nn.Module, best: bool) -> bool:
        """Whether the model explains the results far better from their own inputs than others."""
        logits = read(model, self.slots.items, self.classes)
        shuffled = logits[np.random.default_rng(0).permutation(len(logits))]
        losses = -np.array([self._explain(each, best).log_weight for each in (logits, shuffled)])
        worst = losses.max(initial=0, where=np.isfinite(losses))
        own, by_chance = np.where(np.isfinite(losses), losses, 2 * worst + 1).sum(axis=1)
        return bool(own < (1 - _TRAINED) * by_chance)

    @property
    def has_likelihood(self) -> bool:
        """Whether the knowledge allows the exact likelihood."""
        return self._from_even_scores is not None

    @property
    def favours_some_class(self) -> bool:
        """Whether even scores have a gradient. For parity, say, they do not."""
        if (explained := self._from_even_scores) is None:
            return True
        prior, posterior = self._by_slot(explained)
        return not np.allclose(prior, posterior, rtol=0, atol=1e-6)

    def readings(self, model: nn.Module) -> tuple[Array, Array]:
        """For the slots of explained rows: the model's code, and that in the best explanation."""
        logits = read(model, self.slots.items, self.classes)
        own, explained = self._by_slot(self._explain(logits, best=True))
        return own.argmax(axis=1), explained.argmax(axis=1)

    @cached_property
    def _from_even_scores(self) -> Explained | None:
        try:
            return self._explain(torch.zeros(len(self.slots.items), self.classes), best=False)
        except LimitError:
            return None

    def _explain(self, logits: Tensor, best: bool) -> Explained:
        spread = {name: to_numpy(x, "the logits") for name, x in self.slots.spread(logits).items()}
        return self.explainer.explain(spread, self.facts, self.slots.present, best)

    def _by_slot(self, explained: Explained) -> list[Array]:
        """The prior and the posterior as (slots, classes), where there is an explained input."""
        rows, present = np.isfinite(explained.log_weight), self.slots.present
        return [
            np.concatenate([each[name][rows][mask[rows]] for name, mask in present.items()])
            for each in (explained.prior, explained.posterior)
        ]
