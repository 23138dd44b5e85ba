"""Rules across the rows of a scene: their language, their automata, and the passes over those."""
