"""Getting predictions out of torch, Lightning and scikit-learn models, and corrections into them.

torch and Lightning are imported only when the name that needs them is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from neurometa.integrations.collection import collect

if TYPE_CHECKING:
    from neurometa.integrations.callback import CorrectorCallback
    from neurometa.integrations.wrapper import CorrectedModel

__all__ = ["CorrectedModel", "CorrectorCallback", "collect"]

_LAZY = {"CorrectedModel": "wrapper", "CorrectorCallback": "callback"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
