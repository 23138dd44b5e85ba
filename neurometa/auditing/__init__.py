"""The audit of a correction, its automatic choice of parts, and its report."""
