"""Which federated clients' evaluations are fit to be averaged."""

import logging
import math
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from neurometa.control.federated.trust import Trust
from neurometa.control.federated.updates import checked_examples
from neurometa.errors import InputError

_logger = logging.getLogger("neurometa.control.evaluations")


class Evaluation(NamedTuple):
    """A client's metrics, and how many examples it says that it measured them on."""

    metrics: Mapping[str, Any]
    examples: Any


def sound_evaluations(
    evaluations: Mapping[Any, Evaluation | str], trust: Trust, server_round: int
) -> list[Any]:
    """The clients whose evaluations can be averaged. Text says why one could not be read.

    The others are logged. That costs them no reputation: the model may be what is not finite.
    """

    def drop(client: Any, reason: object, level: int = logging.WARNING) -> None:
        message = "round %d: the evaluation of client %s was dropped, because %s"
        _logger.log(level, message, server_round, client, reason)

    layouts = {}
    for client, evaluation in evaluations.items():
        if client in trust.excluded:
            drop(client, "it is excluded", logging.INFO)
            continue
        try:
            layouts[client] = _layout(evaluation)
        except InputError as fault:
            drop(client, fault)
    counts = Counter(layouts.values())
    usual = max(counts, key=lambda layout: (counts[layout], len(layout)), default=None)
    for client, layout in layouts.items():
        if layout != usual:
            drop(client, "its metrics differ from most clients' in their names or forms")
    return [client for client, layout in layouts.items() if layout == usual]


def _layout(evaluation: Evaluation | str) -> frozenset[tuple[str, bool, int | None]]:
    """Each metric's name, whether it is text, and its length if it is a list."""
    if isinstance(evaluation, str):
        raise InputError(evaluation)
    checked_examples(evaluation.examples)
    layout = set()
    for name, value in evaluation.metrics.items():
        values, length = (value, len(value)) if isinstance(value, list) else ([value], None)
        if any(isinstance(each, float) and not math.isfinite(each) for each in values):
            raise InputError(f"the metric {name!r} is not finite")
        layout.add((name, isinstance(value, str | bytes), length))
    return frozenset(layout)
