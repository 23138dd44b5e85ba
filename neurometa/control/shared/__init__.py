"""Modes and payoffs, which the kinds of control share."""
