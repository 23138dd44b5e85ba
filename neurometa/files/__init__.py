"""Reading predictions, writing outcomes, and saving correctors."""

from neurometa.files.reading import from_frame, read
from neurometa.files.writing import to_frame, write

__all__ = ["from_frame", "read", "to_frame", "write"]
