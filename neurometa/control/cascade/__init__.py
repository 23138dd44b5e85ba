"""Cascades: spending compute only on the rows where it pays."""
