"""Stopping a solver, at its deadline or on Ctrl-C."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

Result = TypeVar("Result")

# How long a solver may take to notice its own time limit.
_GRACE = 0.25
# Windows delivers Ctrl-C only between waits.
_LONGEST_WAIT = 0.1


class OutOfTimeError(Exception):
    """A row's deadline has passed."""


def time_left(deadline: float) -> float:
    left = deadline - time.monotonic()
    if left <= 0:
        raise OutOfTimeError
    return left


def supervised(
    work: Callable[[], Result], deadline: float, stop: Callable[[], None] = lambda: None
) -> Result:
    """Run a native solver in a new thread, so that the caller can always give up on it.

    Native code defers or swallows Ctrl-C, and looks at the clock when it pleases. A new thread also
    has none of HiGHS's thread-local workers, which would be dead in a forked process.
    """
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    try:
        threading.Thread(target=run, name="neurometa solver", daemon=True).start()
        while not future.done():
            wait([future], min(time_left(deadline + _GRACE), _LONGEST_WAIT))
    except BaseException:
        stop()
        raise
    return future.result()
