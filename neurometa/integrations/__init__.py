"""Predictions out of torch, Lightning and scikit-learn models, and corrections into them."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
