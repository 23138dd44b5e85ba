"""Compile a function with numba, and keep the result on disk. Importing this imports numba."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

Kernel = TypeVar("Kernel", bound=Callable[..., Any])

int64: Callable[[Any], int] = np.int64  # type: ignore[assignment]
"""For kernels, where a plain number would have its callee compiled again for that value."""


class _Cache(FunctionCache):  # type: ignore[misc]
    """numba's cache, which a full disk or a damaged file only makes slower."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            # numba would first import all that its compiler knows, and scipy.linalg with it. That
            # is a third of a fresh process's first answer, and compiled code needs only this.
            rtsys.initialize(context)
            return self._load_overload(signature, context)
        except Exception:  # unpickling can raise anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *arguments: Any) -> None:
        with suppress(Exception):
            super().save_overload(*arguments)


def compiled(function: Kernel, **options: Any) -> Kernel:
    """A kernel that holds no lock, and divides by zero as numpy does."""
    kernel = numba.njit(nogil=True, error_model="numpy", **options)(function)
    with suppress(RuntimeError):  # nowhere to write the cache
        kernel._cache = _Cache(function)
    return cast(Kernel, kernel)


def compiled_with(*liberties: str) -> Callable[[Kernel], Kernel]:
    """`compiled`, with some of LLVM's fast-math flags.

    "reassoc" lets sums be vectorised, and "contract" fuses a product with a sum.
    """
    return lambda function: compiled(function, fastmath=set(liberties))
