"""NASR: a learned mask in front of the exact reasoner."""
