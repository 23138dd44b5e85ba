"""Learning with knowledge: from results alone, with a learned mask, and of new concepts."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
