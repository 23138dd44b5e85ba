"""NASR's two networks: one marks the slots to doubt, and one proposes a whole labelling."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from neurometa.core.contracts import name_of, require_fitted
from neurometa.core.evidence import grounding_of
from neurometa.core.fingerprint import remembers_rows
from neurometa.core.predictions import Predictions, labelled
from neurometa.core.scores.base import Scores
from neurometa.core.scores.slots import Logits
from neurometa.cues.shared.slot_cue import SlotCue
from neurometa.errors import InputError
from neurometa.knowledge import Head, Knowledge
from neurometa.learning.nasr.corruption import Corruption
from neurometa.learning.nasr.network import SLOPES, SlotTransformer, rule_distances
from neurometa.learning.schedule import Schedule
from neurometa.learning.training import seeded, train
from neurometa.support.arrays import Array, chunks, flat
from neurometa.support.isolation import with_gradients

# What the neural solver takes an impossible class to be, so that it can still propose it.
_LEAST_PROBABILITY = 1e-9


@remembers_rows
@dataclass
class Learned(ABC):
    """A transformer over the slots, trained on corrupted readings of the true labellings.

    `corruption` is the share of slots made wrong, on top of the model's own errors.
    """

    knowledge: Knowledge
    _: KW_ONLY
    width: int = 32
    layers: int = 2
    corruption: float = 0.03
    schedule: Schedule = field(default_factory=lambda: Schedule(10, 32, 1e-2))
    heads_: tuple[Head, ...] = field(default=(), init=False, repr=False)
    weights_: dict[str, Array] | None = field(default=None, init=False, repr=False)

    _per_class: ClassVar[bool]

    @with_gradients()
    def fit(self, predictions: Predictions, labels: Any = None) -> Self:
        if self.width % len(SLOPES) or self.width < 1 or not 0 <= self.corruption <= 1:
            raise InputError(
                f"{name_of(self)} needs a width that is a multiple of {len(SLOPES)}, and a "
                "corruption between 0 and 1."
            )
        predictions, truth = labelled(predictions.with_knowledge(self.knowledge), labels)
        grounding = grounding_of(predictions, as_seen=True)
        self.heads_ = tuple(
            replace(h, inferred=False) for h in grounding.heads if h.kind != "hidden"
        )
        with seeded(self.schedule.seed):
            network = SlotTransformer(self.heads_, self.width, self.layers, self._per_class)
        network.distances.copy_(rule_distances(grounding, self.heads_))
        probs, rng = self.inputs(predictions), np.random.default_rng(self.schedule.seed)
        true = {name: flat(truth.of_head(name)).astype(np.int64) for name in predictions.heads}
        noise = {
            name: Corruption(head, probs[name], true[name], self.corruption)
            for name, head in predictions.heads.items()
        }

        def loss_of(rows: Array) -> Tensor:
            seen = {
                n: noise[n].draw(rows, rng) if n in noise else p[rows] for n, p in probs.items()
            }
            losses = []
            for name, output in network(seen).items():
                codes = torch.from_numpy(true[name][rows]).to(output.device)
                read = torch.from_numpy(seen[name]).to(output)
                losses.append(self._loss(output, read, codes.clamp(min=0)) * (codes >= 0))
            return torch.cat(losses, dim=1).mean()

        train(network, loss_of, len(predictions), self.schedule)
        self.keep(network)
        return self

    def network(self) -> SlotTransformer:
        """A new module with the fitted weights."""
        require_fitted(self, "weights_")
        assert self.weights_ is not None
        with torch.device("meta"):
            network = SlotTransformer(self.heads_, self.width, self.layers, self._per_class)
        weights = {name: torch.tensor(array) for name, array in self.weights_.items()}
        network.load_state_dict(weights, assign=True)
        return network.eval()

    def keep(self, network: SlotTransformer) -> None:
        """Take a module's weights, as plain arrays."""
        self.weights_ = {name: each.cpu().numpy() for name, each in network.state_dict().items()}

    def conformed(self, predictions: Predictions) -> Predictions:
        """The predictions under the heads that were fitted on."""
        heads = {head.name: head for head in self.heads_}
        return predictions.with_knowledge(self.knowledge).with_heads(heads)

    def inputs(self, predictions: Predictions) -> dict[str, Array]:
        """What the network reads. A given value is certain, and a missing one is all zeros."""
        predictions, result = self.conformed(predictions), {}
        for head in self.heads_:
            if head.kind == "scored":
                probs = np.exp(predictions.scores(head.name).log_probs())
            else:
                probs = predictions.codes(head.name)[..., None] == np.arange(len(head.classes))
            result[head.name] = probs.reshape(-1, head.size, len(head.classes)).astype(np.float32)
        return result

    def _outputs(self, probs: Mapping[str, Array]) -> dict[str, Tensor]:
        network, rows = self.network(), len(next(iter(probs.values())))
        spans = list(chunks(rows, network.distances.numel())) or [slice(0)]
        with torch.no_grad():
            parts = [network({name: p[some] for name, p in probs.items()}) for some in spans]
        return {name: torch.cat([part[name] for part in parts]).double() for name in parts[0]}

    @abstractmethod
    def _loss(self, output: Tensor, probs: Tensor, truth: Tensor) -> Tensor:
        """One loss for each slot."""


