"""Reasoners: each gives rows new labels."""

__all__: list[str] = []
