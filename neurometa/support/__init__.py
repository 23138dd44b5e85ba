"""Private helpers that know nothing of models or rules."""
