"""Rules on strings of any length: as conditions, as automata, and against CTC frames."""
