"""Helpers of the analysis functions."""

from neurometa.support.results import Undefined as Undefined
