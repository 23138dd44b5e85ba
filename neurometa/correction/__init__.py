"""The Corrector: how it chooses a cue, a threshold and a reasoner, and how it runs them."""
