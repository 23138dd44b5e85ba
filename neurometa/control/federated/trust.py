"""Trust: reputations that weight, exclude and readmit the clients of federated training."""

import logging
import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

import numpy as np

from neurometa.control.federated.updates import (
    Arrays,
    Update,
    average,
    checked_update,
    log_distances,
    outliers,
)
from neurometa.control.shared.payoff import Payoff
from neurometa.core.predictions import Predictions
from neurometa.core.violations import violation_counts
from neurometa.errors import InputError, require_probability
from neurometa.support.arrays import Array

_logger = logging.getLogger("neurometa.control.trust")

# With fewer, the median cannot tell who is the odd one out.
_FEWEST_TO_JUDGE = 3
# No client counts for more than this many median ones, whatever it claims.
_LARGEST_CLAIM = 10
_LEAST_DISTANCE_GAP = math.log(1.5)
_LEAST_VIOLATION_GAP = 0.2


@dataclass(frozen=True)
class Event:
    """Something that was decided about a client in a round, and why."""

    round: int
    client: Hashable
    action: Literal["dropped", "doubted", "excluded", "readmitted"]
    reason: str

    def __str__(self) -> str:
        return f"round {self.round}: client {self.client} was {self.action}, because {self.reason}"


@dataclass(eq=False)
class Trust:
    """Averages the clients' models by their examples and reputations. It does not need Flower.

    Three cues judge an update against the round's others: its distance from their median, the jump
    in that distance from the client's own past, and the rules that it breaks on the server's rows.
    An update that any cue doubts is left out of its round. A reputation starts at 1, and is a
    moving average of not being doubted. Excluded clients are still heard, so that they can come
    back. Most of a round's clients must be sound.

    Args:
        predict: From a model's arrays, by name, to its Predictions on the server's rows. If those
            carry knowledge with rules, violations are a cue. They need no labels.
        price: The accuracy that a round must gain. With it, training stops when rounds do not pay.
        labels: The truth of the server's rows, if there is any, for measuring that gain.
        patience: The rounds over which that gain is measured.
        tolerance: How many robust deviations above the median a cue may score.
        memory: The share of a reputation that carries over to the next round.

    Examples:
        >>> strategy = nm.control.TrustStrategy(nm.control.Trust(tolerance=4))
    """

    predict: Callable[[Arrays], Predictions] | None = None
    _: KW_ONLY
    price: float | None = None
    labels: Any = field(default=None, repr=False)
    patience: int = 3
    tolerance: float = 3.5
    memory: float = 0.7
    exclude_below: float = 0.4
    readmit_above: float = 0.7
    reputation: dict[Hashable, float] = field(default_factory=dict, init=False)
    excluded: set[Hashable] = field(default_factory=set, init=False)
    events: list[Event] = field(default_factory=list, init=False, repr=False)
    rounds: int = field(default=0, init=False)
    stopped: str | None = field(default=None, init=False)
    """Why further rounds would not pay, once that is so."""

    def __post_init__(self) -> None:
        for name in ("memory", "exclude_below", "readmit_above"):
            require_probability(name, getattr(self, name))
        if self.exclude_below > self.readmit_above or not self.tolerance > 0:
            raise InputError("`exclude_below` cannot exceed `readmit_above`, nor `tolerance` be 0.")
        if self.price is not None and self.predict is None:
            raise InputError("Stopping at a `price` needs `predict`, to see what a round gains.")
        self._payoff = None if self.price is None else Payoff(self.price, self.patience, "rounds")
        self._usual_distance: dict[Hashable, float] = {}

    def aggregate(
        self, model: Arrays, updates: Mapping[Any, tuple[Arrays, Any] | str]
    ) -> dict[str, Array]:
        """One round: the next model, which is the same again if no update can be used.

        `updates` holds each client's (arrays, examples), or else why its reply could not be read.
        """
        self.rounds += 1
        usable = self._usable(model, updates)
        clients, models = list(usable), [update.arrays for update in usable.values()]
        examples = np.array([update.examples for update in usable.values()])
        if clients:
            examples = np.minimum(
                examples, _LARGEST_CLAIM * np.sort(examples)[(len(clients) - 1) // 2]
            )
        weights = np.zeros(len(clients))
        for number, doubts in enumerate(self._doubts(model, clients, models, examples)):
            self._rate(clients[number], "doubted", " and ".join(doubts))
            if not doubts and clients[number] not in self.excluded:
                weights[number] = examples[number] * self.reputation[clients[number]]
        if not weights.any():
            _logger.warning("round %d: no update could be used", self.rounds)
            return dict(model)
        merged = average([models[number] for number in weights.nonzero()[0]], weights[weights > 0])
        if self._payoff and self.predict and not self.stopped:
            self.stopped = self._payoff.reason_to_stop(
                self.rounds, self.predict(merged), self.labels
            )
            if self.stopped:
                _logger.info("round %d: training stops, because %s", self.rounds, self.stopped)
        return merged

    def _usable(
        self, model: Arrays, updates: Mapping[Any, tuple[Arrays, Any] | str]
    ) -> dict[Hashable, Update]:
        usable = {}
        for client, update in updates.items():
            try:
                if isinstance(update, str):
                    raise InputError(update)
                usable[client] = checked_update(update, model)
            except InputError as fault:
                self._rate(client, "dropped", str(fault))
        return usable

    def _doubts(
        self, model: Arrays, clients: list[Hashable], models: list[Arrays], examples: Array
    ) -> list[list[str]]:
        """For each client, what the cues hold against it."""
        doubts: list[list[str]] = [[] for _ in clients]
        if len(clients) < _FEWEST_TO_JUDGE:
            return doubts

        def doubt(scores: Array, gap: float, shown: Array, reason: str) -> None:
            for number in np.flatnonzero(outliers(scores, self.tolerance, gap)):
                doubts[number].append(reason.format(shown[number], np.median(shown)))

        distances = log_distances(models, examples)
        usual = np.array(
            [self._usual_distance.get(c, d) for c, d in zip(clients, distances, strict=True)]
        )
        self._usual_distance |= zip(
            clients, distances + self.memory * (usual - distances), strict=True
        )
        for scores, reason in [
            (
                distances,
                "its update was {0:.3g} times as far from the median as others of its size",
            ),
            (distances - usual, "its update was {0:.3g} times as far out as its own earlier ones"),
        ]:
            doubt(scores, _LEAST_DISTANCE_GAP, np.exp(np.minimum(scores, 700)), reason)
        if self.predict and (knowledge := self.predict(model).knowledge) and knowledge.rules:
            shares = np.array([_violations(self.predict, each) for each in models])
            reason = "its model broke the rules on {0:.0%} of the server's rows, against {1:.0%}"
            doubt(shares, _LEAST_VIOLATION_GAP, shares, reason)
        return doubts

    def _rate(self, client: Hashable, action: Literal["dropped", "doubted"], fault: str) -> None:
        """Move a reputation by one round, in which there was this fault, or none."""
        earlier = self.reputation.get(client, 1.0)
        now = self.reputation[client] = self.memory * earlier + (1 - self.memory) * (not fault)
        if fault and (action == "dropped" or client not in self.excluded):
            self._record(Event(self.rounds, client, action, fault))
        if client in self.excluded and now > self.readmit_above:
            self.excluded.remove(client)
            reason = f"its recent updates were sound, and its reputation is back at {now:.2f}"
            self._record(Event(self.rounds, client, "readmitted", reason))
        elif client not in self.excluded and now < self.exclude_below:
            self.excluded.add(client)
            reason = f"{fault}, and its reputation fell to {now:.2f}"
            self._record(Event(self.rounds, client, "excluded", reason))

    def _record(self, event: Event) -> None:
        self.events.append(event)
        is_grave = event.action in ("dropped", "excluded")
        _logger.log(logging.WARNING if is_grave else logging.INFO, "%s", event)


def _violations(predict: Callable[[Arrays], Predictions], model: Arrays) -> float:
    """The share of the server's rows on which a model breaks a rule."""
    try:
        with np.errstate(all="ignore"):
            predictions = predict(model)
    except InputError:
        # The server's own model passed, so these weights overflow: they get nothing right.
        return 1.0
    return float((violation_counts(predictions) > 0).mean()) if len(predictions) else 0.0
