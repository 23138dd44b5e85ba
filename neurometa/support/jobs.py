"""Running pieces of work through joblib, with a progress bar when it takes long."""

import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from neurometa.errors import InputError

Result = TypeVar("Result")

_QUIET_SECONDS = 2.0


def run_jobs(
    work: Callable[..., Result],
    jobs: Iterable[tuple[Any, ...]],
    count: int,
    n_jobs: int | None,
    progress: bool | None,
) -> list[Result]:
    """The results in order. With `n_jobs=None`, joblib's active configuration decides."""
    from tqdm import tqdm

    if n_jobs == 0:
        raise InputError("`n_jobs` cannot be 0. Pass 1 for no workers, or -1 for one on each core.")
    results = (work(*job) for job in jobs)
    # Importing joblib costs as much as 100,000 rows, and until then it can have no configuration.
    if n_jobs is not None or "joblib" in sys.modules:
        from joblib import Parallel, delayed

        results = Parallel(n_jobs, return_as="generator")(delayed(work)(*job) for job in jobs)
    hidden = None if progress is None else not progress
    delay = 0 if progress else _QUIET_SECONDS
    return list(tqdm(results, total=count, unit="chunk", disable=hidden, delay=delay, leave=False))
