"""Make a model notice its own mistakes, repair them, and prove that it helped."""

import lazy_loader

from neurometa.support import moved

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
moved.install()
