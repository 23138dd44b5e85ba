"""Abductive learning: training a classifier from the results of its rows alone."""
