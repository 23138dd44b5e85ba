"""Helpers of the built-in cues."""
