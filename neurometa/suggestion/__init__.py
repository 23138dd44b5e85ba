"""Proposing readable knowledge from labelled rows. One file for each kind of rule."""
