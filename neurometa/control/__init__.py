"""Control: what to spend compute, labels and trust on, and when to stop trusting."""

import lazy_loader

# With no `__all__`, `import *` works without the `federated` extra.
__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)
