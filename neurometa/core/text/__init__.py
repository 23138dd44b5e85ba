"""Rules on text heads: which heads they tie together, which are broken, and their mass."""
