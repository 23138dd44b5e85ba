"""NASR whose networks give evidence to the exact reasoner, and take no choice away from it."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self

import numpy as np

from neurometa.core.calibration import Calibration
from neurometa.core.contracts import (
    Reasoner,
    checked_parts,
    fitted_copy,
    knowledge_of,
    listed,
    name_of,
    require_fitted,
    require_needs,
)
from neurometa.core.fingerprint import remembers_rows
from neurometa.core.predictions import Predictions, labelled
from neurometa.errors import InputError
from neurometa.learning.nasr.mask_and_solver import Learned, as_scores
from neurometa.learning.nasr.pooling import fitted_pool, pooled
from neurometa.proof.splits import split
from neurometa.reasoners.most_probable import MostProbable
from neurometa.reasoners.shared.rescoring import Rescoring
from neurometa.support.arrays import Array, flat


@remembers_rows
@dataclass
class SoftNASR(Rescoring):
    """Hands a reasoner the model's scores, pooled with what NASR's networks believe.

    No slot is pinned, so the answers keep the reasoner's posterior. The networks may read what the
    rules cannot: embeddings, context, and the other rows of a scene.

    Args:
        reasoner: Usually `MostProbable`. If it has anything to fit, that is on the held-out rows.
        networks: A `NeuralSolver`, a `MaskPredictor`, or a list of those.
        held_out: The share of groups that the networks do not train on. These set `trust_`: for
            each head, the weight of the calibrated scores, and then of each network.
        seed: Decides which groups are held out.
    """

    reasoner: Reasoner
    networks: Learned | Sequence[Learned]
    _: KW_ONLY
    held_out: float = 0.2
    seed: int = 0
    reasoner_: Any = field(default=None, init=False, repr=False)
    networks_: list[Learned] = field(default_factory=list, init=False, repr=False)
    calibration_: Calibration | None = field(default=None, init=False, repr=False)
    trust_: dict[str, Array] | None = field(default=None, init=False, repr=False)

    _HOLDS = ("reasoner", "networks")
    _WHY = "the networks' evidence favours another class"

    def fit(self, predictions: Predictions, labels: Any = None) -> Self:
        self._check_settings()
        require_needs(self, predictions)
        bound, truth = labelled(predictions.with_knowledge(self.knowledge), labels)
        seen, held = split(len(bound), bound.groups, self.held_out, self.seed)
        self.networks_ = [fitted_copy(n, bound[seen], truth[seen]) for n in listed(self.networks)]
        bound = self._bound(bound)
        self.calibration_ = Calibration().fit(bound, truth.labels)
        opinions = self._opinions(bound[held])
        self.trust_ = {
            name: fitted_pool(each, flat(truth.of_head(name)[held]))
            for name, each in opinions.items()
        }
        self.reasoner_ = fitted_copy(self.reasoner, self.rescore(bound[held]), truth[held])
        return self

    def rescore(self, predictions: Predictions) -> Predictions:
        """The same rows, with the pooled scores that the reasoner gets."""
        return self._before_and_after(predictions)[1]

    def _before_and_after(self, predictions: Predictions) -> tuple[Predictions, Predictions]:
        require_fitted(self, "trust_")
        assert self.trust_ is not None
        bound = self._bound(predictions)
        scores = {
            name: as_scores(bound.head(name), pooled(each, self.trust_[name]))
            for name, each in self._opinions(bound).items()
        }
        return bound, bound.with_scores(scores)

    def _bound(self, predictions: Predictions) -> Predictions:
        return self.networks_[0].conformed(predictions).with_knowledge(self.knowledge)

    def _opinions(self, predictions: Predictions) -> dict[str, Array]:
        """By head, (1 + networks, rows, slots, classes) log-probabilities."""
        assert self.calibration_ is not None
        calibrated = self.calibration_(predictions)
        believed = [network.evidence(predictions) for network in self.networks_]
        return {
            name: np.stack(
                [calibrated.scores(name).log_probs().reshape(first.shape)]
                + [each[name] for each in believed]
            )
            for name, first in believed[0].items()
        }

    def _check_settings(self) -> None:
        if not checked_parts("reasoner", self.reasoner, "repair"):
            raise InputError("SoftNASR needs a reasoner, such as `MostProbable(knowledge)`.")
        networks, knowledge = listed(self.networks), knowledge_of(self.reasoner, self.networks)
        if not networks or not all(isinstance(each, Learned) for each in networks):
            raise InputError(
                "`networks` must be a `NeuralSolver`, a `MaskPredictor` or a list of those, "
                f"not {self.networks!r}."
            )
        for network in networks:
            if knowledge is not None and network.knowledge != knowledge:
                raise InputError(f"{name_of(network)} must have the reasoner's knowledge.")
        if not 0 < self.held_out < 1:
            raise InputError(f"`held_out` must be between 0 and 1, not {self.held_out!r}.")
        if isinstance(self.reasoner, MostProbable) and self.reasoner.lag is not None:
            raise InputError("SoftNASR's networks read a scene's later rows, so it takes no `lag`.")
