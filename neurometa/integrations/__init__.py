"""Getting predictions out of torch, Lightning and scikit-learn models, and corrections into them.

torch and Lightning are imported only when the name that needs them is first used.
"""

from typing import TYPE_CHECKING

from neurometa.integrations.collection import collect
from neurometa.support.lazy import lazy_names

if TYPE_CHECKING:
    from neurometa.integrations.callback import CorrectorCallback
    from neurometa.integrations.wrapper import CorrectedModel

__all__ = ["CorrectedModel", "CorrectorCallback", "collect"]

__getattr__ = lazy_names(__name__, {"CorrectedModel": "wrapper", "CorrectorCallback": "callback"})
