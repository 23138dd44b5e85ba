"""Measuring, in seconds a row, what modes and the controller itself cost."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from neurometa.control.cascade.answers import Replies
from neurometa.control.cascade.router import Router
from neurometa.control.shared.modes import Mode, take
from neurometa.core.outcome import Outcome
from neurometa.core.predictions import Predictions
from neurometa.support.arrays import Array

_REPEATS = 5


def mode_seconds(mode: Mode, inputs: Any, rows: Array, read: Predictions) -> float:
    """The time that a mode takes on one batch. `read` is what a reasoner would be given."""
    if mode.is_reasoner:
        return _shortest(partial(mode.repair, read)) / len(rows)
    return _shortest(lambda: mode.predict(take(inputs, rows))) / len(rows)


def overhead_seconds(router: Router, level: int, batch: Any, replies: Replies) -> float:
    """The time of a call on the replies' first rows, with the modes' recorded answers.

    That covers the features, the cues, the decisions and the outcome, and asks no mode again.
    """
    answers: dict[tuple[str, bytes], Outcome] = {}

    def replay(name: str, rows: Array) -> Outcome:
        if (key := (name, rows.tobytes())) not in answers:
            answers[key] = replies.replay(name, rows)
        # Copies forget the confidences worked out before, which a live call has to pay for.
        said = answers[key].predictions
        fresh = said.with_scores({head: replace(said.scores(head)) for head in said.heads})
        return replace(answers[key], predictions=fresh)

    return _shortest(partial(router.run, batch, level, replay=replay)) / len(batch)


def _shortest(work: Callable[[], object]) -> float:
    """The least of several wall times, which leaves out warming up and other processes."""
    times = []
    for _ in range(_REPEATS):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)
