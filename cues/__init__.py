"""Cues: each gives a row one float, and higher is more suspect."""

from neurometa.cues.low_confidence import LowConfidence

__all__ = ["LowConfidence"]
