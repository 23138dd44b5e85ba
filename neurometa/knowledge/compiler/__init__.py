"""Compiling conditions to a layered decision diagram."""
