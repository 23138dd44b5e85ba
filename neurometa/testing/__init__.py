"""Checks that every cue and reasoner should pass, yours too. Call them from a test."""

from neurometa.testing.checks import check_cue, check_reasoner
from neurometa.testing.rows import example

__all__ = ["check_cue", "check_reasoner", "example"]
