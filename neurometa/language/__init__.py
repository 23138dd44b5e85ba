"""Language models that say how sure they are: measuring that, training it, and acting on it."""

import lazy_loader

from neurometa.language.extra import require_extra

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
# So that `import *` works without the extra.
__all__.remove("RLMFTrainer")


def __getattr__(name: str) -> object:
    if name == "RLMFTrainer":
        require_extra()
    return _load(name)
