"""Deciding conditions that are too large to compile."""
