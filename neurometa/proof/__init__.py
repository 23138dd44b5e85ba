"""All that a guarantee rests on: metrics, splits, bounds, the comparison and the certificate."""