@dataclass
class MaskPredictor(Learned, SlotCue):
    """The mask of NASR (Cornelio et al. 2023), as a cue: above 0.5, a slot is worth freeing.

    In training, a missed error costs `miss_cost` times as much as a needless doubt.
    """

    _: KW_ONLY
    miss_cost: float = 20.0

    _per_class: ClassVar[bool] = False

    def score_slots(self, predictions: Predictions) -> dict[str, Array]:
        require_fitted(self, "weights_")
        outputs, bound = self._outputs(self.inputs(predictions)), self.conformed(predictions)
        return {
            own: outputs[name].sigmoid().numpy().reshape(predictions.codes(own).shape)
            for own, name in zip(predictions.heads, bound.heads, strict=True)
        }

    def _loss(self, output: Tensor, probs: Tensor, truth: Tensor) -> Tensor:
        is_wrong = (probs.argmax(-1) != truth).to(output)
        return nn.functional.binary_cross_entropy_with_logits(
            output[..., 0], is_wrong, pos_weight=output.new_tensor(self.miss_cost), reduction="none"
        )


@dataclass
class NeuralSolver(Learned):
    """Rescores each slot in the light of all the others. What it proposes may break the rules."""

    _per_class: ClassVar[bool] = True

    def propose(self, predictions: Predictions) -> Predictions:
        """The same rows, with the solver's scores for the model's."""
        require_fitted(self, "weights_")
        probs, bound = self.inputs(predictions), self.conformed(predictions)
        return bound.with_scores(
            {
                name: as_scores(bound.head(name), _logits(each, torch.tensor(probs[name])).numpy())
                for name, each in self._outputs(probs).items()
            }
        )

    def _loss(self, output: Tensor, probs: Tensor, truth: Tensor) -> Tensor:
        logits = _logits(output, probs).transpose(1, 2)
        return nn.functional.cross_entropy(logits, truth, reduction="none")


def as_scores(head: Head, logits: Array) -> Scores:
    """Scores whose `log_probs` are these logits, one for each slot and class, normalised."""
    logits = logits.reshape(len(logits), *head.shape, len(head.classes))
    if head.attributes:
        cuts = np.array(head.thresholds or 0.5)
        logits = logits[..., 1] - logits[..., 0] + np.log(cuts / (1 - cuts))
    return Logits.of(head, logits)


def _logits(output: Tensor, probs: Tensor) -> Tensor:
    """The solver learns a correction to the model, so that it starts from the model's answer."""
    return output + probs.clamp(min=_LEAST_PROBABILITY).log()
