"""Drift: noticing that the rows have changed, and recovering without labels."""

from neurometa.support.moved import forwarder

__getattr__ = forwarder(__name__)
