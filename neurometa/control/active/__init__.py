"""Active learning: spending labels where they teach most."""

from neurometa.support.moved import forwarder

__getattr__ = forwarder(__name__)
