"""How a corrector chooses its cue, reasoner and thresholds on the tuning rows."""
