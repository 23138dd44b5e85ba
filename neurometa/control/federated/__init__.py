"""Federated learning: how far to trust each client."""
