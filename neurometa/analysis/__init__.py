"""Whether a correction helped, and why."""
