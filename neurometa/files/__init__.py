"""Reading predictions, writing outcomes, and saving correctors."""

from neurometa.files.npz import read_predictions as read
from neurometa.files.npz import write_outcome as write

__all__ = ["read", "write"]
