"""Conditions on a row, and the search for them, which learned cues and reasoners share."""
