"""Helpers of the built-in reasoners."""
