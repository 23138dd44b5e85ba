"""NASR's two networks: one marks the slots to doubt, and one proposes a whole labelling."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from neurometa.core.contracts import name_of, require_fitted, require_needs
from neurometa.core.evidence import grounding_of
from neurometa.core.fingerprint import remembers_rows
from neurometa.core.predictions import Predictions, labelled
from neurometa.core.scores.base import Scores
from neurometa.core.scores.slots import Logits
from neurometa.cues.shared.slot_cue import SlotCue
from neurometa.errors import InputError
from neurometa.knowledge import Head, Knowledge
from neurometa.learning.nasr.corruption import BORROWING, Corruption
from neurometa.learning.nasr.features import Feature, fitted_features
from neurometa.learning.nasr.inputs import Inputs, beside_scene, windows_of
from neurometa.learning.nasr.network import SLOPES, SlotTransformer, floored_logs, rule_distances
from neurometa.learning.schedule import Schedule
from neurometa.learning.training import seeded, train
from neurometa.support.arrays import Array, chunks, flat
from neurometa.support.isolation import with_gradients

# Stands for no chance at all, where −inf would give NaN.
_LEAST_LOG = -1e9


@remembers_rows
@dataclass
class Learned(ABC):
    """A transformer over the slots, trained on corrupted readings of the true labellings.

    Under rules across rows, it reads the rows of a scene together.

    Args:
        knowledge: The heads and the rules.
        reads: What it reads besides the scores: any of "embeddings" and "context.NAME".
        by_place: Whether it knows each slot's place in its head. Without that, it cannot learn a
            few boards by heart, nor that one slot is less reliable than another.
        width: The size of each slot's state.
        layers: The number of attention layers.
        corruption: The share of slots made wrong, on top of the model's own errors.
        borrowing: The share of rows that train with scores from other slots of the same class.
            That stretches few labels, but hides what `reads` says of when the model errs. By
            default a half, and none with `reads`.
        schedule: How long and how fast to train.
    """

    knowledge: Knowledge
    _: KW_ONLY
    reads: str | Sequence[str] = ()
    by_place: bool = True
    width: int = 32
    layers: int = 2
    corruption: float = 0.03
    borrowing: float | None = None
    schedule: Schedule = field(default_factory=lambda: Schedule(10, 32, 1e-2))
    heads_: tuple[Head, ...] = field(default=(), init=False, repr=False)
    features_: tuple[Feature, ...] = field(default=(), init=False, repr=False)
    weights_: dict[str, Array] | None = field(default=None, init=False, repr=False)

    _per_class: ClassVar[bool]

    @property
    def needs(self) -> frozenset[str]:
        return frozenset([self.reads] if isinstance(self.reads, str) else self.reads)

    @with_gradients()
    def fit(self, predictions: Predictions, labels: Any = None) -> Self:
        self._check_settings()
        require_needs(self, predictions)
        predictions, truth = labelled(predictions.with_knowledge(self.knowledge), labels)
        grounding = grounding_of(predictions, as_seen=True)
        self.heads_ = tuple(
            replace(h, inferred=False) for h in grounding.heads if h.kind != "hidden"
        )
        self.features_ = fitted_features(predictions, self.needs)
        with seeded(self.schedule.seed):
            network = self._untrained()
        network.distances.copy_(rule_distances(grounding, self.heads_))
        inputs, rng = self.inputs(predictions), np.random.default_rng(self.schedule.seed)
        true = {name: flat(truth.of_head(name)).astype(np.int64) for name in predictions.heads}
        usual = 0.0 if self.features_ else BORROWING
        borrowing = usual if self.borrowing is None else self.borrowing
        noise = {
            name: Corruption(head, inputs.probs[name], true[name], self.corruption, borrowing)
            for name, head in predictions.heads.items()
        }

        def loss_of(windows: Array) -> Tensor:
            batch, rows = inputs.take(windows)
            seen = {**batch.probs, **{name: each.draw(rows, rng) for name, each in noise.items()}}
            losses = []
            for name, output in network(batch._replace(probs=seen)).items():
                codes = torch.from_numpy(true[name][rows]).to(output.device)
                read = torch.from_numpy(seen[name]).to(output)
                losses.append(self._loss(output, read, codes.clamp(min=0)) * (codes >= 0))
            return torch.cat(losses, dim=1).mean()

        count = len(inputs.windows)
        size = max(round(self.schedule.batch_size * count / max(len(predictions), 1)), 1)
        train(network, loss_of, count, replace(self.schedule, batch_size=size))
        self.keep(network)
        return self

    @abstractmethod
    def evidence(self, predictions: Predictions) -> dict[str, Array]:
        """By head, the (rows, slots, classes) log-probabilities that the network believes."""

    def network(self) -> SlotTransformer:
        """A new module with the fitted weights."""
        require_fitted(self, "weights_")
        assert self.weights_ is not None
        with torch.device("meta"):
            network = self._untrained()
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

    def inputs(self, predictions: Predictions) -> Inputs:
        """What the network reads. A given value is certain, and a missing one is all zeros."""
        require_needs(self, predictions)
        predictions, by_head = self.conformed(predictions), {}
        for head in self.heads_:
            if head.kind == "scored":
                probs = np.exp(predictions.scores(head.name).log_probs())
            else:
                probs = predictions.codes(head.name)[..., None] == np.arange(len(head.classes))
            by_head[head.name] = probs.reshape(-1, head.size, len(head.classes)).astype(np.float32)
        features = [feature.of(predictions) for feature in self.features_]
        if not self.knowledge.scene_rules:
            return Inputs(by_head, features, np.arange(len(predictions))[:, None])
        if (scenes := predictions.by_scene) is None:
            raise InputError(f"{name_of(self)} has rules across rows, so it needs `scenes`.")
        windows = windows_of(scenes, sum(head.size for head in self.heads_))
        return Inputs(by_head, [beside_scene(each, scenes) for each in features], windows)

    def _check_settings(self) -> None:
        if self.width % len(SLOPES) or self.width < 1 or not 0 <= self.corruption <= 1:
            raise InputError(
                f"{name_of(self)} needs a width that is a multiple of {len(SLOPES)}, and a "
                "corruption between 0 and 1."
            )
        if not 0 <= (self.borrowing or 0) <= 1:
            raise InputError(f"`borrowing` must be between 0 and 1, not {self.borrowing!r}.")
        for source in self.needs:
            if source != "embeddings" and not str(source).startswith("context."):
                raise InputError(f'`reads` takes "embeddings" and "context.NAME", not {source!r}.')

    def _untrained(self) -> SlotTransformer:
        sizes, across = (self.width, self.layers), bool(self.knowledge.scene_rules)
        return SlotTransformer(
            self.heads_, *sizes, self._per_class, self.features_, across, self.by_place
        )

    def _outputs(self, predictions: Predictions) -> dict[str, tuple[Tensor, Tensor]]:
        """For each scored head, the network's outputs and the model's probabilities."""
        network, inputs = self.network(), self.inputs(predictions)
        count, places = inputs.windows.shape
        spans = list(chunks(count, network.distances.numel() * places**2)) or [slice(0)]
        with torch.no_grad():
            parts = [network(inputs.take(some)[0]) for some in spans]
        back = np.argsort(inputs.windows[inputs.windows >= 0])
        outputs = {name: torch.cat([part[name] for part in parts])[back] for name in parts[0]}
        return {n: (each.double(), torch.tensor(inputs.probs[n])) for n, each in outputs.items()}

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
        outputs, bound = self._outputs(predictions), self.conformed(predictions)
        return {
            own: outputs[name][0].sigmoid().numpy().reshape(predictions.codes(own).shape)
            for own, name in zip(predictions.heads, bound.heads, strict=True)
        }

    def evidence(self, predictions: Predictions) -> dict[str, Array]:
        """The own label has the chance that it is right, and its rivals keep their proportions."""
        result = {}
        for name, (output, probs) in self._outputs(predictions).items():
            own = probs.argmax(-1, keepdim=True)
            rivals = floored_logs(probs.double()).scatter(-1, own, _LEAST_LOG).log_softmax(-1)
            # The cost of a miss multiplied the odds that the mask learned.
            odds = output - np.log(self.miss_cost)
            result[name] = (rivals + odds).scatter(-1, own, 0.0).log_softmax(-1).numpy()
        return result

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
        evidence, bound = self.evidence(predictions), self.conformed(predictions)
        return bound.with_scores({n: as_scores(bound.head(n), e) for n, e in evidence.items()})

    def evidence(self, predictions: Predictions) -> dict[str, Array]:
        outputs = self._outputs(predictions)
        return {name: _logits(*each).log_softmax(-1).numpy() for name, each in outputs.items()}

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
    return output + floored_logs(probs)
