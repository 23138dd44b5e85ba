"""Cues that are logistic models over the other cues."""
